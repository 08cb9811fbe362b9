//! A report's first screen: the verdict, where the time went, and the next thing to try.

use std::io::{self, BufRead, Write};

use crate::table::fit::{Fit, wrap};
use crate::table::{Format, Table};
use crate::tables::{collectives, time};
use crate::text::{Extent, write_rows};
use hsatop_event::text::printable;
use hsatop_model::fleet::Fleet;
use hsatop_model::snapshot::{Process, Snapshot};

const COLUMNS: usize = 100;
const LINES: usize = 30;
const MOST_GAPS: usize = 3;
/// Two such names fit beside a gap's figures.
const GAP_NAME_WIDTH: usize = 25;

/// The smaller gaps give way where long names would overfill the screen. The full table has them.
pub fn write_opening(out: &mut impl Write, fleet: &Fleet) -> io::Result<()> {
    let mut text = Vec::new();
    for gaps_shown in (1..=MOST_GAPS).rev() {
        text.clear();
        write_parts(&mut text, fleet, gaps_shown)?;
        if text.lines().count() <= LINES {
            break;
        }
    }
    out.write_all(&text)
}

fn write_parts(out: &mut impl Write, fleet: &Fleet, gaps_shown: usize) -> io::Result<()> {
    let Fleet { hosts, verdict } = fleet;
    let text = format!("Verdict: {}", verdict.text);
    match verdict.first_failure.is_some() || !verdict.collectives.is_empty() {
        // People search their logs for this one, so the terminal is left to wrap it.
        true => writeln!(out, "{}", printable(&text))?,
        false => write_paragraph(out, &text)?,
    }
    if let Some(sentence) = fleet.clock_error().sentence() {
        write_paragraph(out, &sentence)?;
    }
    if let Some((host, place)) = verdict.subject {
        let snapshot = &hosts[host].snapshot;
        write_time(out, snapshot, &snapshot.processes[place], gaps_shown)?;
    }
    if let Some(next) = &verdict.next {
        writeln!(out)?;
        write_paragraph(out, &format!("Next: {next}"))?;
    }
    Ok(())
}

pub fn write_paragraph(out: &mut impl Write, text: &str) -> io::Result<()> {
    let text = printable(text);
    wrap(&text, COLUMNS)
        .into_iter()
        .try_for_each(|line| writeln!(out, "{line}"))
}

fn write_time(
    out: &mut impl Write,
    snapshot: &Snapshot,
    process: &Process,
    gaps_shown: usize,
) -> io::Result<()> {
    let steps = time::step_facts(snapshot, process.steps.as_ref());
    let facts = steps.into_iter().chain([
        ("Busy", time::shares_of_gpus(process)),
        ("Kernels", collectives::shares_of_time(process)),
    ]);
    let mut gaps = time::gaps(process, GAP_NAME_WIDTH);
    gaps.title = "Largest gaps".to_owned();
    gaps.rows.truncate(gaps_shown);
    // The end of a row says where the host was, so it is wrapped and not cut.
    for column in gaps
        .columns
        .iter_mut()
        .filter(|it| it.format == Format::Line)
    {
        column.format = Format::Prose;
    }
    let tables = [
        Table::facts("", facts),
        time::budget(process.budget.as_ref()),
        gaps,
    ];
    for table in tables.iter().filter(|table| !table.rows.is_empty()) {
        writeln!(out)?;
        if !table.title.is_empty() {
            writeln!(out, "{}", table.title)?;
        }
        write_rows(
            out,
            table,
            &Fit::within(table, COLUMNS, None),
            Extent::top(usize::MAX),
        )?;
    }
    Ok(())
}
