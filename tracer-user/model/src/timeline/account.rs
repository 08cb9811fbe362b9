//! The time of one GPU, or of all of a process's together, by what it went to.

use super::gaps::{GapKind, GapListing, GapTable};
use super::obstacles::{Obstacles, Predecessor};
use super::{KernelId, Span};
use crate::snapshot::{Gaps, MeasuredLoad, TimeBudget, TimeUse};
use crate::tally::{add, scale};
use crate::union::Union;
use hsatop_event::{GpuIndex, SiteId};

/// No launch takes the host this long, so it was doing something else.
const PAUSE_NS: u64 = 2_000_000;

type Uses = [u64; TimeUse::ALL.len()];

/// The gap that a kernel has ended.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct EndedGap {
    pub(super) length_ns: u64,
    /// The kernel was submitted only after the gap had begun.
    pub(super) awaited_host: bool,
    pub(super) had_copy: bool,
}

/// How far the account has come in this period of observation.
#[derive(Clone, Debug, Default)]
struct Frontier {
    now_ns: u64,
    /// Until when work is known to run: a kernel, a copy, and a kernel on another GPU.
    busy_until_ns: [u64; 3],
    /// The kernel that ends last.
    last_kernel: Option<KernelId>,
    /// Since that one ended.
    gap: Uses,
}

#[derive(Clone, Debug, Default)]
pub(super) struct TimeAccount {
    /// Exact even if a long kernel is reported after those that it overlapped have been accounted.
    /// It is empty until the timeline is settled.
    pub(super) running: Union,
    frontier: Option<Frontier>,
    /// Without its list of GPUs.
    load: MeasuredLoad,
    /// Between kernels, with the next one not yet submitted; and in all.
    starved_ns: u64,
    between_kernels_ns: u64,
    gaps: GapTable,
}

impl TimeAccount {
    /// The account of a GPU that has had no work so far, while `self` is that of the whole process.
    pub(super) fn for_new_gpu(&self) -> Self {
        let mut load = self.load.clone();
        load.used_ns[TimeUse::OtherGpu as usize] = std::mem::take(&mut load.used_ns[0]);
        let frontier = self.frontier.as_ref().map(|whole| Frontier {
            now_ns: whole.now_ns,
            busy_until_ns: [0, 0, whole.busy_until_ns[0]],
            ..Frontier::default()
        });
        Self {
            frontier,
            load,
            ..Self::default()
        }
    }

    /// Spans must come in the order of their starts. `is_own` is false for another GPU's.
    #[inline]
    pub(super) fn add(
        &mut self,
        span: &Span,
        is_own: bool,
        obstacles: (&Obstacles, Option<GpuIndex>),
    ) -> EndedGap {
        let frontier = self.frontier.get_or_insert_with(|| Frontier {
            now_ns: span.start_ns,
            ..Frontier::default()
        });
        frontier.pass_work(span.start_ns, &mut self.load);
        frontier.pass_idleness(span, obstacles, &mut self.load);

        let kernels_until_ns = frontier.busy_until_ns[0];
        let kind = match span.kernel {
            None => TimeUse::Copy,
            Some(_) if is_own => TimeUse::Kernels,
            Some(_) => TimeUse::OtherGpu,
        };
        let until_ns = &mut frontier.busy_until_ns[kind as usize];
        *until_ns = span.end_ns.max(*until_ns);
        let Some(after) = span.kernel.filter(|_| is_own) else {
            return EndedGap::default();
        };
        self.load.kernels += 1;
        let before = frontier.last_kernel;
        if span.end_ns >= kernels_until_ns {
            frontier.last_kernel = Some(after);
        }
        if span.start_ns <= kernels_until_ns {
            return EndedGap::default();
        }
        let uses = std::mem::take(&mut frontier.gap);
        let length_ns = uses.into_iter().fold(0, u64::saturating_add);
        let starved_ns = (span.submit_ns.saturating_sub(kernels_until_ns)).min(length_ns);
        if let Some(before) = before.filter(|_| length_ns > 0) {
            add(&mut self.starved_ns, starved_ns);
            add(&mut self.between_kernels_ns, length_ns);
            let is_mostly_queued = starved_ns < length_ns / 2;
            let (cause, waited_for_queue) = main_cause(&uses, span.held_by, is_mostly_queued);
            let kind = GapKind {
                before,
                after,
                cause: match cause {
                    TimeUse::StartDelay => TimeUse::NothingSubmitted,
                    cause => cause,
                },
                waited_for_queue,
            };
            let pause = kernels_until_ns..kernels_until_ns + starved_ns;
            let delayed_ns = uses[TimeUse::StartDelay as usize];
            (self.gaps).count(kind, length_ns, delayed_ns, |host, displaced| {
                host.count(pause, span.site, &obstacles.0.host, displaced);
            });
        }
        EndedGap {
            length_ns,
            awaited_host: starved_ns > 0,
            had_copy: uses[TimeUse::Copy as usize] > 0,
        }
    }

