//! `amd_queue_t`, which begins with the public `hsa_queue_t`.

use super::word;

/// Byte offsets.
pub const RING: usize = 8;
pub const DOORBELL: usize = 16;
pub const SLOTS: usize = 24;
pub const ID: usize = 32;
pub const WRITE_INDEX: usize = 56;
pub const READ_INDEX: usize = 128;
/// A 32-bit field that holds the value of [`READ_INDEX`] in every queue.
pub const READ_INDEX_OFFSET: usize = 136;
pub const PROPERTIES: usize = 180;

/// The bit of [`PROPERTIES`] that has the GPU write timestamps to completion signals.
pub const PROFILING: u32 = 1 << 3;

/// Enough to hold every field above.
pub const BYTES: usize = 192;

/// A copy of the fields of a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueFields {
    pub ring: u64,
    /// A signal handle.
    pub doorbell: u64,
    pub slots: u32,
    pub id: u64,
    pub write_index: u64,
    pub read_index: u64,
    pub profiling: bool,
}

impl QueueFields {
    /// `None` if the bytes cannot be a queue. To be sure that they are one, check that the
    /// doorbell points back at them.
    pub fn from_bytes(bytes: &[u8; BYTES]) -> Option<Self> {
        let queue = Self {
            ring: word(bytes, RING),
            doorbell: word(bytes, DOORBELL),
            slots: word(bytes, SLOTS) as u32,
            id: word(bytes, ID),
            write_index: word(bytes, WRITE_INDEX),
            read_index: word(bytes, READ_INDEX),
            profiling: word(bytes, PROPERTIES) as u32 & PROFILING != 0,
        };
        let marked = word(bytes, READ_INDEX_OFFSET) as u32 == READ_INDEX as u32;
        (marked && queue.slots.is_power_of_two() && queue.ring != 0 && queue.doorbell != 0)
            .then_some(queue)
    }

    /// Where the packet with this index is written.
    #[inline]
    pub const fn slot_address(&self, index: u64) -> u64 {
        let slot = index & (self.slots as u64).wrapping_sub(1);
        self.ring
            .wrapping_add(slot.wrapping_mul(super::packet::BYTES as u64))
    }
}
