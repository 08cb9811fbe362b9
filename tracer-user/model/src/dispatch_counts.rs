//! How a process's dispatches fared, whichever kernels they were.

use std::collections::BTreeMap;

use crate::distribution::Distribution;
use crate::snapshot::GpuTime;
use hsatop_event::{Dispatch, Timing, UntimedReason};

const SHORT_KERNEL_NS: u64 = 10_000;

#[derive(Clone, Debug, Default)]
pub struct DispatchCounts {
    short: u64,
    repaired: u64,
    bad_stamps: u64,
    unfinished: u64,
    untimed_reasons: BTreeMap<UntimedReason, u64>,
    submit_to_start: Distribution,
    /// The first start and the last end since capturing began, and the spans of earlier captures.
    extent: Option<(u64, u64)>,
    earlier_span_ns: u64,
}

impl DispatchCounts {
    #[inline]
    pub fn fold(&mut self, dispatch: &Dispatch, weight: u64) {
        match dispatch.timing {
            Timing::Timed => {}
            Timing::Untimed => {
                let reason = dispatch.untimed_reason.unwrap_or(UntimedReason::Unknown);
                *self.untimed_reasons.entry(reason).or_default() += weight;
            }
            Timing::Repaired => self.repaired += weight,
            Timing::BadStamps => self.bad_stamps += weight,
            Timing::Unfinished => self.unfinished += weight,
        }
        if let Some((start_ns, end_ns)) = dispatch.span() {
            let queued_ns = start_ns.saturating_sub(dispatch.submit_ns);
            self.submit_to_start.record_many(queued_ns, weight);
            self.short += weight * u64::from(end_ns.saturating_sub(start_ns) < SHORT_KERNEL_NS);
            let (first_ns, last_ns) = self.extent.unwrap_or((start_ns, start_ns));
            self.extent = Some((first_ns.min(start_ns), last_ns.max(end_ns)));
        }
    }

    /// The time since the last capture is no part of the span.
    pub fn capture_began(&mut self) {
        (self.earlier_span_ns, self.extent) = (self.span_ns(), None);
    }

    fn span_ns(&self) -> u64 {
        let (first_ns, last_ns) = self.extent.unwrap_or_default();
        self.earlier_span_ns.saturating_add(last_ns - first_ns)
    }

    pub fn written_into(&self, time: GpuTime, has_passed_over: bool) -> GpuTime {
        GpuTime {
            sampled_span_ns: has_passed_over.then(|| self.span_ns()),
            short_kernels: self.short,
            repaired: self.repaired,
            bad_stamps: self.bad_stamps,
            unfinished: self.unfinished,
            untimed_reasons: self.untimed_reasons.clone(),
            submit_to_start: self.submit_to_start.spread(),
            ..time
        }
    }
}
