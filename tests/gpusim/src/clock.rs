//! The GPU's clock: 100 MHz with an epoch of its own, so that an unconverted time shows.

pub const TICK_NS: u64 = 10;
const EPOCH_TICKS: u64 = 1 << 50;

/// CLOCK_BOOTTIME, in whole ticks so that a timestamp converts back exactly.
pub fn now_ns() -> u64 {
    gpusim_machine::now_ns().next_multiple_of(TICK_NS)
}

pub fn ticks(ns: u64) -> u64 {
    EPOCH_TICKS + ns / TICK_NS
}
