//! Times as people give them, and the wall clock on which they are read.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// After the start or, if negative, before the end.
    Offset(SignedDuration),
    Boottime(u64),
    Wall(Timestamp),
    /// The first time that the local clock read this, from the day on which the recording began.
    TimeOfDay(Time),
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let moment = if let Some(ns) = text.strip_prefix('@') {
            ns.parse().ok().map(Self::Boottime)
        } else if let Ok(seconds) = text.parse() {
            SignedDuration::try_from_secs_f64(seconds)
                .ok()
                .map(Self::Offset)
        } else if let Ok(instant) = text.parse() {
            Some(Self::Wall(instant))
        } else if let Ok(local) = text.parse::<DateTime>() {
            TimeZone::system().to_timestamp(local).ok().map(Self::Wall)
        } else if text.contains(':') {
            text.parse().ok().map(Self::TimeOfDay)
        } else {
            text.to_lowercase().parse().ok().map(Self::Offset)
        };
        moment.ok_or(
            "give a time after the start (90, 1.5s, 2h10m), before the end (-30s), \
             on the clock (03:15, 2026-01-31T03:15:00Z) or as in the JSON (@NANOSECONDS)",
        )
    }
}

impl Moment {
    /// Where it falls for recordings that run from `start` to `end`, with one clock each.
    pub fn on_wall_clock(self, start: i128, end: i128, clocks: &[WallClock]) -> Result<i128> {
        let is_relative = matches!(self, Self::Offset(_) | Self::Boottime(_));
        ensure!(
            is_relative || clocks.iter().all(WallClock::is_known),
            "the recording has no wall-clock times: give a time after its start, such as 90s"
        );
        Ok(match self {
            Self::Offset(offset) if offset.is_negative() => end + offset.as_nanos(),
            Self::Offset(offset) => start + offset.as_nanos(),
            Self::Boottime(time_ns) => clocks[0].at(time_ns),
            Self::Wall(instant) => instant.as_nanosecond(),
            Self::TimeOfDay(time) => on_day_of(start, end, time).context("no such time of day")?,
        })
    }
}

/// `time` on the day of `start`, or on the next if only that lies within the recording.
fn on_day_of(start: i128, end: i128, time: Time) -> Option<i128> {
    let day = Timestamp::from_nanosecond(start)
        .ok()?
        .to_zoned(TimeZone::system());
    let first = day.with().time(time).build().ok()?;
    let next = first.checked_add(1.day()).ok()?.timestamp().as_nanosecond();
    let first = first.timestamp().as_nanosecond();
    Some(if first < start && next - end < start - first {
        next
    } else {
        first
    })
}

/// CLOCK_REALTIME less CLOCK_BOOTTIME, on the machine that made a recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct WallClock(pub Option<i64>);

impl WallClock {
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
