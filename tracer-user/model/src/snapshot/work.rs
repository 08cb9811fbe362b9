//! Totals of GPU work.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{KernelCounterSummary, KernelInside, Spread};
use hsatop_event::{Direction, GpuIndex, QueueTiming, Registers, Shape, UntimedReason};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct KernelStats {
    pub name: String,
    pub symbol: String,
    /// Tells apart the kernels of one symbol.
    pub code: Option<u32>,
    #[serde(skip)]
    pub key: u64,
    /// The untimed included.
    pub count: u64,
    pub untimed: u64,
    /// Under sampled timing, the dispatches that were seen. All else is scaled up from them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_from: Option<u64>,
    /// Of the timed ones; `None` if there is none.
    pub total_ns: Option<u64>,
    pub duration: Option<Spread>,
    /// Entry `i` counts dispatches that ran from 2^i to 2^(i+1) ns.
    pub histogram: Vec<u64>,
    /// The mean time from submit to start.
    pub queued_mean_ns: Option<u64>,
    /// Of the latest dispatch.
    pub shape: Shape,
    pub registers: Option<Registers>,
    #[serde(flatten)]
    pub counters: KernelCounterSummary,
    #[serde(flatten)]
    pub inside: KernelInside,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct SampledKernel {
    pub name: String,
    pub symbol: String,
    pub code: Option<u32>,
    pub samples: u64,
    pub estimated_ns: u64,
}

/// Where the time went while the process was attached.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct GpuTime {
    /// How long it has been attached and not paused.
    pub observed_ns: u64,
    /// Dispatches were left out on request, so the time between kernels need not be idle.
    pub filtered: bool,
    /// From the first kernel's start to the last one's end.
    pub span_ns: u64,
    /// Where launches were passed over, `span_ns` and the gaps are only those of the whole periods.
    /// This is then the span of all.
    #[serde(skip)]
    pub sampled_span_ns: Option<u64>,
    /// Between kernels, with nothing submitted.
    pub starved_ns: u64,
    /// Between kernels, with the next one submitted and waiting.
    pub queued_ns: u64,
    pub gaps: Option<Spread>,
    pub submit_to_start: Option<Spread>,
    /// Timed kernels that ran for less than 10 µs.
    pub short_kernels: u64,
    /// The next three are part of `dispatches`; the last two also of `untimed`.
    pub repaired: u64,
    pub bad_stamps: u64,
    pub unfinished: u64,
    /// The rest of `untimed`.
    pub untimed_reasons: BTreeMap<UntimedReason, u64>,
    /// Each queue that was seen from inside, destroyed ones too.
    pub queues: Vec<TimedQueue>,
    pub submits: u64,
    /// Submits with no GPU times.
    pub plain_submits: u64,
    pub submit_total_ns: u64,
    pub barriers: u64,
    pub scratch_events: u64,
    pub scratch_total_ns: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TimedQueue {
    pub queue: u64,
    pub gpu: Option<GpuIndex>,
    #[serde(flatten)]
    pub timing: QueueTiming,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CopyTotals {
    pub direction: Direction,
    pub count: u64,
    pub untimed: u64,
    pub bytes: u64,
    /// These two are of the timed copies.
    pub total_ns: Option<u64>,
    pub bytes_per_second: Option<f64>,
}
