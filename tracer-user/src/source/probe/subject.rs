//! One process under the probes: what is wanted of it, and the state of its sampling.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tracer_common::probe::{Control, Cookie, HOT, Usage};

use super::counts::Reported;
use super::estimate::{Estimator, Packets, Sample};
use super::functions::{self, Functions};
use super::governor::{Governor, Phase};
use super::handover::Counter;
use super::kernel::{Link, Maps, called};
use super::sites::TableTarget;
use crate::event::{Kind, Pid};
use crate::source::process::MappedRuntime;
use crate::target::{FileId, Target as Process};

/// A function is to blame for a cost if it made one call in this many, and no fewer than these.
const NOISY_SHARE: u64 = 20;
const FEWEST_NOISY_CALLS: [u64; 2] = [500, 20];

/// Totals at one moment.
#[derive(Default)]
struct Reading {
    time_ns: u64,
    packets: u64,
    cost_ns: u64,
    calls: FxHashMap<u16, u64>,
}

/// Which functions cost too much to be probed in the ordinary way. It starts afresh whenever the
/// process's program, the choice of calls or the counter changes.
pub(super) struct Sampling {
    pub(super) governor: Governor,
    /// Probed only in windows.
    pub(super) governed: BTreeSet<u16>,
    /// Named, so always probed, but behind the table.
    pub(super) promoted: BTreeSet<u16>,
    pub(super) table: Option<FxHashMap<u16, TableTarget>>,
    /// All with one id.
    pub(super) windows: Vec<Link>,
    /// When the probes on those functions last changed. An earlier call may return unseen.
    pub(super) changed_ns: u64,
    estimator: Estimator,
    at_blame: Reading,
    at_window: Reading,
}

impl Sampling {
    pub(super) fn new(budget: f64, now_ns: u64, spent_ns: [u64; 2]) -> Self {
        Self {
            governor: Governor::new(budget, now_ns, spent_ns),
            governed: BTreeSet::new(),
            promoted: BTreeSet::new(),
            table: None,
            windows: Vec::new(),
            changed_ns: now_ns,
            estimator: Estimator::default(),
            at_blame: Reading::default(),
            at_window: Reading::default(),
        }
    }
}

pub(super) struct Subject {
    pub(super) pid: Pid,
    /// `None` if it was gone before it could be looked at.
    pub(super) process: Option<Process>,
    pub(super) runtimes: Vec<MappedRuntime>,
    /// Files that are probed in case it loads one of them.
    pub(super) expected: Vec<FileId>,
    pub(super) counter: Counter,
    pub(super) sampling: Sampling,
    /// Its own probes that stay on, each with when the file's first were placed.
    pub(super) links: FxHashMap<FileId, (Link, u64)>,
    pub(super) last_link_id: u8,
    /// No call that began earlier is sure to have its return seen.
    pub(super) since_ns: u64,
    reported: Reported,
}

impl Subject {
    pub(super) fn new(
        pid: Pid,
        process: Option<Process>,
        counter: Counter,
        sampling: Sampling,
    ) -> Self {
        Self {
            pid,
            process,
            runtimes: Vec::new(),
            expected: Vec::new(),
            counter,
            sampling,
            links: FxHashMap::default(),
            last_link_id: 0,
            since_ns: 0,
            reported: Reported::default(),
        }
    }

    pub(super) fn files(&self) -> impl Iterator<Item = FileId> {
        let mapped = self.runtimes.iter().map(|runtime| runtime.file.id);
        mapped.chain(self.expected.iter().copied())
    }

    /// Whether a probe that stays on is wanted.
    pub(super) fn wants(&self, cookie: Cookie) -> bool {
        let is_counted_inside = self.counter.is_inside() && cookie.has(Cookie::HOOKED);
        cookie.has(Cookie::FAULT | Cookie::MEMORY)
            || !(is_counted_inside || self.sampling.governed.contains(&cookie.function))
    }

    /// Whether it cannot bear a probe on the function that is shared by all processes.
    pub(super) fn shuns(&self, function: u16) -> bool {
        let is_hot = functions::describe(function).is_some_and(|function| function.is_hot());
        self.is_special(function) || is_hot && self.counter.is_inside()
    }

    fn is_special(&self, function: u16) -> bool {
        self.sampling.governed.contains(&function) || self.sampling.promoted.contains(&function)
    }

