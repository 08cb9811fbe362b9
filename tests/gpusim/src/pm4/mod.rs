//! The command processor's part in profiling: it runs the commands of aqlprofile and of ROCr against
//! memory, the counters of the GRBM, SQ and L2 blocks, the trace units and the counters' stream.
//!
//! Each process has registers of its own, where on hardware they are the whole GPU's.

mod commands;
mod events;
mod registers;
mod stream;
mod tokens;
mod trace;
pub mod units;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use gpusim_machine::counted::{self, Place};
use gpusim_machine::gpu::Gpu;
use gpusim_machine::options::Options;

use self::commands::*;
pub use self::commands::{waits_for_kernels, waits_for_memory};
use self::registers::Registers;
use self::stream::CounterStream;
use self::trace::TraceUnit;
use crate::aql::{Packet, Running};
use crate::bus::{Bus, Fault};
use crate::driver::fail;

const UCONFIG_BASE: u32 = 0xc000;
const GRBM_GFX_INDEX: u32 = 0xc200;
const COMPUTE_PERFCOUNT_ENABLE: u32 = 0x20b;
const COMPUTE_THREAD_TRACE_ENABLE: u32 = 0x21e;
/// In the index.
const ALL_ENGINES: u32 = 1 << 31;

/// One GPU's registers.
pub struct Processor {
    registers: Registers,
    /// Of all XCCs.
    trace_units: Vec<TraceUnit>,
    is_tracing: bool,
    pub stream: CounterStream,
    /// The engine that the index selects, unless it selects all.
    engine: Option<u32>,
    /// What the last atomic operation found.
    atomic_result: u64,
    /// The queues whose kernels the SQ block counts.
    enabled: BTreeSet<u64>,
    counts_all_queues: bool,
    /// The process's, for the record of what was counted.
    directory: PathBuf,
}

impl Processor {
    pub fn new(gpu: Gpu, directory: &Path, options: &Options) -> Self {
        let unit = |engine| TraceUnit::new(gpu, engine, directory, options.corrupt_trace);
        Self {
            registers: Registers::new(gpu),
            trace_units: (0..gpu.model.shader_engines).map(unit).collect(),
            is_tracing: false,
            stream: CounterStream::new(gpu, directory),
            engine: None,
            atomic_result: 0,
            enabled: BTreeSet::new(),
            counts_all_queues: false,
            directory: directory.to_owned(),
        }
    }

    pub fn is_tracing(&self) -> bool {
        self.is_tracing
    }

    pub fn counts(&self, queue: u64) -> bool {
        self.counts_all_queues || self.enabled.contains(&queue)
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
        // The XCC that alone runs so many more words.
        let mut predicate: Option<(u32, usize)> = None;
        for Command { opcode, body } in commands_of(packet, bus)? {
            let xcc = predicate.map(|(xcc, _)| xcc);
            let left = |(xcc, words): (u32, usize)| Some((xcc, words.checked_sub(1 + body.len())?));
            predicate = predicate.and_then(left).filter(|&(_, words)| words > 0);
            match (opcode, &body[..]) {
                (PRED_EXEC, &[word]) => {
                    predicate = Some(((word >> 24).trailing_zeros(), (word & 0x3fff) as usize))
                }
                (SET_UCONFIG_REG, &[offset, value]) => {
                    self.write(UCONFIG_BASE + offset, value, xcc, bus, now_ns)?
                }
                (SET_SH_REG, &[COMPUTE_PERFCOUNT_ENABLE, 0]) => _ = self.enabled.remove(&queue),
                (SET_SH_REG, &[COMPUTE_PERFCOUNT_ENABLE, _]) => _ = self.enabled.insert(queue),
                (SET_SH_REG, &[COMPUTE_THREAD_TRACE_ENABLE, value]) => {
                    (self.selected_units(xcc)).for_each(|unit| unit.is_enabled = value != 0)
                }
                (COPY_DATA, &[control, from, from_high, to, to_high]) => {
                    let value = match control & 0xf {
                        0 | 4 => self.read(from, xcc).into(),
                        1 | 2 => bus.read::<u32>(address(from, from_high))?.into(),
                        5 => address(from, from_high),
                        6 => self.atomic_result,
                        _ => crate::clock::ticks(now_ns),
                    };
                    match (control >> 8 & 0xf, control >> 16 & 1) {
                        (0 | 4, _) => self.write(to, value as u32, xcc, bus, now_ns)?,
                        (_, 0) => bus.write(address(to, to_high), value as u32)?,
                        (_, _) => bus.write(address(to, to_high), value)?,
                    }
                }
                (WRITE_DATA, &[control, to, _, ref words @ ..]) if control >> 8 & 0xf == 0 => {
                    for &word in words {
                        self.write(to, word, xcc, bus, now_ns)?;
                    }
                }
                (WRITE_DATA, &[_, to, to_high, word]) => bus.write(address(to, to_high), word)?,
                (ATOMIC_MEM, &[_, at, at_high, new, new_high, ..]) => {
                    let cell = bus.cell::<AtomicU64>(address(at, at_high))?;
                    self.atomic_result = cell.swap(address(new, new_high), Ordering::AcqRel);
                }
                (DMA_DATA, &[_, from, from_high, to, to_high, size]) => {
                    let bytes = (size & 0x3ff_ffff).into();
                    bus.copy(address(from, from_high), address(to, to_high), bytes)?
                }
                _ => {}
            }
        }
        self.is_tracing = self.trace_units.iter().any(TraceUnit::is_on);
        Ok(())
    }

    fn selected_units(&mut self, xcc: Option<u32>) -> impl Iterator<Item = &mut TraceUnit> {
        let (model, engine) = (self.registers.gpu.model, self.engine);
        let each = model.shader_engines / model.xccs;
        let is_selected = move |number: u32| {
            xcc.is_none_or(|it| it == number / each) && engine.is_none_or(|it| it == number % each)
        };
        let numbered = (0..).zip(&mut self.trace_units);
        numbered.filter_map(move |(number, unit)| is_selected(number).then_some(unit))
    }

    fn read(&mut self, register: u32, xcc: Option<u32>) -> u32 {
        let of_trace = (self.selected_units(xcc).next()).and_then(|unit| unit.read(register));
        of_trace.unwrap_or_else(|| self.registers.read(register, xcc.unwrap_or(0)))
    }

    fn write(
        &mut self,
        register: u32,
        value: u32,
        xcc: Option<u32>,
        bus: Bus,
        now_ns: u64,
    ) -> Result<(), Fault> {
        if register == GRBM_GFX_INDEX {
            self.engine = (value & ALL_ENGINES == 0).then_some(value >> 16 & 0xff);
        }
        self.registers.write(register, value, now_ns);
        self.stream.write(register, value, now_ns);
        (self.selected_units(xcc)).try_for_each(|unit| unit.write(register, value, bus))
    }

    pub fn trace(&mut self, kernel: &Running, packet: &Packet, is_wave32: bool) {
        let waves = events::counts_of(self.registers.gpu.model, packet, is_wave32, 0).waves;
        (self.trace_units.iter_mut()).for_each(|unit| unit.run(kernel, waves));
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
            self.registers.count(&done, self.counts(queue));
            counted::append(&self.directory, place, &done).unwrap_or_else(|error| fail(&error));
        }
    }
}
