//! GPU time by HIP stream and by roctx range.

use crate::table::{Cell, Need::*, Table, row_id};
use hsatop_event::UNNAMED_RANGE;
use hsatop_model::snapshot::Process;

pub fn streams(process: &Process) -> Table {
    Table::of("Streams", &process.streams)
        .id(|it| row_id((it.stream, it.gpu)))
        .number(Always, "STREAM", "1 is HIP's default stream", |it| {
            it.stream
                .map_or_else(|| Cell::text("others"), |it| Cell::id(it.get()))
        })
        .number(High, "GPU", "", |it| Cell::id(it.gpu))
        .number(Always, "KERNELS", "", |it| Cell::exact(it.dispatches))
        .number(Always, "TOTAL", "time on the GPU", |it| {
            Cell::duration(it.total_ns)
        })
        .number(Low, "UNTIMED", "", |it| Cell::exact(it.untimed))
        .or_else("No kernel has had a stream.")
}

pub fn ranges(process: &Process) -> Table {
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
            |it| Cell::exact(it.dispatches),
        )
        .number(Always, "ON GPU", "those kernels' time on the GPU", |it| {
            Cell::duration(it.total_ns)
        })
        .name("RANGE", |it| {
            Cell::text(it.name.as_deref().unwrap_or(UNNAMED_RANGE))
        })
        .or_else("No range has been seen.")
}
