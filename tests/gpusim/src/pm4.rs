//! The command processor's part in performance counters.

use gpusim_machine::gpu::Model;

use crate::aql::Packet;
use crate::bus::{Bus, Fault};

/// One GPU's registers.
pub struct Processor;

impl Processor {
    pub fn new(_model: &'static Model) -> Self {
        Self
    }

    /// Runs a vendor packet of the PM4 format, which starts at `now_ns`. ROCr sends one to flush
    /// caches after each code load.
    pub fn execute(
        &mut self,
        _packet: &Packet,
        _queue: u64,
        _bus: Bus,
        _now_ns: u64,
    ) -> Result<(), Fault> {
        Ok(())
    }

    /// Counts a dispatch that has run, before its signal fires.
    pub fn kernel_finished(&mut self, _packet: &Packet, _queue: u64, _duration_ns: u64) {}
}
