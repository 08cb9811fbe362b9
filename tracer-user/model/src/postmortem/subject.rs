//! The one process that a report opens with.

use std::cmp::Reverse;

use super::verdict::Ending;
use crate::findings::advice;
use crate::fleet::RecordedHost;
use crate::snapshot::{Finding, FindingKind, Process};

pub(super) struct Subject<'a> {
    /// Of its host, and of it there.
    pub(super) places: (usize, usize),
    pub(super) process: &'a Process,
    pub(super) ending: &'a Ending,
}

impl<'a> Subject<'a> {
    /// The first to fail, or else the one with the gravest alarm, or else a late rank, or else the
    /// one with most work.
    pub(super) fn among(hosts: &'a [RecordedHost], endings: &'a [Ending]) -> Option<Self> {
        let of_ending = |ending: &'a Ending| {
            let processes = &hosts[ending.recording].snapshot.processes;
            let is_it = |it: &Process| (it.pid, it.ended_ns) == (ending.pid, ending.ended_ns);
            let place = processes.iter().position(is_it)?;
            Some(Self {
                places: (ending.recording, place),
                process: &processes[place],
                ending,
            })
        };
        if let Some(failed) = endings.first().filter(|it| it.failure.is_some()) {
            return of_ending(failed);
        }
        endings.iter().filter_map(of_ending).min_by_key(|it| {
            let alarm = it.finding().map(|it| it.kind).filter(|it| it.is_grave());
            let process = it.process;
            let work = (process.busy_ns, process.sampled_busy_ns, process.packets);
            let is_late = it
                .finding()
                .is_some_and(|it| it.kind == FindingKind::LateRank);
            (alarm.is_none(), alarm, !is_late, Reverse(work))
        })
    }

    /// Its gravest alarm, or else what sets its pace.
    pub(super) fn finding(&self) -> Option<&'a Finding> {
        let mut findings = self.process.findings.iter();
        findings.find(|it| it.kind.is_grave() || it.kind.is_about_pace())
    }

    pub(super) fn next(&self) -> Option<String> {
        let kind = self.finding().map(|it| it.kind);
        let kind = match self.ending {
            Ending { fault: Some(_), .. } => Some(FindingKind::Fault),
            Ending {
                out_of_memory: Some(_),
                ..
            } => Some(FindingKind::OutOfMemory),
            Ending {
                failure: Some(_), ..
            } => Some(kind.filter(|it| it.is_grave())?),
            _ => kind,
        };
        match kind {
            Some(kind) => advice::for_finding(kind, self.process),
            None => advice::by_default(self.process),
        }
    }
}
