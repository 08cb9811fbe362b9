//! The one clock, and its relation to the others.

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use hsatop_event::{ClockPair, Clocks, SECOND_NS};

/// CLOCK_BOOTTIME, as ROCr's timestamps are.
pub fn now_ns() -> u64 {
    read_ns(ClockId::Boottime)
}

pub fn read_ns(clock: ClockId) -> u64 {
    nanoseconds(clock_gettime(clock))
}

fn nanoseconds(time: Timespec) -> u64 {
    time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64
}

pub fn correlate() -> Clocks {
    Clocks {
        realtime: pair_with(ClockId::Realtime),
        realtime_coarse: pair_with(ClockId::RealtimeCoarse),
        monotonic: pair_with(ClockId::Monotonic),
        monotonic_coarse: pair_with(ClockId::MonotonicCoarse),
        monotonic_raw: pair_with(ClockId::MonotonicRaw),
    }
}

/// The tightest of several bracketed readings, as any one may be preempted.
fn pair_with(other: ClockId) -> ClockPair {
    let resolution_ns = nanoseconds(clock_getres(other));
    let bracket = |_| {
        let (before, other_ns, after) = (now_ns(), read_ns(other), now_ns());
        ClockPair {
            boottime_ns: before.midpoint(after),
            other_ns,
            error_ns: (after - before).div_ceil(2) + resolution_ns,
        }
    };
    (0..8)
        .map(bracket)
        .min_by_key(|pair| pair.error_ns)
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_converts_to_a_time_that_the_other_clock_passed() {
        let before = read_ns(ClockId::Monotonic);
        let moment = now_ns();
        let after = read_ns(ClockId::Monotonic);
        let pair = correlate().monotonic;
        let range = before - pair.error_ns..=after + pair.error_ns;
        assert!(range.contains(&pair.convert(moment)));
    }
}
