//! One process.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::{
    Blocker, CollectiveTotals, CommunicationTime, CommunicatorState, CopyTotals, CounterDetails,
    Evidence, Finding, Gaps, GpuShare, GpuTime, HipError, KernelStats, MeasuredLoad, Memory,
    Occurrences, OutOfMemory, RangeTotals, Recent, SampledKernel, SiteStats, Steps, StreamTotals,
    TimeBudget,
};
use crate::tally::{MAX_GPUS_USED, add, scale};
use hsatop_event::{
    Agent, CodeObject, Coverage, DriverEventKind, Exit, Fault, FromSite, GpuIndex, GpuUse,
    Identity, Notice, Pid, QueueState, Runtime, SECOND_NS, Severity, SiteId, ThreadState,
    UnfinishedCopy, Wait,
};

/// The driver may report a process's faults for this long after its end, and then names nobody.
const LAST_FAULTS_NS: u64 = 10 * SECOND_NS;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Process {
    pub pid: Pid,
    #[serde(flatten)]
    pub identity: Identity,
    /// The rank whose child it is, if it uses no GPU itself, as a data loader does not.
    pub child_of: Option<Pid>,
    #[serde(skip)]
    pub children: u64,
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
    pub hip_calls: BTreeMap<Arc<str>, CallStats>,
    pub rccl_calls: BTreeMap<Arc<str>, CallStats>,
    pub hip_errors: Vec<HipError>,
    /// `None` without RCCL, and where none has been found.
    pub communicators: Option<Vec<CommunicatorState>>,
    /// When it was last known to have no others. Zero with RCCL and none found; `None` without RCCL.
    #[serde(skip)]
    pub communicators_searched_ns: Option<u64>,
    /// These two are seen from inside. The longest total is first.
    pub collectives: Vec<CollectiveTotals>,
    pub communication: Option<CommunicationTime>,
    /// These two have the longest total first.
    pub streams: Vec<StreamTotals>,
    pub ranges: Vec<RangeTotals>,
    /// Seen from inside, the longest total first.
    pub kernels: Vec<KernelStats>,
    pub pc_sampling: Vec<super::SamplingTotals>,
    #[serde(skip)]
    pub positions: Vec<super::DispatchPosition>,
    /// Estimated from the heads of the queues, the longest total first.
    pub sampled_kernels: Vec<SampledKernel>,
    /// The stacks behind its work, the longest GPU time first.
    pub sites: Vec<SiteStats>,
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
    /// Every count and total of its kernels and collectives is scaled up from a sample.
    pub dispatches_estimated: bool,
    pub gpu_time: Option<GpuTime>,
    /// With the counts of only those GPUs that a report is to be narrowed to.
    #[serde(skip)]
    pub gpu_time_of_chosen: Option<Box<GpuTime>>,
    /// Of the rows that a report was narrowed by, so that a share stays one of all kernels.
    #[serde(skip)]
    pub unchosen_kernel_ns: u64,
    #[serde(skip)]
    pub unchosen_head_samples: u64,
    /// Estimated from the heads of the queues, over `sampled_ns`.
    pub sampled_busy_ns: Option<u64>,
    pub sampled_ns: u64,
    pub copies: Vec<CopyTotals>,
    pub unfinished_copies: Vec<UnfinishedCopy>,
    /// When work last ended that the first of those may have had to wait for.
    #[serde(skip)]
    pub copies_unblocked_ns: u64,
    pub per_gpu: Vec<GpuShare>,
    /// These three are unknown where dispatches were left out.
    pub budget: Option<TimeBudget>,
    /// With no kernel on any GPU, the longest total first.
    pub gaps: Gaps,
    pub steps: Option<Steps>,
    /// Over the span of `budget`, and over its last seconds.
    #[serde(skip)]
    pub loads: Option<[MeasuredLoad; 2]>,
    /// Counters of submits that held several kernels.
    pub submit_counters: Option<CounterDetails>,

    /// Allocated since observation began, and not yet freed.
    pub live_bytes: Option<u64>,
    pub memory: Memory,
    /// The latest allocation for which there was no room.
    pub out_of_memory: Option<OutOfMemory>,
    pub driver: Vec<GpuUse>,
    pub driver_events: BTreeMap<DriverEventKind, Occurrences>,

    pub rss_bytes: Option<u64>,
    /// The version of its interpreter.
    pub python: Option<Arc<str>>,
    pub threads: Vec<ThreadState>,
    pub waits: Vec<Wait>,
    pub hip_waits: Vec<Wait>,
    #[serde(skip)]
    pub blocker: Option<Blocker>,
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
    /// The time with no kernel running, from its first kernel to its last.
    pub fn idle_ns(&self) -> Option<u64> {
        let time = self.gpu_time.as_ref()?;
        Some(match time.sampled_span_ns {
            Some(span_ns) => span_ns.saturating_sub(self.busy_ns?),
            None => time.starved_ns.saturating_add(time.queued_ns),
        })
    }

    /// Scales a part of the gaps that were measured up to all its idle time, which differs under
    /// sampled timing. `None` if that had no gap to measure.
    pub fn of_all_idle_ns(&self, measured_ns: u64) -> Option<u64> {
        let time = self.gpu_time.as_ref()?;
        let between_ns = time.starved_ns.saturating_add(time.queued_ns);
        match time.sampled_span_ns {
            Some(_) => scale(measured_ns, self.idle_ns()?, between_ns),
            None => Some(measured_ns),
        }
    }

    pub fn severity(&self) -> Severity {
        let has_faulted =
            !self.faults.is_empty() || self.driver_events.contains_key(&DriverEventKind::VmFault);
        Severity::of(self.exit, has_faulted)
    }

    /// Whether it had a fault of its own on that GPU, and did not end well before `fault_ns`.
    pub fn explains_fault(&self, gpu: GpuIndex, fault_ns: u64) -> bool {
        let has_ended = |ended_ns| fault_ns.saturating_sub(ended_ns) > LAST_FAULTS_NS;
        self.severity() == Severity::Faulted
            && self.gpus.contains(&gpu)
            && !self.ended_ns.is_some_and(has_ended)
    }

    pub fn site(&self, id: Option<SiteId>) -> Option<&SiteStats> {
        let id = id?;
        self.sites.iter().find(|site| site.id == id)
    }

    /// A launcher or a data loader has the runtime mapped too, and is nobody's peer.
    pub fn uses_a_gpu(&self) -> bool {
        !self.queues.is_empty() || self.packets > Some(0) || self.dispatches > Some(0)
    }

    pub fn all_communicators(&self) -> impl Iterator<Item = &CommunicatorState> + Clone {
        self.communicators.iter().flatten()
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
    /// The same, but each call keeps the estimate that it was first given. So it never falls.
    #[serde(skip)]
    pub accrued_ns: Option<u64>,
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
    /// The longest that the kernel at its head has been seen to run and end.
    #[serde(skip)]
    pub longest_run_ns: u64,
}

impl Queue {
    /// Whether its head has stood still for `threshold_ns`, and for longer than that kernel takes.
    pub fn is_stalled(&self, threshold_ns: u64) -> bool {
        let limit_ns = threshold_ns.max(self.longest_run_ns.saturating_mul(2));
        self.state.depth() != 0 && self.state.stalled_ns >= limit_ns
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TimedFault {
    pub time_ns: u64,
    #[serde(flatten)]
    pub fault: Fault,
    /// Of the first fault's kernel.
    #[serde(flatten)]
    pub from: FromSite,
}

/// Shares run from 0 to 1, except that `cpu`, `waiting` and `blocked` add up over threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Rates {
    pub calls_per_second: Option<f64>,
    pub calls_estimated: bool,
    pub packets_per_second: Option<f64>,
    pub dispatches_per_second: Option<f64>,
    pub busy: Option<f64>,
    pub busy_estimated: bool,
    /// The estimate is of the time with work queued, much of which may be a wait to start.
    pub busy_is_upper_bound: bool,
    /// Time spent in the runtime's wait functions.
    pub waiting: Option<f64>,
    /// Time spent in HIP's calls that synchronise, copy and wait, allocate or free.
    pub blocked: Option<f64>,
    pub blocks_per_second: Option<f64>,
    pub blocked_estimated: bool,
    pub cpu: Option<f64>,
    /// Time with its queues evicted.
    pub evicted: Option<f64>,
    /// Time that hsatop added; an estimate.
    pub overhead: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HistoryPoint {
    pub time_ns: u64,
    pub rates: Rates,
    pub live_bytes: Option<u64>,
    /// The least that `live_bytes` was during the interval.
    pub lowest_live_bytes: Option<u64>,
    pub live_allocations: u64,
    /// So far: all, and those of memory that was acquired before observation began.
    pub releases: u64,
    pub untraced_releases: u64,
    /// VRAM and GTT, by the driver's account.
    pub driver_bytes: Option<u64>,
    /// Host memory that is neither a file's nor shared.
    pub private_bytes: Option<u64>,
    /// So far: created, and destroyed.
    pub signals: Option<[u64; 2]>,
    pub queueing: Queueing,
}

/// What was seen from outside in one interval, beside its rates. The first five count samples.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queueing {
    pub samples: u64,
    pub barrier_samples: u64,
    pub close_samples: u64,
    pub idle_samples: u64,
    pub busy_samples_by_gpu: Vec<(GpuIndex, u64)>,
    /// Summed over the samples.
    pub pending_packets: u64,
    pub copies: u64,
    pub copied_bytes: u64,
}

impl Queueing {
    /// Work that stays queued for this long is taken to be running. A GPU that is asleep or shared
    /// may take as long to start it.
    const LONG_STAY_SECONDS: f64 = 0.005;

    /// Whether a kernel at the head is known to be running, rather than waiting to start.
    pub fn shows_a_backlog(&self, packets_per_second: f64) -> bool {
        let mean_pending = self.pending_packets as f64 / self.samples.max(1) as f64;
        // Little's law gives the mean stay.
        mean_pending >= Self::LONG_STAY_SECONDS * packets_per_second
    }

    pub fn add(&mut self, other: &Self) {
        for (total, more) in [
            (&mut self.samples, other.samples),
            (&mut self.barrier_samples, other.barrier_samples),
            (&mut self.close_samples, other.close_samples),
            (&mut self.idle_samples, other.idle_samples),
            (&mut self.pending_packets, other.pending_packets),
            (&mut self.copies, other.copies),
            (&mut self.copied_bytes, other.copied_bytes),
        ] {
            add(total, more);
        }
        for &(gpu, samples) in &other.busy_samples_by_gpu {
            let totals = &mut self.busy_samples_by_gpu;
            match totals.binary_search_by_key(&gpu, |it| it.0) {
                Ok(place) => add(&mut totals[place].1, samples),
                Err(place) if totals.len() < MAX_GPUS_USED => totals.insert(place, (gpu, samples)),
                Err(_) => {}
            }
        }
    }
}
