//! A process's GPU work, as seen from inside.

use std::collections::BTreeMap;

use super::communication::KernelSorts;
use super::copies::{CopySums, SlowCopies};
use super::dispatch_counts::DispatchCounts;
use super::kernels::MeasuredKernels;
use super::origins::OriginTotals;
use super::queues::MAX_QUEUES;
use super::sites::SiteTotals;
use super::tally::{MAX_GPUS_USED, add};
use super::timeline::{SettledTimeline, WorkTimeline};
use super::timing_sample::{InPeriod, ScaledBusy, TimingSample, discount_timing};
use crate::snapshot::{Gaps, GpuShare, GpuTime, Process, TimedQueue};
use hsatop_event::{
    Attach, Barrier, Dispatch, GpuIndex, MemoryCopy, Origin, QueueInfo, SECOND_NS, Scratch, Submit,
};

/// A verdict rests on whole periods only once nothing has been passed over for this long.
const LEAST_WHOLE_NS: u64 = 10 * SECOND_NS;

#[derive(Clone, Debug, Default)]
pub struct GpuWork {
    pub attach: Attach,
    /// Whether the process was ever attached, and whether its dispatches were then reported.
    seen: bool,
    dispatches_seen: bool,
    capturing_since_ns: Option<u64>,
    dispatches: u64,
    untimed: u64,
    /// Fewer than `dispatches` where those are scaled up from a sample.
    seen_dispatches: u64,
    pub sample: TimingSample,
    pub kernels: MeasuredKernels,
    pub origins: OriginTotals,
    pub sites: SiteTotals,
    /// If there are any, the kernels and copies of other GPUs are left out of their tables.
    pub chosen_gpus: Vec<GpuIndex>,
    pub timeline: WorkTimeline,
    /// From the first kernel that communicates.
    sorts: Option<KernelSorts>,
    /// For some of the time, only submits were timed.
    lacks_dispatches: bool,
    per_gpu: BTreeMap<GpuIndex, OnGpu>,
    counts: DispatchCounts,
    /// Only while some GPUs are chosen.
    counts_of_chosen: DispatchCounts,
    /// Only the counts and sums in this are maintained. [`Self::gpu_time`] derives the rest.
    totals: GpuTime,
    copies: CopySums,
    pub slow_copies: SlowCopies,
    queues: BTreeMap<u64, TimedQueue>,
}

#[derive(Clone, Debug, Default)]
struct OnGpu {
    dispatches: u64,
    untimed: u64,
    scaled_busy: ScaledBusy,
    copies: CopySums,
}

impl GpuWork {
    pub fn set_attach(&mut self, time_ns: u64, attach: Attach) {
        let capturing = attach.attached && !attach.paused;
        // A recording repeats the state, so that any part of it stands alone.
        if capturing && self.capturing_since_ns.is_none() {
            self.timeline.interrupt();
            self.counts.capture_began();
            self.counts_of_chosen.capture_began();
            self.capturing_since_ns = Some(time_ns);
        } else if !capturing {
            self.stop_observing(time_ns);
        }
        if attach.attached && !self.attach.attached {
            self.sample.attach_began();
        }
        self.sample.is_asked_for |= attach.sampled;
        self.seen |= attach.attached;
        self.dispatches_seen |= attach.attached && !attach.submits_only;
        self.lacks_dispatches |= attach.attached && attach.submits_only;
        self.totals.filtered |= attach.filtered;
        self.attach = attach;
    }

    pub fn stop_observing(&mut self, time_ns: u64) {
        self.totals.observed_ns = self.observed_ns(time_ns);
        self.capturing_since_ns = None;
    }

    fn observed_ns(&self, now_ns: u64) -> u64 {
        let current = now_ns.saturating_sub(self.capturing_since_ns.unwrap_or(now_ns));
        self.totals.observed_ns.saturating_add(current)
    }

    /// Whether every dispatch is being reported.
    pub fn is_complete(&self) -> bool {
        let partial = self.attach.submits_only || self.attach.filtered;
        self.capturing_since_ns.is_some() && !partial
    }

