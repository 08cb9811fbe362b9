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

/// Completions that the GPU has written only to its cache. On some GPUs a signal in pinned host
/// memory is cached like any other data, until a packet releases to the whole system.
#[derive(Default)]
pub struct Cache(Vec<(u64, Option<[u64; 2]>)>);

impl Cache {
    /// A `signal` of zero is none.
    pub fn complete(
        &mut self,
        signal: u64,
        stamps: Option<[u64; 2]>,
        is_released: bool,
        turn: &Turn,
    ) -> Result<(), Fault> {
        if is_released {
            let mut cached = self.0.drain(..);
            cached.try_for_each(|(signal, stamps)| complete(signal, stamps, turn))?;
        } else if turn.gpu.model.caches_host_memory() && turn.bus.is_cacheable(signal) {
            self.0.push((signal, stamps));
            return Ok(());
        }
        if signal == 0 {
            Ok(())
        } else {
            complete(signal, stamps, turn)
        }
    }
}

fn complete(signal: u64, stamps: Option<[u64; 2]>, turn: &Turn) -> Result<(), Fault> {
    if let Some(stamps) = stamps {
        turn.bus.write(signal + STAMPS, stamps)?;
    }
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
