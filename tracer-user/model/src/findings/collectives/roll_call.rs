//! Where each rank of one communicator stands.

use std::collections::BTreeMap;

use super::Member;
use crate::findings::history::has_been_idle;
use crate::findings::stall;
use crate::snapshot::{Process, Queue};
use hsatop_event::{CollectiveWait, Exit, Operation};

const SIGTERM: i32 = 15;

/// An operation and its number.
pub(super) type Numbered = (Operation, u64);
type Counts = BTreeMap<Operation, u64>;

pub(super) struct RollCall<'a> {
    pub(super) id: &'a str,
    pub(super) size: u32,
    /// These three are in the order of their ranks. There is at least one waiter.
    pub(super) waiters: Vec<Member<'a>>,
    pub(super) absentees: Vec<Absentee<'a>>,
    pub(super) unseen: Vec<u32>,
    pub(super) have_all_entered: bool,
    /// The shortest of the waits.
    pub(super) stalled_ns: u64,
    pub(super) stalled_is_lower_bound: bool,
}

pub(super) struct Absentee<'a> {
    pub(super) rank: u32,
    /// For a rank that is gone, another on its host.
    pub(super) member: Member<'a>,
    pub(super) absence: Absence<'a>,
    /// Of each operation in which the waiters are ahead, the first that it has not launched.
    pub(super) lacking: Vec<Numbered>,
}

pub(super) enum Absence<'a> {
    NotEntered,
    Ended,
    /// No process of its host has it, so it ended before hsatop came.
    Gone,
    /// It has destroyed the communicator.
    Left,
    /// It has launched these, and the waiters have not.
    OtherOperation(Vec<Numbered>),
    /// It is stalled in this other communicator.
    WaitsIn(&'a str),
    /// It has launched its kernel behind this one, if the head is a kernel with a name.
    QueuedBehind(Option<&'a str>),
    /// It has no kernel pending, and is not behind in any count.
    Idle,
}

/// A launcher ends the other ranks once one has died, so the first to end by itself comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::findings) enum EndOrder {
    ByItself(i128),
    Unknown,
    Terminated(i128),
}

impl Absentee<'_> {
    pub(super) fn end_order(&self) -> Option<EndOrder> {
        let peer = &self.member.peer;
        Some(match (&self.absence, peer.process.exit) {
            (Absence::Ended, Some(Exit::Signal(SIGTERM))) => {
                EndOrder::Terminated(peer.last_seen_ns())
            }
            (Absence::Ended, _) => EndOrder::ByItself(peer.last_seen_ns()),
            (Absence::Gone | Absence::Left, _) => EndOrder::Unknown,
            _ => return None,
        })
    }
}

impl<'a> Member<'a> {
    pub(super) fn id(&self) -> &'a str {
        &self.state.communicator.id
    }

    pub(super) fn rank(&self) -> u32 {
        self.state.communicator.rank
    }

    fn counts(&self) -> Option<&'a Counts> {
        self.state.communicator.launched.as_ref()
    }

    fn queue(&self, wait: CollectiveWait) -> Option<&'a Queue> {
        self.peer
            .process
            .queues
            .iter()
            .find(|it| it.state.id == wait.queue)
    }

    /// Its kernel has been at a head for long, and for longer than such a kernel has been seen to take.
    pub(super) fn stalled_wait(&self) -> Option<CollectiveWait> {
        let wait = self.state.communicator.waiting.filter(|it| it.at_head)?;
        let is_live = self.peer.process.ended_ns.is_none();
        let usual_ns = self
            .queue(wait)
            .filter(|_| is_live)
            .map_or(0, |it| it.longest_run_ns);
        (wait.stalled_ns >= self.peer.threshold_ns().max(usual_ns.saturating_mul(2)))
            .then_some(wait)
    }

    /// The other communicator in which its process has long been waiting, whether or not that is usual.
    fn stalled_elsewhere(&self) -> Option<&'a str> {
        let all = self.peer.process.all_communicators();
        let mut others = all
            .map(|it| &it.communicator)
            .filter(|it| *it.id != *self.id());
        let is_long =
            |wait: CollectiveWait| wait.at_head && wait.stalled_ns >= self.peer.threshold_ns();
        Some(&others.find(|it| it.waiting.is_some_and(is_long))?.id)
    }
}

/// Of each operation in which `ahead` is, the first that `behind` has not launched.
fn lacking(behind: &Counts, ahead: &Counts) -> Vec<Numbered> {
    let first = |(&operation, &count): (&Operation, &u64)| {
        let own = *behind.get(&operation)?;
        (own < count).then(|| (operation, own + 1))
    };
    ahead.iter().filter_map(first).collect()
}

