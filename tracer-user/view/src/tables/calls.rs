//! Calls of RCCL, HIP and the HSA runtime: their totals, and each one.

use std::cmp::Reverse;
use std::sync::Arc;

use tracer_common::catalogue::{self, Class, Function};

use super::{elapsed, instant, known_sum, newest_first};
use crate::table::{Cell, Need::*, Table, Tone, row_id};
use hsatop_event::{Call, status_text};
use hsatop_model::snapshot::{CallStats, Process, Snapshot};

/// The upper edge of the bucket that holds a percentile.
fn percentile_below(stats: &CallStats, share: f64) -> Cell {
    let all: f64 = stats.histogram.iter().map(|&count| count as f64).sum();
    let mut seen = 0.0;
    let bucket = stats.histogram.iter().position(|&count| {
        seen += count as f64;
        count > 0 && seen >= all * share
    });
    Cell::duration(bucket.and_then(|bucket| 1u64.checked_shl(bucket as u32 + 1)))
}

pub fn calls(process: &Process) -> Table {
    table_of(process, process.calls.iter().collect())
}

/// Without those that only the runtime's own layers care about, such as reads of a queue's index.
pub fn notable_calls(process: &Process) -> Table {
    let is_notable = |(name, stats): &(&Arc<str>, &CallStats)| {
        let class = catalogue::find(name).map(|known| known.class);
        matches!(
            class,
            None | Some(Class::Lifecycle | Class::Memory | Class::Wait)
        ) || name.contains("_memory_async_copy")
            || !stats.failures.is_empty()
    };
    table_of(process, process.calls.iter().filter(is_notable).collect())
}

fn table_of(process: &Process, calls: Vec<(&Arc<str>, &CallStats)>) -> Table {
    let when_empty = match process.coverage.calls || process.attached {
        true => "No call has been seen yet.",
        false => "Calls are not traced here.",
    };
    totals("Calls", calls, when_empty)
}

pub fn hip_calls(process: &Process) -> Table {
    let is_probed = |name: &Arc<str>| catalogue::find(name).is_some_and(Function::blocks);
    // Only an attach counts the others, and every program that has a stream makes some.
    let title = match process.streams.is_empty() && process.hip_calls.keys().all(is_probed) {
        true => "HIP's allocations and waits",
        false => "HIP calls",
    };
    totals(
        title,
        process.hip_calls.iter().collect(),
        "None has been seen.",
    )
}

pub fn rccl_calls(process: &Process) -> Table {
    totals(
        "RCCL calls",
        process.rccl_calls.iter().collect(),
        "None has been seen.",
    )
}

/// HIP's where they are known, as they are the ones that the program makes.
pub fn nearest_the_program(process: &Process) -> Table {
    match process.hip_calls.is_empty() {
        true => calls(process),
        false => hip_calls(process),
    }
}

fn totals(title: &str, mut calls: Vec<(&Arc<str>, &CallStats)>, when_empty: &'static str) -> Table {
    calls.sort_by_key(|(_, stats)| Reverse((stats.total_ns, stats.count)));
    let is_scaled = |stats: &CallStats| stats.estimated || stats.timed < stats.count;
    Table::of(title, calls)
        .id(|(name, _)| row_id(name))
        .histogram(|(_, stats)| stats.histogram.clone())
        .number(Always, "COUNT", "", |(_, s)| {
            Cell::exact(s.count).estimated(s.estimated)
        })
        .number(Medium, "PER s", "", |(_, s)| {
            Cell::rate(s.per_second).estimated(s.estimated)
        })
        .number(High, "TOTAL", "time on the host", |(_, s)| {
            Cell::duration(s.total_ns).estimated(is_scaled(s))
        })
        .number(Medium, "MEAN", "", |(_, s)| {
            Cell::duration(s.total_ns.and_then(|ns| ns.checked_div(s.count)))
                .estimated(is_scaled(s))
        })
        .number(
            Low,
            "P50 <",
            "half of the timed calls took less",
            |(_, s)| percentile_below(s, 0.5),
        )
        .number(
            Low,
            "P99 <",
            "99% of the timed calls took less",
            |(_, s)| percentile_below(s, 0.99),
        )
        .number(Low, "TIMED", "calls whose time was measured", |(_, s)| {
            Cell::exact(s.timed)
        })
        .number(High, "FAILED", "", |(_, s)| {
            let failed = known_sum(s.failures.values().copied().map(Some));
            failed.map_or_else(Cell::blank, |failed| Cell::exact(failed).tone(Tone::Alarm))
        })
        .name("CALL", |(name, _)| Cell::text(name))
        .text(Low, "FAILURES", "", |(name, s)| {
            Cell::list(
                s.failures
                    .iter()
                    .map(|(&code, count)| format!("{count} × {}", status_text(name, code))),
                ", ",
            )
        })
        .or_else(when_empty)
}

fn outcome(call: &Call) -> Cell {
    let cell = Cell::or_blank(call.outcome());
    match call.status {
        _ if call.has_failed() => cell.tone(Tone::Alarm),
        None if cell.is_known() || cell.is_blank() => cell,
        _ => cell.tone(Tone::Quiet),
    }
}

pub fn log(snapshot: &Snapshot, process: &Process) -> Table {
    Table::of(
        "Call log, newest first",
        newest_first(process.recent.of::<Call>()),
    )
    .id(|call| row_id((call.tid, call.start_ns)))
    .text(High, "TIME", "", |call| instant(snapshot, call.start_ns))
    .number(High, "TID", "", |call| Cell::id(call.tid))
    .number(Always, "TOOK", "", |call| {
        elapsed(Some(call.start_ns), call.end_ns)
    })
    .line("CALL", |call| Cell::text(call.invocation()))
    .text(High, "RESULT", "", |call| outcome(call))
    .number(
        Low,
        "CAUSE",
        "shared with the dispatches and copies that it caused",
        |call| call.correlation.map_or_else(Cell::blank, Cell::exact),
    )
    .or_else("None reported. In the live view, l logs every call, which slows the targets.")
}
