//! Each part of a Snapshot as a table, for the TUI and for plain text alike.

pub mod calls;
pub mod collectives;
pub mod counters;
pub mod findings;
pub mod gpus;
pub mod hosts;
pub mod identity;
pub mod inside;
pub mod kernels;
pub mod memory;
pub mod origins;
pub mod processes;
pub mod queues;
pub mod time;
pub mod work;

use jiff::{Timestamp, tz::TimeZone};

use super::table::Cell;
use hsatop_event::text;
use hsatop_model::snapshot::{Process, Snapshot};

/// Said by each table that only an attached process fills.
const NEEDS_ATTACH: &str = "Seen only when attached: in the live view, press a.";

/// Each row of a log is worded anew for every frame.
const MAX_LOGGED: usize = 1000;

fn newest_first<T>(oldest_first: impl DoubleEndedIterator<Item = T>) -> impl Iterator<Item = T> {
    oldest_first.rev().take(MAX_LOGGED)
}

/// Why a table that is filled from inside has no row.
fn none_from_inside(process: &Process, otherwise: &'static str) -> &'static str {
    match process.attached || process.dispatches.is_some() {
        true => otherwise,
        false => NEEDS_ATTACH,
    }
}

/// A moment in local time, in a `strftime` format; without clocks, the time since the start.
pub fn moment(snapshot: &Snapshot, time_ns: u64, format: &str) -> String {
    let wall = snapshot
        .clocks
        .map(|clocks| clocks.realtime.convert(time_ns));
    match wall.and_then(|ns| Timestamp::from_nanosecond(ns.into()).ok()) {
        Some(wall) => wall
            .to_zoned(TimeZone::system())
            .strftime(format)
            .to_string(),
        None => format!("{:+.6}", (time_ns as f64 - snapshot.start_ns as f64) / 1e9),
    }
}

/// The time of day, to the microsecond.
pub fn instant(snapshot: &Snapshot, time_ns: u64) -> Cell {
    Cell {
        value: Some(time_ns as f64),
        ..Cell::text(moment(snapshot, time_ns, "%T%.6f"))
    }
}

fn age(snapshot: &Snapshot, time_ns: u64) -> Cell {
    Cell::duration(snapshot.time_ns.saturating_sub(time_ns))
}

fn elapsed(start_ns: Option<u64>, end_ns: Option<u64>) -> Cell {
    Cell::duration(
        start_ns
            .zip(end_ns)
            .map(|(start, end)| end.saturating_sub(start)),
    )
}

pub fn ratio(part: Option<u64>, whole: Option<u64>) -> Option<f64> {
    let (part, whole) = part.zip(whole).filter(|&(_, whole)| whole > 0)?;
    Some(part as f64 / whole as f64)
}

/// `None` if no figure is known.
pub fn known_sum(figures: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    figures.flatten().reduce(u64::saturating_add)
}

/// Everything that was lost, of whatever kind.
pub fn total_lost(snapshot: &Snapshot) -> u64 {
    let losses = findings::each_loss(snapshot).into_iter();
    known_sum(losses.map(|(_, _, count)| Some(count))).unwrap_or(0)
}

/// What hsatop uses of the machine, and the most that it adds to any one process.
pub fn own_cost(snapshot: &Snapshot) -> String {
    let added = snapshot
        .processes
        .iter()
        .filter(|process| process.ended_ns.is_none());
    let added = added
        .filter_map(|process| process.rates.overhead)
        .reduce(f64::max);
    format!(
        "cpu {} {}, adds {}",
        Cell::share(snapshot.own_cost.own_cpu),
        Cell::or_unknown(snapshot.own_cost.own_rss_bytes.map(text::bytes)),
        Cell::share(added).estimated(true),
    )
}
