//! What `annotate` prints.

use std::io::{self, Write};

use serde::Serialize;

use crate::tables::{inside, processes};
use crate::text::{Extent, write_table};
use hsatop_event::text::printable;
use hsatop_event::{Notice, Pid};
use hsatop_model::snapshot::{KernelStats, Process, SamplingTotals, Snapshot};

const TOPICS: [&str; 4] = [
    Notice::DISASSEMBLER,
    "counters",
    "pc_samples",
    "thread_trace",
];
const NO_LINES: &str = "It has no line numbers: build it with -g, or with -gline-tables-only.";

/// The notices that bear on samples and traces.
pub fn notices(process: &Process) -> impl Iterator<Item = &Notice> {
    process
        .notices
        .iter()
        .filter(|it| TOPICS.contains(&&*it.topic))
}

pub fn write_text(out: &mut impl Write, snapshot: &Snapshot) -> io::Result<()> {
    for process in snapshot
        .processes
        .iter()
        .filter(|it| !inside::inspected(it).is_empty())
    {
        writeln!(out, "== {} ==", processes::caption(process))?;
        notices(process).try_for_each(|it| writeln!(out, "{}", printable(&it.text)))?;
        write_table(out, &inside::sampling(process), Extent::WHOLE)?;
        inside::inspected(process)
            .into_iter()
            .try_for_each(|it| write_kernel(out, it))?;
        writeln!(out)?;
    }
    Ok(())
}

fn write_kernel(out: &mut impl Write, kernel: &KernelStats) -> io::Result<()> {
    writeln!(
        out,
        "\n-- {} --\n{}",
        printable(&kernel.name),
        printable(inside::limit(kernel))
    )?;
    if kernel
        .inside
        .listing
        .first()
        .is_some_and(|it| it.lines.is_empty())
    {
        writeln!(out, "{NO_LINES}")?;
    }
    write_table(out, &inside::lines(kernel), Extent::top(10))?;
    let traces = kernel
        .inside
        .thread_traces
        .iter()
        .map(|it| inside::traced_instructions(kernel, it));
    for table in inside::sampled_instructions(kernel)
        .into_iter()
        .chain(traces)
    {
        if table.rows.is_empty() {
            writeln!(out, "\n{}", table.title)?;
        }
        write_table(out, &table, Extent::top(usize::MAX))?;
    }
    Ok(())
}

#[derive(Serialize)]
struct Document<'a> {
    processes: Vec<Annotated<'a>>,
}

#[derive(Serialize)]
struct Annotated<'a> {
    pid: Pid,
    comm: &'a str,
    pc_sampling: &'a [SamplingTotals],
    notices: Vec<&'a Notice>,
    kernels: Vec<&'a KernelStats>,
}

pub fn write_json(out: &mut impl Write, snapshot: &Snapshot) -> io::Result<()> {
    let annotated = snapshot.processes.iter().map(|process| Annotated {
        pid: process.pid,
        comm: &process.identity.comm,
        pc_sampling: &process.pc_sampling,
        notices: notices(process).collect(),
        kernels: inside::inspected(process),
    });
    let processes = annotated.filter(|it| !it.kernels.is_empty()).collect();
    crate::json::write(out, &Document { processes })
}
