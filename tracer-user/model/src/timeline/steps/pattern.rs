//! Finds what repeats in a sequence of kernels.
//!
//! A job repeats at several scales: layers, steps, and rounds of many steps. A step is the shortest
//! repetition that begins with a break, in which the GPU waited for the host or for a copy. If no
//! repetition does, it is the longest one.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{GpuPlace, KernelId, Run};

/// A gap is a break if it is this long, and this many times the usual gap.
const LEAST_BREAK_NS: u64 = 50_000;
const BREAK_FACTOR: u64 = 20;
const LEAST_RECURRENCES: usize = 3;
/// Grids vary with the input, so one may recur a few times by chance.
const LEAST_RECURRENCES_OF_A_GRID: usize = 8;
/// Of an anchor's recurrences, those at the usual distance.
const LEAST_REGULAR: f64 = 0.7;
/// Of all the kernels, those between such recurrences.
const LEAST_COVERED: f64 = 0.25;
const MAX_CHECKED: usize = 16;

/// What marks the start of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Anchor {
    grid: Option<u16>,
    /// The kernel before it.
    after: Option<KernelId>,
    kernel: KernelId,
    gpu: GpuPlace,
}

impl Anchor {
    fn of(run: &Run) -> Self {
        Self {
            grid: None,
            after: None,
            kernel: run.kernel,
            gpu: run.gpu,
        }
    }

    #[inline]
    fn matches(&self, before: Option<&Run>, run: &Run) -> bool {
        (run.kernel, run.gpu) == (self.kernel, self.gpu)
            && self.grid.is_none_or(|grid| grid == run.grid)
            && (self.after.zip(before)).is_none_or(|(kernel, before)| kernel == before.kernel)
    }
}

#[derive(Clone, Debug)]
pub(super) struct StepPattern {
    anchor: Anchor,
    pub(super) anchors_a_step: u32,
    /// In a step.
    pub(super) kernels: usize,
    members: FxHashSet<KernelId>,
    break_ns: u64,
}

/// An anchor that recurs at an even distance.
struct Recurrence {
    anchor: Anchor,
    period: usize,
    /// Where the repetitions begin and end that have about that length.
    repetitions: Vec<(usize, usize)>,
    mean_gap_ns: u64,
}

impl StepPattern {
    pub(super) fn find(runs: &[Run]) -> Option<Self> {
        let mut gaps: Vec<_> = runs.iter().map(|run| run.gap_ns).collect();
        let middle = gaps.len().checked_sub(1)? / 2;
        let usual_gap_ns = *gaps.select_nth_unstable(middle).1;
        let break_ns = LEAST_BREAK_NS.max(usual_gap_ns.saturating_mul(BREAK_FACTOR));

        let mut after_breaks = recurrences(runs, |place, run| {
            let after = Some(runs[place.checked_sub(1)?].kernel);
            is_break(run, break_ns).then(|| Anchor {
                after,
                ..Anchor::of(run)
            })
        });
        let mut most = FxHashMap::<usize, usize>::default();
        for found in &after_breaks {
            let most = most.entry(found.period).or_default();
            *most = found.repetitions.len().max(*most);
        }
        // Of the anchors that are seldom missed, the one after the longest gap begins the step.
        after_breaks.sort_by_key(|it| {
            let is_unsteady = it.repetitions.len() + 1 < most[&it.period] * 49 / 50;
            (it.period, is_unsteady, Reverse(it.mean_gap_ns), it.anchor)
        });
        let checked = |candidates: Vec<Recurrence>| {
            let mut best = candidates.into_iter().take(MAX_CHECKED);
            best.find_map(|candidate| Self::of(runs, &candidate, break_ns))
        };
        checked(after_breaks).or_else(|| {
            let mut all = recurrences(runs, |_, run| Some(Anchor::of(run)));
            let by_grid = recurrences(runs, |_, run| {
                let grid = Some(run.grid);
                Some(Anchor {
                    grid,
                    ..Anchor::of(run)
                })
            });
            let is_frequent = |it: &Recurrence| it.repetitions.len() >= LEAST_RECURRENCES_OF_A_GRID;
            all.extend(by_grid.into_iter().filter(is_frequent));
            // The layers of a forward pass recur in every step, but fill only part of it.
            all.retain(Recurrence::fills_its_extent);
            all.sort_by_key(|it| {
                let first = it.repetitions[0].0;
                (
                    Reverse(it.period),
                    it.anchor.grid.is_some(),
                    Reverse(it.mean_gap_ns),
                    first,
                )
            });
            checked(all)
        })
    }

