//! Which of a process's functions cost too much to be probed in the ordinary way.
//!
//! There are three groups, each with its own share of the budget:
//!
//! - `BUSY` has the functions that first overspent, typically those of a launch. Its windows last
//!   a few milliseconds.
//! - `HOT` pays for the other hot functions. Those that still overspend, such as a wait after
//!   every hundredth launch, would hardly show in so short a window, and get longer ones here.
//! - `RARE` pays for the rest, and for named functions once they prove busy. It has no windows.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tracer_common::catalogue::Class;
use tracer_common::probe::{ACCOUNTS, BUSY, Cookie, HOT, ProcessControl, RARE, Stats, Usage};

use super::bpf::{Maps, ProbeLink, called};
use super::estimate::{Estimator, PacketCount, Sample};
use super::functions;
use super::governor::{Governor, GovernorPhase};
use super::sites::TableTarget;
use crate::source::PacketTotal;
use hsatop_event::Pid;
use hsatop_target::Target;

/// Each group's share of the budget, and for how long it saves up what it does not use. The rest
/// is a margin: among a program's own code, a probe can cost twice what it does in the tight loop
/// that measures it. Starting a program takes thousands of rare calls.
const BUDGET_SHARES: [(f64, f64); ACCOUNTS] = [(0.1, 90e9), (0.15, 2.1e9), (0.15, 0.0)];
/// A function counts as costly if it made one call in this many, and no fewer than these.
const COSTLY_SHARE: u64 = 20;
const FEWEST_COSTLY_CALLS: [u64; ACCOUNTS] = [500, 50, u64::MAX];
/// Once a process has proved busy, waiting for that many of each function would cost too much.
/// A wait is still given the benefit of the doubt, as a sampled one may hang unseen.
const FEWEST_WHEN_BUSY: u64 = 12;
/// A function's exits are given up if more than this many of their hits are stray, for each call.
const MAX_STRAYS: u64 = 8;

/// A process's totals at one moment.
#[derive(Default)]
struct Reading {
    time_ns: u64,
    packets: u64,
    cost_ns: u64,
    calls: FxHashMap<u16, u64>,
}

pub(super) struct Group {
    pub(super) governor: Governor,
    /// The functions that are probed only in its windows.
    pub(super) functions: BTreeSet<u16>,
    /// The links of the window that is open, if one is. They all have the same id.
    pub(super) windows: Vec<ProbeLink>,
    /// When the probes on its functions last changed. An earlier call may return unseen.
    pub(super) changed_ns: u64,
    estimator: Estimator,
    at_window: Reading,
}

/// It starts afresh whenever the process's program, the choice of calls or the counter changes.
pub(super) struct Sampling {
    pid: Pid,
    pub(super) groups: [Group; ACCOUNTS],
    /// Those that `--calls` names and that have proved busy. They stay exact, but are probed behind
    /// the API table, where that is cheaper.
    pub(super) behind_table: BTreeSet<u16>,
    /// Counted, but with no probes on their exits, which mostly other calls would hit.
    pub(super) untimed: BTreeSet<u16>,
    pub(super) table: Option<FxHashMap<u16, TableTarget>>,
    /// Functions have moved to `BUSY`, which has yet to take over what they cost before that.
    pub(super) busy_has_unpaid_cost: bool,
    total: Option<PacketTotal>,
    /// The packets that were written in `HOT`'s earlier gaps, and the total at which this one began.
    hot_unseen: u64,
    hot_gap_from: Option<u64>,
    at_last_search: Reading,
}

impl Sampling {
    pub(super) fn new(pid: Pid, budget: f64, now_ns: u64, spent_ns: [u64; ACCOUNTS]) -> Self {
        const { assert!(RARE == 0 && HOT == 1 && BUSY == 2) };
        let group = |account: usize| {
            let (share, saving_ns) = BUDGET_SHARES[account];
            Group {
                governor: Governor::new(budget * share, saving_ns, now_ns, spent_ns[account]),
                functions: BTreeSet::new(),
                windows: Vec::new(),
                changed_ns: now_ns,
                estimator: Estimator::default(),
                at_window: Reading::default(),
            }
        };
        Self {
            pid,
            groups: std::array::from_fn(group),
            behind_table: BTreeSet::new(),
            untimed: BTreeSet::new(),
            table: None,
            busy_has_unpaid_cost: false,
            total: None,
            hot_unseen: 0,
            hot_gap_from: None,
            at_last_search: Reading::default(),
        }
    }

    pub(super) fn is_sampled(&self, function: u16) -> bool {
        self.groups
            .iter()
            .any(|group| group.functions.contains(&function))
    }

