//! The fields of an AQL packet.

use crate::bus::{Bus, Fault};

pub const INVALID: u8 = 1;
/// The vendor format of a dispatch by clusters of workgroups.
const EXTENDED_DISPATCH: u8 = 3;
const HINT_NO_STAMPS: u64 = 2;

/// The 64 bytes, as they were when fetched.
#[derive(Clone, Copy)]
pub struct Packet(pub [u32; 16]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Dispatch,
    BarrierAnd,
    BarrierOr,
    BarrierValue,
    Pm4,
    UnknownVendor,
    Unknown,
}

impl Packet {
    pub fn format(&self) -> Format {
        match self.0[0].to_le_bytes() {
            [0, _, 1, _] => Format::Pm4,
            [0, _, 2, _] => Format::BarrierValue,
            [0, _, EXTENDED_DISPATCH, _] => Format::Dispatch,
            [0, ..] => Format::UnknownVendor,
            [2, ..] => Format::Dispatch,
            [3, ..] => Format::BarrierAnd,
            [5, ..] => Format::BarrierOr,
            _ => Format::Unknown,
        }
    }

    /// Whether it waits for every packet before it.
    pub fn has_barrier_bit(&self) -> bool {
        self.0[0] & 0x100 != 0
    }

    /// Whether it ends by writing the GPU's cache back, for the host to see.
    pub fn releases_to_system(&self) -> bool {
        self.0[0] >> 11 & 3 == 2
    }

    pub fn u64_at(&self, byte: usize) -> u64 {
        u64::from(self.0[byte / 4]) | u64::from(self.0[byte / 4 + 1]) << 32
    }

    pub fn workgroup(&self) -> [u32; 3] {
        [self.0[1] & 0xffff, self.0[1] >> 16, self.0[2] & 0xffff]
    }

    /// In work-items.
    pub fn grid(&self) -> [u32; 3] {
        if !matches!(self.0[0].to_le_bytes(), [0, _, EXTENDED_DISPATCH, _]) {
            return [self.0[3], self.0[4], self.0[5]];
        }
        let clusters = [self.0[3], self.0[4] & 0xffff, self.0[4] >> 16];
        let cluster = self.0[5].to_le_bytes().map(u32::from);
        [0, 1, 2].map(|axis| clusters[axis] * cluster[axis] * self.workgroup()[axis])
    }

    pub fn private_segment_bytes(&self) -> u32 {
        self.0[6]
    }

    pub fn uses_scratch(&self) -> bool {
        self.format() == Format::Dispatch && self.private_segment_bytes() > 0
    }

    pub fn kernel_object(&self) -> u64 {
        self.u64_at(32)
    }

    pub fn kernarg(&self) -> u64 {
        self.u64_at(40)
    }

    /// Without the hints in its low bits.
    pub fn completion_signal(&self) -> u64 {
        self.u64_at(56) & !0x3f
    }

    /// A hint on the completion signal overrides the queue's profiling bit.
    pub fn is_stamped(&self, is_profiling: bool) -> bool {
        match self.u64_at(56) >> 4 & 3 {
            0 => is_profiling,
            hint => hint != HINT_NO_STAMPS,
        }
    }

    /// The signals that a barrier waits for.
    pub fn dependencies(&self) -> impl Iterator<Item = u64> {
        let count = if self.format() == Format::BarrierValue {
            1
        } else {
            5
        };
        (1..=count)
            .map(|slot| self.u64_at(8 * slot))
            .filter(|signal| *signal != 0)
    }

    pub fn is_barrier_met(&self, bus: Bus) -> Result<bool, Fault> {
        let (mut all, mut any) = (true, false);
        for signal in self.dependencies() {
            let is_met = self.accepts(super::signal::value(bus, signal)? as i64);
            (all, any) = (all && is_met, any || is_met);
        }
        Ok(all || any && self.format() == Format::BarrierOr)
    }

    fn accepts(&self, value: i64) -> bool {
        if self.format() != Format::BarrierValue {
            return value == 0;
        }
        let (masked, wanted) = (value & self.u64_at(24) as i64, self.u64_at(16) as i64);
        match self.0[8] {
            0 => masked == wanted,
            1 => masked != wanted,
            2 => masked < wanted,
            _ => masked >= wanted,
        }
    }
}
