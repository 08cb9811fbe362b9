//! A queue's `amd_queue_t` and its ring of packets.

use std::sync::atomic::{AtomicU64, Ordering::*};

use tracer_common::hsa::packet::{self, Packet};
use tracer_common::hsa::{queue as layout, signal};

use super::call::hsa;
use super::life::Alive;
use crate::ffi::atomics::word_at;
use crate::ffi::cpu;
use crate::ffi::linux::{holds, probe_word};

/// The offset in a queue of the signal through which the GPU reports an error.
const INACTIVE_SIGNAL: usize = 192;

/// A queue of any kind that a call has named, which keeps it from being destroyed during `'a`.
#[derive(Clone, Copy)]
pub struct QueueHandle<'a> {
    address: u64,
    pub alive: Alive<'a>,
}

impl<'a> QueueHandle<'a> {
    /// # Safety
    /// The queue must exist for as long as the result is used.
    #[inline(always)]
    pub unsafe fn named(alive: Alive<'a>, address: u64) -> Self {
        Self { address, alive }
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.address
    }

    /// `None` if it cannot be read.
    pub fn id(self) -> Option<u64> {
        self.word(layout::ID)
    }

    pub fn slots(self) -> Option<u32> {
        self.word(layout::SLOTS).map(|word| word as u32)
    }

    /// `hsa_amd_counted_queue_acquire` hands out a copy of a queue's fields, whose indices never
    /// move and whose doorbell names the queue itself. This gives that queue, or else `self`.
    pub fn original(self) -> Self {
        let word = |address: u64, offset: usize| {
            // SAFETY: a queue's doorbell lives as long as it does, and a copy keeps its queue
            // alive.
            unsafe { probe_word(address.wrapping_add(offset as u64)) }
        };
        let behind = || {
            let doorbell = self.word(layout::DOORBELL)?;
            signal::is_doorbell(word(doorbell, signal::KIND)? as i64).then_some(())?;
            let address = word(doorbell, signal::QUEUE)?;
            (word(address, layout::RING)? == self.word(layout::RING)?).then_some(address)
        };
        let address = behind().unwrap_or(self.address);
        Self { address, ..self }
    }

    fn word(self, offset: usize) -> Option<u64> {
        // SAFETY: the queue exists.
        unsafe { probe_word(self.address.wrapping_add(offset as u64)) }
    }

    /// Whether the queue with this id is at an address that may have been unmapped.
    pub fn exists(address: u64, id: u64) -> bool {
        let holds = |offset, value| holds(address.wrapping_add(offset as u64), value) == Some(true);
        holds(layout::READ_INDEX_OFFSET, layout::READ_INDEX as u32) && holds(layout::ID, id as u32)
    }
}

/// A queue that is known to have a ring of AQL packets, and that exists during `'a`.
#[derive(Clone, Copy)]
pub struct QueueRef<'a> {
    address: u64,
    ring: u64,
    /// A power of two.
    slots: u64,
    pub alive: Alive<'a>,
}

impl<'a> QueueRef<'a> {
    /// # Safety
    /// The queue must exist for as long as the result is used, and have this ring and size.
    #[inline(always)]
    pub(super) unsafe fn new(alive: Alive<'a>, [address, ring, slots]: [u64; 3]) -> Self {
        Self {
            address,
            ring,
            slots,
            alive,
        }
    }

    /// The queue and a copy of its fields. `None` if they make no sense.
    ///
    /// # Safety
    /// A queue must be at this address for as long as the result is used.
    pub(super) unsafe fn read(
        alive: Alive<'a>,
        address: u64,
    ) -> Option<(Self, layout::QueueFields)> {
        // SAFETY: the runtime makes every kind of queue in this shape.
        let bytes = unsafe { (address as *const [u8; layout::BYTES]).read_volatile() };
        let fields = layout::QueueFields::from_bytes(&bytes)?;
        // SAFETY: the caller's promise, and these are its own fields.
        let queue = unsafe { Self::new(alive, [address, fields.ring, fields.slots.into()]) };
        Some((queue, fields))
    }

    /// As [`Self::new`] takes them.
    pub(super) fn parts(self) -> [u64; 3] {
        [self.address, self.ring, self.slots]
    }

    pub fn address(self) -> u64 {
        self.address
    }

    pub fn ring_address(self) -> u64 {
        self.ring
    }

    #[inline(always)]
    pub fn slots(self) -> u64 {
        self.slots
    }

    #[inline(always)]
    fn field(self, offset: usize) -> &'a AtomicU64 {
        // SAFETY: the queue exists, and each offset is that of an aligned field.
        unsafe { word_at(self.address.wrapping_add(offset as u64)) }
    }

    #[inline(always)]
    pub fn read_index(self) -> u64 {
        self.field(layout::READ_INDEX).load(Acquire)
    }

    #[inline(always)]
    pub fn write_index(self) -> u64 {
        self.field(layout::WRITE_INDEX).load(Acquire)
    }

    /// False if the index was no longer `old`.
    pub fn swap_write_index(self, old: u64, new: u64) -> bool {
        let index = self.field(layout::WRITE_INDEX);
        index.compare_exchange(old, new, AcqRel, Relaxed).is_ok()
    }

    #[inline(always)]
    pub fn slot(self, index: u64) -> &'a [AtomicU64; 8] {
        let offset = (index & self.slots.wrapping_sub(1)).wrapping_mul(packet::BYTES as u64);
        // SAFETY: the ring has that many slots, and lives as long as the queue.
        unsafe { &*(self.ring.wrapping_add(offset) as *const [AtomicU64; 8]) }
    }

    #[inline(always)]
    pub fn packet(self, index: u64) -> Packet {
        Packet(self.slot(index).each_ref().map(|word| word.load(Acquire)))
    }

    /// The same, for a ring in GPU memory.
    #[inline]
    pub fn streamed_packet(self, index: u64) -> Packet {
        // SAFETY: a ring starts a page, and no CPU that ROCm runs on is without SSE4.1.
        Packet(unsafe { cpu::stream_slot(self.slot(index)) })
    }

    /// `written` is the index of a packet that is whole.
    pub fn ring_doorbell(self, written: u64) {
        let doorbell = self.field(layout::DOORBELL).load(Relaxed);
        // SAFETY: the signal is this queue's doorbell.
        unsafe { hsa!(hsa_signal_store_screlease(doorbell, written)) };
    }

    /// The place of its doorbell among those of its process on its GPU.
    pub fn doorbell_number(self) -> Option<u64> {
        const DOORBELLS_BYTES: u64 = 8192;
        let doorbell = self.field(layout::DOORBELL).load(Relaxed);
        // SAFETY: a queue's doorbell lives as long as the queue.
        let register = unsafe { probe_word(doorbell.wrapping_add(signal::VALUE as u64)) }?;
        Some(register % DOORBELLS_BYTES / 8)
    }

    /// Once a queue's error callback has returned, the runtime sets its inactive signal to -1.
    pub fn has_stopped_on_error(self) -> bool {
        let signal = self.field(INACTIVE_SIGNAL).load(Acquire);
        holds(signal.wrapping_add(signal::VALUE as u64), u32::MAX) == Some(true)
    }
}
