//! What hsatop concludes, and what it could not see.

use super::instant;
use crate::table::{Cell, Need::*, ProcessKey, Table, Tone, row_id};
use hsatop_event::Loss;
use hsatop_model::snapshot::{Finding, FindingKind, Process, Snapshot};

/// The machine's items, then each process's.
fn of_machine_and_processes<'a, T>(
    snapshot: &'a Snapshot,
    machine: &'a [T],
    of: impl Fn(&'a Process) -> &'a [T],
) -> Vec<(Option<&'a Process>, &'a T)> {
    let owned = |process| of(process).iter().map(move |item| (Some(process), item));
    let machine = machine.iter().map(|item| (None, item));
    machine
        .chain(snapshot.processes.iter().flat_map(owned))
        .collect()
}

fn pid(process: Option<&Process>) -> Cell {
    process.map_or_else(Cell::blank, |process| Cell::id(process.pid))
}

/// Alarms first, then by kind.
pub fn urgency(finding: &Finding) -> (bool, FindingKind) {
    (!finding.is_alarm(), finding.kind)
}

pub fn kind(finding: &Finding) -> Cell {
    let kind = Cell::variant(finding.kind);
    match (finding.past, finding.kind.is_grave()) {
        (true, _) => Cell::text(format!("past: {kind}")).tone(Tone::Quiet),
        (false, true) => kind.tone(Tone::Alarm),
        (false, false) => kind.tone(Tone::Accent),
    }
}

/// The most urgent first. One of each kind comes before the second of any, so that seven
/// stalled ranks do not push the odd one out of sight.
pub fn ranked(snapshot: &Snapshot) -> Vec<(Option<&Process>, &Finding)> {
    let mut all =
        of_machine_and_processes(snapshot, &snapshot.findings, |process| &process.findings);
    let mut seen = std::collections::BTreeMap::new();
    all.sort_by_cached_key(|(_, finding)| {
        let turn = seen.entry((finding.past, finding.kind)).or_insert(0);
        *turn += 1;
        (finding.past, *turn > 1, urgency(finding))
    });
    all
}

pub fn finding_id(process: Option<&Process>, finding: &Finding) -> u64 {
    // The text changes with each frame's figures, but how it starts tells two of a kind apart.
    let start: String = finding.text.chars().take(12).collect();
    row_id((process.map(ProcessKey::from), finding.kind as u8, start))
}

pub fn findings(snapshot: &Snapshot, wanted: impl Fn(Option<&Process>, &Finding) -> bool) -> Table {
    let rows = ranked(snapshot).into_iter();
    Table::of("Findings", rows.filter(|row| wanted(row.0, row.1)))
        .id(|row| finding_id(row.0, row.1))
        .process(|row| row.0.map(ProcessKey::from))
        .text(Always, "", "", |row| kind(row.1))
        .number(Always, "", "", |row| pid(row.0))
        .prose("", |row| Cell::text(led_by_its_line(row.1)))
        .or_else("None.")
}

/// A narrow screen has only the start of the sentence.
fn led_by_its_line(finding: &Finding) -> String {
    match finding
        .line
        .as_deref()
        .and_then(|line| line.split_once(" in "))
    {
        Some((place, _)) => format!("{place}: {}", finding.text),
        None => finding.text.clone(),
    }
}

pub fn notices(snapshot: &Snapshot) -> Table {
    let notices = of_machine_and_processes(snapshot, &snapshot.notices, |process| &process.notices);
    Table::of("Notices", notices)
        .id(|row| row_id((row.0.map(ProcessKey::from), &row.1.topic)))
        .process(|row| row.0.map(ProcessKey::from))
        .text(Always, "", "", |row| {
            Cell::text(&row.1.topic).tone(Tone::Warning)
        })
        .number(Always, "", "", |row| pid(row.0))
        .prose("", |row| Cell::text(&row.1.text))
        .or_else("None.")
}

pub fn each_loss(snapshot: &Snapshot) -> Vec<(Option<&Process>, &str, u64)> {
    let machine = snapshot.losses.iter();
    let mut losses: Vec<_> = machine.map(|(what, n)| (None, what.as_str(), *n)).collect();
    for process in &snapshot.processes {
        let others = process.losses.iter().map(|(what, n)| (what.as_str(), *n));
        let others = others.filter(|(what, _)| *what != Loss::DISPATCHES);
        let all = process
            .lost
            .map(|n| (Loss::DISPATCHES, n))
            .into_iter()
            .chain(others);
        losses.extend(all.map(|(what, n)| (Some(process), what, n)));
    }
    losses.retain(|loss| loss.2 > 0);
    losses
}

pub fn losses(snapshot: &Snapshot) -> Table {
    Table::of("Lost", each_loss(snapshot))
        .number(Always, "PID", "", |row| pid(row.0))
        .number(Always, "COUNT", "", |row| {
            Cell::exact(row.2).warn_if_positive()
        })
        .name("WHAT", |row| Cell::text(row.1.replace('_', " ")))
        .or_else("Nothing was lost.")
}

pub fn faults(snapshot: &Snapshot) -> Table {
    let faults = of_machine_and_processes(snapshot, &[], |process| &process.faults);
    Table::of("Faults", faults)
        .process(|row| row.0.map(ProcessKey::from))
        .text(Medium, "TIME", "", |row| instant(snapshot, row.1.time_ns))
        .number(Always, "PID", "", |row| pid(row.0))
        .text(Always, "FAULT", "", |row| {
            Cell::variant(row.1.fault.fault).tone(Tone::Alarm)
        })
        .number(High, "GPU", "", |row| Cell::id(row.1.fault.gpu))
        .number(High, "ADDRESS", "", |row| {
            Cell::address(row.1.fault.address)
        })
        .text(High, "REASON", "", |row| {
            Cell::or_unknown(row.1.fault.reason.as_ref())
        })
        .number(Low, "QUEUE", "", |row| Cell::exact(row.1.fault.queue))
        .number(Medium, "SCRATCH", "bytes for each work-item", |row| {
            Cell::exact(row.1.fault.scratch_bytes.map(u64::from))
        })
        .name("KERNEL", |row| {
            Cell::or_unknown(row.1.fault.kernel.as_ref())
        })
        .or_else("None seen.")
}

pub fn cost(snapshot: &Snapshot) -> Table {
    let own = &snapshot.own_cost;
    let itself = format!(
        "{} of a core, {} of memory",
        Cell::share(own.own_cpu),
        Cell::bytes(own.own_rss_bytes)
    );
    let live = snapshot
        .processes
        .iter()
        .filter(|process| process.ended_ns.is_none());
    let added = live.map(|p| {
        format!(
            "{} to {}",
            Cell::share(p.rates.overhead).estimated(true),
            p.pid
        )
    });
    Table::facts(
        "hsatop's own cost",
        [
            ("Uses", Cell::text(itself)),
            ("Adds time", Cell::list(added, ", ")),
        ],
    )
}
