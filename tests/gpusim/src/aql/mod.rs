//! The packet processor of one compute queue.

mod blit;
mod descriptor;
mod flight;
mod kernel;
mod packet;
mod rccl;
mod ring;
mod running;
pub mod signal;
mod symbol;

use std::sync::atomic::Ordering::Relaxed;

use self::descriptor::{Descriptor, Stop, raise_exception};
use self::flight::Flight;
pub use self::kernel::Kernels;
use self::packet::Format;
pub use self::packet::Packet;
pub use self::rccl::Communicators;
use self::ring::Ring;
pub use self::running::Running;
use crate::bus::{Bus, Fault};
use crate::clock::{self, TICK_NS};
use crate::engine::Turn;
use crate::pm4;

/// How many kernels without the barrier bit may overlap.
const MAX_IN_FLIGHT: usize = 16;

pub struct AqlQueue {
    ring: Ring,
    descriptor: Descriptor,
    /// Where its waves are saved. It begins with how to tell the runtime of an exception.
    save_area: u64,
    /// Firmware reads the bit when it maps the queue: at the first packet, and at a remap.
    is_profiling: Option<bool>,
    in_flight: Vec<Flight>,
    cache: signal::Cache,
    stopped: Option<Stop>,
    /// The earliest start of the next packet, and of the next that has the barrier bit.
    open_at_ns: u64,
    drained_at_ns: u64,
}

impl AqlQueue {
    pub fn new(base: u64, bytes: u64, read_index_address: u64, save_area: u64) -> Self {
        Self {
            ring: Ring::new(base, bytes, read_index_address),
            descriptor: Descriptor::around(read_index_address),
            save_area,
            is_profiling: None,
            in_flight: Vec::new(),
            cache: signal::Cache::default(),
            stopped: None,
            open_at_ns: 0,
            drained_at_ns: 0,
        }
    }

    pub fn remap(&mut self, bus: Bus) -> Result<(), Fault> {
        if let Some(is_profiling) = &mut self.is_profiling {
            *is_profiling = self.descriptor.is_profiling(bus)?;
        }
        Ok(())
    }

    pub fn running_kernels(&self) -> u64 {
        self.in_flight
            .iter()
            .filter(|flight| flight.is_kernel())
            .count() as u64
    }

    pub fn run(&mut self, turn: &mut Turn) -> Result<(), Fault> {
        self.ring.look(turn)?;
        while self.finish_one(turn)? || self.start_one(turn)? {
            let oldest = self
                .in_flight
                .first()
                .filter(|_| !turn.driver.options.early_read_index);
            self.ring.free(oldest.map(Flight::index), turn.bus)?;
            turn.note_progress();
        }
        if self.ring.has_next() {
            turn.note_backlog();
        }
        Ok(())
    }

    fn finish_one(&mut self, turn: &mut Turn) -> Result<bool, Fault> {
        let mut first: Option<(u64, usize)> = None;
        for (place, flight) in self.in_flight.iter_mut().enumerate() {
            if let Some(end_ns) = flight.ended_at(turn)? {
                first = first
                    .filter(|(earlier, _)| *earlier <= end_ns)
                    .or(Some((end_ns, place)));
            }
        }
        let Some((end_ns, place)) = first else {
            return Ok(false);
        };
        let flight = self.in_flight.remove(place);
        self.drained_at_ns = self.drained_at_ns.max(end_ns + TICK_NS);
        if !flight.is_kernel() || self.in_flight.len() + 1 == MAX_IN_FLIGHT {
            self.open_at_ns = self.open_at_ns.max(end_ns + TICK_NS);
        }
        flight.finish(self.is_profiling == Some(true), &mut self.cache, turn)?;
        if flight.uses_scratch() && self.descriptor.uses_scratch_once(turn.bus)? {
            self.stop(Stop::ReturnsScratch, turn)?;
        }
        Ok(true)
    }

