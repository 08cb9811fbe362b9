//! A ring of packets, and the indices in the `amd_queue_t` that goes with it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

use tracer_common::hsa::{packet::Packet, queue as layout};

use super::device_ring;
use crate::sys;

/// Part of a [`Queue`](super::Queue), and mapped whenever that is.
#[derive(Default)]
pub struct Ring {
    /// Of the `amd_queue_t`.
    pub(super) address: AtomicU64,
    base: AtomicU64,
    slots: AtomicU64,
    is_on_device: AtomicBool,
}

impl Ring {
    pub(super) fn assign(&self, address: u64, fields: &layout::Queue, is_on_device: bool) {
        self.address.store(address, Relaxed);
        self.base.store(fields.ring, Relaxed);
        self.slots.store(fields.slots.into(), Relaxed);
        self.is_on_device.store(is_on_device, Relaxed);
    }

    #[inline]
    pub fn slots(&self) -> u64 {
        self.slots.load(Relaxed)
    }

    #[inline]
    pub fn is_on_device(&self) -> bool {
        self.is_on_device.load(Relaxed)
    }

    #[inline]
    pub fn read_index(&self) -> u64 {
        self.field(layout::READ_INDEX)
    }

    #[inline]
    pub fn write_index(&self) -> u64 {
        self.field(layout::WRITE_INDEX)
    }

    #[inline]
    pub fn field(&self, offset: usize) -> u64 {
        // SAFETY: the queue is mapped, as the type's comment says.
        unsafe { sys::word(self.address.load(Relaxed) + offset as u64) }.load(Acquire)
    }

    #[inline]
    pub fn slot(&self, index: u64) -> &[AtomicU64; 8] {
        let ring = self.base.load(Relaxed) as *const [AtomicU64; 8];
        // SAFETY: the ring has that many slots, and lives as long as the queue.
        unsafe { &*ring.add((index & self.slots().wrapping_sub(1)) as usize) }
    }

    #[inline]
    pub fn packet(&self, index: u64) -> Packet {
        let slot = self.slot(index);
        if self.is_on_device() {
            // SAFETY: a ring starts a page, and no CPU that ROCm runs on is without SSE4.1.
            return Packet(unsafe { device_ring::read(slot) });
        }
        Packet(slot.each_ref().map(|word| word.load(Acquire)))
    }
}
