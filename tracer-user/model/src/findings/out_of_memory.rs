//! An allocation for which there was no room.

use super::words;
use crate::snapshot::{Finding, FindingKind, OutOfMemory, Process};
use hsatop_event::{Exit, SECOND_NS, VramHolder, text};

/// A program that runs on for this long after a refusal has dealt with it.
const HANDLED_AFTER_NS: u64 = 60 * SECOND_NS;
/// The driver itself holds some hundreds of MiB.
const LEAST_UNOWNED_BYTES: u64 = 1 << 30;

/// A framework that is refused frees its cache and asks again, so this is no alarm by itself.
pub(super) fn assess(process: &Process, now_ns: u64) -> Option<Finding> {
    let shortage = lately(process, now_ns).filter(|_| process.exit != Some(Exit::Code(0)))?;
    let since = if shortage.recovered {
        " It has since been given memory."
    } else {
        ""
    };
    let line = crate::lines::line_of(process, shortage.refused.from);
    let asked = (line.as_deref()).map(|line| format!(" It asked at {}.", words::name(line)));
    let text = format!(
        "It {}.{}{since}",
        refusal(shortage),
        asked.unwrap_or_default()
    );
    Some(Finding {
        past: process.ended_ns.is_some(),
        ..FindingKind::OutOfMemory.saying(text).at(line)
    })
}

fn lately(process: &Process, now_ns: u64) -> Option<&OutOfMemory> {
    let end_ns = process.ended_ns.unwrap_or(now_ns);
    (process.out_of_memory.as_ref())
        .filter(|it| end_ns.saturating_sub(it.time_ns) <= HANDLED_AFTER_NS)
}

/// Whether the process gave up, or crashed, soon after a refusal that it did not get over.
pub fn is_cause_of_end(process: &Process) -> bool {
    let has_failed = matches!(
        process.exit,
        Some(Exit::Code(1..) | Exit::Signal(libc::SIGABRT | libc::SIGSEGV))
    );
    has_failed && lately(process, 0).is_some_and(|it| !it.recovered)
}

/// What follows the process's name.
pub fn refusal(shortage: &OutOfMemory) -> String {
    let refused = &shortage.refused;
    let memory = match (refused.gpu, &refused.pool) {
        (None, Some(pool)) if pool.starts_with("host") => "pinned host memory",
        _ => "GPU memory",
    };
    let of_all = shortage
        .vram_total_bytes
        .map(|bytes| format!(" of {}", text::bytes(bytes)));
    let held = (shortage.held_bytes).map(|bytes| {
        format!(
            "it held {}{}",
            text::bytes(bytes),
            of_all.unwrap_or_default()
        )
    });
    let holder = |it: &VramHolder| match (it.pid, &it.comm) {
        (Some(pid), Some(comm)) => format!("process {pid} ({comm}) held {}", text::bytes(it.bytes)),
        _ => format!("another process held {}", text::bytes(it.bytes)),
    };
    let unowned = (shortage
        .vram_unowned_bytes
        .filter(|&it| it >= LEAST_UNOWNED_BYTES))
    .map(|bytes| format!("{} was in use with no owner", text::bytes(bytes)));
    let holders = held.into_iter().chain(shortage.others.iter().map(holder));
    let holders = words::list(holders.chain(unowned));
    format!(
        "ran out of {memory}: it was refused {}{}{}{holders}",
        text::bytes(refused.bytes),
        words::on_gpu(refused.gpu),
        if holders.is_empty() { "" } else { ", while " },
    )
}
