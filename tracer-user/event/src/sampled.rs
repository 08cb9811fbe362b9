//! A target's queues and threads, read from outside.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FromSite, GpuIndex, Kernel, Notice, Pid, StackFrame};
use crate::description::{Described, Description, Gauges, Lasts, Shown};

/// All queues that a process has now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Queues {
    pub queues: Vec<QueueState>,
    /// A queue went away between two readings, so its last packets may be uncounted.
    pub incomplete: bool,
    /// In the first report on a process that was running already: when the counting began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since_ns: Option<u64>,
}

impl Queues {
    fn gauges(&self) -> Gauges {
        let depth = |it: &QueueState| (format!("queue {} depth", it.id), Some(it.depth() as f64));
        self.queues.iter().map(depth).collect()
    }
}

impl Described for Queues {
    const DESCRIPTION: Description<Self> =
        Description::<Self>::new(Lasts::No, Shown::Gauges(Self::gauges));
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueState {
    pub id: u64,
    pub gpu: Option<GpuIndex>,
    pub slots: u32,
    /// The runtime's own, not the application's.
    pub internal: bool,
    /// It is gone, and listed once more for its last packets.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub destroyed: bool,
    pub read_index: u64,
    pub write_index: u64,
    /// Packets written since the last report, or since the queue came into view.
    pub new_packets: u64,
    /// How long the head has stood still with work pending: 0 for an empty queue.
    pub stalled_ns: u64,
    /// The head was already there when the queue came into view.
    pub stalled_is_lower_bound: bool,
    /// `None` when the queue is empty or the head is no kernel that could be named.
    pub head_kernel: Option<String>,
    /// The head and the few packets behind it, as the read index can lag.
    pub pending: Vec<PendingPacket>,
}

impl QueueState {
    /// Packets written and not yet finished.
    pub fn depth(&self) -> u64 {
        self.write_index.saturating_sub(self.read_index)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PendingPacket {
    pub index: u64,
    /// `dispatch`, `barrier`, `vendor`, `unwritten` or `unreadable`.
    pub packet: String,
    pub kernel: Option<String>,
    pub waits_for: Vec<AwaitedSignal>,
    /// While attached.
    #[serde(flatten)]
    pub from: FromSite,
}

impl PendingPacket {
    pub const DISPATCH: &str = "dispatch";
    pub const BARRIER: &str = "barrier";
    pub const VENDOR: &str = "vendor";
    pub const UNWRITTEN: &str = "unwritten";
    pub const UNREADABLE: &str = "unreadable";
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AwaitedSignal {
    pub signal: u64,
    pub value: Option<i64>,
    /// The queue that holds a packet which will signal it; looked for once a head stands still.
    pub owed_by_queue: Option<u64>,
}

/// What stood at the heads of a process's queues, each time they were sampled over `period_ns`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HeadSamples {
    pub period_ns: u64,
    pub samples: u32,
    /// Samples in which a kernel stood at the head of some queue.
    pub busy_samples: u32,
    pub kernels: Vec<(Arc<Kernel>, u32)>,
    /// The busy samples of each GPU.
    pub gpus: Vec<(GpuIndex, u32)>,
    /// The packets pending, summed over the samples.
    pub pending_packets: u64,
    /// Samples in which no kernel stood at a head, and a barrier did.
    pub barrier_samples: u32,
    /// Samples that came a few milliseconds after the one before,
    pub close_samples: u32,
    /// and those of them between which the queues stayed empty.
    pub idle_samples: u32,
}

impl Described for HeadSamples {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(Lasts::No, Shown::Nowhere);
}

/// A process's host threads since the last report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Threads {
    /// Of the whole process; 1.0 is one core.
    pub cpu: Option<f64>,
    pub rss_bytes: Option<u64>,
    /// The part of that which is neither a file's nor shared.
    pub private_bytes: Option<u64>,
    /// The version of its interpreter, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub python: Option<Arc<str>>,
    pub threads: Vec<ThreadState>,
}

impl Threads {
    fn gauges(&self) -> Gauges {
        Gauges::from_iter([
            ("CPU (cores)".to_owned(), self.cpu),
            ("RSS (bytes)".to_owned(), self.rss_bytes.map(|it| it as f64)),
        ])
    }
}

impl Described for Threads {
    const DESCRIPTION: Description<Self> =
        Description::<Self>::new(Lasts::No, Shown::Gauges(Self::gauges));
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadState {
    pub tid: Pid,
    pub comm: String,
    pub cpu: Option<f64>,
    /// In words: `running`, `sleeping`, `waiting for a GPU event`...
    pub activity: String,
    /// It has done so without a break for at least this long.
    pub unchanged_ns: u64,
    /// Whether it is inside the runtime. Known, as is `stack`, only for a thread that has not
    /// changed for a while in a process whose queues stand still.
    pub in_runtime: Option<bool>,
    /// Symbolised, innermost first.
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    pub stack: Arc<[String]>,
    /// The same stack with its Python frames and its lines.
    #[serde(skip_serializing_if = "<[StackFrame]>::is_empty")]
    pub frames: Arc<[StackFrame]>,
    /// Its outer frames are missing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

impl ThreadState {
    /// The activity of a thread that runs, or would if it had a core.
    pub const RUNNING: &str = "running";
}

/// A process's threads at one moment, each with its stack. It is no event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessStacks {
    /// Where several hosts were asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Arc<str>>,
    pub pid: Pid,
    pub comm: String,
    pub rank: Option<u32>,
    /// The process whose rank it has inherited, as a data loader does.
    pub child_of: Option<Pid>,
    pub python: Option<Arc<str>>,
    pub threads: Vec<ThreadState>,
    pub notices: Vec<Notice>,
}
