//! Where events come from. A source knows no view.

pub mod code_objects;
pub mod driver;
pub mod file;
pub mod identity;
pub mod inject;
pub mod launch;
mod pace;
pub mod peek;
pub mod probe;
pub mod process;

use std::sync::Arc;

use crate::event::{GpuInfo, Pid, Runtime};

/// A live process with the runtime mapped.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    pub pid: Pid,
    /// Field 22 of `/proc/PID/stat`, which tells the process from a later one with its pid.
    pub start_ticks: u64,
    pub runtimes: Arc<[Runtime]>,
    /// Packets written to its queues so far, once they have been found.
    pub packets: Option<u64>,
}

/// One pass over the sources, some tens of times a second. None of them may block.
#[derive(Clone, Copy, Debug)]
pub struct Round<'a> {
    pub now_ns: u64,
    /// An interval ends with this round: report all that is otherwise only accumulated.
    pub ends_interval: bool,
    pub targets: &'a [Target],
    pub gpus: &'a [GpuInfo],
}
