//! Times as people give them.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};

use hsatop_event::WallClock;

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