    /// Whether a call that began at `start_ns` will be seen to return.
    pub(super) fn follows(&self, function: u16, start_ns: u64) -> bool {
        start_ns >= self.since_ns
            && !(self.is_special(function) && start_ns < self.sampling.changed_ns)
    }

    pub(super) fn write_control(&self, maps: &mut Maps) {
        let code = self.runtimes.first().map(|runtime| &runtime.code);
        let window = match self.sampling.windows.first() {
            Some(link) => link.id.into(),
            None if self.sampling.governed.is_empty() => 0,
            None => Control::BETWEEN_WINDOWS,
        };
        let control = Control {
            limit_ns: self.sampling.governor.limits_ns(),
            code_start: code.map_or(0, |code| code.start),
            code_end: code.map_or(0, |code| code.end),
            window,
            ..self.counter.control()
        };
        maps.set_control(self.pid, control);
    }

    /// The functions that have made most of the calls since this was last asked.
    pub(super) fn noisy_functions(&mut self, account: usize, maps: &Maps, now_ns: u64) -> Vec<u16> {
        let now = self.read(maps, now_ns, |function| !functions::is_essential(function));
        let before = std::mem::replace(&mut self.sampling.at_blame, now);
        let calls = self.sampling.at_blame.calls_since(&before);
        let all: u64 = calls.iter().map(|&(_, calls)| calls).sum();
        let fewest = FEWEST_NOISY_CALLS[account].max(all / NOISY_SHARE);
        let is_hot = |id| functions::describe(id).is_some_and(|function| function.is_hot());
        let noisy = calls
            .into_iter()
            .filter(|&(id, calls)| calls >= fewest && (account != HOT || is_hot(id)));
        noisy
            .map(|(id, _)| id)
            .filter(|&id| !self.is_special(id))
            .collect()
    }

    /// With the window's probes placed, and before they count.
    pub(super) fn begin_sample(&mut self, maps: &Maps, now_ns: u64) {
        self.sampling.at_window = self.read_governed(maps, now_ns);
        self.sampling.estimator.set_gap(now_ns, false);
    }

    pub(super) fn end_sample(&mut self, maps: &Maps, now_ns: u64) {
        let (now, before) = (self.read_governed(maps, now_ns), &self.sampling.at_window);
        self.sampling.estimator.learn(Sample {
            calls: now.calls_since(before),
            packets: now.packets.saturating_sub(before.packets),
            duration_ns: now.time_ns.saturating_sub(before.time_ns),
            cost_ns: now.cost_ns.saturating_sub(before.cost_ns),
        });
        self.sampling
            .estimator
            .set_gap(now_ns, self.sampling.governor.phase() == Phase::Gap);
    }

    /// `written` is the count of packets from outside. Estimates need one to start from.
    pub(super) fn note_packets(&mut self, written: u64, maps: &Maps) {
        if !self.sampling.estimator.has_baseline() {
            let seen = maps.usage(self.pid).map_or(0, |usage| usage.packets);
            self.sampling
                .estimator
                .set_baseline(Packets { written, seen });
        }
    }

    /// It has been followed since before its first packet.
    pub(super) fn note_start(&mut self) {
        self.sampling.estimator.set_baseline(Packets::default());
    }

    /// What has been counted, lost and spent since the last report.
    pub(super) fn report(
        &mut self,
        maps: &Maps,
        functions: &Functions,
        written: Option<u64>,
        now_ns: u64,
    ) -> Vec<Kind> {
        let Some(usage) = maps.usage(self.pid) else {
            return Vec::new();
        };
        let packets = written.map(|written| Packets {
            written,
            seen: usage.packets,
        });
        let missed = self.sampling.estimator.estimate(now_ns, packets);
        self.reported
            .news((self.pid, &usage), &missed, maps, functions)
    }

    fn read_governed(&self, maps: &Maps, now_ns: u64) -> Reading {
        self.read(maps, now_ns, |function| {
            self.sampling.governed.contains(&function)
        })
    }

    fn read(&self, maps: &Maps, time_ns: u64, is_of_interest: impl Fn(u16) -> bool) -> Reading {
        let reading = |usage: Usage| Reading {
            time_ns,
            packets: usage.packets,
            cost_ns: usage.cost_ns.iter().sum(),
            calls: called(&usage)
                .filter(|&function| is_of_interest(function))
                .filter_map(|function| Some((function, maps.stats(self.pid, function)?.count)))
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