    /// `None` unless most repetitions hold the same kernels as one in the middle.
    fn of(runs: &[Run], found: &Recurrence, break_ns: u64) -> Option<Self> {
        let repetitions = &found.repetitions;
        let counts = |&(start, end): &(usize, usize)| {
            let mut counts = FxHashMap::<KernelId, usize>::default();
            for run in &runs[start..end] {
                *counts.entry(run.kernel).or_default() += 1;
            }
            counts
        };
        let sample: Vec<_> = repetitions
            .iter()
            .step_by(repetitions.len().div_ceil(16))
            .collect();
        let all_counts: Vec<_> = sample.iter().copied().map(counts).collect();
        let are_alike = |a: &FxHashMap<_, usize>, b: &FxHashMap<_, usize>| {
            let shared = a
                .iter()
                .map(|(id, &count)| count.min(*b.get(id).unwrap_or(&0)));
            shared.sum::<usize>() * 8 >= found.period * 7
        };
        let (usual, &&(start, end)) = all_counts.iter().zip(&sample).find(|(one, _)| {
            let alike = all_counts.iter().filter(|other| are_alike(one, other));
            alike.count() * 3 >= all_counts.len() * 2
        })?;
        let occurrences = |anchor: Anchor| {
            let places = start..end;
            places
                .filter(|&at| anchor.matches(runs[..at].last(), &runs[at]))
                .count() as u32
        };
        // The first step of a phase follows another kernel than the rest do.
        let plain = Anchor {
            after: None,
            ..found.anchor
        };
        let anchor = if occurrences(plain) == occurrences(found.anchor) {
            plain
        } else {
            found.anchor
        };
        Some(Self {
            anchor,
            anchors_a_step: occurrences(anchor),
            kernels: found.period,
            members: usual.keys().copied().collect(),
            break_ns,
        })
    }

    #[inline]
    pub(super) fn is_anchor(&self, before: Option<&Run>, run: &Run) -> bool {
        self.anchor.matches(before, run)
    }

    pub(super) fn first_kernel(&self) -> KernelId {
        self.anchor.kernel
    }

    pub(super) fn is_break(&self, run: &Run) -> bool {
        is_break(run, self.break_ns)
    }

    pub(super) fn least_kernels(&self) -> usize {
        self.kernels - self.kernels / 4
    }

    pub(super) fn has(&self, run: &Run) -> bool {
        self.members.contains(&run.kernel)
    }

    /// A step may lack a few kernels, or have a few others. The last may only have been cut short.
    pub(super) fn is_step(&self, runs: &[Run], is_last: bool) -> bool {
        let known = runs.iter().filter(|it| self.has(it)).count();
        let least = if is_last {
            self.kernels
        } else {
            self.least_kernels()
        };
        (least..2 * self.kernels).contains(&known) && runs.len() - known <= self.kernels / 10 + 2
    }

    /// Whether the two are of the same steps, cut at different places.
    pub(super) fn resembles(&self, other: &Self) -> bool {
        let shared = self.members.intersection(&other.members).count();
        self.kernels.abs_diff(other.kernels) <= self.kernels / 4
            && shared * 4 >= self.members.len().max(other.members.len()) * 3
    }
}

#[inline]
fn is_break(run: &Run, break_ns: u64) -> bool {
    run.follows_copy || run.awaited_host && run.gap_ns >= break_ns
}

fn recurrences(runs: &[Run], anchor_at: impl Fn(usize, &Run) -> Option<Anchor>) -> Vec<Recurrence> {
    let mut places = FxHashMap::<Anchor, Vec<usize>>::default();
    for (place, run) in runs.iter().enumerate() {
        if let Some(anchor) = anchor_at(place, run) {
            places.entry(anchor).or_default().push(place);
        }
    }
    let found = places.into_iter();
    (found.filter_map(|(anchor, places)| Recurrence::of(runs, anchor, &places))).collect()
}

impl Recurrence {
    fn of(runs: &[Run], anchor: Anchor, places: &[usize]) -> Option<Self> {
        let pairs = || places.windows(2).map(|pair| (pair[0], pair[1]));
        let mut distances: Vec<_> = pairs().map(|(start, end)| end - start).collect();
        let middle = distances.len().checked_sub(1)? / 2;
        let period = *distances.select_nth_unstable(middle).1;
        // Kernels of several queues change places.
        let is_regular =
            |(start, end): &(usize, usize)| (end - start).abs_diff(period) <= period / 16;
        let count = pairs().filter(is_regular).count();
        let is_even = count >= LEAST_RECURRENCES
            && count as f64 >= LEAST_REGULAR * distances.len() as f64
            && (count * period) as f64 >= LEAST_COVERED * runs.len() as f64;
        is_even.then(|| {
            let repetitions: Vec<_> = pairs().filter(is_regular).collect();
            let gaps = repetitions
                .iter()
                .map(|it| runs[it.1].gap_ns / count as u64);
            Self {
                anchor,
                period,
                mean_gap_ns: gaps.sum(),
                repetitions,
            }
        })
    }

    fn fills_its_extent(&self) -> bool {
        let ends = self.repetitions.first().zip(self.repetitions.last());
        let extent = ends.map_or(0, |(first, last)| last.1 - first.0);
        4 * self.repetitions.len() * self.period >= 3 * extent
    }
}
