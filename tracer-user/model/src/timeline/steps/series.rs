//! The totals of the steps that follow one pattern.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::pattern::StepPattern;
use super::{KernelId, KernelNamer, Run};
use crate::distribution::Distribution;
use crate::findings::words::short_name;
use crate::snapshot::{SlowestStep, Steps};
use crate::tally::{add, keep_latest};
use hsatop_event::text;

/// A step that is less than this much longer than the mean is like the rest.
const NOTABLE_EXCESS: f64 = 0.05;
const LATEST_STEPS: usize = 15;

#[derive(Clone, Debug, Default)]
pub(super) struct KernelTimes(FxHashMap<KernelId, u64>);

impl KernelTimes {
    pub(super) fn of(runs: &[Run]) -> Self {
        let mut times = Self::default();
        times.add(runs);
        times
    }

    fn add(&mut self, runs: &[Run]) {
        for run in runs {
            add(
                self.0.entry(run.kernel).or_default(),
                run.end_ns - run.start_ns,
            );
        }
    }

    pub(super) fn longest(&self) -> Option<(u64, KernelId)> {
        self.0.iter().map(|(&kernel, &ns)| (ns, kernel)).max()
    }
}

/// A step, up to the start of whatever followed it.
#[derive(Clone, Debug)]
struct TimedStep {
    start_ns: u64,
    end_ns: u64,
    idle_ns: u64,
    kernels: u64,
    waits: u64,
    /// Only of one that may be the slowest.
    details: Option<StepDetails>,
}

#[derive(Clone, Debug)]
struct StepDetails {
    times: KernelTimes,
    /// Its length, and the kernels before and after it.
    longest_gap: (u64, KernelId, KernelId),
}

#[derive(Clone, Debug)]
pub(super) struct StepSeries {
    pub(super) pattern: StepPattern,
    count: u64,
    times: KernelTimes,
    /// The kernel that has taken most time, as of the latest step whose number is a power of two.
    longest_kernel: Option<(u64, KernelId)>,
    /// It is timed only if another step follows: the wait after a phase is no step's.
    latest: Option<TimedStep>,
    /// The rest are of the timed steps.
    durations: Distribution,
    latest_ns: VecDeque<u64>,
    idle_ns: u64,
    kernels: u64,
    waits: u64,
    slowest: Option<TimedStep>,
}

impl TimedStep {
    fn duration_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }
}

impl StepSeries {
    pub(super) fn new(pattern: StepPattern) -> Self {
        Self {
            pattern,
            count: 0,
            times: KernelTimes::default(),
            longest_kernel: None,
            latest: None,
            durations: Distribution::default(),
            latest_ns: VecDeque::new(),
            idle_ns: 0,
            kernels: 0,
            waits: 0,
            slowest: None,
        }
    }

    pub(super) fn total_ns(&self) -> u64 {
        self.durations.total_ns().unwrap_or(0)
    }

    /// Gives the kernel that takes most of the steps' time.
    pub(super) fn add(&mut self, runs: &[Run], next: Option<&Run>) -> Option<(u64, KernelId)> {
        self.count += 1;
        self.times.add(runs);
        if self.count.is_power_of_two() {
            self.longest_kernel = self.times.longest();
        }
        if let Some(step) = self.latest.take() {
            self.durations.record(step.duration_ns());
            keep_latest(&mut self.latest_ns, LATEST_STEPS, step.duration_ns());
            add(&mut self.idle_ns, step.idle_ns);
            self.kernels += step.kernels;
            self.waits += step.waits;
            if step.details.is_some() {
                self.slowest = Some(step);
            }
        }
        self.latest = next.and_then(|next| self.time(runs, next));
        self.longest_kernel
    }

