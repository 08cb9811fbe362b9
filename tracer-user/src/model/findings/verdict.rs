//! Whether the host or the GPU sets a job's pace.

use super::recent::{Stretch, is_active};
use super::words::tense;
use crate::clock::SECOND_NS;
use crate::snapshot::{Finding, FindingKind, Process};
use crate::text;

const WINDOW_NS: u64 = 5 * SECOND_NS;
/// A verdict needs about a hundred samples, or a shorter run that was measured.
const LEAST_SAMPLED_NS: u64 = 9 * SECOND_NS / 10;
const LEAST_MEASURED_NS: u64 = SECOND_NS / 20;
const LAUNCH_BOUND_BELOW: f64 = 0.5;
const GPU_BOUND_FROM: f64 = 0.8;
/// A process that submits less than this is waiting for something other than its own launches.
const LEAST_LAUNCHES_PER_SECOND: f64 = 200.0;

struct Load {
    busy: f64,
    is_estimate: bool,
    per_second: f64,
    /// `kernel` or `packet`.
    unit: &'static str,
}

pub(super) fn assess(process: &Process) -> Option<Finding> {
    let load = whole_run(process).or_else(|| lately(process))?;
    let is = tense(process, "is", "was");
    let about = if load.is_estimate {
        "an estimated "
    } else {
        ""
    };
    let busy = format!(
        "its kernels keep the GPU busy {about}{} of the time",
        text::percent(load.busy)
    );
    let busy = if process.ended_ns.is_none() {
        busy
    } else {
        busy.replace("keep", "kept")
    };
    let rate = format!(
        "at {} {}s a second",
        text::count(load.per_second),
        load.unit
    );
    if load.busy >= GPU_BOUND_FROM {
        let text = format!("It {is} GPU-bound: {busy}, {rate}.");
        return Some(FindingKind::GpuBound.saying(text));
    }
    // With work waiting to start, it is the GPU that holds the job up, for another's sake.
    let is_kept_waiting = !load.is_estimate
        && process
            .gpu_time
            .as_ref()
            .is_some_and(|time| time.queued_ns > time.starved_ns && waits_long(process));
    if load.busy >= LAUNCH_BOUND_BELOW
        || load.per_second < LEAST_LAUNCHES_PER_SECOND
        || is_kept_waiting
    {
        return None;
    }
    let cost = Stretch::last(process, WINDOW_NS)
        .mean(|rates| rates.overhead)
        .filter(|&cost| cost >= 0.001);
    let cost = cost.map(|cost| {
        format!(
            ", and hsatop adds about {} to its time",
            text::percent(cost)
        )
    });
    let text = format!(
        "It {is} launch-bound: {busy}, {rate}{}.",
        cost.unwrap_or_default()
    );
    Some(FindingKind::LaunchBound.saying(text))
}

/// Far longer than a GPU that is free takes to start a kernel.
fn waits_long(process: &Process) -> bool {
    let waits = process
        .gpu_time
        .as_ref()
        .and_then(|time| time.submit_to_start);
    waits.is_some_and(|waits| waits.p50_ns > 1_000_000)
}

/// Of an attached process that has ended: from its first kernel to its last.
fn whole_run(process: &Process) -> Option<Load> {
    let span_ns = process.gpu_time.as_ref()?.span_ns;
    let timed = process.dispatches?.saturating_sub(process.untimed?);
    // A capture window or a filter leaves kernels out, and the GPU would look idle.
    let saw_all = !process
        .history
        .iter()
        .any(|moment| moment.rates.busy_estimated && is_active(&moment.rates))
        && timed as f64 >= 0.9 * process.packets? as f64;
    (process.ended_ns.is_some() && saw_all && span_ns >= LEAST_MEASURED_NS).then_some(Load {
        busy: process.busy_ns? as f64 / span_ns as f64,
        is_estimate: false,
        per_second: process.dispatches? as f64 * 1e9 / span_ns as f64,
        unit: "kernel",
    })
}

fn lately(process: &Process) -> Option<Load> {
    let history = &process.history[..];
    // The start-up before the first work says nothing of the pace, nor does a job's wind-down.
    let first = history.iter().position(|moment| is_active(&moment.rates))?;
    let last = history
        .iter()
        .rposition(|moment| is_active(&moment.rates))?;
    if process.ended_ns.is_none() && last + 1 != history.len() {
        return None;
    }
    let start_ns = if first == 0 && !process.coverage.from_start {
        process.first_seen_ns
    } else {
        history[first].time_ns
    };
    let length_ns = history[last]
        .time_ns
        .saturating_sub(start_ns)
        .min(WINDOW_NS);
    let stretch = Stretch::ending(process, &history[..=last], length_ns);
    let packets = stretch.mean(|rates| rates.packets_per_second);
    // One kernel that has not ended may be a long one or a hung one.
    let stands_still = process
        .queues
        .iter()
        .any(|queue| queue.state.stalled_ns >= length_ns / 2);
    if length_ns < LEAST_SAMPLED_NS || stands_still {
        return None;
    }
    let is_estimate = stretch.any(|rates| rates.busy_estimated);
    let kernels = stretch
        .mean(|rates| rates.dispatches_per_second)
        .filter(|_| !is_estimate);
    Some(Load {
        busy: stretch.mean(|rates| rates.busy)?,
        is_estimate,
        per_second: kernels.or(packets)?,
        unit: if kernels.is_some() {
            "kernel"
        } else {
            "packet"
        },
    })
}
