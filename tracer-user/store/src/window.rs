//! The part of a recording that `--from` and `--to` select.

use anyhow::{Result, ensure};

use super::{Recording, Window};
use crate::moment::Moment;
use hsatop_event::WallClock;
use hsatop_event::text;

#[derive(Clone, Copy, Debug, Default)]
pub struct TimeRange {
    pub from: Option<Moment>,
    pub to: Option<Moment>,
}

impl TimeRange {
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
        let resolve = |moment: Moment| moment.on_wall_clock(start, end, &clocks);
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
