//! What sources yield, recordings keep and the model folds.
//!
//! An event stands alone: it holds its names, and counts are increments, so any window of a
//! recording makes sense. The serde form is both `dump --json` and part of the file format:
//! add fields with defaults, and rename nothing. Times are CLOCK_BOOTTIME nanoseconds.

mod agent;
mod call;
mod call_text;
mod code;
mod collective;
mod communicator;
mod control;
mod copy;
mod counter_stream;
pub mod counter_text;
mod counters;
pub mod description;
mod dispatch;
mod driver;
mod fault;
pub mod formula;
mod frame;
pub mod hostlist;
mod kind;
mod lifecycle;
mod listing;
mod memory;
mod observer;
mod origin;
mod pc_sample;
mod queue;
mod range;
mod sampled;
mod secrets;
mod severity;
mod short_name;
mod site;
mod symbol;
pub mod text;
mod thread_id;
mod thread_trace;
mod wall_clock;

use serde::{Deserialize, Serialize};

pub use self::{
    agent::*, call::*, call_text::status_text, code::*, collective::*, communicator::*, control::*,
    copy::*, counter_stream::*, counters::*, dispatch::*, driver::*, fault::*, frame::*, kind::*,
    lifecycle::*, listing::*, memory::*, observer::*, origin::*, pc_sample::*, queue::*, range::*,
    sampled::*, secrets::mask_secrets, severity::*, site::*, thread_trace::*,
    wall_clock::WallClock,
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
