//! Several hosts, each with its jobs and processes, on one wall clock.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;

use crate::postmortem::Verdict;
use crate::selection::ReportScope;
use crate::snapshot::Snapshot;
use crate::tally::add;
use hsatop_event::{ClockOffset, Event, Host, WallClock, text};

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

    pub fn clock_error(&self) -> ClockError {
        let snapshots = self.hosts.iter().map(|host| &host.snapshot);
        ClockError::among(snapshots.map(|it| (&it.host, it.clock_offset.as_ref())))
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

/// How far apart two hosts' times may be, once they are put on one clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClockError(pub Option<u64>);

impl ClockError {
    /// It is known only if one machine has measured all their clocks, or all are of one host.
    pub fn among<'a>(hosts: impl IntoIterator<Item = (&'a Host, Option<&'a ClockOffset>)>) -> Self {
        let hosts = Vec::from_iter(hosts);
        if hosts
            .iter()
            .all(|it| it.1.is_none() && it.0.hostname == hosts[0].0.hostname)
        {
            return Self(Some(0));
        }
        let reference = hosts[0].1.map(|it| &it.reference);
        let error = |it: &(_, Option<&ClockOffset>)| {
            Some(it.1.filter(|it| Some(&it.reference) == reference)?.error_ns)
        };
        let errors: Option<Vec<_>> = hosts.iter().map(error).collect();
        Self(errors.map(|mut errors| {
            errors.sort_unstable();
            errors
                .into_iter()
                .rev()
                .take(2)
                .fold(0, u64::saturating_add)
        }))
    }

    pub fn sentence(self) -> Option<String> {
        match self.0 {
            Some(0) => None,
            Some(ns) => Some(format!("The hosts' times are on one clock, to within {} as last measured.", text::duration(ns))),
            None => Some(
                "The hosts' times are joined by their own clocks, whose error is unknown; `record --hosts` measures it."
                    .to_owned(),
            ),
        }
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
