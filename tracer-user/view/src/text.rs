//! A Snapshot as plain text: `--batch`, `report` and the file that the TUI saves.

use std::io::{self, Write};

use super::table::fit::Fit;
use super::table::{Cell, Table};
use super::tables::{self, calls, collectives, counters, findings, gpus, identity, kernels};
use super::tables::{inside, memory, origins, processes, queues, time, work};
use hsatop_model::groups::Grouping;
use hsatop_model::snapshot::{FindingKind, Process, Snapshot};

/// How much of a table is written.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub rows: usize,
    /// Longer names are shortened, and stay distinct.
    pub name_width: usize,
    /// Also what only the runtime cares about: agents, code objects and the calls on a launch's path.
    pub has_internals: bool,
    /// What the kernels are summed by, in place of their names.
    pub by: Option<Grouping>,
}

impl Extent {
    pub const WHOLE: Self = Self {
        rows: usize::MAX,
        name_width: usize::MAX,
        has_internals: true,
        by: None,
    };

    pub const fn top(rows: usize) -> Self {
        Self {
            rows,
            name_width: 100,
            has_internals: false,
            by: None,
        }
    }
}

/// One frame of `--batch`.
pub fn write(out: &mut impl Write, snapshot: &Snapshot) -> io::Result<()> {
    let mut frame = Vec::new();
    write_machine(&mut frame, snapshot)?;
    for process in processes::in_order(snapshot) {
        let mut tables = vec![
            queues::queues(snapshot, process),
            collectives::communicators(process),
        ];
        if process.has_alarm()
            || process
                .findings
                .iter()
                .any(|it| it.kind == FindingKind::Spinning)
        {
            tables.extend([queues::pending(process), queues::threads(snapshot, process)]);
        }
        tables.push(work::unfinished_copies(snapshot, process));
        tables.extend(gpu_work(snapshot, process, Extent::top(10)));
        tables.extend([origins::ranges(process), work::copy_totals(process)]);
        tables.extend([calls::hip_calls(process), calls::calls(process)]);
        write_section(&mut frame, process, &tables, Extent::top(10))?;
    }
    writeln!(frame)?;
    out.write_all(&frame)?;
    out.flush()
}

/// The heading, and the tables that span all processes.
pub fn write_machine(out: &mut impl Write, snapshot: &Snapshot) -> io::Result<()> {
    write_heading(out, snapshot)?;
    let listed = processes::processes(&processes::in_order(snapshot), false);
    let is_empty = listed.rows.is_empty().then(|| listed.when_empty.clone());
    let tables = [
        findings::findings(snapshot, |_, _| true),
        findings::faults(snapshot),
        findings::notices(snapshot),
        findings::losses(snapshot),
        gpus::gpus(snapshot, &snapshot.gpus),
        gpus::events(snapshot),
        inside::streams(snapshot),
    ];
    for table in tables
        .iter()
        .chain(&counters::of_gpus(snapshot))
        .chain([&listed])
    {
        write_table(out, table, Extent::top(usize::MAX))?;
    }
    is_empty.map_or(Ok(()), |why| writeln!(out, "\n{why}"))
}

fn write_heading(out: &mut impl Write, snapshot: &Snapshot) -> io::Result<()> {
    let watched = Cell::duration(snapshot.time_ns.saturating_sub(snapshot.start_ns));
    let parts = [
        Some(format!("hsatop on {}", snapshot.host.hostname)),
        snapshot.host.title.clone(),
        Some(tables::moment(snapshot, snapshot.time_ns, "%F %T %Z")),
        Some(format!("{watched} watched")),
        Some(format!("own {}", tables::own_cost(snapshot))),
        Some(format!("lost {}", tables::total_lost(snapshot))),
    ];
    writeln!(out, "{}", Cell::list(parts.into_iter().flatten(), " | "))?;
    writeln!(
        out,
        "(- is unknown, ~ is an estimate, ≥ and ≤ are bounds; rates are of the last interval)"
    )
}

