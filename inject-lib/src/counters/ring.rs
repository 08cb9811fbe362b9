//! Appends packets to a queue, as one more of its producers.

#![expect(unsafe_code, reason = "writes to a queue of the runtime")]

use std::sync::atomic::{AtomicU64, Ordering};

use tracer_common::hsa::packet::{self, Packet, SYSTEM_FENCES};
use tracer_common::hsa::queue;

use super::memory::Signal;

/// A packet to append. All wait for what precedes them in their queue.
pub struct Entry<'a> {
    packet: Packet,
    signal: Option<&'a Signal>,
    publishes: bool,
}

impl<'a> Entry<'a> {
    pub fn plain(packet: Packet) -> Self {
        Self {
            packet,
            signal: None,
            publishes: false,
        }
    }

    pub fn signalling(packet: Packet, signal: &'a Signal) -> Self {
        Self {
            packet,
            signal: Some(signal),
            publishes: false,
        }
    }

    /// When the signal fires, what was read before it is in memory.
    pub fn publishing(packet: Packet, signal: &'a Signal) -> Self {
        Self {
            packet,
            signal: Some(signal),
            publishes: true,
        }
    }
}

/// An `amd_queue_t`. Its holder forgets it before the queue is destroyed.
#[derive(Clone, Copy)]
pub struct Ring(pub u64);

impl Ring {
    fn field(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is of an aligned field of a queue that exists.
        unsafe { &*((self.0 as usize + offset) as *const AtomicU64) }
    }

    pub fn read_index(self) -> u64 {
        self.field(queue::READ_INDEX).load(Ordering::Acquire)
    }

    pub fn write_index(self) -> u64 {
        self.field(queue::WRITE_INDEX).load(Ordering::Acquire)
    }

    fn slots(self) -> u64 {
        self.field(queue::SLOTS).load(Ordering::Relaxed) & u64::from(u32::MAX)
    }

    fn slot(&self, index: u64) -> &[AtomicU64; 8] {
        let ring = self.field(queue::RING).load(Ordering::Relaxed);
        // SAFETY: the ring has that many slots, and lives as long as its queue.
        unsafe { &*(ring as *const [AtomicU64; 8]).add((index % self.slots()) as usize) }
    }

    /// Writes the entries at `index`, if that is the write index and `spare` more slots stay free.
    /// The index is swapped and never added to, as an addition could not be undone.
    pub fn append(self, index: u64, entries: &[Entry], spare: u64) -> bool {
        let end = index + entries.len() as u64;
        let is_free = |index| self.slot(index)[0].load(Ordering::Acquire) as u8 == packet::INVALID;
        // HIP keeps one slot unused.
        let has_room = end.saturating_add(spare) < self.read_index().saturating_add(self.slots());
        let swap = || {
            self.field(queue::WRITE_INDEX).compare_exchange(
                index,
                end,
                Ordering::AcqRel,
                Ordering::Relaxed,
            )
        };
        if !has_room || !(index..end).all(is_free) || swap().is_err() {
            return false;
        }
        (index..)
            .zip(entries)
            .for_each(|(index, entry)| self.write(index, entry));
        true
    }

    fn write(self, index: u64, entry: &Entry) {
        let (slot, Packet(mut words)) = (self.slot(index), entry.packet);
        entry.signal.inspect(|signal| signal.arm());
        words[packet::SIGNAL_WORD] = entry.signal.map_or(0, Signal::handle);
        for (place, word) in slot.iter().zip(words).skip(1) {
            place.store(word, Ordering::Relaxed);
        }
        let header = u16::from(packet::VENDOR)
            | packet::BARRIER_BIT
            | if entry.publishes { SYSTEM_FENCES } else { 0 };
        slot[0].store(words[0] & !0xffff | u64::from(header), Ordering::Release);
    }

    /// Appends, and rings the doorbell.
    pub fn submit(self, index: u64, entries: &[Entry]) -> bool {
        let appended = self.append(index, entries, 0);
        if appended {
            let doorbell = self.field(queue::DOORBELL).load(Ordering::Relaxed);
            // SAFETY: the signal is this queue's doorbell, and the value a packet that is written.
            unsafe {
                hsa!(hsa_signal_store_screlease(
                    doorbell,
                    index + entries.len() as u64 - 1
                ))
            };
        }
        appended
    }
}

/// A queue of our own, for sampling a whole GPU.
pub struct PrivateQueue(Ring);

impl PrivateQueue {
    pub fn create(agent: u64) -> Option<Self> {
        const SLOTS: u32 = 64;
        const MULTIPLE_PRODUCERS: u32 = 0;
        const HIGH_PRIORITY: u32 = 2;
        /// Without a callback, the runtime aborts the process on a queue's error.
        extern "C" fn ignore(_status: u32, _queue: u64, _data: u64) {}
        let mut queue = 0_u64;
        // SAFETY: the arguments are as `hsa.h` declares them, and the queue is used only if made.
        unsafe {
            let status = hsa!(hsa_queue_create(
                agent,
                SLOTS,
                MULTIPLE_PRODUCERS,
                ignore as *const (),
                0,
                0,
                0,
                &raw mut queue
            ));
            (status == 0).then_some(())?;
            hsa!(hsa_amd_queue_set_priority(queue, HIGH_PRIORITY));
        }
        Some(Self(Ring(queue)))
    }

    pub fn submit(&self, entries: &[Entry]) -> bool {
        self.0.submit(self.0.write_index(), entries)
    }

    pub fn destroy(self) {
        // SAFETY: the queue is ours alone, and its runtime is open.
        unsafe { hsa!(hsa_queue_destroy(self.0.0)) };
    }
}
