//! Many hosts as text and as JSON: `--batch`, `--json` and `diagnose`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use crate::report::write_paragraph;
use crate::tables::hosts;
use crate::text::{Extent, write_table};
use hsatop_event::text::{counted, printable};
use hsatop_event::{ClockOffset, Host, Notice};
use hsatop_model::cluster::{Cluster, ClusterHost, ClusterVerdict};
use hsatop_model::snapshot::{Finding, Gpu, Job, Process, Snapshot};

const MAX_ALARMS: usize = 12;

/// The verdict is one line, for logs and for `grep`.
pub fn write_diagnosis(out: &mut impl Write, cluster: &Cluster) -> io::Result<()> {
    let verdict = &cluster.verdict;
    let text = verdict
        .text
        .clone()
        .unwrap_or_else(|| hosts::nothing_wrong(cluster));
    writeln!(out, "{}", printable(&text))?;
    let mut next = verdict.next.clone();
    // Whoever asks about a job that has no alarm probably finds it slow.
    if verdict.text.is_none()
        && let Some((pace, for_pace)) = cluster.pace()
    {
        writeln!(out)?;
        write_paragraph(out, &pace)?;
        next = for_pace;
    }
    if let Some(next) = next {
        writeln!(out)?;
        write_paragraph(out, &format!("Next: {next}"))?;
    }
    write_table(out, &hosts::hosts(cluster, true), Extent::WHOLE)?;
    write_table(out, &hosts::alarms(cluster), Extent::top(MAX_ALARMS))?;
    write_table(out, &hosts::notices(cluster), Extent::WHOLE)
}

pub fn write_frame(out: &mut impl Write, cluster: &Cluster) -> io::Result<()> {
    let now = jiff::Zoned::now().strftime("%F %T %Z").to_string();
    writeln!(
        out,
        "hsatop on {} | {now}\n",
        counted(cluster.hosts.len() as u64, "host")
    )?;
    write_diagnosis(out, cluster)?;
    writeln!(out)
}

/// As in a report, the lists of the hosts in view are joined.
#[derive(Serialize)]
struct Frame<'a> {
    hosts: Vec<HostEntry<'a>>,
    gpus: Vec<OnHost<'a, Gpu>>,
    processes: Vec<OnHost<'a, Process>>,
    jobs: &'a [Job],
    findings: Vec<OnHost<'a, Finding>>,
    notices: Vec<OnHost<'a, Notice>>,
    verdict: &'a ClusterVerdict,
}

#[derive(Serialize)]
struct HostEntry<'a> {
    name: &'a str,
    unseen: Option<&'a str>,
    host: Option<&'a Host>,
    time_ns: Option<u64>,
    clock_offset: Option<&'a ClockOffset>,
    losses: Option<&'a BTreeMap<String, u64>>,
}

#[derive(Serialize)]
struct OnHost<'a, T> {
    #[serde(flatten)]
    item: &'a T,
    host: &'a str,
}

fn joined<T>(cluster: &Cluster, list: fn(&Snapshot) -> &Vec<T>) -> Vec<OnHost<'_, T>> {
    let lists = cluster
        .hosts
        .iter()
        .filter_map(|it| Some((&*it.name, list(it.current()?))));
    lists
        .flat_map(|(host, items)| items.iter().map(move |item| OnHost { item, host }))
        .collect()
}

fn entry(host: &ClusterHost) -> HostEntry<'_> {
    let snapshot = host.snapshot.as_deref();
    HostEntry {
        name: &host.name,
        unseen: host.unseen.as_ref().map(|it| &*it.reason),
        host: snapshot.map(|it| &it.host),
        time_ns: snapshot.map(|it| it.time_ns),
        clock_offset: snapshot.and_then(|it| it.clock_offset.as_ref()),
        losses: snapshot.map(|it| &it.losses),
    }
}

pub fn write_json(out: &mut impl Write, cluster: &Cluster) -> io::Result<()> {
    let frame = Frame {
        hosts: cluster.hosts.iter().map(entry).collect(),
        gpus: joined(cluster, |it| &it.gpus),
        processes: joined(cluster, |it| &it.processes),
        jobs: &cluster.jobs,
        findings: joined(cluster, |it| &it.findings),
        notices: joined(cluster, |it| &it.notices),
        verdict: &cluster.verdict,
    };
    crate::json::write(out, &frame)
}
