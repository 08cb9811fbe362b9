//! Memory: the driver's totals, kept apart from what was traced.

use std::cmp::Reverse;

use super::{age, processes};
use crate::table::{Cell, Need::*, Table, Tone, row_id};
use hsatop_event::text;
use hsatop_model::lines;
use hsatop_model::snapshot::{AllocationGroup, FindingKind, Process, Snapshot};

pub fn growth(process: &Process) -> Cell {
    let growth = process
        .memory
        .growth_bytes_per_minute
        .map(|bytes| bytes as f64);
    Cell::number(growth, 10, |bytes| {
        let sign = if bytes < 0.0 {
            "-"
        } else if bytes > 0.0 {
            "+"
        } else {
            ""
        };
        format!("{sign}{}", text::bytes(bytes.abs() as u64))
    })
}

/// Blank unless the virtual-memory calls are in use.
fn virtual_bytes(bytes: Option<u64>) -> Cell {
    bytes
        .filter(|&bytes| bytes > 0)
        .map_or_else(Cell::blank, Cell::bytes)
}

/// The fastest growing first.
pub fn by_process(listed: &[&Process]) -> Table {
    let mut listed = listed.to_vec();
    listed.sort_by_key(|p| {
        (
            p.ended_ns.is_some(),
            Reverse(p.memory.growth_bytes_per_minute),
        )
    });
    let by_driver = |p: &Process, pick: fn(&hsatop_event::GpuUse) -> Option<u64>| {
        Cell::bytes(super::known_sum(p.driver.iter().map(pick)))
    };
    processes::each("Memory of each process", &listed)
        .number(
            Always,
            "GROWTH/min",
            "the trend over the last minute",
            |p| match p
                .findings
                .iter()
                .any(|finding| finding.kind == FindingKind::Leak && !finding.past)
            {
                true => growth(p).tone(Tone::Alarm),
                false => growth(p),
            },
        )
        .number(High, "VRAM", "by the driver", |p| {
            by_driver(p, |used| used.vram_bytes)
        })
        .number(
            High,
            "GTT",
            "system memory mapped for the GPU, by the driver",
            |p| by_driver(p, |used| used.gtt_bytes),
        )
        .number(
            Always,
            "TRACED",
            "allocated since watching began, and not freed",
            |p| Cell::bytes(p.live_bytes),
        )
        .number(
            Medium,
            "UNTRACED",
            "older than watching, the runtime's own, or not yet given back",
            |p| Cell::bytes(p.memory.untraced_bytes),
        )
        .number(Low, "PEAK", "of what was traced", |p| {
            Cell::bytes(p.memory.peak_bytes)
        })
        .number(Low, "ALLOCS", "live and traced", |p| {
            Cell::exact(p.memory.live_allocations)
        })
        .number(
            Low,
            "RESERVED",
            "addresses, by the virtual-memory calls",
            |p| virtual_bytes(p.memory.reserved_bytes),
        )
        .number(Low, "MAPPED", "by the virtual-memory calls", |p| {
            virtual_bytes(p.memory.mapped_bytes)
        })
        .number(Low, "HOST RSS", "", |p| Cell::bytes(p.rss_bytes))
        .name("COMMAND", |p| Cell::text(&p.identity.comm))
        .or_else("No process.")
}

pub fn totals(process: &Process) -> Table {
    let memory = &process.memory;
    let parts = [
        (memory.driver_bytes, "by the driver"),
        (process.live_bytes, "traced"),
        (memory.untraced_bytes, "older or ROCm's own"),
    ];
    let known = parts
        .iter()
        .filter_map(|&(bytes, what)| Some(format!("{} {what}", text::bytes(bytes?))));
    let is_virtual = memory.reserved_bytes > Some(0) || memory.mapped_bytes > Some(0);
    let (reserved, mapped) = (
        Cell::bytes(memory.reserved_bytes),
        Cell::bytes(memory.mapped_bytes),
    );
    let by_virtual_calls = is_virtual.then(|| format!("{reserved} reserved, {mapped} mapped"));
    let facts = [
        ("In use", Cell::list(known, ", ")),
        ("Virtual", Cell::or_blank(by_virtual_calls)),
        (
            "Note",
            Cell::text("A framework's cache hides tensors: only its blocks are seen."),
        ),
    ];
    Table::facts("Totals", facts)
}

/// From the first frame outside HIP, whose own are the same for every caller.
fn caller(stack: &[String]) -> Cell {
    let first = stack
        .iter()
        .position(|frame| !frame.contains("libamdhip64"));
    match &stack[first.unwrap_or(0)..] {
        [] => Cell::unknown(),
        frames => Cell::list(frames, " ← "),
    }
}

pub fn allocations(snapshot: &Snapshot, process: &Process) -> Table {
    let frames = |group: &AllocationGroup| {
        let site = process.site(group.from.site)?;
        Some(&*site.frames).filter(|frames| !frames.is_empty())
    };
    let mut title = "Live allocations made since watching began".to_owned();
    if process.memory.more_groups > 0 {
        title += &format!(", without the {} smallest rows", process.memory.more_groups);
    }
    Table::of(&title, process.memory.groups.iter())
        .id(|group| {
            row_id((
                &group.pool,
                group.gpu,
                group.each_bytes,
                group.from.site.ok_or(&group.stack),
            ))
        })
        .number(Always, "TOTAL", "", |group| {
            Cell::bytes(group.total_bytes())
        })
        .number(Always, "COUNT", "", |group| Cell::exact(group.count))
        .number(Always, "EACH", "", |group| Cell::bytes(group.each_bytes))
        .number(High, "OLDEST", "its age", |group| {
            age(snapshot, group.oldest_ns)
        })
        .number(Medium, "NEWEST", "its age", |group| {
            age(snapshot, group.newest_ns)
        })
        .number(Low, "GPU", "", |group| {
            group.gpu.map_or_else(Cell::blank, Cell::id)
        })
        .text(Medium, "POOL", "", |group| {
            Cell::or_unknown(group.pool.as_deref())
        })
        .line("CALLER", |group| match frames(group) {
            Some(frames) => Cell::list(lines::from_the_users_line(frames), " ← "),
            None => caller(&group.stack),
        })
        .detail("WHOLE STACK", |group| match frames(group) {
            Some(frames) => Cell::list(
                Vec::from_iter(frames.iter().map(ToString::to_string)),
                " ← ",
            ),
            None => Cell::list(&*group.stack, " ← "),
        })
        .or_else(match process.live_bytes {
            Some(_) => "None.",
            None => "Allocations are not traced here.",
        })
}
