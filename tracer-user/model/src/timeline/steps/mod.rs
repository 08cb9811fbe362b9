//! Cuts a process's kernels into steps, such as tokens or training steps, and into phases.
//!
//! Kernels are kept until a [`StepPattern`] is found in them. From then on only the current step is,
//! and whatever fits no step, in case that holds a new pattern.

mod pattern;
mod series;

use std::cmp::Reverse;
use std::collections::VecDeque;

use self::pattern::StepPattern;
use self::series::{KernelTimes, StepSeries};
use super::account::EndedGap;
use super::{GpuPlace, KernelId, KernelNamer, Span};
use crate::snapshot::{JobPhase, PhaseKind, Steps};
use hsatop_event::SECOND_NS;

/// A pattern must recur three times within these.
const MAX_KEPT: usize = 1 << 16;
const MAX_EARLIER_SERIES: usize = 8;
/// After as many kernels as so many steps have, a job is no longer taking them.
const STEPS_MISSED: usize = 8;
/// The first of the phases, and the latest.
const MAX_PHASES: [usize; 2] = [8, 24];

/// One run of a kernel.
#[derive(Clone, Copy, Debug)]
struct Run {
    start_ns: u64,
    end_ns: u64,
    /// The time before it in which no kernel ran.
    gap_ns: u64,
    kernel: KernelId,
    grid: u16,
    gpu: GpuPlace,
    awaited_host: bool,
    follows_copy: bool,
}

#[derive(Clone, Debug)]
struct Window {
    kind: PhaseKind,
    start_ns: u64,
    end_ns: u64,
    dispatches: u64,
    steps: u64,
    /// The kernel that took most time in any one part of it, and that time.
    kernel: Option<(u64, KernelId)>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct StepFinder {
    /// What fits no step, then the kernels since the last cut.
    kept: Vec<Run>,
    cut: usize,
    /// How often the pattern's first kernel has run since that cut.
    anchors: u32,
    current: Option<StepSeries>,
    /// The longest first. A job may come back to one, as to training after an evaluation.
    earlier: Vec<StepSeries>,
    /// Kernels that have been given up since the latest step.
    since_step: usize,
    phases: VecDeque<Window>,
    dropped_phases: u64,
    /// In this period of observation.
    has_seen_a_kernel: bool,
    is_phase_open: bool,
}

impl StepFinder {
    #[inline]
    pub(super) fn add(&mut self, span: &Span, gap: EndedGap) {
        let Some(kernel) = span.kernel else {
            if !self.has_seen_a_kernel {
                self.extend_phase(Window::of(PhaseKind::Copies, span.start_ns, span.end_ns));
            }
            return;
        };
        self.has_seen_a_kernel = true;
        self.follow(Run {
            start_ns: span.start_ns,
            end_ns: span.end_ns,
            gap_ns: gap.length_ns,
            kernel,
            grid: span.grid,
            gpu: span.gpus[0],
            awaited_host: gap.awaited_host,
            follows_copy: gap.had_copy,
        });
        if self.kept.len() >= MAX_KEPT {
            self.search();
            if self.kept.len() > MAX_KEPT / 2 {
                self.give_up(self.kept.len());
            }
        }
    }

    #[inline]
    fn follow(&mut self, run: Run) {
        if let Some(StepSeries { pattern, .. }) = &self.current
            && pattern.is_anchor(self.kept.last(), &run)
        {
            // After anything but a step, the count of anchors says nothing of where one begins.
            let is_due = match self.anchors {
                0 => pattern.anchors_a_step == 1 || self.kept.is_empty() || pattern.is_break(&run),
                // Where kernels of two queues change places, an anchor can appear amid a step.
                seen => {
                    seen >= pattern.anchors_a_step
                        && self.kept.len() - self.cut >= pattern.least_kernels()
                }
            };
            if is_due {
                self.cut(Some(&run));
            }
            self.anchors += u32::from(is_due || self.anchors > 0);
        }
        self.kept.push(run);
    }

    /// Ends the kernels since the last cut, as a step if they are one.
    fn cut(&mut self, next: Option<&Run>) {
        let is_step = |series: &StepSeries| {
            series
                .pattern
                .is_step(&self.kept[self.cut..], next.is_none())
        };
        if self.anchors > 0 && self.current.as_ref().is_some_and(is_step) {
            self.count_step(next);
        } else {
            self.count_last_step_of_phase();
            (self.cut, self.anchors) = (self.kept.len(), 0);
        }
    }

    /// That step is followed by other kernels, and by no anchor that would end it.
    fn count_last_step_of_phase(&mut self) {
        let Some(StepSeries { pattern, .. }) = &self.current else {
            return;
        };
        let end = self.cut + pattern.kernels;
        if self.anchors > 0
            && self.kept.get(end).is_some_and(|next| !pattern.has(next))
            && pattern.is_step(&self.kept[self.cut..end], true)
        {
            let others = self.kept.split_off(end);
            self.count_step(None);
            self.kept = others;
        }
    }

