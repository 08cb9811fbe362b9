//! What is amiss on the host's side of a process.

use super::history::has_been_idle;
use super::words;
use crate::snapshot::{Finding, FindingKind, Process};
use hsatop_event::text;
use hsatop_event::{SECOND_NS, ThreadState};

const SPINNING_NS: u64 = 2 * SECOND_NS;

pub(super) fn two_runtimes(process: &Process) -> Option<Finding> {
    let paths = process
        .runtimes
        .iter()
        .map(|runtime| words::name(&runtime.path).into_owned());
    (paths.len() > 1).then(|| {
        FindingKind::TwoRuntimes.saying(format!(
            "{} copies of the HSA runtime are loaded, and they share no queue, signal or memory: {}.",
            paths.len(),
            words::list(paths)
        ))
    })
}

/// A thread that burns a core inside the runtime, with no work on a GPU to wait for.
pub(super) fn spinning(process: &Process) -> Option<Finding> {
    let is_in_runtime = |thread: &ThreadState| {
        thread.in_runtime == Some(true) || process.waits.iter().any(|wait| wait.tid == thread.tid)
    };
    let spins = |thread: &&ThreadState| {
        thread.activity == ThreadState::RUNNING
            && thread.unchanged_ns >= SPINNING_NS
            && is_in_runtime(thread)
    };
    let thread = process
        .threads
        .iter()
        .filter(spins)
        .max_by_key(|thread| thread.unchanged_ns)?;
    (process.ended_ns.is_none() && has_been_idle(process, SPINNING_NS)).then_some(())?;
    Some(FindingKind::Spinning.saying(format!(
        "Thread {} ({}) has been spinning inside the runtime for at least {}, at {} of a core, while all its queues are empty.",
        thread.tid,
        thread.comm,
        text::duration(thread.unchanged_ns),
        text::percent(thread.cpu?)
    )))
}