/// Where its time on the GPUs went.
fn gpu_work(snapshot: &Snapshot, process: &Process, extent: Extent) -> Vec<Table> {
    let mut tables = match extent.by {
        Some(by) => vec![origins::table(process, by)],
        None => vec![kernels::kernels(process), origins::lines(process)],
    };
    if process.gpu_time.is_some() {
        tables.push(kernels::gpu_time(snapshot, process));
    }
    tables.extend([
        collectives::totals(process),
        time::per_gpu(process),
        time::gaps(process, extent.name_width / 2 - 2),
    ]);
    if process.dispatches.is_none() {
        tables.push(work::submits(snapshot, process));
    }
    tables.extend(counters::of_process(process));
    tables.extend([inside::kernels(process), inside::sampling(process)]);
    tables
}

/// All the totals of one process.
pub fn write_process(
    out: &mut impl Write,
    snapshot: &Snapshot,
    process: &Process,
    extent: Extent,
) -> io::Result<()> {
    let mut tables = gpu_work(snapshot, process, extent);
    let other_groupings = [Grouping::Range, Grouping::Stream]
        .into_iter()
        .filter(|&by| extent.by != Some(by));
    tables.extend(other_groupings.map(|by| origins::table(process, by)));
    tables.extend([
        time::phases(snapshot, process),
        work::copy_totals(process),
        work::unfinished_copies(snapshot, process),
        calls::rccl_calls(process),
        calls::hip_calls(process),
        if extent.has_internals {
            calls::calls(process)
        } else {
            calls::notable_calls(process)
        },
        memory::by_process(&[process]),
        memory::allocations(snapshot, process),
        gpus::uses(process),
        queues::queues(snapshot, process),
        queues::pending(process),
        collectives::communicators(process),
        queues::threads(snapshot, process),
        identity::identity(snapshot, process),
    ]);
    if extent.has_internals {
        tables.extend([identity::agents(process), identity::code_objects(process)]);
    }
    write_section(out, process, &tables, extent)
}

fn write_section(
    out: &mut impl Write,
    process: &Process,
    tables: &[Table],
    extent: Extent,
) -> io::Result<()> {
    if tables.iter().any(|table| !table.rows.is_empty()) {
        writeln!(out, "\n== {} ==", processes::caption(process))?;
    }
    tables
        .iter()
        .try_for_each(|table| write_table(out, table, extent))
}

/// Writes nothing for a table without rows.
pub fn write_table(out: &mut impl Write, table: &Table, extent: Extent) -> io::Result<()> {
    if table.rows.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n{}", table.title)?;
    write_rows(
        out,
        table,
        &Fit::unlimited(table, extent.name_width),
        extent,
    )
}

/// Without its title.
pub fn write_rows(
    out: &mut impl Write,
    table: &Table,
    fit: &Fit,
    extent: Extent,
) -> io::Result<()> {
    let gap = " ".repeat(fit.gap);
    let mut write_line = |texts: &[String]| writeln!(out, "{}", texts.join(&gap).trim_end());
    if table.has_headings() {
        let slots = fit.slots.iter();
        write_line(
            &slots
                .map(|slot| slot.pad(&table.columns[slot.column].heading))
                .collect::<Vec<_>>(),
        )?;
    }
    // Facts are not a ranking, so none of them is left out.
    let limit = if table.has_headings() {
        extent.rows
    } else {
        usize::MAX
    };
    let (shown, rest) = table.rows.split_at(limit.min(table.rows.len()));
    // Each row is padded to the longest name. To be shortened and stay distinct, a name
    // has to be compared with those of all rows.
    let is_whole = extent.name_width == usize::MAX;
    for rows in shown.chunks(if is_whole { 1 } else { usize::MAX }) {
        for line in fit.lines(rows).into_iter().flatten() {
            write_line(&line)?;
        }
    }
    if !rest.is_empty() {
        write_line(&[format!("… and {} more", rest.len())])?;
    }
    Ok(())
}
