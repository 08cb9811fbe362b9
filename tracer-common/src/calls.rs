//! What the API wrappers share with hsatop. Totals are kept here rather than sent, so they are
//! exact when the ring is full, and outlive the process. They only grow, across attaches too.

use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use crate::catalogue::{COUNT, MAX_ARGUMENTS};
pub use crate::latency::{BUCKETS, bucket};

/// The ring's tag for one call: [`RECORD_HEAD_WORDS`] words, then its arguments.
///
/// The head is the thread id and function id (high and low half), the correlation id, the start
/// and the end in host ticks, and the result.
pub const RECORD_TAG: u8 = 64;
pub const RECORD_HEAD_WORDS: usize = 5;
pub const RECORD_WORDS: usize = RECORD_HEAD_WORDS + MAX_ARGUMENTS;

/// Each thread counts in a lane of its own. Any more threads than this share the first.
pub const LANES: usize = 256;

pub const FAILURE_KINDS: usize = 8;

/// How closely a function is followed.
pub mod depth {
    /// Counted. Its latency is measured, from a sample if it is hot.
    pub const COUNTED: u8 = 0;
    pub const IGNORED: u8 = 1;
    /// Counted, and each call is sent.
    pub const RECORDED: u8 = 2;
}

#[repr(C, align(64))]
pub struct Shared {
    /// A [`depth`] for each function.
    pub depths: [AtomicU8; COUNT],
    /// The thread that has each lane, or zero.
    pub owners: [AtomicU32; LANES],
    /// One more than the highest lane ever taken.
    pub lanes_used: AtomicU32,
    pub lost_records: AtomicU64,
    /// Failures of a function that already has [`FAILURE_KINDS`] other statuses.
    pub lost_failures: AtomicU64,
    pub outcomes: [Outcomes; COUNT],
    pub lanes: [Lane; LANES],
}

#[repr(C, align(64))]
pub struct Lane {
    /// When the wait in progress began, in host ticks; zero if there is none. Stored last.
    pub wait_since: AtomicU64,
    pub wait_function: AtomicU64,
    pub wait_signal: AtomicU64,
    /// How many correlation ids it has given out.
    pub correlations: AtomicU64,
    pub counts: [AtomicU64; COUNT],
}

/// How one function's calls went. The latency of a recorded call is in its record instead.
#[repr(C, align(64))]
pub struct Outcomes {
    pub timed_ns: AtomicU64,
    /// Entry `i` counts calls that took from 2^i to 2^(i+1) ns.
    pub histogram: [AtomicU64; BUCKETS],
    /// Zero where unused.
    pub statuses: [AtomicU32; FAILURE_KINDS],
    pub failures: [AtomicU64; FAILURE_KINDS],
}
