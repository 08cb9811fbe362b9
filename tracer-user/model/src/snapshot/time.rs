//! Where a process's time went: its budget, its gaps and its steps.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::{CopyTotals, Listed, Spread};
use hsatop_event::{GpuIndex, Kernel, SiteId};

/// What a moment went to. Where several apply, it is the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeUse {
    Kernels,
    Copy,
    /// Of one GPU's time: the process ran a kernel on another.
    OtherGpu,
    NothingSubmitted,
    /// The rest apply while the next kernel is submitted and has not started.
    Eviction,
    Barrier,
    OtherProcess,
    /// The GPU's own delay in taking work up, or a cause that is not in view.
    StartDelay,
    /// A kernel without times may have run.
    Unknown,
}

impl TimeUse {
    pub const ALL: [Self; 9] = [
        Self::Kernels,
        Self::Copy,
        Self::OtherGpu,
        Self::NothingSubmitted,
        Self::Eviction,
        Self::Barrier,
        Self::OtherProcess,
        Self::StartDelay,
        Self::Unknown,
    ];
}

/// A kernel that is written as its name.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedKernel(pub Arc<Kernel>);

impl Serialize for NamedKernel {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.name)
    }
}

/// The time from the first kernel or copy to the last.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TimeBudget {
    pub span_ns: u64,
    /// Some work was lost or passed over, or reported too late to be put in its place.
    pub estimated: bool,
    /// They add up to `span_ns`. The largest is first.
    pub parts: Vec<BudgetPart>,
}

impl TimeBudget {
    /// From the time of each of [`TimeUse::ALL`]. `None` if there is none at all.
    pub(crate) fn of(used_ns: [u64; TimeUse::ALL.len()], estimated: bool) -> Option<Self> {
        let span_ns = used_ns.into_iter().fold(0, u64::saturating_add);
        let part = |(cause, total_ns)| {
            let share = total_ns as f64 / span_ns as f64;
            BudgetPart {
                cause,
                total_ns,
                share,
                most_speedup: (share < 1.0 && cause != TimeUse::Unknown)
                    .then(|| 1.0 / (1.0 - share)),
            }
        };
        let used = TimeUse::ALL.into_iter().zip(used_ns).filter(|it| it.1 > 0);
        let mut parts: Vec<_> = used.map(part).collect();
        parts.sort_by_key(|part| Reverse(part.total_ns));
        (span_ns > 0).then_some(Self {
            span_ns,
            estimated,
            parts,
        })
    }

    pub fn busy_ns(&self) -> u64 {
        let kernels = self.parts.iter().find(|it| it.cause == TimeUse::Kernels);
        kernels.map_or(0, |it| it.total_ns)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BudgetPart {
    pub cause: TimeUse,
    pub total_ns: u64,
    pub share: f64,
    /// How many times as fast the job would be if this took no time.
    pub most_speedup: Option<f64>,
}

/// The times at which no kernel ran between these two, mostly for this cause.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Gap {
    pub before: NamedKernel,
    pub after: NamedKernel,
    pub count: u64,
    pub total_ns: u64,
    pub max_ns: u64,
    /// There were too many kinds of gap to keep, so earlier ones of this kind may be missing.
    pub is_lower_bound: bool,
    pub cause: TimeUse,
    /// The queue whose work a barrier waited for.
    pub waited_for_queue: Option<u64>,
    /// For the part in which the next kernel had not been launched; the longest first.
    pub host: Vec<HostActivity>,
}

/// The longest total first.
pub type Gaps = Listed<Gap>;

/// An estimate of how long the launching thread was in one place.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HostActivity {
    pub site: Option<SiteId>,
    /// The user's line there.
    pub text: Option<Arc<str>>,
    /// `None` if the thread was not sampled. The site is then that of the launch that came next.
    pub activity: Option<Arc<str>>,
    pub total_ns: u64,
}

impl HostActivity {
    /// `sleeping at train.py:88 in next_batch`.
    pub fn in_words(&self) -> Option<String> {
        match (&self.activity, &self.text) {
            (Some(activity), Some(line)) => Some(format!("{activity} at {line}")),
            (Some(activity), None) => Some(activity.to_string()),
            (None, line) => Some(format!("on its way to {}", line.as_ref()?)),
        }
    }
}

/// A process's work on one GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct GpuShare {
    pub gpu: GpuIndex,
    pub busy_ns: Option<u64>,
    pub dispatches: Option<u64>,
    /// Estimated from the heads of its queues, over the process's `sampled_ns`.
    pub sampled_busy_ns: Option<u64>,
    /// To it and from it.
    pub copies: Vec<CopyTotals>,
    pub gaps: Gaps,
    /// Over the process's whole span.
    pub budget: Option<TimeBudget>,
    /// `starved_ns` and `queued_ns`, as for the process.
    #[serde(skip)]
    pub idle_ns: [u64; 2],
}

/// The sequence of kernels that repeats.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Steps {
    pub count: u64,
    /// From one step's start to the next one's.
    pub duration: Spread,
    /// The median of the latest, which may be of another pattern. `None` once the job has left them.
    pub lately_ns: Option<u64>,
    /// They are only those in which every launch was timed, less what that cost.
    pub estimated: bool,
    /// These three are means.
    pub kernels: f64,
    pub busy_ns: u64,
    /// How often the GPU ran dry and waited for the host.
    pub waits: f64,
    pub first_kernel: NamedKernel,
    pub slowest: SlowestStep,
    pub phases: Vec<JobPhase>,
    /// Those in the middle that there was no room for.
    pub more_phases: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SlowestStep {
    pub start_ns: u64,
    pub end_ns: u64,
    pub kernels: u64,
    pub busy_ns: u64,
    /// What differed from the other steps.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobPhase {
    pub kind: PhaseKind,
    pub start_ns: u64,
    pub end_ns: u64,
    pub dispatches: u64,
    /// Of the kind `steps` only.
    pub steps: Option<u64>,
    /// The one that took most time.
    pub kernel: Option<NamedKernel>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PhaseKind {
    /// Before the first kernel, as when a model is loaded.
    Copies,
    Steps,
    /// Kernels that are not a step's, such as a prompt's.
    Other,
}

/// The measured figures that a verdict on the pace rests on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MeasuredLoad {
    /// By [`TimeUse`].
    pub used_ns: [u64; TimeUse::ALL.len()],
    pub kernels: u64,
    /// The long stretches with nothing submitted.
    pub pauses: u64,
    pub paused_ns: u64,
    pub busy_ns_by_gpu: Vec<(GpuIndex, u64)>,
}

impl MeasuredLoad {
    pub fn span_ns(&self) -> u64 {
        self.used_ns.into_iter().fold(0, u64::saturating_add)
    }

    pub fn share(&self, cause: TimeUse) -> f64 {
        self.used_ns[cause as usize] as f64 / self.span_ns().max(1) as f64
    }
}
