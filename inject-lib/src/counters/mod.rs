//! Hardware counters.

use tracer_common::hsa::packet::Packet;

use crate::process::Process;
use crate::queue::Queue;
use crate::runtime::Runtime;
use crate::timing::Batch;

#[derive(Default)]
pub struct Tally {}

impl Tally {
    pub fn add(&mut self, _index: u64, _: &Packet, _kernel: u32) {}
}

pub fn before_reserve(_: &Process, _: &Queue, _slots: u64) {}

pub fn after_doorbell(_: &Process, _: &Queue, _: &Batch) {}

pub fn after_wait(_: &Process) {}

pub fn collect(_: &Process, _: &Runtime) {}

pub fn forget_queue(_: &Process, _: &Runtime, _: &Queue) {}

pub fn stop(_: &Process, _: &Runtime) {}

pub fn runtime_closed() {}
