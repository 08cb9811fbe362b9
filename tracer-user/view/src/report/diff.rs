//! A diff in words and tables.

use std::io::{self, Write};

use crate::table::{Cell, Need::Always, Table};
use crate::text::{Extent, write_table};
use hsatop_event::text::{printable, signed_duration};
use hsatop_model::diff::Diff;

pub fn write_diff(out: &mut impl Write, diff: &Diff, extent: Extent) -> io::Result<()> {
    writeln!(out, "{}", printable(&diff.text))?;
    let sides = Table::of("Totals", [("A", &diff.a), ("B", &diff.b)])
        .text(Always, "SIDE", "", |it| Cell::text(it.0))
        .number(Always, "LENGTH", "", |it| {
            Cell::duration(it.1.end_ns.saturating_sub(it.1.start_ns))
        })
        .number(Always, "DISPATCHES", "", |it| {
            Cell::exact(it.1.dispatches).at_least(it.1.dispatches_is_lower_bound)
        })
        .number(Always, "UNTIMED", "", |it| Cell::exact(it.1.untimed))
        .number(Always, "LOST", "", |it| Cell::exact(it.1.lost))
        .number(Always, "KERNELS", "", |it| Cell::duration(it.1.kernel_ns))
        .number(Always, "GAPS", "", |it| Cell::duration(it.1.gap_ns))
        .text(Always, "FILE", "", |it| Cell::text(&it.1.path))
        .or_else("");
    let kernels = Table::of("Kernels, by time added", &diff.kernels)
        .number(Always, "ADDED", "", |it| {
            Cell::text(signed_duration(it.added_ns))
        })
        .number(Always, "COUNT A", "", |it| Cell::exact(it.a.count))
        .number(Always, "COUNT B", "", |it| Cell::exact(it.b.count))
        .number(Always, "MEAN A", "", |it| Cell::duration(it.a.mean_ns))
        .number(Always, "MEAN B", "", |it| Cell::duration(it.b.mean_ns))
        .number(Always, "TOTAL A", "", |it| {
            Cell::duration(it.a.mean_ns.and(Some(it.a.total_ns)))
        })
        .number(Always, "TOTAL B", "", |it| {
            Cell::duration(it.b.mean_ns.and(Some(it.b.total_ns)))
        })
        .name("KERNEL", |it| Cell::text(&it.name))
        .or_else("");
    write_table(out, &sides, Extent::WHOLE)?;
    write_table(out, &kernels, extent)
}
