//! Several hosts, each with its jobs and processes, on one wall clock.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;

use crate::postmortem::Verdict;
use crate::selection::ReportScope;
use crate::snapshot::Snapshot;
use crate::tally::add;
use hsatop_event::{Event, WallClock, text};

pub struct Fleet {
    /// At least one.
    pub hosts: Vec<RecordedHost>,
    pub verdict: Verdict,
}

/// What one recording says of its host. Each has a model of its own, as pids and clocks differ.
pub struct RecordedHost {
    /// The recording's name.
    pub path: String,
    pub snapshot: Snapshot,
    pub clock: WallClock,
    /// In which times are worded.
    pub zone: TimeZone,
    pub extent: RecordedExtent,
}

/// How much of a recording a snapshot covers, and how much of the run the recording does.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordedExtent {
    /// The time of the recording's first event.
    pub first_ns: u64,
    pub begins_late: bool,
    pub ends_early: bool,
    pub is_trimmed: bool,
    /// Or cut short.
    pub is_damaged: bool,
}

impl Fleet {
    /// `replay` gives a host's events again, by its place and from a time on.
    pub fn of(
        mut hosts: Vec<RecordedHost>,
        selection: &ReportScope,
        replay: impl Fn(usize, u64, &mut dyn FnMut(Event)),
    ) -> Self {
        let verdict = Verdict::of(&mut hosts, selection, replay);
        Self { hosts, verdict }
    }

    /// From the earliest start to the latest end, on the first host's clock.
    pub fn span(&self) -> (u64, u64) {
        let spans = self.hosts.iter().map(|host| {
            let converted = |time_ns| self.hosts[0].clock.boottime_ns(host.clock.at(time_ns));
            (
                converted(host.snapshot.start_ns),
                converted(host.snapshot.time_ns),
            )
        });
        let span = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        span.unwrap_or_default()
    }
}

/// The losses that belong to no one process, summed over hosts.
pub fn losses(hosts: &[RecordedHost]) -> BTreeMap<&str, u64> {
    let mut totals = BTreeMap::new();
    for (what, &count) in hosts.iter().flat_map(|host| &host.snapshot.losses) {
        add(totals.entry(what.as_str()).or_default(), count);
    }
    totals
}

impl RecordedHost {
    /// In local time, or else after the start.
    pub fn when(&self, time_ns: u64) -> String {
        match self.clock.timestamp(time_ns) {
            Some(time) => time
                .to_zoned(self.zone.clone())
                .strftime("%F %T%.6f %Z")
                .to_string(),
            None => format!(
                "+{}",
                text::duration(time_ns.saturating_sub(self.extent.first_ns))
            ),
        }
    }
}
