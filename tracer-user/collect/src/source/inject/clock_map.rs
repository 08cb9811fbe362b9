//! From another clock's ticks to CLOCK_BOOTTIME, along straight lines between known pairs.

use std::cell::Cell;
use std::sync::LazyLock;

use hsatop_system::clock;

/// Older pairs are thinned out beyond this, as a kernel may have started hours ago.
const MAX_PAIRS: usize = 1024;
/// Beyond the last pair, the slope is taken over this many, to average their errors.
const SLOPE_PAIRS: usize = 8;
/// Right to a nanosecond after an hour of the fastest clock, and enough for one of 2 kHz.
const SLOPE_BITS: u32 = 44;

#[derive(Clone, Copy, Debug)]
struct Point {
    tick: u64,
    ns: u64,
    /// Nanoseconds a tick from here on, in fixed point: converting to floats and back is slow.
    slope: i64,
}

impl Point {
    #[inline]
    fn duration_ns(&self, ticks: i64) -> i64 {
        let scaled = i128::from(ticks) * i128::from(self.slope);
        ((scaled + (1 << (SLOPE_BITS - 1))) >> SLOPE_BITS) as i64
    }
}

#[derive(Clone, Debug, Default)]
pub struct ClockMap {
    /// In order of tick.
    points: Vec<Point>,
    /// The point that served last, as ticks mostly come in order.
    recent: Cell<usize>,
}

impl ClockMap {
    pub fn add(&mut self, tick: u64, ns: u64) {
        // A GPU's clock starts again when the GPU is reset.
        self.points.retain(|point| point.tick < tick);
        if self.points.len() == MAX_PAIRS {
            self.thin();
        }
        let mut point = Point { tick, ns, slope: 0 };
        if let Some(far) = self
            .points
            .get(self.points.len().saturating_sub(SLOPE_PAIRS))
        {
            point.slope = slope(far, &point);
        }
        if let Some(last) = self.points.last_mut() {
            last.slope = slope(last, &point);
        }
        self.points.push(point);
    }

    fn thin(&mut self) {
        let mut position = 0;
        self.points.retain(|_| {
            position += 1;
            position % 2 == 1 || position > MAX_PAIRS / 2
        });
        for index in 1..self.points.len() {
            self.points[index - 1].slope = slope(&self.points[index - 1], &self.points[index]);
        }
    }

    /// `None` until there are two pairs.
    #[inline(always)]
    pub fn convert(&self, tick: u64) -> Option<u64> {
        let from = match self.points.get(self.recent.get()..).unwrap_or_default() {
            [from, next, ..] if (from.tick..next.tick).contains(&tick) => from,
            [last] if last.tick <= tick && self.points.len() > 1 => last,
            _ => self.search(tick)?,
        };
        let elapsed_ns = from.duration_ns(tick.wrapping_sub(from.tick) as i64);
        Some(from.ns.saturating_add_signed(elapsed_ns))
    }

    #[cold]
    fn search(&self, tick: u64) -> Option<&Point> {
        let later = self.points.partition_point(|point| point.tick <= tick);
        self.recent.set(later.saturating_sub(1));
        (self.points.len() > 1).then(|| &self.points[self.recent.get()])
    }
}

fn slope(from: &Point, to: &Point) -> i64 {
    let scaled = i128::from(to.ns.wrapping_sub(from.ns) as i64) << SLOPE_BITS;
    (scaled / i128::from(to.tick - from.tick)) as i64
}

/// The clock that the hooks read. The time-stamp counter is the quickest, and knows no time
/// namespace; it is used where Linux trusts it to agree between CPUs.
#[derive(Clone, Debug, Default)]
pub struct HostClock(Option<ClockMap>);

impl HostClock {
    pub fn new() -> Self {
        static IS_TSC: LazyLock<bool> = LazyLock::new(|| {
            let source = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
            std::fs::read_to_string(source).is_ok_and(|name| name.trim() == "tsc")
        });
        let mut clock = Self(IS_TSC.then(ClockMap::default));
        clock.refresh();
        clock
    }

    pub fn is_tsc(&self) -> bool {
        self.0.is_some()
    }

    /// Takes the tightest of a few bracketed readings, as any one may be preempted.
    pub fn refresh(&mut self) {
        let Some(pairs) = &mut self.0 else { return };
        let readings = (0..4).map(|_| (tsc(), clock::now_ns(), tsc()));
        let tightest = readings.min_by_key(|(before, _, after)| after.wrapping_sub(*before));
        if let Some((before, ns, after)) = tightest {
            pairs.add(before.midpoint(after), ns);
        }
    }

    #[inline]
    pub fn ns(&self, ticks: u64) -> u64 {
        let converted = self.0.as_ref().and_then(|pairs| pairs.convert(ticks));
        converted.unwrap_or(ticks)
    }

    pub fn duration_ns(&self, ticks: u64) -> u64 {
        let last = self.0.as_ref().and_then(|pairs| pairs.points.last());
        last.map_or(ticks, |last| last.duration_ns(ticks as i64).max(0) as u64)
    }
}

#[expect(unsafe_code, reason = "reads the time-stamp counter")]
fn tsc() -> u64 {
    // SAFETY: every x86-64 has it.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_a_drifting_clock_between_and_beyond_its_pairs() {
        let mut clock = ClockMap::default();
        clock.add(1_000, 50_000);
        assert_eq!(clock.convert(1_000), None);
        clock.add(2_000, 60_000);
        clock.add(3_000, 72_000);
        let converted = [500, 1_500, 2_500, 4_000].map(|tick| clock.convert(tick).unwrap());
        assert_eq!(converted, [45_000, 55_000, 66_000, 83_000]);
    }

    #[test]
    fn a_tick_from_long_ago_converts_in_bounded_memory() {
        let mut clock = ClockMap::default();
        for step in 1..20_000 {
            clock.add(step * 5_000_000, step * 50_000_000 + 7);
        }
        assert!(clock.points.len() <= MAX_PAIRS);
        assert_eq!(clock.convert(12_345_678), Some(123_456_787));
    }

    #[test]
    fn a_clock_that_starts_again_is_followed_afresh() {
        let mut clock = ClockMap::default();
        for (tick, ns) in [(900, 9_000), (1_000, 10_000), (10, 20_000), (20, 20_100)] {
            clock.add(tick, ns);
        }
        assert_eq!(clock.convert(15), Some(20_050));
    }
}
