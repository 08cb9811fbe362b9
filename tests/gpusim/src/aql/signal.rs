//! What the GPU does to an `amd_signal_t`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::bus::{Bus, Fault};
use crate::engine::Turn;

const VALUE: u64 = 8;
const MAILBOX: u64 = 16;
const EVENT_ID: u64 = 24;
const STAMPS: u64 = 32;

pub fn value(bus: Bus, signal: u64) -> Result<u64, Fault> {
    Ok(bus.cell::<AtomicU64>(signal + VALUE)?.load(Acquire))
}

pub fn stamp(bus: Bus, signal: u64, start_and_end: [u64; 2]) -> Result<(), Fault> {
    bus.write(signal + STAMPS, start_and_end)
}

pub fn decrement(turn: &Turn, signal: u64) -> Result<(), Fault> {
    change(turn, signal, |value| _ = value.fetch_sub(1, AcqRel))
}

pub fn store(turn: &Turn, signal: u64, new: u64) -> Result<(), Fault> {
    change(turn, signal, |value| value.store(new, Release))
}

fn change(turn: &Turn, signal: u64, change: impl FnOnce(&AtomicU64)) -> Result<(), Fault> {
    // Read first: once its value changes, the signal may be destroyed.
    let mailbox: u64 = turn.bus.read(signal + MAILBOX)?;
    let event: u32 = turn.bus.read(signal + EVENT_ID)?;
    change(turn.bus.cell(signal + VALUE)?);
    if mailbox != 0 {
        turn.bus.write(mailbox, u64::from(event))?;
        turn.driver.events.set(event);
    }
    Ok(())
}