    /// When the function's probe last changed, if it is sampled or behind the table.
    pub(super) fn changed_since(&self, function: u16) -> Option<u64> {
        let governed = self
            .groups
            .iter()
            .find(|group| group.functions.contains(&function));
        let behind_table = self
            .behind_table
            .contains(&function)
            .then_some(&self.groups[RARE]);
        Some(governed.or(behind_table)?.changed_ns)
    }

    /// As [`ProcessControl::windows`] has them.
    pub(super) fn open_windows(&self) -> [u32; ACCOUNTS] {
        self.groups
            .each_ref()
            .map(|group| match group.windows.first() {
                Some(link) => link.id.into(),
                None if group.functions.is_empty() => ProcessControl::NO_WINDOWS,
                None => ProcessControl::BETWEEN_WINDOWS,
            })
    }

    /// The ordinary functions that have made most of the calls since this was last asked. The
    /// runtime's own calls of their code count too, as they hit the probes on its exits.
    pub(super) fn find_costly_functions(
        &mut self,
        account: usize,
        maps: &Maps,
        now_ns: u64,
    ) -> Vec<u16> {
        let now = self.read(maps, now_ns, account, |function, stats| {
            (!functions::is_essential(function)).then_some(stats.count + stats.stray_exits)
        });
        let mut calls = now.calls_since(&self.at_last_search);
        let all: u64 = calls.iter().map(|&(_, calls)| calls).sum();
        calls.retain(|&(id, _)| account == RARE || functions::is_hot(id));
        calls.retain(|&(id, _)| self.changed_since(id).is_none());
        // The functions of a launch belong in one group, though only one may have made enough calls.
        let proves_busy = |&(_, calls): &(u16, u64)| calls >= FEWEST_COSTLY_CALLS[HOT];
        let is_busy = account == HOT
            && (!self.groups[BUSY].functions.is_empty() || calls.iter().any(proves_busy));
        let fewest = |id| match is_busy && functions::class(id) != Class::Wait {
            true => FEWEST_WHEN_BUSY,
            false => FEWEST_COSTLY_CALLS[account],
        };
        calls.retain(|&(id, calls)| calls >= fewest(id).max(all / COSTLY_SHARE));
        // Where a probe is costly, one allowance pays for too few calls to tell by.
        if account == RARE || !calls.is_empty() || all / COSTLY_SHARE >= FEWEST_COSTLY_CALLS[HOT] {
            self.at_last_search = now;
        }
        calls.into_iter().map(|(id, _)| id).collect()
    }

    /// Takes out of `costly` the functions whose exits are mostly hit by the runtime's own calls, and
    /// stops timing them. True if any is new.
    pub(super) fn give_up_exits(&mut self, costly: &mut Vec<u16>, maps: &Maps) -> bool {
        let is_stray = |&mut id: &mut u16| {
            functions::class(id) != Class::Wait
                && (maps.stats(self.pid, id))
                    .is_some_and(|it| it.stray_exits > MAX_STRAYS * it.count)
        };
        let before = self.untimed.len();
        self.untimed.extend(costly.extract_if(.., is_stray));
        self.untimed.len() > before
    }

    /// Puts the functions under windows, and gives the group.
    pub(super) fn sample_in_windows(&mut self, costly: Vec<u16>, now_ns: u64) -> usize {
        // `BUSY`'s windows count the packets that they see, so the write index goes there.
        let is_busy = self.groups[BUSY].functions.is_empty()
            || costly.iter().any(|&id| functions::writes_packets(id));
        let account = if is_busy { BUSY } else { HOT };
        self.busy_has_unpaid_cost |= is_busy;
        self.groups[account].functions.extend(costly);
        self.groups[account].changed_ns = now_ns;
        account
    }

    /// Call this once the window's probes are placed, and before they count.
    pub(super) fn begin_sample(
        &mut self,
        account: usize,
        maps: &Maps,
        target: Option<&Target>,
        now_ns: u64,
    ) {
        let now = self.read_group(account, maps, target, now_ns);
        if let Some(from) = self.hot_gap_from.take_if(|_| account == HOT) {
            self.hot_unseen += now.packets.saturating_sub(from);
        }
        self.groups[account].at_window = now;
        self.groups[account].estimator.set_gap(now_ns, false);
    }

    pub(super) fn end_sample(
        &mut self,
        account: usize,
        maps: &Maps,
        target: Option<&Target>,
        now_ns: u64,
    ) {
        let now = self.read_group(account, maps, target, now_ns);
        let group = &mut self.groups[account];
        let before = &group.at_window;
        group.estimator.learn(Sample {
            calls: now.calls_since(before),
            packets: now.packets.saturating_sub(before.packets) as f64,
            duration_ns: now.time_ns.saturating_sub(before.time_ns),
            cost_ns: now.cost_ns.saturating_sub(before.cost_ns),
        });
        let is_gap = group.governor.phase() == GovernorPhase::Gap;
        group.estimator.set_gap(now_ns, is_gap);
        if account == HOT && is_gap {
            self.hot_gap_from = Some(now.packets);
        }
    }