    pub(super) fn interrupt(&mut self) {
        if let Some(mut frontier) = self.frontier.take() {
            frontier.pass_work(u64::MAX, &mut self.load);
        }
    }

    pub(super) fn load(&self) -> MeasuredLoad {
        self.load.clone()
    }

    /// With the exact time of its kernels, and the other uses scaled to what that leaves.
    pub(super) fn corrected_load(&self) -> MeasuredLoad {
        let mut load = self.load.clone();
        let busy_ns = self.running.covered_ns();
        let (span_ns, [counted_ns, others @ ..]) = (load.span_ns(), &mut load.used_ns);
        let (idle_ns, counted_idle_ns) = (span_ns.saturating_sub(busy_ns), span_ns - *counted_ns);
        for ns in others.iter_mut().chain([&mut load.paused_ns]) {
            *ns = scale(*ns, idle_ns, counted_idle_ns).unwrap_or(0);
        }
        *counted_ns = busy_ns;
        load
    }

    fn is_far_off(&self) -> bool {
        self.running.covered_ns().abs_diff(self.load.used_ns[0]) > self.load.span_ns() / 200
    }

    pub(super) fn budget(&self) -> Option<TimeBudget> {
        TimeBudget::of(self.corrected_load().used_ns, self.is_far_off())
    }

    fn exact_idle_ns(&self) -> u64 {
        (self.running.span_ns()).saturating_sub(self.running.covered_ns())
    }

    pub(super) fn idle_ns(&self) -> [u64; 2] {
        let idle_ns = self.exact_idle_ns();
        let starved_ns = scale(self.starved_ns, idle_ns, self.between_kernels_ns).unwrap_or(0);
        [starved_ns, idle_ns.saturating_sub(starved_ns)]
    }

    fn corrected(&self, ns: u64) -> u64 {
        match self.is_far_off() {
            true => scale(ns, self.exact_idle_ns(), self.between_kernels_ns).unwrap_or(0),
            false => ns,
        }
    }

    pub(super) fn starved_ns_by_site(&self) -> impl Iterator<Item = (SiteId, u64)> {
        (self.gaps.host_ns_by_site()).map(|(site, ns)| (site, self.corrected(ns)))
    }

    pub(super) fn gaps(&self, listing: GapListing) -> Gaps {
        self.gaps.describe(listing, |ns| self.corrected(ns))
    }
}

#[inline]
fn main_cause(uses: &Uses, held_by: Predecessor, is_mostly_queued: bool) -> (TimeUse, Option<u32>) {
    let causes = TimeUse::ALL.into_iter().rev();
    let largest = causes.max_by_key(|&cause| uses[cause as usize]);
    match (largest.unwrap_or(TimeUse::Unknown), held_by) {
        (TimeUse::Barrier, Predecessor::Barrier(queue)) => (TimeUse::Barrier, queue),
        (TimeUse::OtherGpu, Predecessor::Barrier(queue)) if is_mostly_queued => {
            (TimeUse::Barrier, queue)
        }
        (cause, _) => (cause, None),
    }
}

impl Frontier {
    #[inline]
    fn spend(&mut self, cause: TimeUse, until_ns: u64, load: &mut MeasuredLoad) -> u64 {
        let spent_ns = until_ns.saturating_sub(self.now_ns);
        self.now_ns += spent_ns;
        add(&mut load.used_ns[cause as usize], spent_ns);
        if cause != TimeUse::Kernels {
            add(&mut self.gap[cause as usize], spent_ns);
        }
        spent_ns
    }

    /// Goes on to `to_ns`, or as far as work is running.
    #[inline]
    fn pass_work(&mut self, to_ns: u64, load: &mut MeasuredLoad) {
        for (cause, until_ns) in TimeUse::ALL.into_iter().zip(self.busy_until_ns) {
            self.spend(cause, until_ns.min(to_ns), load);
        }
    }

    /// Goes on to the start of `next`, until which nothing runs.
    #[inline]
    fn pass_idleness(
        &mut self,
        next: &Span,
        (obstacles, gpu): (&Obstacles, Option<GpuIndex>),
        load: &mut MeasuredLoad,
    ) {
        if next.start_ns <= self.now_ns {
            return;
        }
        if next.held_by == Predecessor::Untimed {
            self.spend(TimeUse::Unknown, next.start_ns, load);
            return;
        }
        let submit_ns = next.submit_ns.min(next.start_ns);
        if let paused_ns @ PAUSE_NS.. = self.spend(TimeUse::NothingSubmitted, submit_ns, load) {
            load.pauses += 1;
            add(&mut load.paused_ns, paused_ns);
        }
        let wait = self.now_ns..next.start_ns;
        let evicted_ns = obstacles.evicted_ns(&wait);
        self.spend(TimeUse::Eviction, self.now_ns + evicted_ns, load);
        let cause = match next.held_by {
            Predecessor::Barrier(_) => TimeUse::Barrier,
            _ if obstacles.had_neighbour(gpu, &wait) => TimeUse::OtherProcess,
            _ => TimeUse::StartDelay,
        };
        self.spend(cause, next.start_ns, load);
    }
}
