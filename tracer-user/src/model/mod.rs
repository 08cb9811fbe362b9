//! Folds events into a snapshot. No I/O, no clock.

pub mod counters;
pub mod findings;