    #[inline]
    pub fn dispatch(&mut self, dispatch: &Dispatch) {
        (self.seen, self.dispatches_seen) = (true, true);
        let weight = dispatch.origin.stands_for();
        self.dispatches += weight;
        self.seen_dispatches += 1;
        let kernel = self.kernels.id(&dispatch.kernel);
        if self.is_chosen(dispatch.gpu) {
            self.kernels.fold(kernel, dispatch);
            self.origins.dispatch(dispatch);
            self.sites.dispatch(dispatch);
            if !self.chosen_gpus.is_empty() {
                self.counts_of_chosen.fold(dispatch, weight);
            }
        }
        if let Some(on_gpu) = self.on_gpu(dispatch.gpu) {
            on_gpu.dispatches += weight;
            on_gpu.untimed += if dispatch.span().is_none() { weight } else { 0 };
        }
        self.counts.fold(dispatch, weight);
        let is_in_timeline = self.is_in_timeline(&dispatch.origin);
        let Some((start_ns, end_ns)) = dispatch.span() else {
            self.untimed += weight;
            if is_in_timeline {
                self.timeline.obstacles.untimed(dispatch);
            }
            return;
        };
        let end_ns = end_ns.max(start_ns);
        let submit_ns = dispatch.submit_ns.min(start_ns);
        self.slow_copies.work_ended(submit_ns, end_ns);
        if !is_in_timeline {
            return self.scale_busy(dispatch.gpu, (start_ns, end_ns), weight);
        }
        let communicates = dispatch.kernel.communicates();
        if communicates || self.sorts.is_some() {
            let first = || KernelSorts::after(self.timeline.running());
            (self.sorts.get_or_insert_with(first)).insert(communicates, start_ns, end_ns);
        }
        self.timeline.kernel(kernel, dispatch, (start_ns, end_ns));
    }

    /// Whether all the work around this is known.
    #[inline]
    fn is_in_timeline(&mut self, origin: &Origin) -> bool {
        let place = self.sample.place(origin);
        // A straggler of the last sample does not end a period that goes on.
        self.timeline.is_fragment = place != InPeriod::Present && self.sample.is_short();
        if place == InPeriod::Next {
            self.timeline.interrupt();
            self.sample.period_began();
        }
        place != InPeriod::None
    }

    #[cold]
    fn scale_busy(&mut self, gpu: Option<GpuIndex>, span: (u64, u64), weight: u64) {
        self.sample.last_scaled_ns = Some(span.1);
        self.sample.busy.insert(span, weight);
        if let Some(on_gpu) = self.on_gpu(gpu) {
            on_gpu.scaled_busy.insert(span, weight);
        }
    }

    #[inline]
    pub fn is_chosen(&self, gpu: Option<GpuIndex>) -> bool {
        self.chosen_gpus.is_empty() || gpu.is_some_and(|gpu| self.chosen_gpus.contains(&gpu))
    }

    #[inline]
    fn on_gpu(&mut self, gpu: Option<GpuIndex>) -> Option<&mut OnGpu> {
        match self.per_gpu.len() {
            MAX_GPUS_USED.. => self.per_gpu.get_mut(&gpu?),
            _ => Some(self.per_gpu.entry(gpu?).or_default()),
        }
    }

    #[inline]
    pub fn submit(&mut self, submit: &Submit) {
        self.timeline.obstacles.submit(submit);
        self.seen = true;
        self.totals.submits += 1;
        match submit.start_ns.zip(submit.end_ns) {
            Some((start, end)) => add(&mut self.totals.submit_total_ns, end.saturating_sub(start)),
            None => self.totals.plain_submits += 1,
        }
    }

    pub fn queue(&mut self, info: &QueueInfo) {
        let queue = TimedQueue {
            queue: info.queue,
            gpu: info.gpu,
            timing: info.timing,
        };
        self.queues.insert(info.queue, queue);
        if self.queues.len() > MAX_QUEUES {
            self.queues.pop_first();
        }
    }

    pub fn barrier(&mut self, barrier: &Barrier) {
        self.timeline.obstacles.barrier(barrier);
        self.totals.barriers += 1;
    }

    pub fn scratch(&mut self, scratch: &Scratch) {
        self.totals.scratch_events += 1;
        let took_ns = scratch.end_ns.saturating_sub(scratch.start_ns);
        add(&mut self.totals.scratch_total_ns, took_ns);
    }

    pub fn copy(&mut self, copy: &MemoryCopy) {
        let (source, destination) = (copy.source_gpu, copy.destination_gpu);
        if self.is_chosen(source) || self.is_chosen(destination) {
            self.copies.fold(copy);
            self.sites.copy(copy);
        }
        for gpu in [source, destination.filter(|_| destination != source)] {
            if let Some(on_gpu) = self.on_gpu(gpu) {
                on_gpu.copies.fold(copy);
            }
        }
        if let Some((start_ns, end_ns)) = copy.start_ns.zip(copy.end_ns) {
            if self.is_in_timeline(&copy.origin) {
                self.timeline.copy(copy, (start_ns, end_ns.max(start_ns)));
            }
            self.slow_copies.work_ended(copy.submit_ns, end_ns);
        }
    }

    pub fn dispatches(&self) -> Option<u64> {
        self.dispatches_seen.then_some(self.dispatches)
    }

