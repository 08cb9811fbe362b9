//! The shared totals of how calls went: their latencies and their failures.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tracer_common::calls::{CallCounters, SAMPLE_PERIOD, bucket};
use tracer_common::catalogue::Function;

use crate::ffi::shims::Forward;

/// Whether a hot call that had so many before it is timed.
#[inline(always)]
pub fn is_sampled(earlier: u64) -> bool {
    // In 32 bits this is one multiplication.
    earlier < SAMPLE_PERIOD || (earlier as u32).is_multiple_of(SAMPLE_PERIOD as u32)
}

/// Gives the call's result and its latency.
#[inline(always)]
pub fn time(shared: &CallCounters, function: &Function, forward: impl Forward) -> (u64, u64) {
    let start = Instant::now();
    let result = forward();
    (result, count_latency(shared, function, start))
}

/// Of a call that ends now.
#[inline(always)]
pub fn count_latency(shared: &CallCounters, function: &Function, start: Instant) -> u64 {
    let ns = start.elapsed().as_nanos() as u64;
    let outcomes = &shared.outcomes[usize::from(function.id.0)];
    outcomes.timed_ns.fetch_add(ns, Relaxed);
    outcomes.histogram[bucket(ns)].fetch_add(1, Relaxed);
    ns
}

#[cold]
pub fn count_failure(shared: &CallCounters, function: &Function, status: u32) {
    let outcomes = &shared.outcomes[usize::from(function.id.0)];
    let place = outcomes.statuses.iter().position(|known| {
        let claim = known.compare_exchange(0, status, Relaxed, Relaxed);
        claim.is_ok() || claim == Err(status)
    });
    let count = place.map_or(&shared.lost_failures, |place| &outcomes.failures[place]);
    count.fetch_add(1, Relaxed);
}
