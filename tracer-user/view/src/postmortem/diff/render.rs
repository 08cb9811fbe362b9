//! A diff in words and tables.

use std::io::{self, Write};

use super::{Diff, Growth, Side};
use crate::table::{Cell, Need::Always, Table};
use crate::text::{Extent, write_table};
use hsatop_event::text::{self, printable};

impl Diff {
    pub(super) fn summary(&self) -> String {
        let lead = match self.grew {
            Growth::Kernels => "The kernels grew",
            Growth::Gaps => "The gaps between kernels grew",
            Growth::Both => "Both the kernels and the gaps between them grew",
            Growth::Neither => "Neither the kernels nor the gaps between them grew notably",
        };
        let (kernels, gaps) = (signed(self.kernels_added_ns), signed(self.gaps_added_ns));
        let mut summary = format!("{lead}: kernels {kernels}, gaps {gaps}.");
        if let (Growth::Kernels | Growth::Both, Some(worst)) = (self.grew, self.kernels.first()) {
            summary += &format!(
                " Most was added by {} ({}).",
                worst.name,
                signed(worst.added_ns)
            );
        }
        if let Growth::Gaps | Growth::Both = self.grew {
            let added =
                |of: fn(&Side) -> u64| of(&self.b) as f64 - of(&self.a) as f64 * self.work_ratio;
            summary += match added(|side| side.starved_ns) >= added(|side| side.queued_ns) {
                true => " In most of the added gap nothing had been submitted.",
                false => " In most of the added gap a submitted kernel was waiting to start.",
            };
        }
        if self.work_ratio != 1.0 {
            summary += &format!(
                " B did {:.3} times the work of A, and is compared with A scaled to that.",
                self.work_ratio
            );
        }
        let shared_ns =
            (self.a.end_ns.min(self.b.end_ns)).saturating_sub(self.a.start_ns.max(self.b.start_ns));
        if self.a.path == self.b.path && shared_ns > 0 {
            summary += &format!(
                " A and B overlap for {} of one recording, which hides a change: narrow the windows.",
                text::duration(shared_ns)
            );
        }
        let is_partial = |side: &Side| side.filtered || side.dispatches_is_lower_bound;
        if is_partial(&self.a) || is_partial(&self.b) {
            summary += " Some dispatches were lost or left out, so gaps need not be idle time.";
        }
        summary
    }

    pub fn write(&self, out: &mut impl Write, extent: Extent) -> io::Result<()> {
        writeln!(out, "{}", printable(&self.text))?;
        let sides = Table::of("Totals", [("A", &self.a), ("B", &self.b)])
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
        let kernels = Table::of("Kernels, by time added", &self.kernels)
            .number(Always, "ADDED", "", |it| Cell::text(signed(it.added_ns)))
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
}

fn signed(ns: i64) -> String {
    format!(
        "{}{}",
        if ns < 0 { '-' } else { '+' },
        text::duration(ns.unsigned_abs())
    )
}
