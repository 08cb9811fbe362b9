//! Work on a GPU, as inject-lib sees it.

use std::hash::BuildHasher;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{GpuIndex, Pid};

/// Shared by all dispatches of one kernel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "KernelFields")]
pub struct Kernel {
    /// Whole and demangled.
    #[serde(rename = "kernel")]
    pub name: String,
    /// As in the code object, without `.kd`.
    pub symbol: String,
    pub registers: Option<Registers>,
    #[serde(skip)]
    key: u64,
}

#[derive(Deserialize)]
struct KernelFields {
    kernel: String,
    symbol: String,
    #[serde(default)]
    registers: Option<Registers>,
}

impl From<KernelFields> for Kernel {
    fn from(fields: KernelFields) -> Self {
        Self::new(fields.kernel, fields.symbol, fields.registers)
    }
}

impl Kernel {
    pub fn new(name: String, symbol: String, registers: Option<Registers>) -> Self {
        let key = rustc_hash::FxBuildHasher.hash_one(&symbol);
        Self {
            name,
            symbol,
            registers,
            key,
        }
    }

    pub fn from_symbol(symbol: &str, registers: Option<Registers>) -> Self {
        let symbol = symbol.strip_suffix(".kd").unwrap_or(symbol);
        Self::new(crate::text::demangle(symbol), symbol.to_owned(), registers)
    }

    /// A hash of the symbol, so that tables need not hash long names for each dispatch.
    pub fn key(&self) -> u64 {
        self.key
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Registers {
    pub vgprs: u16,
    pub accum_vgprs: u16,
    pub sgprs: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    /// In work-items.
    pub grid: [u32; 3],
    pub workgroup: [u16; 3],
    pub lds_bytes: u32,
    /// For each work-item.
    pub scratch_bytes: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dispatch {
    pub gpu: Option<GpuIndex>,
    pub queue: u64,
    /// The packet's index in its queue.
    pub index: u64,
    #[serde(flatten)]
    pub kernel: Arc<Kernel>,
    #[serde(flatten)]
    pub shape: Shape,
    #[serde(with = "super::thread_id")]
    pub tid: Pid,
    pub correlation: Option<u64>,
    pub submit_ns: u64,
    /// Both or neither; when both, `submit_ns <= start_ns <= end_ns`.
    pub start_ns: Option<u64>,
    pub end_ns: Option<u64>,
    pub timing: Timing,
    /// Set if `timing` is `untimed`, except in recordings of the first release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub untimed_reason: Option<UntimedReason>,
}

impl Dispatch {
    pub fn span(&self) -> Option<(u64, u64)> {
        self.start_ns.zip(self.end_ns)
    }

    /// The submit of this dispatch alone, if it had no signal.
    #[inline(always)]
    pub fn lone_submit(&self) -> Submit {
        Submit {
            gpu: self.gpu,
            queue: self.queue,
            first_index: self.index,
            packets: 1,
            tid: self.tid,
            submit_ns: self.submit_ns,
            start_ns: self.start_ns,
            end_ns: self.end_ns,
            signal: None,
        }
    }
}

/// How a dispatch came by its times, or why it has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timing {
    #[default]
    Timed,
    /// The stamps were out of order, with each other or with the submit, and were put in order.
    Repaired,
    /// It ran, and no stamps could be had.
    Untimed,
    /// It ran, and its stamps were impossible.
    BadStamps,
    /// It had not ended when its queue, its process or the attach did.
    Unfinished,
}

/// Why a dispatch that ran has no times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UntimedReason {
    NoSignal,
    NotStamped,
    TakenEarly,
    SharedSignal,
    ForeignSignal,
    SignalReused,
    MovedByTool,
    Overtaken,
    NoMemory,
    ProcessEnded,
    UnknownGpu,
    /// Of another release's recording.
    #[serde(other)]
    Unknown,
}

impl UntimedReason {
    /// Completes "Some are untimed because".
    pub fn explanation(self) -> &'static str {
        match self {
            Self::NoSignal => "they had no completion signal, and none could be added safely",
            Self::NotStamped => "the GPU wrote no timestamps for them",
            Self::TakenEarly => "the GPU took them before hsatop saw them",
            Self::SharedSignal => "they shared a completion signal with other work",
            Self::ForeignSignal => "their completion signals are not laid out as ROCr's",
            Self::SignalReused => "their completion signals were reused before they were read",
            Self::MovedByTool => "another profiler was tracing them",
            Self::Overtaken => "later kernels took their places before their times were read",
            Self::NoMemory => "there was no memory for their timestamps",
            Self::ProcessEnded => "the process ended before their times were read",
            Self::UnknownGpu => "their GPU's clock is not known",
            Self::Unknown => "of a cause that this recording does not give",
        }
    }
}