/// The counts that most of them have, and of those, the lowest.
fn usual_counts<'a>(waiters: &[Member<'a>]) -> Option<&'a Counts> {
    let mut votes = BTreeMap::<_, usize>::new();
    for counts in waiters.iter().filter_map(Member::counts) {
        *votes.entry(counts).or_default() += 1;
    }
    Some(votes.into_iter().rev().max_by_key(|it| it.1)?.0)
}

impl<'a> RollCall<'a> {
    /// `None` where two communicators have one id, as older releases give to some splits.
    pub(super) fn take(group: &[Member<'a>]) -> Option<Self> {
        let (id, size) = (group.first()?.id(), group.first()?.state.communicator.size);
        let members: BTreeMap<_, _> = group.iter().map(|&it| (it.rank(), it)).collect();
        let is_one = members.len() == group.len()
            && group.iter().all(|it| it.state.communicator.size == size);
        is_one.then_some(())?;

        let mut waiters: Vec<_> = members
            .values()
            .copied()
            .filter(|it| it.stalled_wait().is_some())
            .collect();
        let usual = usual_counts(&waiters);
        // Ranks that run one program are each some way along one sequence, so one of any two leads.
        let diverges = |member: &Member| {
            let (own, usual) = member.counts().zip(usual)?;
            let (lacked, instead) = (lacking(own, usual), lacking(usual, own));
            (!lacked.is_empty() && !instead.is_empty()).then_some((lacked, instead))
        };
        waiters.retain(|it| diverges(it).is_none());
        let waits = || {
            waiters
                .iter()
                .filter_map(|it| Some((it, it.stalled_wait()?)))
        };
        let (newest, wait) = waits().min_by_key(|it| it.1.stalled_ns)?;
        let longest_ns = waits().map(|it| it.1.stalled_ns).max()?;
        let stall = Stall {
            // By now a rank that was only about to enter would have.
            overdue_ns: newest.peer.last_seen_ns() - i128::from(longest_ns)
                + i128::from(newest.peer.threshold_ns() / 2),
            began_unseen: waits().all(|it| it.1.stalled_is_lower_bound),
        };

        let mut call = Self {
            id,
            size,
            waiters: Vec::new(),
            absentees: Vec::new(),
            unseen: Vec::new(),
            have_all_entered: true,
            stalled_ns: wait.stalled_ns,
            stalled_is_lower_bound: wait.stalled_is_lower_bound
                || longest_ns - wait.stalled_ns > wait.stalled_ns / 10,
        };
        let mut unproved = Vec::new();
        for (&rank, &member) in &members {
            let is_at_head = member
                .state
                .communicator
                .waiting
                .is_some_and(|it| it.at_head);
            let is_waiter = member.stalled_wait().is_some();
            if !is_waiter && !stall.was_seen_by(&member) {
                call.unseen.push(rank);
                continue;
            }
            let mut add = |absence, lacking, is_proved| {
                let list = if is_proved {
                    &mut call.absentees
                } else {
                    &mut unproved
                };
                list.push(Absentee {
                    rank,
                    member,
                    absence,
                    lacking,
                });
            };
            let has_ended = !is_waiter && stall.was_missed_by(&member);
            let (lacked, surplus) = (member.counts().zip(usual))
                .map(|(own, usual)| (lacking(own, usual), lacking(usual, own)))
                .unwrap_or_default();
            match diverges(&member) {
                // Its counts are those of the last look, since which it may have launched more.
                _ if has_ended => add(Absence::Ended, Vec::new(), true),
                _ if member.state.destroyed
                    && !is_waiter
                    && member.peer.process.ended_ns.is_none() =>
                {
                    add(Absence::Left, Vec::new(), true)
                }
                Some((lacked, instead)) => add(Absence::OtherOperation(instead), lacked, true),
                None if is_at_head => continue,
                None if let Some(wait) = member.state.communicator.waiting => {
                    add(queued_behind(&member, wait), Vec::new(), true)
                }
                None if !surplus.is_empty() => {}
                None => {
                    let is_behind = !lacked.is_empty();
                    let plain = if is_behind {
                        Absence::NotEntered
                    } else {
                        Absence::Idle
                    };
                    let elsewhere = member.stalled_elsewhere().map(Absence::WaitsIn);
                    add(elsewhere.unwrap_or(plain), lacked, is_behind)
                }
            }
            call.have_all_entered = false;
        }
        call.account_for_missing(&members, &stall);
        // Where the counts are blind, as to sends and graphs, the few are taken to hold up the many.
        if call.absentees.is_empty() && call.unseen.is_empty() && unproved.len() <= waiters.len() {
            call.absentees = unproved;
        }
        call.absentees.sort_by_key(|it| it.rank);
        call.unseen.sort_unstable();
        Some(Self { waiters, ..call })
    }

    /// A rank that no process has is gone, if it belongs on a host all of whose ranks are in view.
    fn account_for_missing(&mut self, members: &BTreeMap<u32, Member<'a>>, stall: &Stall) {
        let hosts: BTreeMap<_, _> = members.values().map(|it| (it.peer.place.0, *it)).collect();
        let mut neighbours = BTreeMap::new();
        for witness in hosts
            .into_values()
            .filter(|it| stall.finds_all_ranks_beside(it))
        {
            let local = witness.state.communicator.local_ranks.iter();
            neighbours.extend(local.map(|&rank| (rank, witness)));
        }
        for rank in (0..self.size).filter(|it| !members.contains_key(it)) {
            match neighbours.get(&rank) {
                None => self.unseen.push(rank),
                Some(&member) => self.absentees.push(Absentee {
                    rank,
                    member,
                    absence: Absence::Gone,
                    lacking: Vec::new(),
                }),
            }
        }
    }

    pub(super) fn has_a_culprit(&self) -> bool {
        (self.absentees.iter()).any(|it| !matches!(it.absence, Absence::WaitsIn(_)))
    }

    /// The counts are then blind. That rank explains the wait, and the others need not be awaited.
    pub(super) fn has_an_idle_rank(&self) -> bool {
        (self.absentees.iter()).any(|it| matches!(it.absence, Absence::Idle))
    }

    pub(super) fn is_past(&self) -> bool {
        self.waiters
            .iter()
            .all(|it| it.peer.process.ended_ns.is_some())
    }

    pub(super) fn has_the_jobs_ranks(&self) -> bool {
        let agrees = |it: &Member| {
            it.peer
                .process
                .identity
                .rank
                .is_none_or(|rank| rank == it.rank())
        };
        self.waiters
            .iter()
            .chain(self.absentees.iter().map(|it| &it.member))
            .all(agrees)
    }
}

fn queued_behind<'a>(member: &Member<'a>, wait: CollectiveWait) -> Absence<'a> {
    // A barrier at its own head waits for another queue.
    let culprits = stall::culprits(member.peer.process, member.peer.threshold_ns());
    let own = member
        .queue(wait)
        .and_then(|it| it.state.head_kernel.as_deref());
    let head = own.or_else(|| culprits.first()?.head_kernel.as_deref());
    match member.stalled_elsewhere() {
        Some(other) if head.is_none_or(hsatop_event::is_rccl_kernel) => Absence::WaitsIn(other),
        _ => Absence::QueuedBehind(head),
    }
}

