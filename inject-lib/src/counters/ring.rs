//! Adds packets to a queue, as one more of its producers.

#![expect(unsafe_code, reason = "writes to a queue of the runtime")]

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use tracer_common::hsa::packet::{self, BARRIER_BIT, Packet, SYSTEM_FENCES};
use tracer_common::hsa::queue;

/// A packet to add, with its header.
#[derive(Clone, Copy)]
pub struct Entry(Packet);

impl Entry {
    /// A barrier with nothing to wait for.
    const NOTHING: Self = Self(Packet([packet::BARRIER_AND as u64, 0, 0, 0, 0, 0, 0, 0]));

    /// Commands that run beside the kernels that are ahead of them.
    pub fn at_once(Packet(mut words): Packet) -> Self {
        words[0] = words[0] & !0xffff | u64::from(packet::VENDOR);
        words[packet::SIGNAL_WORD] = 0;
        Self(Packet(words))
    }

    /// Commands that wait for all that is ahead of them, and hold back all that follows.
    pub fn in_turn(packet: Packet) -> Self {
        Self::at_once(packet).with(BARRIER_BIT)
    }

    /// When its signal fires, what was read before it is in memory.
    pub fn publishing(self) -> Self {
        self.with(SYSTEM_FENCES)
    }

    pub fn signalling(mut self, armed_signal: u64) -> Self {
        self.0.0[packet::SIGNAL_WORD] = armed_signal;
        self
    }

    fn with(mut self, header_bits: u16) -> Self {
        self.0.0[0] |= u64::from(header_bits);
        self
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

    /// `None` for a slot that is free, or reserved and not yet written.
    pub fn header(self, index: u64) -> Option<u16> {
        let header = self.slot(index)[0].load(Ordering::Acquire) as u16;
        (header as u8 != packet::INVALID).then_some(header)
    }

    /// Takes `count` slots from `first`, if that is the write index and `spare` more stay free.
    /// The index is swapped and never added to, as an addition could not be undone.
    /// The queue stops at these slots until they are [written](Self::write).
    pub fn reserve(self, first: u64, count: u64, spare: u64) -> Option<Range<u64>> {
        let end = first + count;
        // HIP keeps one slot unused.
        let has_room = end.saturating_add(spare) < self.read_index().saturating_add(self.slots());
        let are_free = has_room && (first..end).all(|index| self.header(index).is_none());
        let write_index = self.field(queue::WRITE_INDEX);
        let swap = || write_index.compare_exchange(first, end, Ordering::AcqRel, Ordering::Relaxed);
        (are_free && swap().is_ok()).then_some(first..end)
    }

    /// Slots beyond the entries get a packet that does nothing.
    pub fn write(self, reserved: Range<u64>, entries: &[Entry]) {
        let entries = entries.iter().chain(std::iter::repeat(&Entry::NOTHING));
        for (index, Entry(Packet(words))) in reserved.zip(entries) {
            let slot = self.slot(index);
            for (place, &word) in slot.iter().zip(words).skip(1) {
                place.store(word, Ordering::Relaxed);
            }
            // SAFETY: a fence has no precondition. It orders the stores to a ring in GPU memory,
            // which the CPU combines.
            unsafe { std::arch::x86_64::_mm_sfence() };
            slot[0].store(words[0], Ordering::Release);
        }
    }

    pub fn ring_doorbell(self, written: u64) {
        let doorbell = self.field(queue::DOORBELL).load(Ordering::Relaxed);
        // SAFETY: the signal is this queue's doorbell, and the value a packet that is written.
        unsafe { hsa!(hsa_signal_store_screlease(doorbell, written)) };
    }
}