    fn start_one(&mut self, turn: &mut Turn) -> Result<bool, Fault> {
        let is_behind_barrier = self
            .in_flight
            .last()
            .is_some_and(|flight| !flight.is_kernel());
        if is_behind_barrier
            || self.in_flight.len() == MAX_IN_FLIGHT
            || self.is_stopped(turn.bus)?
        {
            return Ok(false);
        }
        let Some((packet, seen_ns)) = self.ring.peek(turn.bus)? else {
            return Ok(false);
        };
        let Some(start_ns) = self.start_time(&packet, seen_ns, turn) else {
            return Ok(false);
        };
        if let Some(stop) = self.obstacle(&packet, turn)? {
            // The runtime looks for the packet at the read index.
            if self.in_flight.is_empty() {
                self.stop(stop, turn)?;
            }
            return Ok(false);
        }
        if self.is_profiling.is_none() {
            self.is_profiling = Some(self.descriptor.is_profiling(turn.bus)?);
        }
        let queue = self.descriptor.id(turn.bus)?;
        self.in_flight.push(Flight::start(
            packet,
            queue,
            (self.ring.take(), self.ring.slots),
            start_ns,
            turn,
        )?);
        self.open_at_ns = start_ns + TICK_NS;
        Ok(true)
    }

    /// A queue that is off its GPU starts nothing, so no later stamp may lie in that time.
    pub fn hold_back(&mut self) {
        self.open_at_ns = self.open_at_ns.max(clock::now_ns());
    }

    /// When the packet starts, if that time has come.
    fn start_time(&self, packet: &Packet, seen_ns: u64, turn: &mut Turn) -> Option<u64> {
        let mut start_ns =
            (seen_ns + turn.driver.status.delay_ns.load(Relaxed)).max(self.open_at_ns);
        let waits = || packet.format() == Format::Pm4 && pm4::waits_for_kernels(packet, turn.bus);
        if packet.format() == Format::Pm4 && pm4::waits_for_memory(packet, turn.bus) {
            return None;
        }
        if packet.has_barrier_bit() || packet.uses_scratch() || waits() {
            if !self.in_flight.is_empty() {
                return None;
            }
            start_ns = start_ns.max(self.drained_at_ns);
        }
        if packet.uses_scratch() {
            start_ns += turn.driver.options.scratch_delay_ns;
        }
        let start_ns = start_ns.next_multiple_of(TICK_NS);
        turn.has_come(start_ns).then_some(start_ns)
    }

    fn obstacle(&self, packet: &Packet, turn: &mut Turn) -> Result<Option<Stop>, Fault> {
        let bus = turn.bus;
        Ok(match packet.format() {
            Format::Unknown => Some(Stop::BadPacket),
            Format::UnknownVendor => Some(Stop::BadVendorPacket),
            Format::Dispatch if packet.kernel_object() == 0 => Some(Stop::NullKernel),
            Format::Dispatch if turn.kernel(packet)?.leaves_aperture(packet, bus)? => {
                Some(Stop::ApertureViolation)
            }
            Format::Dispatch if packet.uses_scratch() => {
                let (lanes, stop) = match turn.kernel(packet)?.is_wave32 {
                    true => (32, Stop::NeedsScratchWave32),
                    false => (64, Stop::NeedsScratchWave64),
                };
                let needed = lanes * u64::from(packet.private_segment_bytes());
                (needed > self.descriptor.scratch_bytes_per_wave(turn.bus)?).then_some(stop)
            }
            _ => None,
        })
    }

    fn stop(&mut self, stop: Stop, turn: &mut Turn) -> Result<(), Fault> {
        self.stopped = Some(stop);
        turn.note_progress();
        match stop.exception_code() {
            Some(code) if turn.driver.is_runtime_enabled.load(Relaxed) => {
                raise_exception(self.save_area, code, turn)
            }
            _ => self.descriptor.report(stop, turn),
        }
    }

    fn is_stopped(&mut self, bus: Bus) -> Result<bool, Fault> {
        if let Some(stop) = self.stopped
            && self.descriptor.may_resume(stop, bus)?
        {
            self.stopped = None;
            self.open_at_ns = clock::now_ns();
        }
        Ok(self.stopped.is_some())
    }
}
