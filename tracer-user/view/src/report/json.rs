//! A report as JSON: the fields of a snapshot, with the lists of all hosts joined, and the verdict.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::Report;
use hsatop_event::{ClockOffset, Clocks, Host, Notice, Tick, WallClock};
use hsatop_model::fleet::{self, RecordedHost};
use hsatop_model::postmortem::Verdict;
use hsatop_model::snapshot::{Finding, Gpu, Job, Process, Snapshot};
use hsatop_store::Missing;

#[derive(Serialize)]
struct Document<'a> {
    time_ns: u64,
    start_ns: u64,
    host: &'a Host,
    clocks: Option<Clocks>,
    gpus: Vec<OnHost<'a, Gpu>>,
    processes: Vec<OnHost<'a, Process>>,
    jobs: &'a [Job],
    findings: Vec<OnHost<'a, Finding>>,
    notices: Vec<OnHost<'a, Notice>>,
    losses: BTreeMap<&'a str, u64>,
    #[serde(flatten)]
    own_cost: Tick,
    clock_error_ns: Option<u64>,
    recordings: Vec<File<'a>>,
    verdict: &'a Verdict,
}

#[derive(Serialize)]
struct OnHost<'a, T> {
    #[serde(flatten)]
    item: &'a T,
    /// Left out where there is only one host.
    #[serde(flatten)]
    origin: Option<Origin<'a>>,
}

#[derive(Clone, Copy, Serialize)]
struct Origin<'a> {
    recording: usize,
    host: &'a str,
}

#[derive(Serialize)]
struct File<'a> {
    path: &'a str,
    host: &'a Host,
    start_ns: u64,
    time_ns: u64,
    realtime_offset_ns: WallClock,
    clock_offset: Option<&'a ClockOffset>,
    missing: &'a [Missing],
}

pub fn write_json(out: &mut impl Write, Report { fleet, missing }: &Report) -> io::Result<()> {
    let hosts = &fleet.hosts;
    // Every field is named, so that one added to the snapshot cannot be left out of reports.
    let &Snapshot {
        ref host,
        clocks,
        own_cost,
        time_ns: _,
        start_ns: _,
        gpus: _,
        processes: _,
        ref jobs,
        clock_offset: _,
        verdict: _,
        findings: _,
        notices: _,
        losses: _,
    } = &hosts[0].snapshot;
    let (start_ns, time_ns) = fleet.span();
    let files = hosts.iter().zip(missing).map(|(host, missing)| File {
        path: &host.path,
        host: &host.snapshot.host,
        start_ns: host.snapshot.start_ns,
        time_ns: host.snapshot.time_ns,
        realtime_offset_ns: host.clock,
        clock_offset: host.snapshot.clock_offset.as_ref(),
        missing,
    });
    let document = Document {
        time_ns,
        start_ns,
        host,
        clocks,
        gpus: joined(hosts, |it| &it.gpus),
        processes: joined(hosts, |it| &it.processes),
        jobs,
        findings: joined(hosts, |it| &it.findings),
        notices: joined(hosts, |it| &it.notices),
        losses: fleet::losses(hosts),
        own_cost,
        clock_error_ns: fleet.clock_error().0,
        recordings: files.collect(),
        verdict: &fleet.verdict,
    };
    crate::json::write(out, &document)
}

fn joined<T>(hosts: &[RecordedHost], list: fn(&Snapshot) -> &Vec<T>) -> Vec<OnHost<'_, T>> {
    let items = hosts.iter().enumerate().flat_map(|(recording, it)| {
        let host = &it.snapshot.host.hostname;
        let origin = (hosts.len() > 1).then_some(Origin { recording, host });
        let items = list(&it.snapshot).iter();
        items.map(move |item| OnHost { item, origin })
    });
    items.collect()
}
