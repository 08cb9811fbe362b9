//! Calls of the HSA runtime: their totals, and each one.

use std::cmp::Reverse;

use tracer_common::catalogue::{self, Kind, is_failure, status_name};

use super::{elapsed, instant, known_sum, newest_first};
use crate::table::{Cell, Need::*, Table, Tone, row_id};
use hsatop_event::Call;
use hsatop_model::snapshot::{CallStats, Process, Snapshot};

fn status(status: u32) -> String {
    match status_name(status) {
        Some(name) => name.trim_start_matches("HSA_STATUS_").to_owned(),
        None => format!("{status:#x}"),
    }
}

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
    let mut calls: Vec<_> = process.calls.iter().collect();
    calls.sort_by_key(|(_, stats)| Reverse((stats.total_ns, stats.count)));
    let is_scaled = |stats: &CallStats| stats.estimated || stats.timed < stats.count;
    Table::of("Calls", calls)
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
        .text(Low, "FAILURES", "", |(_, s)| {
            Cell::list(
                s.failures
                    .iter()
                    .map(|(&code, count)| format!("{count} × {}", status(code))),
                ", ",
            )
        })
        .or_else(match process.coverage.calls || process.attached {
            true => "No call has been seen yet.",
            false => "Calls are not traced here.",
        })
}

fn argument(kind: Kind, register: u64) -> String {
    let value = kind.value(register);
    match kind {
        Kind::Void => String::new(),
        Kind::Opaque => "?".to_owned(),
        Kind::Status => status(value as u32),
        Kind::Bool => (value != 0).to_string(),
        Kind::U16 | Kind::U32 | Kind::Size => value.to_string(),
        Kind::U64 if value < 1 << 32 => value.to_string(),
        Kind::I32 | Kind::I64 => (value as i64).to_string(),
        Kind::Pointer | Kind::Text | Kind::Callback if value == 0 => "NULL".to_owned(),
        _ => format!("{value:#x}"),
    }
}

/// `hsa_signal_destroy(signal=0x7f00)`.
pub fn invocation(call: &Call) -> String {
    let declared = catalogue::find(&call.function).map(|function| function.arguments);
    let arguments: Vec<String> = match declared {
        Some(declared) => (declared.iter().zip(&call.arguments))
            .map(|(declared, &raw)| format!("{}={}", declared.name, argument(declared.kind, raw)))
            .collect(),
        None => call
            .arguments
            .iter()
            .map(|raw| format!("{raw:#x}"))
            .collect(),
    };
    format!("{}({})", call.function, arguments.join(", "))
}

pub fn outcome(call: &Call) -> Cell {
    let returns = catalogue::find(&call.function).map_or(Kind::U64, |function| function.returns);
    match (call.status, call.result) {
        (Some(code), _) if is_failure(code) => Cell::text(status(code)).tone(Tone::Alarm),
        (Some(code), _) => Cell::text(status(code)).tone(Tone::Quiet),
        _ if returns == Kind::Void => Cell::blank(),
        (None, result) => Cell::or_unknown(result.map(|raw| argument(returns, raw))),
    }
}

pub fn log(snapshot: &Snapshot, process: &Process) -> Table {
    Table::of(
        "Call log, newest first",
        newest_first(process.recent.calls.iter()),
    )
    .id(|call| row_id((call.tid, call.start_ns)))
    .text(High, "TIME", "", |call| instant(snapshot, call.start_ns))
    .number(High, "TID", "", |call| Cell::id(call.tid))
    .number(Always, "TOOK", "", |call| {
        elapsed(Some(call.start_ns), call.end_ns)
    })
    .line("CALL", |call| Cell::text(invocation(call)))
    .text(High, "RESULT", "", |call| outcome(call))
    .number(
        Low,
        "CAUSE",
        "shared with the dispatches and copies that it caused",
        |call| call.correlation.map_or_else(Cell::blank, Cell::exact),
    )
    .or_else("None reported. In the live view, l logs every call, which slows the targets.")
}
