//! An AQL ring: which packets the GPU may take, since when, and the freeing of their slots.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use super::packet::{INVALID, Packet};
use crate::bus::{Bus, Fault};
use crate::clock;
use crate::engine::Turn;

/// From the read index, in `amd_queue_t`.
const WRITE_INDEX_BEFORE: u64 = 72;
/// A doorbell is only polled here, so one thread's lower value can hide another's higher one.
/// What had been written when a doorbell came therefore counts as rung after this long.
const HIDDEN_DOORBELL_NS: u64 = 2_000_000;

pub struct Ring {
    base: u64,
    pub slots: u64,
    read_index_address: u64,
    /// Each of these four is the index of the first packet that is not yet so.
    freed: u64,
    taken: u64,
    seen: u64,
    rung: u64,
    /// A write index, and the time from which it counts as rung.
    hidden: Option<(u64, u64)>,
    /// Values of `seen`, and when each was reached.
    sightings: VecDeque<(u64, u64)>,
}

impl Ring {
    pub fn new(base: u64, bytes: u64, read_index_address: u64) -> Self {
        let slots = bytes / size_of::<Packet>() as u64;
        Self {
            base,
            slots,
            read_index_address,
            freed: 0,
            taken: 0,
            seen: 0,
            rung: 0,
            hidden: None,
            sightings: VecDeque::new(),
        }
    }

    fn slot(&self, index: u64) -> u64 {
        self.base + index % self.slots * size_of::<Packet>() as u64
    }

    fn write_index(&self, bus: Bus) -> Result<u64, Fault> {
        Ok(bus
            .cell::<AtomicU64>(self.read_index_address - WRITE_INDEX_BEFORE)?
            .load(Acquire))
    }

    /// Notes the packets that have become ready.
    pub fn look(&mut self, turn: &mut Turn) -> Result<(), Fault> {
        self.listen(turn)?;
        let before = self.seen;
        while self.seen < self.rung.min(self.freed + self.slots)
            && turn
                .bus
                .cell::<AtomicU8>(self.slot(self.seen))?
                .load(Acquire)
                != INVALID
        {
            self.seen += 1;
        }
        if self.seen > before {
            self.sightings.push_back((self.seen, clock::now_ns()));
            turn.note_progress();
        }
        Ok(())
    }

    fn listen(&mut self, turn: &mut Turn) -> Result<(), Fault> {
        if let Some(index) = turn.take_doorbell() {
            self.rung = self.rung.max(index + 1);
            let written = self.write_index(turn.bus)?;
            self.hidden =
                (written > self.rung).then(|| (written, clock::now_ns() + HIDDEN_DOORBELL_NS));
        }
        if let Some((written, _)) = self.hidden.take_if(|(_, due)| turn.has_come(*due)) {
            self.rung = self.rung.max(written);
        }
        if turn.driver.options.early_fetch {
            self.rung = self.rung.max(self.write_index(turn.bus)?);
        }
        Ok(())
    }

    pub fn has_next(&self) -> bool {
        self.taken < self.seen
    }

    /// The next packet, and when it became ready.
    pub fn peek(&self, bus: Bus) -> Result<Option<(Packet, u64)>, Fault> {
        let fetch =
            |(_, seen_ns): &(u64, u64)| Ok((Packet(bus.read(self.slot(self.taken))?), *seen_ns));
        self.sightings.front().map(fetch).transpose()
    }

    /// Moves past the next packet, and returns its index.
    pub fn take(&mut self) -> u64 {
        self.taken += 1;
        self.sightings.pop_front_if(|(seen, _)| *seen == self.taken);
        self.taken - 1
    }

    /// Gives back the slots of the packets taken, but not from `still_needed` on.
    pub fn free(&mut self, still_needed: Option<u64>, bus: Bus) -> Result<(), Fault> {
        while self.freed < still_needed.unwrap_or(self.taken) {
            bus.cell::<AtomicU8>(self.slot(self.freed))?
                .store(INVALID, Release);
            self.freed += 1;
            bus.cell::<AtomicU64>(self.read_index_address)?
                .store(self.freed, Release);
        }
        Ok(())
    }
}