/// When the wait began, on the clock that the hosts share.
struct Stall {
    overdue_ns: i128,
    /// It may be far older than `overdue_ns` has it.
    began_unseen: bool,
}

impl Stall {
    /// Whether what is known of the rank is from the time of the stall. Recordings that were made
    /// one after another, of a job that hung before any of them, all are.
    fn was_seen_by(&self, member: &Member) -> bool {
        let peer = &member.peer;
        peer.is_watched_until(self.overdue_ns)
            || peer.process.ended_ns.is_some()
            || self.began_unseen && has_been_idle(peer.process, peer.threshold_ns() / 2)
    }

    /// Whether the rank's end is the cause, and not only what came of the hang.
    fn was_missed_by(&self, member: &Member) -> bool {
        member.peer.process.ended_ns.is_some() && member.peer.last_seen_ns() < self.overdue_ns
    }

    fn finds_all_ranks_beside(&self, witness: &Member) -> bool {
        let (peer, host) = (&witness.peer, witness.peer.host);
        let is_accounted_for = |process: &Process| match process.communicators_searched_ns {
            _ if process.ended_ns.is_some() => true,
            Some(searched_ns) => searched_ns != 0 && peer.wall_ns(searched_ns) >= self.overdue_ns,
            // Without root, only the user's own can be read, and the rank would be one of them.
            None => process.packets.is_some() || process.identity.uid != peer.process.identity.uid,
        };
        host.host.sees_whole_jobs && host.processes.iter().all(is_accounted_for)
    }
}
