//! One packet, from its start to its completion signal.

use std::sync::atomic::Ordering::{Relaxed, Release};

use gpusim_machine::log::{self, Kind, NameId};

use super::kernel::{Kernel, Work};
use super::packet::{Format, Packet};
use super::rccl::Peers;
use super::running::Running;
use super::signal::Cache;
use crate::bus::Fault;
use crate::clock::{self, TICK_NS};
use crate::engine::Turn;
use crate::sampler;

pub struct Flight {
    packet: Packet,
    work: Work,
    peers: Option<Peers>,
    /// Its end is only the earliest possible while `is_waiting`.
    record: log::Packet<NameId>,
    is_waiting: bool,
    is_wave32: bool,
    /// Of its queue.
    slots: u64,
    sampled_until_ns: u64,
}

impl Turn<'_> {
    pub(super) fn kernel(&mut self, packet: &Packet) -> Result<Kernel, Fault> {
        self.shared
            .kernels
            .get(packet.kernel_object(), self.bus, &mut self.shared.log)
    }
}

impl Flight {
    pub fn start(
        packet: Packet,
        queue: u64,
        (index, slots): (u64, u64),
        start_ns: u64,
        turn: &mut Turn,
    ) -> Result<Self, Fault> {
        let (mut work, mut symbol) = (Work::default(), NameId::default());
        let (mut is_wave32, mut peers) = (false, None);
        let (kind, is_waiting) = match packet.format() {
            Format::Dispatch => {
                let kernel = turn.kernel(&packet)?;
                is_wave32 = kernel.is_wave32;
                work = kernel.start(&packet, turn.bus, turn.driver.options.kernel_ns)?;
                symbol = kernel.name;
                if kernel.is_rccl {
                    peers = Some((turn.shared.communicators).start(packet.kernarg(), turn.bus)?);
                }
                (
                    kernel.blit.map_or(Kind::Kernel, |_| Kind::CopyKernel),
                    work.waits() || kernel.is_rccl,
                )
            }
            Format::Pm4 => {
                turn.shared.kernels.forget();
                turn.shared.processors[turn.gpu.index]
                    .execute(&packet, queue, turn.bus, start_ns)?;
                (Kind::Vendor, false)
            }
            _ => (Kind::Barrier, packet.dependencies().next().is_some()),
        };
        let duration_ns = work
            .duration_ns
            .clamp(1, u64::MAX / 2)
            .next_multiple_of(TICK_NS);
        let record = log::Packet {
            kind,
            gpu: turn.gpu.index,
            queue,
            index,
            start_ns,
            end_ns: start_ns + duration_ns,
            symbol,
            signal: packet.completion_signal(),
            bytes: work.copied_bytes,
        };
        Ok(Self {
            packet,
            work,
            peers,
            record,
            is_waiting,
            is_wave32,
            slots,
            sampled_until_ns: start_ns,
        })
    }

    pub fn index(&self) -> u64 {
        self.record.index
    }

    pub fn is_kernel(&self) -> bool {
        matches!(self.record.kind, Kind::Kernel | Kind::CopyKernel)
    }

    pub fn uses_scratch(&self) -> bool {
        self.packet.uses_scratch()
    }

    fn running(&self, turn: &Turn) -> Result<Running, Fault> {
        let place = (self.record.queue, self.record.index);
        Running::of(&self.packet, place, self.slots, turn.bus)
    }

    /// Lets the sampler and the counters' stream see a kernel run until now, or until its end.
    fn observe(&mut self, turn: &mut Turn) -> Result<(), Fault> {
        let processor = &mut turn.shared.processors[turn.gpu.index];
        processor.stream.is_counting |= processor.counts(self.record.queue);
        if turn.shared.samplers[turn.gpu.index].started_ns.is_none() {
            return Ok(());
        }
        let until_ns = match self.is_waiting {
            true => clock::now_ns(),
            false => clock::now_ns().min(self.record.end_ns),
        };
        let since_ns = std::mem::replace(&mut self.sampled_until_ns, until_ns);
        sampler::sample(&self.running(turn)?, since_ns..until_ns, turn)
    }

    pub fn ended_at(&mut self, turn: &mut Turn) -> Result<Option<u64>, Fault> {
        if self.is_kernel() {
            self.observe(turn)?;
        }
        if self.is_waiting {
            let is_released = match (self.record.kind, &mut self.peers) {
                (Kind::Barrier, _) => self.packet.is_barrier_met(turn.bus)?,
                (_, Some(peers)) => peers.have_come(turn.bus)?,
                (_, None) => self.work.is_flag_up(turn.bus)?,
            };
            if !is_released {
                return Ok(None);
            }
            self.is_waiting = false;
            self.record.end_ns = self.record.end_ns.max(clock::now_ns());
        }
        Ok(turn
            .has_come(self.record.end_ns)
            .then_some(self.record.end_ns))
    }

    pub fn finish(
        &self,
        is_profiling: bool,
        cache: &mut Cache,
        turn: &mut Turn,
    ) -> Result<(), Fault> {
        let log::Packet {
            kind,
            queue,
            start_ns,
            end_ns,
            signal,
            ..
        } = self.record;
        self.work.finish(turn.bus)?;
        turn.log(&self.record);
        if self.is_kernel() {
            turn.status().busy_ns.fetch_add(end_ns - start_ns, Relaxed);
        }
        if self.is_kernel() && !turn.driver.options.gated_counters {
            turn.shared.processors[turn.gpu.index].kernel_finished(
                &self.packet,
                self.is_wave32,
                (queue, self.record.index),
                end_ns - start_ns,
            );
        }
        if self.is_kernel() && turn.shared.processors[turn.gpu.index].is_tracing() {
            let running = self.running(turn)?;
            turn.shared.processors[turn.gpu.index].trace(&running, &self.packet, self.is_wave32);
        }
        let mut stamps = [start_ns, end_ns].map(|time| turn.timestamp(time));
        if kind == Kind::Kernel {
            let number = turn.driver.status.kernels.fetch_add(1, Release) + 1;
            if number.is_multiple_of(turn.driver.options.swap_stamps_every) {
                stamps.reverse();
            }
            if number.is_multiple_of(turn.driver.options.zero_end_every) {
                stamps[1] = 0;
            }
        }
        let stamps = self.packet.is_stamped(is_profiling).then_some(stamps);
        let is_released = self.packet.releases_to_system();
        cache.complete(signal, stamps, is_released, turn)
    }
}
