//! RCCL's communicators, and the collectives that ran in them.

use super::{elapsed, instant, newest_first, ratio};
use crate::table::{Cell, Need::*, Table, Tone, row_id};
use hsatop_event::{Collective, Communicator, SiteId, text};
use hsatop_model::snapshot::{Process, Snapshot};

fn id(id: Option<&str>) -> Cell {
    Cell::or_unknown(id.map(|id| format!("{id:.8}")))
}

fn line(process: &Process, site: Option<SiteId>) -> Cell {
    Cell::or_unknown(process.site(site).and_then(|it| it.text.as_ref()))
}

fn bandwidth(bytes_per_second: Option<f64>) -> Cell {
    Cell::number(bytes_per_second, 11, |it| {
        format!("{}/s", text::bytes(it as u64))
    })
}

fn waiting(communicator: &Communicator) -> Cell {
    let Some(wait) = communicator.waiting else {
        return Cell::blank();
    };
    let age = Cell::duration(wait.stalled_ns).at_least(wait.stalled_is_lower_bound);
    match wait.operation.zip(wait.sequence) {
        _ if !wait.at_head => Cell::text("queued"),
        Some((operation, sequence)) => {
            Cell::text(format!("{age} in {operation} {sequence}")).tone(Tone::Alarm)
        }
        None => age,
    }
}

pub fn communicators(process: &Process) -> Table {
    let live = process.all_communicators().filter(|it| !it.destroyed);
    Table::of("Communicators", live.map(|it| &it.communicator))
        .id(|it| row_id((&it.id, it.rank)))
        .text(Always, "ID", "the first digits of RCCL's hash", |it| {
            id(Some(&it.id))
        })
        .number(Always, "RANK", "in this communicator", |it| {
            Cell::id(it.rank)
        })
        .number(Always, "SIZE", "", |it| Cell::id(it.size))
        .number(Medium, "GPU", "", |it| Cell::id(it.gpu))
        .number(High, "PENDING", "its kernels that have not ended", |it| {
            Cell::exact(it.in_flight.map(u64::from))
        })
        .text(
            High,
            "WAITING",
            "how long its kernel has been at a head",
            |it| waiting(it),
        )
        .line("LAUNCHED", |it| match &it.launched {
            Some(counts) => {
                let used = counts.iter().filter(|it| *it.1 > 0);
                Cell::list(
                    used.map(|(operation, count)| format!("{count} {operation}")),
                    ", ",
                )
            }
            None => Cell::unknown(),
        })
        .detail("WHOLE ID", |it| Cell::text(&it.id))
        .detail("RANKS ON THIS HOST", |it| {
            Cell::text(text::ranges(&it.local_ranks))
        })
        .or_else("None was found.")
}

pub fn totals(process: &Process) -> Table {
    Table::of("Collectives", &process.collectives)
        .id(|it| row_id((&it.communicator, it.operation)))
        .text(Always, "OPERATION", "", |it| {
            Cell::text(it.operation.to_string())
        })
        .text(Medium, "COMMUNICATOR", "", |it| {
            id(it.communicator.as_deref())
        })
        .number(Always, "COUNT", "", |it| {
            Cell::exact(it.count).estimated(process.dispatches_estimated)
        })
        .number(High, "MEAN SIZE", "", |it| {
            Cell::bytes(it.bytes.and_then(|all| all.checked_div(it.count)))
        })
        .number(
            High,
            "TOTAL",
            "GPU time, with the waits for other ranks",
            |it| Cell::duration(it.total_ns).estimated(process.dispatches_estimated),
        )
        .number(Always, "MEAN", "", |it| {
            Cell::duration(it.duration.map(|it| it.mean_ns))
        })
        .number(Low, "P99", "", |it| {
            Cell::duration(it.duration.map(|it| it.p99_ns))
        })
        .number(
            High,
            "BANDWIDTH",
            "of those launched alone, waits included",
            |it| bandwidth(it.bytes_per_second),
        )
        .number(Medium, "UNTIMED", "counted, and in no time", |it| {
            Cell::or_blank((it.untimed > 0).then(|| it.untimed.to_string()))
        })
        .line("USUAL LINE", |it| line(process, it.site))
        .or_else("None has been seen.")
}

pub fn log(snapshot: &Snapshot, process: &Process) -> Table {
    Table::of(
        "Collectives, newest first",
        newest_first(process.recent.of::<Collective>()),
    )
    .id(|it| row_id((it.submit_ns, it.operation, it.sequence, it.peer)))
    .text(High, "CALLED", "", |it| instant(snapshot, it.submit_ns))
    .text(Always, "OPERATION", "", |it| Cell::text(it.title()))
    .text(Medium, "COMMUNICATOR", "", |it| {
        id(it.communicator.as_deref())
    })
    .number(High, "SIZE", "", |it| Cell::bytes(it.bytes))
    .text(Low, "TYPE", "", |it| Cell::or_unknown(it.datatype.as_ref()))
    .number(Medium, "PEER", "or root", |it| {
        it.peer.map_or_else(Cell::blank, Cell::id)
    })
    .number(Always, "TOOK", "a group's all have its time", |it| {
        elapsed(it.start_ns, it.end_ns)
    })
    .number(Medium, "BANDWIDTH", "", |it| {
        bandwidth(it.bytes_per_second.map(|it| it as f64))
    })
    .line("LINE", |it| line(process, it.origin.site))
    .or_else("None has been seen.")
}

/// Blank for a process that has not communicated.
pub fn shares_of_time(process: &Process) -> Cell {
    let shares = process
        .communication
        .zip(process.budget.as_ref())
        .map(|(time, budget)| {
            let share =
                |ns| Cell::share(ratio(Some(ns), Some(budget.span_ns))).estimated(budget.estimated);
            format!(
                "{} compute, {} communication, of which {} both at once",
                share(time.compute_ns),
                share(time.communication_ns),
                share(time.overlap_ns)
            )
        });
    Cell::or_blank(shares)
}