    /// The probes have been off since `since_ns`. The sampled functions' calls are estimated as for
    /// any gap. What a window overspent before that is forgiven, or the next might be minutes away.
    pub(super) fn interrupt(&mut self, since_ns: u64, now_ns: u64, spent_ns: [u64; ACCOUNTS]) {
        for (group, spent_ns) in self.groups.iter_mut().zip(spent_ns) {
            group.governor.refill(now_ns, spent_ns);
            group.changed_ns = now_ns;
            if !std::mem::take(&mut group.windows).is_empty() {
                group.governor.close_window();
                group.estimator.set_gap(since_ns, true);
            }
        }
        if self.groups[HOT].governor.phase() == GovernorPhase::Gap {
            let written = self.total.as_ref().map(|total| total.written);
            self.hot_gap_from = self.hot_gap_from.or(written);
        }
    }

    /// Whether some function is between two windows.
    pub(super) fn has_gap(&self) -> bool {
        self.open_windows()
            .contains(&ProcessControl::BETWEEN_WINDOWS)
    }

    pub(super) fn note_packets(&mut self, total: &PacketTotal, maps: &Maps) {
        self.total.get_or_insert_default().clone_from(total);
        for account in [HOT, BUSY] {
            if !self.groups[account].estimator.has_baseline() {
                let packets = self.packets(account, maps.usage(self.pid).as_ref());
                self.groups[account]
                    .estimator
                    .set_baseline(packets.unwrap_or_default());
            }
        }
    }

    /// The process has been followed since before its first packet.
    pub(super) fn note_start(&mut self) {
        self.groups[BUSY]
            .estimator
            .set_baseline(PacketCount::default());
    }

    /// The calls missed since the last estimate.
    pub(super) fn estimate(&mut self, usage: &Usage, now_ns: u64) -> Vec<(u16, u64)> {
        let mut missed = Vec::new();
        for account in [HOT, BUSY] {
            let packets = self.packets(account, Some(usage));
            missed.extend(self.groups[account].estimator.estimate(now_ns, packets));
        }
        // With no probe on its exits, a window's first call may pass for the one before it.
        let windows = self.groups.iter().flat_map(|group| &group.windows);
        let cookies = windows.flat_map(|link| &link.probes).map(|it| it.cookie);
        let untimed = cookies.filter(|it| !it.has(Cookie::RETURNS | Cookie::TWIN));
        missed.extend(untimed.map(|it| (it.function, 0)));
        missed
    }

    fn packets(&self, account: usize, usage: Option<&Usage>) -> Option<PacketCount> {
        let written = self.total.as_ref()?.written;
        let in_gap = self
            .hot_gap_from
            .map_or(0, |from| written.saturating_sub(from));
        let seen = match account {
            HOT => written.wrapping_sub(self.hot_unseen + in_gap),
            _ => usage.map_or(0, |usage| usage.packets),
        };
        Some(PacketCount { written, seen })
    }

    /// `BUSY`'s probes count the packets that they see. For `HOT`, the queues are read.
    fn read_group(
        &self,
        account: usize,
        maps: &Maps,
        target: Option<&Target>,
        now_ns: u64,
    ) -> Reading {
        let mut reading = self.read(maps, now_ns, account, |function, stats| {
            let is_member = self.groups[account].functions.contains(&function);
            is_member.then_some(stats.count)
        });
        if account == HOT {
            let memory = target.and_then(|target| target.memory().ok());
            reading.packets = match (&self.total, memory) {
                (Some(total), Some(memory)) => total.read_afresh(&memory),
                (Some(total), None) => total.written,
                (None, _) => 0,
            };
        }
        reading
    }

    fn read(
        &self,
        maps: &Maps,
        time_ns: u64,
        account: usize,
        calls: impl Fn(u16, Stats) -> Option<u64>,
    ) -> Reading {
        let reading = |usage: Usage| Reading {
            time_ns,
            packets: usage.packets,
            cost_ns: usage.cost_ns[account],
            calls: called(&usage)
                .filter_map(|id| Some((id, calls(id, maps.stats(self.pid, id)?)?)))
                .collect(),
        };
        maps.usage(self.pid).map(reading).unwrap_or_default()
    }
}

impl Reading {
    fn calls_since(&self, earlier: &Self) -> Vec<(u16, u64)> {
        let since = |(&function, &calls): (&u16, &u64)| {
            (
                function,
                calls.saturating_sub(earlier.calls.get(&function).copied().unwrap_or(0)),
            )
        };
        self.calls.iter().map(since).collect()
    }
}
