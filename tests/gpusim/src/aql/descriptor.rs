//! `amd_queue_t`, through which the firmware and the runtime talk about a queue.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::signal;
use crate::bus::{Bus, Fault};
use crate::engine::Turn;

const ID: u64 = 32;
const READ_INDEX: u64 = 128;
const SCRATCH_BYTES_PER_WAVE64_LANE: u64 = 176;
const PROPERTIES: u64 = 180;
const INACTIVE_SIGNAL: u64 = 192;
/// In the header of the save area.
const EXCEPTION_PAYLOAD: u64 = 24;
const EXCEPTION_EVENT: u64 = 32;
const PROFILING: u32 = 1 << 3;
const USE_SCRATCH_ONCE: u32 = 1 << 4;

/// Why the firmware stops a queue and calls on the runtime.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    NeedsScratchWave64 = 1,
    NullKernel = 8,
    BadPacket = 32,
    BadVendorPacket = 256,
    ReturnsScratch = 512,
    NeedsScratchWave32 = 1024,
    /// A kernel used an address beyond the 48 bits that a page table has.
    ApertureViolation = 0x2000_0000,
}

impl Stop {
    /// KFD's `EC_QUEUE_*`, for an error.
    pub fn exception_code(self) -> Option<u32> {
        match self {
            Self::ApertureViolation => Some(6),
            Self::NullKernel => Some(18),
            Self::BadPacket => Some(20),
            Self::BadVendorPacket => Some(23),
            _ => None,
        }
    }
}

/// As `kfd_send_exception_to_runtime` does, for a runtime that has enabled that.
pub fn raise_exception(save_area: u64, code: u32, turn: &Turn) -> Result<(), Fault> {
    let payload = turn.bus.read(save_area + EXCEPTION_PAYLOAD)?;
    turn.bus
        .cell::<AtomicU64>(payload)?
        .fetch_or(1 << (code - 1), Release);
    turn.driver
        .events
        .set(turn.bus.read(save_area + EXCEPTION_EVENT)?);
    Ok(())
}

#[derive(Clone, Copy)]
pub struct Descriptor(u64);

impl Descriptor {
    pub fn around(read_index_address: u64) -> Self {
        Self(read_index_address - READ_INDEX)
    }

    pub fn id(self, bus: Bus) -> Result<u64, Fault> {
        bus.read(self.0 + ID)
    }

    fn has(self, property: u32, bus: Bus) -> Result<bool, Fault> {
        Ok(bus.cell::<AtomicU32>(self.0 + PROPERTIES)?.load(Acquire) & property != 0)
    }

    pub fn is_profiling(self, bus: Bus) -> Result<bool, Fault> {
        self.has(PROFILING, bus)
    }

    /// Large scratch is lent for one dispatch at a time.
    pub fn uses_scratch_once(self, bus: Bus) -> Result<bool, Fault> {
        self.has(USE_SCRATCH_ONCE, bus)
    }

    pub fn scratch_bytes_per_wave(self, bus: Bus) -> Result<u64, Fault> {
        Ok(64 * u64::from(bus.read::<u32>(self.0 + SCRATCH_BYTES_PER_WAVE64_LANE)?))
    }

    pub fn report(self, stop: Stop, turn: &Turn) -> Result<(), Fault> {
        signal::store(turn, turn.bus.read(self.0 + INACTIVE_SIGNAL)?, stop as u64)
    }

    /// Whether the runtime has dealt with `stop`. After an error it never does.
    pub fn may_resume(self, stop: Stop, bus: Bus) -> Result<bool, Fault> {
        let is_returning = stop == Stop::ReturnsScratch && self.uses_scratch_once(bus)?;
        Ok(stop.exception_code().is_none()
            && !is_returning
            && signal::value(bus, bus.read(self.0 + INACTIVE_SIGNAL)?)? == 0)
    }
}
