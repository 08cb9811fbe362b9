//! Spares a tight loop of launches the walks that would tell nothing new.
//!
//! A thread that mostly waits has credit for every walk. But a walk costs a good part of a launch
//! in a tight native loop, and that loop may be what the GPU is waiting for.

use std::cell::Cell;

/// In host ticks: two to eight microseconds.
const CLOSE_TICKS: u64 = 8_192;
/// So many walks in a row must have found the site that would have been inferred.
const LEAST_CONFIRMED: u32 = 256;
/// Then one close launch in this many is left to the allowance: a prime, to be fair to short loops.
const PERIOD: u32 = 61;

pub struct TightLoop {
    last_launch: Cell<u64>,
    is_close: Cell<bool>,
    confirmed: Cell<u32>,
    passed: Cell<u32>,
}

impl TightLoop {
    pub const fn new() -> Self {
        Self {
            last_launch: Cell::new(0),
            is_close: Cell::new(false),
            confirmed: Cell::new(0),
            passed: Cell::new(0),
        }
    }

    #[inline(always)]
    pub fn note_launch(&self, tick: u64) {
        let ticks = tick.wrapping_sub(self.last_launch.replace(tick));
        self.is_close.set(ticks < CLOSE_TICKS);
    }

    #[inline(always)]
    pub fn note_walk(&self, has_confirmed: bool) {
        let confirmed = self.confirmed.get().saturating_add(1);
        self.confirmed
            .set(if has_confirmed { confirmed } else { 0 });
    }

    /// Whether the launch that was last noted can do without a walk.
    #[inline(always)]
    pub fn passes(&self) -> bool {
        if !self.is_close.take() || self.confirmed.get() < LEAST_CONFIRMED {
            return false;
        }
        self.passed
            .set(self.passed.get().checked_sub(1).unwrap_or(PERIOD - 1));
        self.passed.get() != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn walks(ticks_apart: u64, is_confirmed: fn(u64) -> bool) -> u32 {
        let (tight_loop, mut walks) = (TightLoop::new(), 0);
        for launch in 1..=u64::from(LEAST_CONFIRMED + 10 * PERIOD) {
            tight_loop.note_launch(launch * ticks_apart);
            if !tight_loop.passes() {
                tight_loop.note_walk(is_confirmed(launch));
                walks += 1;
            }
        }
        walks - LEAST_CONFIRMED
    }

    #[test]
    fn only_close_launches_are_spared_and_only_while_no_walk_surprises() {
        assert_eq!(walks(1_000, |_| true), 10);
        assert_eq!(walks(CLOSE_TICKS, |_| true), 10 * PERIOD);
        assert_eq!(walks(1_000, |launch| launch % 100 != 0), 10 * PERIOD);
    }
}
