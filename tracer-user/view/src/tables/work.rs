//! Single dispatches, submits, barriers, copies and scratch events, the newest first.

use std::collections::BTreeMap;

use super::{elapsed, instant, kernels, newest_first, none_from_inside};
use crate::table::{Cell, Need::*, Table, Tone, row_id};
use hsatop_event::text;
use hsatop_event::{Barrier, Dispatch, GpuIndex, MemoryCopy, Scratch, Submit, Timing};
use hsatop_model::snapshot::{Process, Snapshot};

const NONE_YET: &str = "None so far.";
const QUEUED: &str = "from submit to start";

pub fn dispatch_id(dispatch: &Dispatch) -> u64 {
    row_id((dispatch.queue, dispatch.index))
}

pub fn dispatches(
    snapshot: &Snapshot,
    process: &Process,
    wanted: impl Fn(&Dispatch) -> bool,
) -> Table {
    let latest = process.recent.of::<Dispatch>();
    let table = Table::of(
        "Latest dispatches",
        newest_first(latest.filter(|dispatch| wanted(dispatch))),
    )
    .id(|d| dispatch_id(d))
    .text(High, "SUBMITTED", "", |d| instant(snapshot, d.submit_ns))
    .number(Low, "TID", "", |d| Cell::id(d.tid))
    .number(Low, "GPU", "", |d| Cell::id(d.gpu))
    .number(Medium, "QUEUE", "", |d| Cell::exact(d.queue))
    .number(Medium, "INDEX", "of the packet in its queue", |d| {
        Cell::exact(d.index)
    })
    .number(High, "QUEUED", QUEUED, |d| {
        elapsed(Some(d.submit_ns), d.start_ns)
    })
    .number(Always, "RAN", "", |d| elapsed(d.start_ns, d.end_ns))
    .text(High, "TIMING", "", |d| match d.timing {
        Timing::Timed => Cell::blank(),
        timing => (d.untimed_reason)
            .map_or(Cell::variant(timing), Cell::variant)
            .tone(Tone::Warning),
    })
    .number(Low, "CAUSE", "shared with the call that caused it", |d| {
        d.correlation.map_or_else(Cell::blank, Cell::exact)
    });
    kernels::with_shape(table, |d| (d.shape, d.kernel.registers))
        .name("KERNEL", |d| Cell::text(&d.kernel.name))
        .or_else(none_from_inside(process, "None here."))
}

fn signal(signal: Option<u64>) -> Cell {
    signal.map_or_else(Cell::blank, Cell::address)
}

pub fn submits(snapshot: &Snapshot, process: &Process) -> Table {
    let title = process
        .gpu_time
        .as_ref()
        .map_or("Submits".to_owned(), |time| {
            let all = Cell::exact(time.submits).at_least(process.dispatches_estimated);
            match time.submits.saturating_sub(time.plain_submits) {
                0 => format!("Submits: {all}, none timed"),
                timed => format!(
                    "Submits: {all}; the {timed} timed ran for {}",
                    text::duration(time.submit_total_ns)
                ),
            }
        });
    Table::of(&title, newest_first(process.recent.of::<Submit>()))
        .id(|s| row_id((s.queue, s.first_index)))
        .text(High, "SUBMITTED", "when the doorbell rang", |s| {
            instant(snapshot, s.submit_ns)
        })
        .number(Medium, "TID", "", |s| Cell::id(s.tid))
        .number(Low, "GPU", "", |s| Cell::id(s.gpu))
        .number(High, "QUEUE", "", |s| Cell::exact(s.queue))
        .number(Medium, "INDEX", "of the first packet", |s| {
            Cell::exact(s.first_index)
        })
        .number(Always, "PACKETS", "", |s| Cell::exact(u64::from(s.packets)))
        .number(High, "QUEUED", QUEUED, |s| {
            elapsed(Some(s.submit_ns), s.start_ns)
        })
        .number(Always, "RAN", "", |s| elapsed(s.start_ns, s.end_ns))
        .number(High, "SIGNALS", "the signal that its end sets", |s| {
            signal(s.signal)
        })
        .or_else(none_from_inside(process, NONE_YET))
}

/// The queue of each submit or barrier that sets a signal, by that signal and the time.
fn setters(process: &Process) -> BTreeMap<(u64, u64), u64> {
    let (submits, barriers) = (
        process.recent.of::<Submit>(),
        process.recent.of::<Barrier>(),
    );
    let submits = submits.filter_map(|s| Some(((s.signal?, s.submit_ns), s.queue)));
    let barriers = barriers.filter_map(|b| Some(((b.signal?, b.submit_ns), b.queue)));
    submits.chain(barriers).collect()
}

