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
        }
    }

    pub fn written_into(&self, time: GpuTime) -> GpuTime {
        GpuTime {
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