    /// Takes the kernels since the last cut for a step.
    fn count_step(&mut self, next: Option<&Run>) {
        self.anchors = 0;
        self.give_up(self.cut);
        let step = self.current.as_mut().map(|it| it.add(&self.kept, next));
        let window = Window {
            steps: 1,
            ..Window::of_runs(PhaseKind::Steps, &self.kept, step.flatten())
        };
        self.extend_phase(window);
        self.kept.clear();
        self.since_step = 0;
    }

    /// Makes a phase of the first `count` kernels, which are no step's.
    fn give_up(&mut self, count: usize) {
        if count > 0 {
            let runs = &self.kept[..count];
            let window = Window::of_runs(PhaseKind::Other, runs, KernelTimes::of(runs).longest());
            self.extend_phase(window);
            self.current.iter_mut().for_each(StepSeries::end_phase);
            self.since_step += count;
        }
        if count > self.cut {
            self.anchors = 0;
        }
        self.kept.drain(..count);
        self.cut = 0;
    }

    /// Looks for a pattern in what is kept, and cuts that by it.
    fn search(&mut self) {
        self.count_last_step_of_phase();
        let Some(pattern) = StepPattern::find(&self.kept) else {
            return;
        };
        match &mut self.current {
            Some(series) if series.pattern.resembles(&pattern) => series.pattern = pattern,
            current => {
                let known = (self.earlier.iter()).position(|it| it.pattern.resembles(&pattern));
                let mut series = known.map_or_else(
                    || StepSeries::new(pattern.clone()),
                    |place| self.earlier.remove(place),
                );
                series.resume(pattern);
                self.earlier.extend(current.replace(series));
                self.earlier.sort_by_key(|it| Reverse(it.total_ns()));
                self.earlier.truncate(MAX_EARLIER_SERIES);
                self.is_phase_open &= self.phases.back().is_none_or(|it| it.steps == 0);
            }
        }
        (self.cut, self.anchors) = (0, 0);
        for run in std::mem::take(&mut self.kept) {
            self.follow(run);
        }
    }

    pub(super) fn interrupt(&mut self, is_fragment: bool) {
        // What is left of one step has layers, which repeat too.
        let least = (self.current.as_ref()).map_or(0, |series| 4 * series.pattern.kernels);
        if self.kept.len() > least && !is_fragment {
            self.search();
        }
        self.cut(None);
        self.give_up(self.kept.len());
        self.current.iter_mut().for_each(StepSeries::end_phase);
        self.kept = Vec::new();
        (self.has_seen_a_kernel, self.is_phase_open) = (false, false);
    }

    fn extend_phase(&mut self, more: Window) {
        let is_open = std::mem::replace(&mut self.is_phase_open, true);
        match self.phases.back_mut() {
            Some(last) if is_open && last.kind == more.kind => {
                last.end_ns = last.end_ns.max(more.end_ns);
                last.dispatches += more.dispatches;
                last.steps += more.steps;
                last.kernel = last.kernel.max(more.kernel);
            }
            _ => self.phases.push_back(more),
        }
        if self.phases.len() > MAX_PHASES.iter().sum() {
            self.phases.remove(MAX_PHASES[0]);
            self.dropped_phases += 1;
        }
    }

    pub(super) fn summary(&self, name: KernelNamer) -> Option<Steps> {
        let current = self.current.as_ref()?;
        let longest = (self.earlier.first()).filter(|it| it.total_ns() > current.total_ns());
        // A brief repetition amid other steps is more likely a model's layers.
        let is_stepping = self.since_step <= STEPS_MISSED * current.pattern.kernels
            && (longest.is_none() || current.total_ns() >= SECOND_NS);
        let describe = |window: &Window| JobPhase {
            kind: window.kind,
            start_ns: window.start_ns,
            end_ns: window.end_ns,
            dispatches: window.dispatches,
            steps: Some(window.steps).filter(|&steps| steps > 0),
            kernel: window.kernel.map(|it| name(it.1)),
        };
        Some(Steps {
            phases: self.phases.iter().map(describe).collect(),
            more_phases: self.dropped_phases,
            lately_ns: current.lately_ns().filter(|_| is_stepping),
            ..longest.unwrap_or(current).summary(name)?
        })
    }
}

impl Window {
    fn of(kind: PhaseKind, start_ns: u64, end_ns: u64) -> Self {
        Self {
            kind,
            start_ns,
            end_ns,
            dispatches: 0,
            steps: 0,
            kernel: None,
        }
    }

    fn of_runs(kind: PhaseKind, runs: &[Run], kernel: Option<(u64, KernelId)>) -> Self {
        let start_ns = runs.first().map_or(0, |run| run.start_ns);
        let end_ns = runs.iter().map(|run| run.end_ns).max();
        Self {
            dispatches: runs.len() as u64,
            kernel,
            ..Self::of(kind, start_ns, end_ns.unwrap_or(start_ns))
        }
    }
}
