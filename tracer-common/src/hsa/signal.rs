//! `amd_signal_t`, whose address is a signal's handle, and what ROCr keeps behind its own.

use super::word;

/// Byte offsets.
pub const KIND: usize = 0;
/// Of a doorbell, this holds the address of the register instead.
pub const VALUE: usize = 8;
pub const MAILBOX: usize = 16;
pub const END_TICK: usize = 40;
/// Of a doorbell: the address of its queue.
pub const QUEUE: usize = 48;

/// The size and alignment of `amd_signal_t`.
pub const BYTES: usize = 64;

/// Byte offsets that only the signals made by ROCr have.
/// The address of the C++ object, which for a doorbell is part of its queue's.
pub const ROCR_OBJECT: usize = 72;
pub const ROCR_MARK: usize = 80;
pub const SDMA_END_TICK: usize = 96;

/// The word at [`ROCR_MARK`].
pub const ROCR_MAGIC: u64 = 0x71FC_CA6A_3D5D_5276;

pub const KIND_USER: i64 = 1;

/// Kind -1, or -2 on GPUs with the legacy doorbell.
#[inline]
pub const fn is_doorbell(kind: i64) -> bool {
    matches!(kind, -1 | -2)
}

/// A copy of the fields of a signal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SignalFields {
    pub kind: i64,
    pub value: i64,
    pub queue: u64,
}

impl SignalFields {
    pub fn from_bytes(bytes: &[u8; BYTES]) -> Self {
        Self {
            kind: word(bytes, KIND) as i64,
            value: word(bytes, VALUE) as i64,
            queue: word(bytes, QUEUE),
        }
    }

    pub const fn is_doorbell_of(&self, queue_address: u64) -> bool {
        is_doorbell(self.kind) && self.queue == queue_address
    }
}
