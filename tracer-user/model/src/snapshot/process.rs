//! One process.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::{
    CopyTotals, CounterDetails, Evidence, Finding, GpuTime, KernelStats, Memory, Occurrences,
    Recent, SampledKernel,
};
use hsatop_event::{
    Agent, CodeObject, Coverage, DriverEventKind, Exit, Fault, GpuIndex, GpuUse, Identity, Notice,
    Pid, QueueState, Runtime, Severity, ThreadState, Wait,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Process {
    pub pid: Pid,
    #[serde(flatten)]
    pub identity: Identity,
    pub first_seen_ns: u64,
    /// Set once the process is gone, even if `exit` is unknown.
    pub ended_ns: Option<u64>,
    pub exit: Option<Exit>,
    pub runtimes: Vec<Runtime>,
    pub coverage: Coverage,
    pub attached: bool,
    pub paused: bool,
    /// The GPUs on which it has queues, memory or work.
    pub gpus: Vec<GpuIndex>,

    pub calls: BTreeMap<Arc<str>, CallStats>,
    /// Seen from inside, the longest total first.
    pub kernels: Vec<KernelStats>,
    /// Estimated from the heads of the queues, the longest total first.
    pub sampled_kernels: Vec<SampledKernel>,
    pub queues: Vec<Queue>,
    /// Packets of every type written to the application's queues; exact, from their indices.
    pub packets: Option<u64>,
    /// A queue vanished between two readings, so its last packets may be missing.
    pub packets_is_lower_bound: bool,

    /// These four are known only once the process has been attached.
    pub dispatches: Option<u64>,
    pub untimed: Option<u64>,
    pub lost: Option<u64>,
    /// The union of the times in which one of its kernels ran.
    pub busy_ns: Option<u64>,
    /// Some that were to be captured were not; a notice or a loss says why.
    pub dispatches_is_lower_bound: bool,
    pub gpu_time: Option<GpuTime>,
    /// Estimated from the heads of the queues, over `sampled_ns`.
    pub sampled_busy_ns: Option<u64>,
    pub sampled_ns: u64,
    pub copies: Vec<CopyTotals>,
    /// Counters of submits that held several kernels.
    pub submit_counters: Option<CounterDetails>,

    /// Allocated since observation began, and not yet freed.
    pub live_bytes: Option<u64>,
    pub memory: Memory,
    pub driver: Vec<GpuUse>,
    pub driver_events: BTreeMap<DriverEventKind, Occurrences>,

    pub rss_bytes: Option<u64>,
    pub threads: Vec<ThreadState>,
    pub waits: Vec<Wait>,
    pub agents: Vec<Agent>,
    pub code_objects: Vec<CodeObject>,
    pub faults: Vec<TimedFault>,

    /// Over the last interval.
    pub rates: Rates,
    /// The estimated time that hsatop has added to its threads.
    pub overhead_ns: u64,
    pub losses: BTreeMap<String, u64>,
    pub notices: Vec<Notice>,
    pub findings: Vec<Finding>,

    /// One an interval, oldest first.
    #[serde(skip)]
    pub history: Vec<HistoryPoint>,
    #[serde(skip)]
    pub recent: Recent,
    /// At its fault. In a report, also at the failure that it lived to see, or at its bad end.
    #[serde(skip)]
    pub evidence: Evidence,
}

impl Process {
    pub fn severity(&self) -> Severity {
        let has_faulted =
            !self.faults.is_empty() || self.driver_events.contains_key(&DriverEventKind::VmFault);
        Severity::of(self.exit, has_faulted)
    }

    pub fn has_alarm(&self) -> bool {
        self.findings.iter().any(Finding::is_alarm)
    }

    /// The application's queues, without the runtime's.
    pub fn own_queues(&self) -> impl Iterator<Item = &Queue> {
        self.queues.iter().filter(|queue| !queue.state.internal)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CallStats {
    pub count: u64,
    /// `None` if no call was timed; scaled up where `timed` is less than `count`.
    pub total_ns: Option<u64>,
    /// The count was scaled up from samples.
    pub estimated: bool,
    pub timed: u64,
    /// Entry `i` counts timed calls that took from 2^i to 2^(i+1) ns.
    pub histogram: Vec<u64>,
    /// Counts by status.
    pub failures: BTreeMap<u32, u64>,
    /// When a failure was last reported, which is up to an interval after it.
    pub last_failure_ns: Option<u64>,
    /// By status.
    #[serde(skip)]
    pub failure_times: BTreeMap<u32, FailureTimes>,
    /// Over the last interval.
    pub per_second: Option<f64>,
}

/// When the first and the last of a function's failures with one status were reported.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FailureTimes {
    pub first_ns: u64,
    pub last_ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Queue {
    #[serde(flatten)]
    pub state: QueueState,
    pub packets_per_second: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TimedFault {
    pub time_ns: u64,
    #[serde(flatten)]
    pub fault: Fault,
}

/// Shares run from 0 to 1, except that `cpu` and `waiting` add up over threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Rates {
    pub calls_per_second: Option<f64>,
    pub calls_estimated: bool,
    pub packets_per_second: Option<f64>,
    pub dispatches_per_second: Option<f64>,
    pub busy: Option<f64>,
    pub busy_estimated: bool,
    /// Time spent in the runtime's wait functions.
    pub waiting: Option<f64>,
    pub cpu: Option<f64>,
    /// Time with its queues evicted.
    pub evicted: Option<f64>,
    /// Time that hsatop added; an estimate.
    pub overhead: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HistoryPoint {
    pub time_ns: u64,
    pub rates: Rates,
    pub live_bytes: Option<u64>,
    /// The least that `live_bytes` was during the interval.
    pub lowest_live_bytes: Option<u64>,
    pub live_allocations: u64,
    /// So far, of memory that was acquired before observation began.
    pub untraced_releases: u64,
    /// VRAM and GTT, by the driver's account.
    pub driver_bytes: Option<u64>,
}
