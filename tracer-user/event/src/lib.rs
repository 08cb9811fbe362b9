//! What sources yield, recordings keep and the model folds.
//!
//! An event stands alone: it holds its names, and counts are increments, so any window of a
//! recording makes sense. The serde form is both `dump --json` and part of the file format:
//! add fields with defaults, and rename nothing. Times are CLOCK_BOOTTIME nanoseconds.

mod call;
mod code;
mod control;
pub mod counter_text;
mod counters;
mod driver;
pub mod formula;
mod gravity;
mod lifecycle;
mod observer;
mod peek;
mod secrets;
pub mod text;
mod thread_id;
mod wall_clock;
mod work;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::{
    call::*, code::*, control::Control, counters::*, driver::*, gravity::*, lifecycle::*,
    observer::*, peek::*, secrets::mask_secrets, wall_clock::WallClock, work::*,
};

pub const SECOND_NS: u64 = 1_000_000_000;

/// A process or thread id in hsatop's own pid namespace.
pub type Pid = u32;

/// A GPU's place among all GPUs of the driver's topology, whatever a process can see of them.
pub type GpuIndex = u32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// What streams are merged by: when something with a duration ended, else when it was seen.
    pub time_ns: u64,
    /// `None` for what concerns the whole machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<Pid>,
    #[serde(flatten)]
    pub kind: Kind,
}

impl Event {
    pub fn of_process(time_ns: u64, pid: Pid, kind: Kind) -> Self {
        Self {
            time_ns,
            pid: Some(pid),
            kind,
        }
    }

    pub fn of_machine(time_ns: u64, kind: Kind) -> Self {
        Self {
            time_ns,
            pid: None,
            kind,
        }
    }
}

/// Large or rare kinds are boxed, so that a batch of dispatches stays compact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Kind {
    // The observer.
    Host(Box<Host>),
    Clocks(Clocks),
    /// Ends an interval: rates and history are computed from one tick to the next.
    Tick(Tick),
    Notice(Notice),
    Loss(Loss),

    // Processes.
    ProcessStart(Box<ProcessStart>),
    ProcessExit(ProcessExit),
    Runtime(Box<Runtime>),
    Coverage(Coverage),
    Overhead(Overhead),
    Attach(Attach),

    // Calls.
    CallCounts(Box<CallCounts>),
    Call(Arc<Call>),
    Waits(Waits),
    Memory(Box<MemoryChange>),

    // GPU work, seen from inside.
    Agent(Box<Agent>),
    Queue(QueueInfo),
    Dispatch(Dispatch),
    Submit(Submit),
    Barrier(Barrier),
    Copy(MemoryCopy),
    Scratch(Scratch),
    Fault(Box<Fault>),
    CodeObject(Box<CodeObject>),
    CodeObjectBinary(Arc<CodeObjectBinary>),
    KernelCounters(Box<KernelCounters>),
    DeviceCounters(Box<DeviceCounters>),

    // The target's memory and threads, seen from outside.
    Queues(Queues),
    HeadSamples(HeadSamples),
    Threads(Threads),

    // The driver.
    Gpu(Box<GpuInfo>),
    GpuSample(Box<GpuSample>),
    GpuUse(GpuUses),
    Driver(DriverEvent),
}
