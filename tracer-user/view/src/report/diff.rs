//! A diff in words and tables.

use std::collections::BTreeSet;
use std::io::{self, Write};

use super::opening::write_paragraph;
use crate::table::{Builder, Cell, Need::Always, Table};
use crate::tables::time::use_of_time;
use crate::text::{Extent, write_table};
use hsatop_event::text::{short_name, signed_duration};
use hsatop_model::diff::{Diff, KernelTotals, Side};
use hsatop_model::groups::Grouping;
use hsatop_model::snapshot::{TimeBudget, TimeUse};

pub fn write_diff(out: &mut impl Write, diff: &Diff, extent: Extent) -> io::Result<()> {
    write_paragraph(out, &diff.text)?;
    let sides = Table::of("Totals", [("A", &diff.a), ("B", &diff.b)])
        .text(Always, "SIDE", "", |it| Cell::text(it.0))
        .number(Always, "LENGTH", "", |it| {
            Cell::duration(it.1.end_ns.saturating_sub(it.1.start_ns))
        })
        .number(Always, "DISPATCHES", "", |it| {
            Cell::exact(it.1.dispatches)
                .estimated(it.1.dispatches_estimated)
                .at_least(it.1.dispatches_is_lower_bound)
        })
        .number(Always, "UNTIMED", "", |it| Cell::exact(it.1.untimed))
        .number(Always, "LOST", "", |it| Cell::exact(it.1.lost))
        .number(Always, "KERNELS", "", |it| {
            Cell::duration(it.1.kernel_ns).estimated(it.1.dispatches_estimated)
        })
        .number(Always, "GAPS", "", |it| {
            Cell::duration(it.1.gap_ns).estimated(it.1.dispatches_estimated)
        })
        .number(Always, "STEPS", "", |it| {
            let steps = it.1.steps.as_ref();
            Cell::exact(steps.map(|it| it.count)).at_least(steps.is_some_and(|it| it.estimated))
        })
        .number(Always, "A STEP", "", |it| {
            let steps = it.1.steps.as_ref();
            Cell::duration(steps.map(|it| it.duration.mean_ns))
                .estimated(steps.is_some_and(|it| it.estimated))
        })
        .text(Always, "FILE", "", |it| Cell::text(&it.1.path))
        .or_else("");
    let is_sampled = diff.a.dispatches_estimated || diff.b.dispatches_estimated;
    let title = |rows| format!("{rows}, by time {}", moved(diff));
    let kernels = match diff.by {
        None => changes(
            Table::of(&title("Kernels"), ranked(diff, &diff.kernels)),
            |it| (it.added_ns, it.a, it.b, is_sampled),
        )
        .text(Always, "CODE", "", |it| {
            Cell::or_blank(it.code.map(|code| format!("{code:08x}")))
        })
        .name("KERNEL", |it| Cell::text(&it.name))
        .or_else(""),
        Some(by) => {
            let [rows, heading] = match by {
                Grouping::Site => ["Lines", "LINE"],
                Grouping::Range => ["Ranges", "RANGE"],
                Grouping::Stream => ["Streams", "STREAM"],
            };
            changes(Table::of(&title(rows), ranked(diff, &diff.groups)), |it| {
                (it.added_ns, it.a, it.b, it.estimated)
            })
            .line(heading, |it| Cell::text(&it.name))
            .or_else("")
        }
    };
    write_table(out, &sides, Extent::WHOLE)?;
    write_table(out, &budgets(diff), Extent::WHOLE)?;
    write_table(out, &kernels, extent)?;
    write_table(out, &gaps(diff, extent), extent)
}

/// `of` gives the time added, both sides' totals, and whether those are estimates.
fn changes<T>(
    table: Builder<T>,
    of: impl Fn(&T) -> (Option<i64>, KernelTotals, KernelTotals, bool),
) -> Builder<T> {
    let total = |it: KernelTotals| Cell::duration(it.mean_ns.and(it.total_ns));
    table
        .number(Always, "ADDED", "", |it| {
            Cell::or_unknown(of(it).0.map(signed_duration)).estimated(of(it).3)
        })
        .number(Always, "COUNT A", "", |it| Cell::exact(of(it).1.count))
        .number(Always, "COUNT B", "", |it| Cell::exact(of(it).2.count))
        .number(Always, "MEAN A", "", |it| Cell::duration(of(it).1.mean_ns))
        .number(Always, "MEAN B", "", |it| Cell::duration(of(it).2.mean_ns))
        .number(Always, "TOTAL A", "", |it| total(of(it).1))
        .number(Always, "TOTAL B", "", |it| total(of(it).2))
}

fn moved(diff: &Diff) -> &'static str {
    if diff.speedup > 1.0 { "saved" } else { "added" }
}

/// Takes changes with the most time added first, and puts first those that explain the speed.
fn ranked<'a, T>(diff: &Diff, changes: &'a [T]) -> Vec<&'a T> {
    match diff.speedup > 1.0 {
        true => changes.iter().rev().collect(),
        false => changes.iter().collect(),
    }
}

/// Each use of the time, then each GPU's busy time.
fn budgets(diff: &Diff) -> Table {
    let share = |budget: Option<&TimeBudget>, cause| {
        let part = budget?.parts.iter().find(|part| part.cause == cause);
        Some(part.map_or(0.0, |part| part.share))
    };
    let sides = [&diff.a, &diff.b];
    let uses = TimeUse::ALL.into_iter().map(|cause| {
        (
            use_of_time(cause).to_owned(),
            sides.map(|side| share(side.budget.as_ref(), cause)),
        )
    });
    let gpus = BTreeSet::from_iter(sides.iter().flat_map(|side| &side.per_gpu).map(|it| it.gpu));
    let of_gpus = gpus.iter().filter(|_| gpus.len() > 1).map(|&gpu| {
        let busy = |side: &Side| {
            let here = side.per_gpu.iter().find(|it| it.gpu == gpu)?;
            share(here.budget.as_ref(), TimeUse::Kernels)
        };
        (format!("kernels on GPU {gpu}"), sides.map(busy))
    });
    let rows = uses
        .chain(of_gpus)
        .filter(|row| row.1.iter().any(|&it| it > Some(0.0)));
    Table::of("Time", rows)
        .text(Always, "WENT TO", "", |row| Cell::text(&row.0))
        .number(Always, "A", "", |row| Cell::share(row.1[0]))
        .number(Always, "B", "", |row| Cell::share(row.1[1]))
        .or_else("")
}

fn gaps(diff: &Diff, extent: Extent) -> Table {
    let short = |name: &str| short_name(name, |it| it.len() <= extent.name_width / 2 - 2);
    Table::of(
        &format!("Gaps, by time {}", moved(diff)),
        ranked(diff, &diff.gaps),
    )
    .number(Always, "ADDED", "", |it| {
        Cell::text(signed_duration(it.added_ns)).estimated(it.estimated)
    })
    .number(Always, "TOTAL A", "", |it| {
        Cell::duration(it.a_total_ns).estimated(it.estimated)
    })
    .number(Always, "TOTAL B", "", |it| {
        Cell::duration(it.b_total_ns).estimated(it.estimated)
    })
    .text(Always, "CAUSE", "", |it| Cell::text(use_of_time(it.cause)))
    .line("BETWEEN", |it| {
        Cell::text(format!("{} → {}", short(&it.before), short(&it.after)))
    })
    .or_else("")
}
