//! What the doorbell hook costs the application, from a sample of its runs.

use std::sync::atomic::Ordering::Relaxed;

use crate::process::Process;

/// The hook times itself once in this many packets: a prime, so as to keep step with nothing.
const SAMPLED_PACKETS: u64 = 127;
/// A longer sample was preempted, or took the slow path.
const LONGEST_SAMPLE_TICKS: u64 = 5_000;

/// Ends the work on `packets`, which follow so many `earlier` ones and began at the tick `since`.
#[inline(always)]
pub fn sample_if_due(process: &Process, earlier: u64, packets: u64, since: u64) {
    let until_due = SAMPLED_PACKETS - u64::from(earlier as u32 % SAMPLED_PACKETS as u32);
    if packets >= until_due {
        sample(process, packets, since);
    }
}

#[cold]
fn sample(process: &Process, packets: u64, since: u64) {
    let ticks = process.now().saturating_sub(since);
    let scaled = (ticks / packets.max(1)).min(LONGEST_SAMPLE_TICKS) * packets.max(SAMPLED_PACKETS);
    process.header.totals.added_ticks.fetch_add(scaled, Relaxed);
}
