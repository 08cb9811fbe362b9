//! The pace of an attached process, from the times of its kernels and copies.

use std::cmp::Reverse;

use super::{Busy, LEAST_LAUNCHES_PER_SECOND, STARVED_BELOW, saying};
use crate::findings::Period;
use crate::findings::history::is_active;
use crate::findings::words::{self, tense};
use crate::snapshot::{Finding, FindingKind, MeasuredLoad, Process, TimeUse};
use hsatop_event::{SECOND_NS, text};

const LEAST_MEASURED_NS: u64 = SECOND_NS / 20;
/// Copies set the pace if they have this share of the time, and nothing else has more.
const LEAST_COPYING: f64 = 0.25;
/// Fewer long gaps are a start-up or a break, and no pace.
const LEAST_PAUSES: u64 = 3;
/// Kernels that wait longer than this to start were launched in good time.
const LONG_WAIT_NS: u64 = 1_000_000;

/// The load, and the words for its time. `None` if the process is better judged from outside.
pub(super) fn load(process: &Process, period: Period) -> Option<(&MeasuredLoad, String)> {
    let [whole, lately] = process.loads.as_ref()?;
    let is_over = period == Period::Whole || process.ended_ns.is_some();
    let is_at_work = (process.history.last())
        .is_none_or(|moment| is_active(&moment.rates) || moment.queueing.copies > 0);
    let (load, during) = match is_over || whole == lately {
        true => (whole, text::duration(whole.span_ns())),
        false => (
            lately,
            format!("the last {}", text::duration(lately.span_ns())),
        ),
    };
    let is_current = is_over || process.attached && !process.paused && is_at_work;
    (is_current && load.span_ns() >= LEAST_MEASURED_NS).then_some((load, during))
}

pub(super) fn verdict(process: &Process, load: &MeasuredLoad, during: &str) -> Option<Finding> {
    let share = |ns: u64| ns as f64 / load.span_ns() as f64;
    let by_gpu = load.busy_ns_by_gpu.iter().filter(|it| it.1 > 0);
    let mut busy = Busy {
        on_any_gpu: load.share(TimeUse::Kernels),
        by_gpu: by_gpu.map(|&(gpu, ns)| (gpu, share(ns))).collect(),
    };
    busy.by_gpu.sort_by_key(|it| it.0);
    let kernels = format!(
        "its kernels {} {} of {during}",
        tense(process, "keep", "kept"),
        busy.in_words("")
    );
    let per_second = share(load.kernels) * SECOND_NS as f64;
    let at_rate = format!("{kernels}, at {} kernels a second", text::count(per_second));
    if let Some(kind) = busy.kind() {
        return Some(saying(kind, process, &at_rate));
    }

    let (copying, paused) = (load.share(TimeUse::Copy), share(load.paused_ns));
    let unsubmitted = load.share(TimeUse::NothingSubmitted);
    let waiting = 1.0 - busy.on_any_gpu - copying - unsubmitted;
    let is_kept_waiting = (process.gpu_time.as_ref())
        .and_then(|time| time.submit_to_start)
        .is_some_and(|waits| waits.p50_ns > LONG_WAIT_NS);
    let launching = unsubmitted - paused + if is_kept_waiting { 0.0 } else { waiting };
    let largest = share(load.used_ns.into_iter().max().unwrap_or(0));
    if copying >= largest.max(LEAST_COPYING) {
        let take = tense(process, "take", "took");
        let copies = format!(
            "copies {take} {} ({})",
            text::percent(copying),
            copies(process)
        );
        return Some(saying(
            FindingKind::CopyBound,
            process,
            &format!("{kernels}, and {copies}"),
        ));
    }
    if busy.on_any_gpu >= STARVED_BELOW || is_kept_waiting && waiting > unsubmitted {
        return None;
    }
    if paused > launching {
        let evidence = format!(
            "{kernels}, and for {} the host {} nothing, in {} pauses of {} on average",
            text::percent(paused),
            tense(process, "submits", "submitted"),
            load.pauses,
            text::duration(load.paused_ns.checked_div(load.pauses)?),
        );
        return (load.pauses >= LEAST_PAUSES)
            .then(|| saying(FindingKind::HostBound, process, &evidence));
    }
    (per_second >= LEAST_LAUNCHES_PER_SECOND)
        .then(|| saying(FindingKind::LaunchBound, process, &at_rate))
}

/// The directions that take most time, each with its mean size and its rate.
fn copies(process: &Process) -> String {
    let mut copies: Vec<_> = process.copies.iter().collect();
    copies.sort_by_key(|it| Reverse(it.total_ns));
    let least_ns = copies.first().and_then(|it| it.total_ns).map(|ns| ns / 10);
    let notable = copies.iter().filter(|it| it.total_ns >= least_ns);
    words::list(notable.filter_map(|it| {
        Some(format!(
            "{} {} at {}/s",
            text::bytes(it.bytes.checked_div(it.count)?),
            text::in_words(it.direction),
            text::bytes(it.bytes_per_second? as u64),
        ))
    }))
}
