//! The command processor's part in performance counters: it runs aqlprofile's commands against
//! the registers of the GRBM, SQ and L2 blocks.
//!
//! Each process has registers of its own, where on hardware they are the whole GPU's.

mod events;
mod registers;
pub mod units;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gpusim_machine::counted::{self, Place};
use gpusim_machine::gpu::Gpu;

use self::registers::Registers;
use crate::aql::Packet;
use crate::bus::{Bus, Fault};
use crate::driver::fail;

const PRED_EXEC: u32 = 0x23;
const COPY_DATA: u32 = 0x40;
const EVENT_WRITE: u32 = 0x46;
const SET_SH_REG: u32 = 0x76;
const SET_UCONFIG_REG: u32 = 0x79;

const UCONFIG_BASE: u32 = 0xc000;
const COMPUTE_PERFCOUNT_ENABLE: u32 = 0x20b;

/// One GPU's registers.
pub struct Processor {
    registers: Registers,
    /// The queues whose kernels the SQ block counts.
    enabled: BTreeSet<u64>,
    counts_all_queues: bool,
    /// The process's, for the record of what was counted.
    directory: PathBuf,
}

fn commands_of(packet: &Packet, bus: Bus) -> Result<Vec<u32>, Fault> {
    let (address, length) = (packet.u64_at(8), (packet.0[4] & 0xf_ffff) as usize);
    let (mapping, start) = bus.mapping(address)?;
    let bytes = mapping[(address - start) as usize..]
        .get(..4 * length)
        .ok_or(Fault(address))?;
    let words = bytes.as_chunks().0.iter();
    Ok(words.map(|&word| u32::from_le_bytes(word)).collect())
}

/// Whether its commands wait until the queue's kernels have ended, barrier bit or not.
pub fn waits_for_kernels(packet: &Packet, bus: Bus) -> bool {
    let commands = commands_of(packet, bus).unwrap_or_default();
    let mut next = 0;
    while let Some(&header) = commands.get(next) {
        if header >> 8 & 0xff == EVENT_WRITE {
            return true;
        }
        next += 2 + (header >> 16 & 0x3fff) as usize;
    }
    false
}

impl Processor {
    pub fn new(gpu: Gpu, directory: &Path) -> Self {
        Self {
            registers: Registers::new(gpu),
            enabled: BTreeSet::new(),
            counts_all_queues: false,
            directory: directory.to_owned(),
        }
    }

    /// The driver writes this to every queue, over what a packet has set.
    pub fn count_all_queues(&mut self, is_enabled: bool) {
        self.counts_all_queues = is_enabled;
        self.enabled.clear();
    }

    /// Runs a vendor packet of the PM4 format, which starts at `now_ns`. ROCr sends one to flush
    /// caches after each code load.
    pub fn execute(
        &mut self,
        packet: &Packet,
        queue: u64,
        bus: Bus,
        now_ns: u64,
    ) -> Result<(), Fault> {
        let (address, commands) = (packet.u64_at(8), commands_of(packet, bus)?);
        // The XCC that runs the commands before `predicated_until`.
        let (mut xcc, mut predicated_until, mut next) = (0, 0, 0);
        while let Some(&header) = commands.get(next) {
            let end = next + 2 + (header >> 16 & 0x3fff) as usize;
            // Hardware would hang on commands that were freed or overwritten.
            let body = commands
                .get(next + 1..end)
                .filter(|_| header >> 30 == 3)
                .ok_or(Fault(address))?;
            if next >= predicated_until {
                xcc = 0;
            }
            match (header >> 8 & 0xff, body) {
                (PRED_EXEC, &[word]) => {
                    (xcc, predicated_until) = (
                        (word >> 24).trailing_zeros(),
                        end + (word & 0x3fff) as usize,
                    );
                }
                (SET_UCONFIG_REG, &[offset, value]) => {
                    self.registers.write(UCONFIG_BASE + offset, value, now_ns)
                }
                (SET_SH_REG, &[COMPUTE_PERFCOUNT_ENABLE, 0]) => _ = self.enabled.remove(&queue),
                (SET_SH_REG, &[COMPUTE_PERFCOUNT_ENABLE, _]) => _ = self.enabled.insert(queue),
                (COPY_DATA, &[_, register, _, low, high]) => {
                    bus.write(
                        u64::from(high) << 32 | u64::from(low),
                        self.registers.read(register, xcc),
                    )?;
                }
                _ => {}
            }
            next = end;
        }
        Ok(())
    }

    /// Counts a dispatch that has run, before its signal fires.
    pub fn kernel_finished(
        &mut self,
        packet: &Packet,
        is_wave32: bool,
        place @ (queue, _): Place,
        duration_ns: u64,
    ) {
        if self.registers.are_running() {
            let done = events::counts_of(self.registers.gpu.model, packet, is_wave32, duration_ns);
            let is_enabled = self.counts_all_queues || self.enabled.contains(&queue);
            self.registers.count(&done, is_enabled);
            counted::append(&self.directory, place, &done).unwrap_or_else(|error| fail(&error));
        }
    }
}
