//! What the doorbell hook costs the application, from a sample of its runs.

use std::sync::atomic::Ordering::Relaxed;

use crate::output::Output;
use crate::sites;

/// The hook times itself once in this many packets: a prime, so that a loop with a period of its
/// own is sampled fairly.
const SAMPLED_PACKETS: u64 = 127;
/// A longer sample was preempted, or took the slow path.
const MAX_SAMPLE_TICKS: u64 = 5_000;

/// What HIP spends on giving the kernels of a launch their signals, in nanoseconds. No hook can
/// measure that, so the figures are the benchmark's.
#[inline(always)]
pub fn of_hips_signals(dispatches: u32) -> u64 {
    match dispatches {
        0 => 0,
        _ => 550 + 125 * u64::from(dispatches),
    }
}

/// To be called at the end of the hook, which began at the tick `since` and dealt with `packets`.
/// `earlier` counts the packets before them.
#[inline(always)]
pub fn sample_if_due(output: &Output, earlier: u64, packets: u64, since: u64, hip_ns: u64) {
    let until_due = SAMPLED_PACKETS - u64::from(earlier as u32 % SAMPLED_PACKETS as u32);
    if packets >= until_due {
        sample(output, packets, since);
        let scaled_ns = hip_ns * packets.max(SAMPLED_PACKETS) / packets;
        output
            .header
            .totals
            .added_by_hip_ns
            .fetch_add(scaled_ns, Relaxed);
    }
}

/// The same for one packet, with one multiplication in place of a division.
#[inline(always)]
pub fn sample_one_if_due(output: &Output, earlier: u64, since: u64) {
    if (earlier as u32)
        .wrapping_add(1)
        .is_multiple_of(SAMPLED_PACKETS as u32)
    {
        sample(output, 1, since);
    }
}

#[cold]
fn sample(output: &Output, packets: u64, since: u64) {
    let ticks = (output.now().saturating_sub(since)).saturating_sub(sites::walked_since(since));
    let scaled = (ticks / packets.max(1)).min(MAX_SAMPLE_TICKS) * packets.max(SAMPLED_PACKETS);
    output.header.totals.added_ticks.fetch_add(scaled, Relaxed);
}
