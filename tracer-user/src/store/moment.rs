//! Times as people give them, in `--from` and `--to`.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};

use super::{Recording, Window};
use crate::text;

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

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct WindowArgs {
    /// Begin at this time: after the start (90, 1.5s, 2h10m), before the end (-30s), on the clock
    /// (03:15, 2026-01-31T03:15:00Z), or a time_ns (@NANOSECONDS)
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub from: Option<Moment>,
    /// End at this time, given as for --from
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub to: Option<Moment>,
}

impl WindowArgs {
    pub fn of(&self, recording: &Recording) -> Result<Window> {
        Ok(self.across(std::slice::from_ref(recording))?[0])
    }

    /// The same stretch of wall-clock time, on each recording's own clock.
    pub fn across(&self, recordings: &[Recording]) -> Result<Vec<Window>> {
        if self.from.is_none() && self.to.is_none() {
            return Ok(vec![Window::ALL; recordings.len()]);
        }
        let clocks: Vec<_> = recordings.iter().map(Recording::wall_clock).collect();
        let spans = || recordings.iter().map(Recording::span).zip(&clocks);
        let start = spans()
            .map(|(span, clock)| clock.at(span.0))
            .min()
            .unwrap_or(0);
        let end = spans()
            .map(|(span, clock)| clock.at(span.1))
            .max()
            .unwrap_or(0);
        let resolve = |moment: Moment| -> Result<i128> {
            let is_relative = matches!(moment, Moment::Offset(_) | Moment::Boottime(_));
            ensure!(
                is_relative || clocks.iter().all(WallClock::is_known),
                "the recording has no wall-clock times: give a time after its start, such as 90s"
            );
            Ok(match moment {
                Moment::Offset(offset) if offset.is_negative() => end + offset.as_nanos(),
                Moment::Offset(offset) => start + offset.as_nanos(),
                Moment::Boottime(time_ns) => clocks[0].at(time_ns),
                Moment::Wall(instant) => instant.as_nanosecond(),
                Moment::TimeOfDay(time) => {
                    on_day_of(start, end, time).context("no such time of day")?
                }
            })
        };
        let (from, to) = (
            self.from.map(resolve).transpose()?,
            self.to.map(resolve).transpose()?,
        );
        ensure!(
            from.zip(to).is_none_or(|(from, to)| from < to),
            "the window ends before it begins"
        );
        ensure!(
            from.is_none_or(|from| from <= end) && to.is_none_or(|to| to > start),
            "the window lies outside the recording, which lasts {}",
            text::duration((end - start) as u64)
        );
        let window = |clock: &WallClock| Window {
            from_ns: from.map_or(0, |from| clock.boottime_ns(from)),
            to_ns: to.map_or(u64::MAX, |to| clock.boottime_ns(to)),
        };
        Ok(clocks.iter().map(window).collect())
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
