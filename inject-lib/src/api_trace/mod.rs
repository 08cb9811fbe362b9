//! Counts, times and records calls.

use tracer_common::catalogue::FunctionId;

use crate::process::Process;

pub fn wrapper(_: FunctionId) -> Option<usize> {
    None
}

pub fn correlation() -> u64 {
    0
}

pub fn collect(_: &Process) {}
