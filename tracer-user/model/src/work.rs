//! A process's GPU work, as seen from inside.

use std::collections::BTreeMap;

use super::distribution::Distribution;
use super::kernels::MeasuredKernels;
use super::queues::MAX_QUEUES;
use super::tally::add;
use super::union::Union;
use crate::snapshot::{CopyTotals, GpuTime, TimedQueue};
use hsatop_event::{
    Attach, Direction, Dispatch, MemoryCopy, QueueInfo, Scratch, Submit, Timing, UntimedReason,
};

const SHORT_KERNEL_NS: u64 = 10_000;

#[derive(Clone, Debug, Default)]
pub struct GpuWork {
    pub attach: Attach,
    /// Whether the process was ever attached, and whether its dispatches were then reported.
    seen: bool,
    dispatches_seen: bool,
    capturing_since_ns: Option<u64>,
    dispatches: u64,
    untimed: u64,
    pub kernels: MeasuredKernels,
    running: Union,
    /// From each submit to that kernel's end.
    outstanding: Union,
    submit_to_start: Distribution,
    /// Only the counts and sums in this are maintained. [`Self::gpu_time`] derives the rest.
    totals: GpuTime,
    copies: BTreeMap<Direction, Copies>,
    queues: BTreeMap<u64, TimedQueue>,
}

#[derive(Clone, Debug, Default)]
struct Copies {
    count: u64,
    untimed: u64,
    bytes: u64,
    timed_bytes: u64,
    total_ns: u64,
}

impl GpuWork {
    pub fn set_attach(&mut self, time_ns: u64, attach: Attach) {
        let capturing = attach.attached && !attach.paused;
        // A recording repeats the state, so that any part of it stands alone.
        if capturing && self.capturing_since_ns.is_none() {
            self.running.interrupt();
            self.outstanding.interrupt();
            self.capturing_since_ns = Some(time_ns);
        } else if !capturing {
            self.stop_observing(time_ns);
        }
        self.seen |= attach.attached;
        self.dispatches_seen |= attach.attached && !attach.submits_only;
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
        self.dispatches += 1;
        self.kernels.fold(dispatch);
        match dispatch.timing {
            Timing::Timed => {}
            Timing::Untimed => {
                let reason = dispatch.untimed_reason.unwrap_or(UntimedReason::Unknown);
                *self.totals.untimed_reasons.entry(reason).or_default() += 1;
            }
            Timing::Repaired => self.totals.repaired += 1,
            Timing::BadStamps => self.totals.bad_stamps += 1,
            Timing::Unfinished => self.totals.unfinished += 1,
        }
        let Some((start_ns, end_ns)) = dispatch.span() else {
            self.untimed += 1;
            return;
        };
        let end_ns = end_ns.max(start_ns);
        let submit_ns = dispatch.submit_ns.min(start_ns);
        self.running.insert(start_ns, end_ns);
        self.outstanding.insert(submit_ns, end_ns);
        self.submit_to_start.record(start_ns - submit_ns);
        self.totals.short_kernels += u64::from(end_ns - start_ns < SHORT_KERNEL_NS);
    }

    #[inline]
    pub fn submit(&mut self, submit: &Submit) {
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

    pub fn barrier(&mut self) {
        self.totals.barriers += 1;
    }

    pub fn scratch(&mut self, scratch: &Scratch) {
        self.totals.scratch_events += 1;
        let took_ns = scratch.end_ns.saturating_sub(scratch.start_ns);
        add(&mut self.totals.scratch_total_ns, took_ns);
    }

    pub fn copy(&mut self, copy: &MemoryCopy) {
        let copies = self.copies.entry(copy.direction).or_default();
        copies.count += 1;
        add(&mut copies.bytes, copy.bytes);
        match copy.start_ns.zip(copy.end_ns) {
            Some((start_ns, end_ns)) => {
                add(&mut copies.timed_bytes, copy.bytes);
                add(&mut copies.total_ns, end_ns.saturating_sub(start_ns));
            }
            None => copies.untimed += 1,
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
        (self.dispatches_seen && !none_timed).then_some(self.running.covered_ns())
    }

    pub fn gpu_time(&self, now_ns: u64) -> Option<GpuTime> {
        let span_ns = self.running.span_ns();
        let idle_ns = span_ns.saturating_sub(self.running.covered_ns());
        let outstanding = &self.outstanding;
        let starved_ns = idle_ns.min(
            outstanding
                .span_ns()
                .saturating_sub(outstanding.covered_ns()),
        );
        self.seen.then(|| GpuTime {
            observed_ns: self.observed_ns(now_ns),
            span_ns,
            starved_ns,
            queued_ns: idle_ns - starved_ns,
            gaps: self.running.gaps().spread(),
            submit_to_start: self.submit_to_start.spread(),
            queues: self.queues.values().cloned().collect(),
            ..self.totals.clone()
        })
    }

    pub fn copies(&self) -> Vec<CopyTotals> {
        let totals = |(&direction, copies): (&Direction, &Copies)| CopyTotals {
            direction,
            count: copies.count,
            untimed: copies.untimed,
            bytes: copies.bytes,
            total_ns: (copies.count > copies.untimed).then_some(copies.total_ns),
            bytes_per_second: (copies.total_ns > 0)
                .then(|| copies.timed_bytes as f64 * 1e9 / copies.total_ns as f64),
        };
        self.copies.iter().map(totals).collect()
    }
}
