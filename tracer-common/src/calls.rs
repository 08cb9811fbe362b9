//! What the API wrappers share with hsatop. Totals are kept here rather than sent, so they are
//! exact when the ring is full, and outlive the process. They only grow, across attaches too.

use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use crate::catalogue::COUNT;
pub use crate::latency::{BUCKETS, bucket};

/// So many threads have counters of their own. Any more share the first set.
pub const MAX_THREADS: usize = 256;

pub const FAILURE_KINDS: usize = 8;

/// A thread's first calls of a hot function are all timed, and then one in this many. It is prime,
/// so that a loop with a period of its own is sampled fairly.
pub const SAMPLE_PERIOD: u64 = 251;

/// A HIP call that blocks for this long is sent with its site. So is one in [`SAMPLE_PERIOD`] of
/// the shorter ones.
pub const LONG_BLOCK_NS: u64 = 100_000;

/// How closely a function is followed.
pub mod depth {
    /// Counted. Its latency is measured, from a sample if it is hot.
    pub const COUNTED: u8 = 0;
    pub const IGNORED: u8 = 1;
    /// Counted, and each call is sent.
    pub const RECORDED: u8 = 2;
}

#[repr(C, align(64))]
pub struct CallCounters {
    /// A [`depth`] for each function.
    pub depths: [AtomicU8; COUNT],
    /// The id of the thread that owns each entry of `threads`, or zero.
    pub owners: [AtomicU32; MAX_THREADS],
    /// One more than the highest entry of `threads` ever taken.
    pub threads_used: AtomicU32,
    pub lost_records: AtomicU64,
    /// Failures of a function that already has [`FAILURE_KINDS`] other statuses.
    pub lost_failures: AtomicU64,
    pub outcomes: [Outcomes; COUNT],
    pub threads: [ThreadCounters; MAX_THREADS],
}

#[repr(C, align(64))]
pub struct ThreadCounters {
    /// When the wait in progress began, in host ticks; zero if there is none. Stored last.
    pub wait_since: AtomicU64,
    pub wait_function: AtomicU64,
    pub wait_signal: AtomicU64,
    pub wait_site: AtomicU64,
    /// The same for a HIP call that blocks, which such a wait may be part of.
    pub hip_since: AtomicU64,
    pub hip_function: AtomicU64,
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
