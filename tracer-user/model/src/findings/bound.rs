//! Whether the host or the GPU sets a job's pace.

use std::ops::RangeInclusive;

use super::history::{Stretch, is_active};
use super::words::tense;
use crate::snapshot::{Finding, FindingKind, Gpu, Process};
use hsatop_event::text;
use hsatop_event::{GpuIndex, SECOND_NS};

const WINDOW_NS: u64 = 5 * SECOND_NS;
/// A verdict needs this much sampling, or a shorter run that was measured.
const LEAST_SAMPLES: u64 = 20;
const LEAST_SAMPLED_NS: u64 = 9 * SECOND_NS / 10;
const LEAST_MEASURED_NS: u64 = SECOND_NS / 20;
/// The share of intervals with work below which a job comes in bursts, and has no one pace.
const LEAST_ACTIVE: f64 = 0.75;
const LAUNCH_BOUND_BELOW: f64 = 0.5;
const GPU_BOUND_FROM: f64 = 0.8;
/// A process that submits less than this is waiting for something other than its own launches.
const LEAST_LAUNCHES_PER_SECOND: f64 = 200.0;
const LONG_WAIT_NS: u64 = 1_000_000;

struct Load {
    busy: f64,
    is_estimate: bool,
    per_second: f64,
    /// `kernel` or `packet`.
    unit: &'static str,
}

pub(super) fn assess(process: &Process, gpus: &[Gpu]) -> Option<Finding> {
    let load = whole_run(process).or_else(|| lately(process, gpus))?;
    let (is, keep) = (tense(process, "is", "was"), tense(process, "keep", "kept"));
    let about = if load.is_estimate {
        "an estimated "
    } else {
        ""
    };
    let (busy, rate) = (text::percent(load.busy), text::count(load.per_second));
    let evidence = format!(
        "its kernels {keep} the GPU busy {about}{busy} of the time, at {rate} {}s a second",
        load.unit
    );
    if load.busy >= GPU_BOUND_FROM {
        return Some(FindingKind::GpuBound.saying(format!("It {is} GPU-bound: {evidence}.")));
    }
    let is_starved =
        load.busy < LAUNCH_BOUND_BELOW && (load.is_estimate || !is_kept_waiting(process));
    let text = format!("It {is} launch-bound: {evidence}{}.", own_cost(process));
    (is_starved && load.per_second >= LEAST_LAUNCHES_PER_SECOND)
        .then(|| FindingKind::LaunchBound.saying(text))
}

/// A clause on hsatop's own cost, which can itself make a job launch-bound; or empty.
fn own_cost(process: &Process) -> String {
    match Stretch::last(process, WINDOW_NS).mean(|rates| rates.overhead) {
        Some(cost @ 0.001..) => format!(
            ", and hsatop adds about {} to its time",
            text::percent(cost)
        ),
        _ => String::new(),
    }
}

/// Whether its kernels are submitted in time, and wait far longer than a free GPU makes them.
fn is_kept_waiting(process: &Process) -> bool {
    process.gpu_time.as_ref().is_some_and(|time| {
        time.queued_ns > time.starved_ns
            && time
                .submit_to_start
                .is_some_and(|waits| waits.p50_ns > LONG_WAIT_NS)
    })
}

/// How busy its GPUs together were by their own account, if each gave one.
fn device_busy(process: &Process, gpus: &[Gpu], during_ns: RangeInclusive<u64>) -> Option<f64> {
    let mean = |index: &GpuIndex| {
        let history = &gpus.iter().find(|gpu| gpu.info.index == *index)?.history;
        let moments = history
            .iter()
            .filter(|moment| during_ns.contains(&moment.time_ns));
        let readings: Vec<_> = moments
            .filter_map(|moment| moment.busy_percent)
            .map(f64::from)
            .collect();
        (!readings.is_empty()).then(|| readings.iter().sum::<f64>() / readings.len() as f64 / 100.0)
    };
    // Some GPUs read 0 whatever they do.
    process
        .gpus
        .iter()
        .map(mean)
        .sum::<Option<f64>>()
        .filter(|&busy| busy > 0.0)
}

/// The load from the first kernel to the last, for an attach that is over or has only just begun.
fn whole_run(process: &Process) -> Option<Load> {
    let time = process.gpu_time.as_ref()?;
    let (dispatches, span_ns) = (process.dispatches?, time.span_ns);
    // A filter, a pause or a loss leaves kernels out, and the GPU would look idle.
    let missed = process.untimed?.saturating_add(process.lost?);
    let saw_all = !time.filtered && missed <= dispatches / 20 && span_ns <= time.observed_ns;
    let is_short = time.observed_ns < 2 * LEAST_SAMPLED_NS && span_ns >= time.observed_ns / 2;
    let applies = (process.ended_ns.is_some() || is_short) && span_ns >= LEAST_MEASURED_NS;
    (saw_all && applies).then_some(Load {
        busy: process.busy_ns? as f64 / span_ns as f64,
        is_estimate: false,
        per_second: dispatches as f64 * 1e9 / span_ns as f64,
        unit: "kernel",
    })
}

/// The mean time between two samples of its queues, which grows with the number of processes.
fn sample_period_ns(process: &Process) -> Option<u64> {
    let commonest = process.sampled_kernels.first()?;
    commonest.estimated_ns.checked_div(commonest.samples)
}

fn lately(process: &Process, gpus: &[Gpu]) -> Option<Load> {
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
    let active = stretch.mean(|rates| Some(f64::from(is_active(rates))))?;
    if length_ns < LEAST_SAMPLED_NS || stands_still || active < LEAST_ACTIVE {
        return None;
    }
    let is_estimate = stretch.any(|rates| rates.busy_estimated);
    if is_estimate && length_ns / LEAST_SAMPLES < sample_period_ns(process).unwrap_or(0) {
        return None;
    }
    let kernels = stretch
        .mean(|rates| rates.dispatches_per_second)
        .filter(|_| !is_estimate);
    // A kernel also stands at the head while it waits to start. The GPU's own figure lags and
    // is coarse, so it corrects only an estimate that is far above it.
    let busy = stretch.mean(|rates| rates.busy)?;
    let end_ns = history[last].time_ns;
    let ceiling = device_busy(process, gpus, end_ns - length_ns + 1..=end_ns);
    Some(Load {
        busy: ceiling
            .filter(|&ceiling| is_estimate && busy > 2.0 * ceiling)
            .unwrap_or(busy),
        is_estimate,
        per_second: kernels.or(packets)?,
        unit: if kernels.is_some() {
            "kernel"
        } else {
            "packet"
        },
    })
}
