//! GPU time by line, by HIP stream and by roctx range.

use super::{none_from_inside, ratio};
use crate::table::{Cell, Need::*, Table, row_id};
use hsatop_event::UNNAMED_RANGE;
use hsatop_event::text::short_name;
use hsatop_model::groups::Grouping;
use hsatop_model::snapshot::Process;

const KERNEL_NAME_CHARS: usize = 40;

pub fn table(process: &Process, by: Grouping) -> Table {
    match by {
        Grouping::Site => lines(process),
        Grouping::Range => ranges(process),
        Grouping::Stream => streams(process),
    }
}

/// Without rows if no launch has a stack.
pub fn lines(process: &Process) -> Table {
    let mut lines = Vec::new();
    if Grouping::Site.applies_to(process) {
        lines = Grouping::Site.groups(process);
    }
    let all_ns = super::kernels::all_kernels_ns(process);
    let fits = |name: &str| name.chars().count() <= KERNEL_NAME_CHARS;
    Table::of("Lines", lines)
        .id(|it| row_id(&it.name))
        .number(Always, "SHARE", "of the time of all kernels", |it| {
            Cell::share(ratio(it.total_ns, all_ns)).estimated(it.estimated)
        })
        .number(High, "TOTAL", "time on the GPU", |it| {
            Cell::duration(it.total_ns).estimated(it.estimated)
        })
        .number(High, "KERNELS", "", |it| {
            Cell::exact(it.dispatches).estimated(it.estimated)
        })
        .number(
            Medium,
            "BLOCKED",
            "its long waits for the GPU",
            |it| match it.blocked_ns {
                0 => Cell::blank(),
                ns => Cell::duration(ns),
            },
        )
        .text(Low, "LONGEST KERNEL", "", |it| {
            Cell::or_blank(it.kernel.as_ref().map(|name| short_name(name, fits)))
        })
        .line("LINE", |it| Cell::text(&it.name))
        .or_else(none_from_inside(process, "No launch has had a stack."))
}

pub fn streams(process: &Process) -> Table {
    let is_sampled = process.dispatches_estimated;
    Table::of("Streams", &process.streams)
        .id(|it| row_id((it.stream, it.gpu)))
        .number(Always, "STREAM", "1 is HIP's default stream", |it| {
            it.stream
                .map_or_else(|| Cell::text("others"), |it| Cell::id(it.get()))
        })
        .number(High, "GPU", "", |it| Cell::id(it.gpu))
        .number(Always, "KERNELS", "", |it| {
            Cell::exact(it.dispatches).estimated(is_sampled)
        })
        .number(Always, "TOTAL", "time on the GPU", |it| {
            Cell::duration(it.total_ns).estimated(is_sampled)
        })
        .number(Low, "UNTIMED", "", |it| {
            Cell::exact(it.untimed).estimated(is_sampled)
        })
        .or_else("No kernel has had a stream.")
}

pub fn ranges(process: &Process) -> Table {
    let is_sampled = process.dispatches_estimated;
    Table::of("Ranges", &process.ranges)
        .id(|it| row_id(&it.name))
        .number(Always, "COUNT", "those that have ended", |it| {
            Cell::exact(it.count)
        })
        .number(
            High,
            "ON HOST",
            "time from their beginnings to their ends",
            |it| Cell::duration(it.host_ns),
        )
        .number(
            High,
            "KERNELS",
            "launched with it as the innermost range",
            |it| Cell::exact(it.dispatches).estimated(is_sampled),
        )
        .number(Always, "ON GPU", "those kernels' time on the GPU", |it| {
            Cell::duration(it.total_ns).estimated(is_sampled)
        })
        .name("RANGE", |it| {
            Cell::text(it.name.as_deref().unwrap_or(UNNAMED_RANGE))
        })
        .or_else("No range has been seen.")
}
