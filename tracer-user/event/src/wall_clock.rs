//! From the clock of events to the time of day.

use jiff::Timestamp;

use crate::{ClockOffset, Clocks};

/// CLOCK_REALTIME less CLOCK_BOOTTIME, of a recording's host. Where another machine received its
/// stream, the time of day is that machine's.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct WallClock(pub Option<i64>);

impl WallClock {
    pub fn of(clocks: Option<&Clocks>, offset: Option<&ClockOffset>) -> Self {
        let own_ns = clocks.map(|clocks| clocks.realtime.convert(0) as i64);
        Self(own_ns.map(|ns| ns.saturating_add(offset.map_or(0, |it| it.offset_ns))))
    }

    pub fn is_known(&self) -> bool {
        self.0.is_some()
    }

    /// Nanoseconds since 1970, or else `boottime_ns` itself.
    pub fn at(&self, boottime_ns: u64) -> i128 {
        i128::from(boottime_ns) + i128::from(self.0.unwrap_or(0))
    }

    pub fn boottime_ns(&self, wall_ns: i128) -> u64 {
        (wall_ns - i128::from(self.0.unwrap_or(0))).clamp(0, u64::MAX.into()) as u64
    }

    pub fn realtime_ns(&self, boottime_ns: u64) -> Option<i64> {
        self.0?.checked_add_unsigned(boottime_ns)
    }

    pub fn timestamp(&self, boottime_ns: u64) -> Option<Timestamp> {
        Timestamp::from_nanosecond(self.realtime_ns(boottime_ns)?.into()).ok()
    }
}