    pub fn untimed(&self) -> Option<u64> {
        self.dispatches_seen.then_some(self.untimed)
    }

    /// Unknown also where kernels ran and none could be timed.
    pub fn busy_ns(&self) -> Option<u64> {
        let none_timed = self.dispatches > 0 && self.untimed == self.dispatches;
        let busy_ns =
            (self.timeline.running().covered_ns()).saturating_add(self.sample.busy.total_ns);
        (self.dispatches_seen && !none_timed).then_some(busy_ns)
    }

    /// Fills in what is known from inside of where the time went. `lost` dispatches are not in it.
    pub fn describe(&self, process: &mut Process, lost: u64, now_ns: u64) {
        self.sites.list_in(process);
        process.copies = self.copies.totals();
        process.unfinished_copies = self.slow_copies.copies.clone();
        process.copies_unblocked_ns = self.slow_copies.unblocked_ns;
        if !self.seen {
            return;
        }
        let settled = self.timeline.settled();
        let [starved_ns, queued_ns] = settled.idle_ns();
        let time = GpuTime {
            observed_ns: self.observed_ns(now_ns),
            span_ns: self.timeline.running().span_ns(),
            starved_ns,
            queued_ns,
            gaps: self.timeline.running().gaps().spread(),
            queues: self.queues.values().cloned().collect(),
            ..self.totals.clone()
        };
        let with = |counts: &DispatchCounts| {
            counts.written_into(time.clone(), self.sample.has_passed_over)
        };
        process.gpu_time_of_chosen =
            (!self.chosen_gpus.is_empty()).then(|| with(&self.counts_of_chosen).into());
        process.gpu_time = Some(with(&self.counts));
        // Work that was left out would pass for idleness.
        let is_whole = !self.totals.filtered
            && !self.lacks_dispatches
            && self.busy_ns().is_some()
            && lost <= self.dispatches / 20;
        process.per_gpu = self.per_gpu(&settled, is_whole);
        if is_whole {
            let name = |id| self.kernels.name(id);
            process.budget = settled.budget();
            process.communication =
                (self.sorts.as_ref()).map(|it| it.time(self.timeline.running()));
            process.gaps = settled.gaps(&name);
            crate::sites::relate_to_gaps(process, settled.starved_ns_by_site());
            process.steps = settled.steps(&name);
            let is_long_ago = |it| now_ns.saturating_sub(it) > LEAST_WHOLE_NS;
            let is_current = self.sample.last_scaled_ns.is_none_or(is_long_ago);
            process.loads =
                (is_current && self.untimed <= self.dispatches / 20).then(|| settled.loads());
        }
        if let Some(steps) = process
            .steps
            .as_mut()
            .filter(|_| self.sample.has_passed_over)
        {
            (steps.estimated, steps.phases, steps.more_phases) = (true, Vec::new(), 0);
            let cost_ns = process.overhead_ns as f64 / self.seen_dispatches as f64;
            discount_timing(steps, &process.history, cost_ns);
        }
        let lacks_some = lost > 0
            || self.sample.has_passed_over
            || process.copies.iter().any(|copies| copies.untimed > 0);
        let budgets = process.per_gpu.iter_mut().map(|it| &mut it.budget);
        for budget in budgets.chain([&mut process.budget]).flatten() {
            budget.estimated |= lacks_some;
        }
    }

    fn per_gpu(&self, settled: &SettledTimeline, is_whole: bool) -> Vec<GpuShare> {
        let name = |id| self.kernels.name(id);
        let mut timed: BTreeMap<_, _> = settled.per_gpu(&name).map(|it| (it.gpu, it)).collect();
        let describe = |(&gpu, counts): (&GpuIndex, &OnGpu)| {
            let timed = timed.remove(&gpu).unwrap_or_default();
            let none_timed = counts.dispatches > 0 && counts.untimed == counts.dispatches;
            let is_known = self.dispatches_seen && !none_timed;
            let scaled_ns = Some(counts.scaled_busy.total_ns).filter(|&ns| ns > 0);
            GpuShare {
                gpu,
                busy_ns: (timed
                    .busy_ns
                    .into_iter()
                    .chain(scaled_ns)
                    .reduce(u64::saturating_add))
                .filter(|_| is_known),
                dispatches: self.dispatches_seen.then_some(counts.dispatches),
                copies: counts.copies.totals(),
                gaps: if is_whole {
                    timed.gaps
                } else {
                    Gaps::default()
                },
                budget: timed.budget.filter(|_| is_whole && is_known),
                ..timed
            }
        };
        self.per_gpu.iter().map(describe).collect()
    }
}