/// Where the completion signals come from that time a queue's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimedBy {
    /// hsatop lends one to each kernel that has none.
    LentSignals,
    /// HIP has been asked to give each kernel one.
    Hip,
    /// Only the kernels that carry one anyway are timed.
    ApplicationSignals,
}

/// Why hsatop lends a queue nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NotLent {
    UnknownGpu,
    InterceptQueue,
    OtherTool,
    DeviceMemoryRing,
    MetadataRing,
    ReadBack,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueTiming {
    pub timed_by: Option<TimedBy>,
    pub not_lent_because: Option<NotLent>,
}

/// A queue was registered or destroyed, or is now timed in another way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueInfo {
    pub queue: u64,
    pub gpu: Option<GpuIndex>,
    pub engine: Engine,
    pub slots: u32,
    pub destroyed: bool,
    #[serde(flatten)]
    pub timing: QueueTiming,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    #[default]
    Compute,
    Dma,
}

/// The packets of one doorbell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Submit {
    pub gpu: Option<GpuIndex>,
    pub queue: u64,
    pub first_index: u64,
    pub packets: u32,
    #[serde(with = "super::thread_id")]
    pub tid: Pid,
    pub submit_ns: u64,
    /// Both or neither; neither for a plain submit.
    pub start_ns: Option<u64>,
    pub end_ns: Option<u64>,
    /// The application's completion signal on the last packet that has one.
    pub signal: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Barrier {
    pub queue: u64,
    pub index: u64,
    pub submit_ns: u64,
    /// Any one of the signals releases it, rather than all.
    pub any: bool,
    pub waits_for: Vec<u64>,
    pub signal: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryCopy {
    pub direction: Direction,
    pub bytes: u64,
    /// `None` for the host.
    pub source_gpu: Option<GpuIndex>,
    pub destination_gpu: Option<GpuIndex>,
    #[serde(with = "super::thread_id")]
    pub tid: Pid,
    pub correlation: Option<u64>,
    pub submit_ns: u64,
    /// Both or neither.
    pub start_ns: Option<u64>,
    pub end_ns: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scratch {
    pub queue: u64,
    /// `allocate`, `free` or `reclaim`.
    pub operation: String,
    /// The dispatch that needed it.
    pub index: Option<u64>,
    pub bytes: Option<u64>,
    pub start_ns: u64,
    pub end_ns: u64,
}

/// Something that the GPU or the runtime reported as fatal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fault {
    pub fault: FaultKind,
    pub gpu: Option<GpuIndex>,
    pub address: Option<u64>,
    pub reason: Option<String>,
    pub queue: Option<u64>,
    /// The kernel at that queue's head.
    pub kernel: Option<String>,
    pub scratch_bytes: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    #[default]
    Memory,
    HardwareException,
    QueueError,
}

/// An agent as the target's runtime describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Agent {
    pub handle: u64,
    /// `None` for a CPU.
    pub gpu: Option<GpuIndex>,
    pub name: String,
    pub pools: Vec<Pool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pool {
    pub handle: u64,
    pub label: String,
    pub bytes: u64,
}
