//! The verdict on one communicator, in sentences.

use super::Member;
use super::roll_call::{Absence, Absentee, Numbered, RollCall};
use crate::findings::words::{self, tense};
use crate::lines;
use crate::snapshot::HangCause;
use hsatop_event::Exit;
use hsatop_event::text::{self, counted};

/// Enough of an id to tell communicators apart, and to search RCCL's log for.
const ID_CHARS: usize = 8;
const MAX_RANGES_CHARS: usize = 80;

pub(super) struct Sentences<'a> {
    pub(super) call: &'a RollCall<'a>,
    /// Then it need not be named.
    pub(super) is_whole_job: bool,
}

fn communicator(id: &str) -> String {
    format!("communicator {id:.ID_CHARS$}")
}

/// `all-reduce 1042`, or `all-gather 7 or all-reduce 1042`.
fn operations(numbered: &[Numbered]) -> String {
    Vec::from_iter(
        numbered
            .iter()
            .map(|(operation, number)| format!("{operation} {number}")),
    )
    .join(" or ")
}

/// `Rank 3` or `Ranks 0-2, 4`.
fn ranks(ranks: &[u32]) -> String {
    let mut ranges = text::ranges(ranks);
    if let Some(cut) = ranges.get(..MAX_RANGES_CHARS).and_then(|it| it.rfind(',')) {
        ranges.replace_range(cut.., " and more");
    }
    format!("Rank{} {ranges}", if ranks.len() == 1 { "" } else { "s" })
}

impl Sentences<'_> {
    /// With a leading space, or empty.
    fn of_communicator(&self) -> String {
        match self.is_whole_job {
            true => String::new(),
            false => format!(" of {}", communicator(self.call.id)),
        }
    }

    fn collective(&self, lacking: &[Numbered]) -> String {
        let name = match lacking {
            [] => "a collective".to_owned(),
            _ => operations(lacking),
        };
        name + &self.of_communicator()
    }

    /// `7 ranks have`.
    fn waiters_have(&self) -> String {
        let have = match self.call.waiters.len() {
            _ if self.call.is_past() => "had",
            1 => "has",
            _ => "have",
        };
        format!("{} {have}", counted(self.call.waiters.len() as u64, "rank"))
    }

    fn age(&self) -> String {
        let at_least = if self.call.stalled_is_lower_bound {
            "at least "
        } else {
            ""
        };
        format!("{at_least}{}", text::duration(self.call.stalled_ns))
    }

    fn who(&self, member: &Member) -> String {
        let process = member.peer.process;
        let own = process
            .all_communicators()
            .filter(|it| *it.communicator.id == *self.call.id);
        // One process may drive several GPUs, as a rank for each.
        match own.count() {
            2.. => format!(
                "Rank {} (process {}){}",
                member.rank(),
                process.pid,
                member.peer.on_node()
            ),
            _ => member.peer.who(),
        }
    }

    pub(super) fn about(&self, absentee: &Absentee, cause: HangCause) -> String {
        let (member, rank) = (&absentee.member, absentee.rank);
        let (waiters_have, age) = (self.waiters_have(), self.age());
        let (who, process) = (self.who(member), member.peer.process);
        let (has, is) = (tense(process, "has", "had"), tense(process, "is", "was"));
        let collective = self.collective(&absentee.lacking);
        let waited_in = format!("{collective}, which {waiters_have} waited in for {age}");
        let waited_for_it = format!("{waiters_have} waited for it in {collective} for {age}");
        let claim = match &absentee.absence {
            Absence::Gone => {
                return format!(
                    "Rank {rank}{}{} has ended, as no process there has that rank, and {waiters_have} \
                     waited for it in a collective for {age}.",
                    self.of_communicator(),
                    member.peer.on_node(),
                );
            }
            Absence::Ended => {
                let how = match process.exit {
                    Some(Exit::Code(code)) => format!(", with status {code}"),
                    Some(Exit::Signal(number)) => format!(
                        ", killed by {}",
                        text::signal_name(number).unwrap_or_else(|| format!("signal {number}"))
                    ),
                    None => String::new(),
                };
                return format!("{who} has ended{how}, and {waited_for_it}.");
            }
            Absence::Left => format!("{who} has destroyed its communicator, and {waited_for_it}."),
            Absence::NotEntered => format!("{who} {has} not entered {waited_in}."),
            Absence::OtherOperation(instead) => format!(
                "{who} {has} called {} in place of {waited_in}.",
                operations(instead)
            ),
            Absence::WaitsIn(other) if cause == HangCause::Mismatch => format!(
                "{who} {has} not entered {waited_in}: it {is} waiting for one of them, in {}. The \
                 ranks use their communicators in different orders.",
                communicator(other)
            ),
            Absence::WaitsIn(other) => format!(
                "{who} {has} not entered {waited_in}, as it {is} itself waiting in {}.",
                communicator(other)
            ),
            Absence::QueuedBehind(head) => format!(
                "{who} {has} launched {waited_in}, but it {is} queued behind {}.",
                head.map_or("other work".to_owned(), |it| format!(
                    "kernel {}",
                    words::name(it)
                ))
            ),
            Absence::Idle => format!(
                "{who} {has} no kernel pending for {waited_in}. The counts do not show which: it is \
                 a send, a receive or part of a graph, or this rank's part has ended."
            ),
        };
        let line = lines::standing_line(process)
            .map(|line| format!(" It {is} at {}.", words::name(&line)));
        claim + &line.unwrap_or_default()
    }

    /// With a leading space, or empty.
    pub(super) fn also_missing(&self, others: &[&Absentee]) -> String {
        let rank = |it: &&Absentee| match it.absence {
            Absence::Gone => it.rank,
            _ => it.member.peer.process.identity.rank.unwrap_or(it.rank),
        };
        let mut numbers: Vec<_> = others.iter().map(rank).collect();
        numbers.sort_unstable();
        match numbers.len() {
            0 => String::new(),
            1 => format!(" {} is awaited too.", ranks(&numbers)),
            _ => format!(" {} are awaited too.", ranks(&numbers)),
        }
    }

    pub(super) fn some_unseen(&self) -> String {
        let unseen = &self.call.unseen;
        format!(
            "{} waited in {} for {}. {}{} {} not in view, so nobody is named.",
            self.waiters_have(),
            self.collective(&[]),
            self.age(),
            ranks(unseen),
            if self.is_whole_job { "" } else { " of it" },
            if unseen.len() == 1 { "is" } else { "are" },
        )
    }

    pub(super) fn all_entered(&self) -> String {
        format!(
            "All {} ranks{} {} entered a collective, and {} waited in it for {}. No rank is \
             missing: suspect a link, a GPU, or calls that differ in size, order or peer.",
            self.call.size,
            self.of_communicator(),
            if self.call.is_past() { "had" } else { "have" },
            self.waiters_have(),
            self.age(),
        )
    }

    pub(super) fn nobody_in_particular(&self) -> String {
        format!(
            "{} waited in {} for {}. No other rank is behind in its counts, so it may be a send, a \
             receive or part of a graph, and nobody is named.",
            self.waiters_have(),
            self.collective(&[]),
            self.age(),
        )
    }
}