pub fn barriers(snapshot: &Snapshot, process: &Process) -> Table {
    let setters = setters(process);
    let count = process
        .gpu_time
        .as_ref()
        .map(|time| Cell::exact(time.barriers).at_least(process.dispatches_estimated));
    let title = count.map_or("Barriers".to_owned(), |count| format!("Barriers: {count}"));
    Table::of(&title, newest_first(process.recent.of::<Barrier>()))
        .id(|b| row_id((b.queue, b.index)))
        .text(High, "SUBMITTED", "", |b| instant(snapshot, b.submit_ns))
        .number(Always, "QUEUE", "", |b| Cell::exact(b.queue))
        .number(Medium, "INDEX", "", |b| Cell::exact(b.index))
        .number(High, "SIGNALS", "the signal that its end sets", |b| {
            signal(b.signal)
        })
        .line("WAITS FOR", |b| {
            let awaited = b.waits_for.iter().map(|&signal| {
                match setters
                    .range((signal, 0)..(signal, b.submit_ns))
                    .next_back()
                {
                    Some((_, queue)) => format!("{signal:#x} of queue {queue}"),
                    None => format!("{signal:#x}"),
                }
            });
            match Cell::list(awaited, if b.any { " or " } else { " and " }) {
                signals if signals.is_blank() => Cell::text("no signal").tone(Tone::Quiet),
                signals => signals,
            }
        })
        .or_else(none_from_inside(process, NONE_YET))
}

fn bandwidth(bytes_per_second: Option<f64>) -> Cell {
    Cell::number(bytes_per_second, 11, |rate| {
        format!("{}/s", text::bytes(rate as u64))
    })
}

pub fn copy_totals(process: &Process) -> Table {
    Table::of("Copies", &process.copies)
        .text(Always, "DIRECTION", "", |copies| {
            Cell::variant(copies.direction)
        })
        .number(Always, "COUNT", "", |copies| Cell::exact(copies.count))
        .number(Always, "BYTES", "", |copies| Cell::bytes(copies.bytes))
        .number(High, "TOTAL", "GPU time of the timed ones", |copies| {
            Cell::duration(copies.total_ns)
        })
        .number(High, "BANDWIDTH", "while copying", |copies| {
            bandwidth(copies.bytes_per_second)
        })
        .number(High, "UNTIMED", "", |copies| {
            Cell::exact(copies.untimed).warn_if_positive()
        })
        .or_else(none_from_inside(process, NONE_YET))
}

pub fn unfinished_copies(snapshot: &Snapshot, process: &Process) -> Table {
    let gpu = |gpu: Option<GpuIndex>| gpu.map_or_else(Cell::blank, Cell::id);
    let end_ns = process.ended_ns.unwrap_or(snapshot.time_ns);
    Table::of("Copies that have not ended", &process.unfinished_copies)
        .id(|c| c.submit_ns)
        .number(Always, "FOR", "since its submit", |c| {
            elapsed(Some(c.submit_ns), Some(end_ns))
        })
        .text(Always, "DIRECTION", "", |c| Cell::variant(c.direction))
        .number(Medium, "FROM", "the GPU", |c| gpu(c.source_gpu))
        .number(Medium, "TO", "the GPU", |c| gpu(c.destination_gpu))
        .number(Always, "BYTES", "", |c| Cell::bytes(c.bytes))
        .number(High, "SIGNAL", "", |c| Cell::address(c.signal))
        .or_else("None.")
}

pub fn copies(snapshot: &Snapshot, process: &Process) -> Table {
    let gpu = |gpu: Option<GpuIndex>| gpu.map_or_else(Cell::blank, Cell::id);
    Table::of(
        "Latest copies",
        newest_first(process.recent.of::<MemoryCopy>()),
    )
    .id(|c| row_id((c.tid, c.submit_ns)))
    .text(High, "SUBMITTED", "", |c| instant(snapshot, c.submit_ns))
    .number(Low, "TID", "", |c| Cell::id(c.tid))
    .text(Always, "DIRECTION", "", |c| Cell::variant(c.direction))
    .number(Medium, "FROM", "the GPU", |c| gpu(c.source_gpu))
    .number(Medium, "TO", "the GPU", |c| gpu(c.destination_gpu))
    .number(Always, "BYTES", "", |c| Cell::bytes(c.bytes))
    .number(High, "QUEUED", QUEUED, |c| {
        elapsed(Some(c.submit_ns), c.start_ns)
    })
    .number(Always, "RAN", "", |c| elapsed(c.start_ns, c.end_ns))
    .number(High, "BANDWIDTH", "", |c| {
        let ran_ns = c
            .start_ns
            .zip(c.end_ns)
            .map(|(start, end)| end.saturating_sub(start));
        bandwidth(super::ratio(Some(c.bytes), ran_ns).map(|per_ns| per_ns * 1e9))
    })
    .or_else(none_from_inside(process, NONE_YET))
}

pub fn scratch(snapshot: &Snapshot, process: &Process) -> Table {
    let time = process
        .gpu_time
        .as_ref()
        .filter(|time| time.scratch_events > 0);
    let title = time.map_or("Scratch".to_owned(), |time| {
        format!(
            "Scratch: {} events, {}",
            time.scratch_events,
            Cell::duration(time.scratch_total_ns)
        )
    });
    Table::of(&title, newest_first(process.recent.of::<Scratch>()))
        .id(|s| row_id((s.queue, s.start_ns)))
        .text(High, "TIME", "", |s| instant(snapshot, s.start_ns))
        .text(Always, "OPERATION", "", |s| Cell::text(&s.operation))
        .number(High, "QUEUE", "", |s| Cell::exact(s.queue))
        .number(High, "INDEX", "of the dispatch that needed it", |s| {
            Cell::exact(s.index)
        })
        .number(Always, "BYTES", "", |s| Cell::bytes(s.bytes))
        .number(Always, "TOOK", "", |s| {
            elapsed(Some(s.start_ns), Some(s.end_ns))
        })
        .or_else(none_from_inside(
            process,
            "None reported; older runtimes report none.",
        ))
}
