//! The histogram of a function's latencies, which the probes and the injected library both fill.

/// Bucket `i` counts the calls that took from 2^i to 2^(i+1) ns. The last also takes every longer
/// call: 2^39 ns are nine minutes.
pub const BUCKETS: usize = 40;

#[inline(always)]
pub fn bucket(latency_ns: u64) -> usize {
    ((latency_ns | 1).ilog2() as usize).min(BUCKETS - 1)
}