    fn time(&self, runs: &[Run], next: &Run) -> Option<TimedStep> {
        let (first, rest) = runs.split_first()?;
        let followers = || rest.iter().chain([next]);
        let is_wait = |run: &&Run| run.awaited_host && self.pattern.is_break(run);
        let mut step = TimedStep {
            start_ns: first.start_ns,
            end_ns: next.start_ns,
            idle_ns: followers()
                .map(|run| run.gap_ns)
                .fold(0, u64::saturating_add),
            kernels: runs.len() as u64,
            waits: followers().filter(is_wait).count() as u64,
            details: None,
        };
        if (self.slowest.as_ref()).is_none_or(|it| step.duration_ns() > it.duration_ns()) {
            let pairs = runs.iter().zip(followers());
            let gaps = pairs.map(|(before, after)| (after.gap_ns, before.kernel, after.kernel));
            step.details = Some(StepDetails {
                times: KernelTimes::of(runs),
                longest_gap: gaps.max()?,
            });
        }
        Some(step)
    }

    pub(super) fn end_phase(&mut self) {
        self.latest = None;
    }

    /// For a pattern that resembles its own, after other work.
    pub(super) fn resume(&mut self, pattern: StepPattern) {
        self.pattern = pattern;
        self.end_phase();
    }

    pub(super) fn lately_ns(&self) -> Option<u64> {
        let mut latest_ns = Vec::from(self.latest_ns.clone());
        latest_ns.sort_unstable();
        latest_ns.get(latest_ns.len() / 2).copied()
    }

    /// Without the phases and the latest time.
    pub(super) fn summary(&self, name: KernelNamer) -> Option<Steps> {
        let (duration, timed) = (self.durations.spread()?, self.durations.count());
        let slowest = self.slowest.as_ref()?;
        Some(Steps {
            count: self.count,
            duration,
            lately_ns: None,
            estimated: false,
            kernels: self.kernels as f64 / timed as f64,
            busy_ns: duration.mean_ns.saturating_sub(self.idle_ns / timed),
            waits: self.waits as f64 / timed as f64,
            first_kernel: name(self.pattern.first_kernel()),
            slowest: SlowestStep {
                start_ns: slowest.start_ns,
                end_ns: slowest.end_ns,
                kernels: slowest.kernels,
                busy_ns: slowest.duration_ns().saturating_sub(slowest.idle_ns),
                text: self.difference(slowest, name)?,
            },
            phases: Vec::new(),
            more_phases: 0,
        })
    }

    /// What set the slowest step apart from the mean of the others.
    fn difference(&self, slowest: &TimedStep, name: KernelNamer) -> Option<String> {
        let details = slowest.details.as_ref()?;
        let mean_without =
            |total: u64, own: u64, count: u64| total.saturating_sub(own) / (count - 1).max(1);
        let (own_ns, timed) = (slowest.duration_ns(), self.durations.count());
        let usual_ns = mean_without(self.total_ns(), own_ns, timed);
        let excess_ns = own_ns.saturating_sub(usual_ns);
        if timed < 2 || excess_ns as f64 <= NOTABLE_EXCESS * usual_ns as f64 {
            return Some("It was much like the others.".to_owned());
        }
        let called = |kernel| short_name(&name(kernel).0.name);
        let usual_idle_ns = mean_without(self.idle_ns, slowest.idle_ns, timed);
        if let more_idle_ns = slowest.idle_ns.saturating_sub(usual_idle_ns)
            && more_idle_ns >= excess_ns / 2
        {
            let (gap_ns, before, after) = details.longest_gap;
            return Some(format!(
                "It was idle for {} longer than the others, with a gap of {} between {} and {}.",
                text::duration(more_idle_ns),
                text::duration(gap_ns),
                called(before),
                called(after),
            ));
        }
        let changes = details.times.0.iter().map(|(&kernel, &ns)| {
            let total_ns = self.times.0.get(&kernel).copied().unwrap_or(0);
            let usual_ns = mean_without(total_ns, ns, self.count);
            (ns.saturating_sub(usual_ns), kernel, ns, usual_ns)
        });
        let (_, kernel, ns, usual_ns) = changes.max()?;
        let (kernel, took) = (called(kernel), text::duration(ns));
        Some(match usual_ns {
            0 => format!("It also ran {kernel}, for {took}."),
            _ => format!(
                "{kernel} took {took}, against {} in the others.",
                text::duration(usual_ns)
            ),
        })
    }
}
