//! The pace of a process that is only watched, from samples of its queues.
//!
//! A kernel stands at the head of its queue both while it runs and while it waits to start, so
//! these figures are upper bounds. A verdict is given only where that makes no difference.

use super::{Busy, LEAST_LAUNCHES_PER_SECOND, STARVED_BELOW, WINDOW_NS, saying};
use crate::findings::history::{Stretch, is_active};
use crate::findings::words::tense;
use crate::snapshot::{Finding, FindingKind, HistoryPoint, Process, Queueing, Snapshot};
use hsatop_event::{GpuIndex, SECOND_NS, text};

/// Copies set the pace if the host or a barrier waits for this share of the time, with no kernel.
const COPY_BOUND_FROM: f64 = 0.4;
/// A verdict needs this much sampling.
const LEAST_SAMPLES: u64 = 20;
const LEAST_SAMPLED_NS: u64 = 9 * SECOND_NS / 10;
/// The share of intervals with work below which a job comes in bursts, and has no one pace.
const LEAST_ACTIVE: f64 = 0.75;
/// Of the pairs of close samples, the share between which the queues stayed empty.
const HOST_BOUND_FROM: f64 = 0.25;
const LAUNCH_BOUND_BELOW: f64 = 0.1;
const LEAST_CLOSE_SAMPLES: u64 = 10;
/// Less than this cannot keep a link to the GPU busy.
const LEAST_COPIED_BYTES_PER_SECOND: f64 = 250e6;

/// The last seconds in which the process had work.
struct Window {
    end_ns: u64,
    rates: Stretch,
    queueing: Queueing,
}

impl Window {
    fn of(process: &Process) -> Option<Self> {
        let history = &process.history[..];
        let has_work = |it: &HistoryPoint| is_active(&it.rates) || it.queueing.copies > 0;
        // The start-up before the first work says nothing of the pace, nor does a job's wind-down.
        let (first, last) = (
            history.iter().position(has_work)?,
            history.iter().rposition(has_work)?,
        );
        if process.ended_ns.is_none() && last + 1 != history.len() {
            return None;
        }
        let start_ns = match first == 0 && !process.coverage.from_start {
            true => process.first_seen_ns,
            false => history[first].time_ns,
        };
        let end_ns = history[last].time_ns;
        let length_ns = end_ns.saturating_sub(start_ns).min(WINDOW_NS);
        let rates = Stretch::ending(process, &history[..=last], length_ns);
        let moments = &history[last + 1 - rates.intervals()..=last];
        let mut queueing = Queueing::default();
        moments.iter().for_each(|it| queueing.add(&it.queueing));
        let active = moments.iter().filter(|it| has_work(it)).count();
        let stands_still = process.queues.iter().any(|it| it.is_stalled(length_ns / 2));
        let is_enough = length_ns >= LEAST_SAMPLED_NS
            && queueing.samples >= LEAST_SAMPLES
            && active as f64 >= LEAST_ACTIVE * moments.len() as f64;
        (is_enough && !stands_still).then_some(Self {
            end_ns,
            rates,
            queueing,
        })
    }

    fn share(&self, samples: u64) -> f64 {
        samples as f64 / self.queueing.samples as f64
    }

    fn per_second(&self, count: u64) -> f64 {
        count as f64 * SECOND_NS as f64 / self.rates.length_ns() as f64
    }

    /// How busy its GPUs together were by their own account, if each gave one.
    fn device_busy(&self, process: &Process, snapshot: &Snapshot) -> Option<f64> {
        let during_ns = self.end_ns.saturating_sub(self.rates.length_ns()) + 1..=self.end_ns;
        let mean = |index: &GpuIndex| {
            let history = &snapshot
                .gpus
                .iter()
                .find(|gpu| gpu.info.index == *index)?
                .history;
            let moments = history.iter().filter(|it| during_ns.contains(&it.time_ns));
            let readings: Vec<_> = moments
                .filter_map(|it| it.busy_percent)
                .map(f64::from)
                .collect();
            (!readings.is_empty())
                .then(|| readings.iter().sum::<f64>() / readings.len() as f64 / 100.0)
        };
        // Some GPUs read 0 whatever they do.
        (process.gpus.iter().map(mean).sum::<Option<f64>>()).filter(|&busy| busy > 0.0)
    }
}

pub(super) fn verdict(process: &Process, snapshot: &Snapshot) -> Option<Finding> {
    let window = Window::of(process)?;
    let Window {
        rates, queueing, ..
    } = &window;
    let packets = rates.mean(|it| it.packets_per_second)?;
    let by_gpu = queueing.busy_samples_by_gpu.iter();
    let queued = Busy {
        on_any_gpu: rates.mean(|it| it.busy)?,
        by_gpu: by_gpu
            .map(|&(gpu, samples)| (gpu, window.share(samples)))
            .collect(),
    };
    // The GPU's own figure lags and is coarse, so it corrects only an estimate far above it.
    let reported = (window.device_busy(process, snapshot))
        .filter(|&busy| queued.on_any_gpu > 2.0 * busy)
        .map(|on_any_gpu| Busy {
            on_any_gpu,
            by_gpu: Vec::new(),
        });
    let busy = reported.as_ref().unwrap_or(&queued);
    let during = format!(
        "of the last {}, at {} packets a second",
        text::duration(rates.length_ns()),
        text::count(packets)
    );
    let kernels = |about| {
        let keep = tense(process, "keep", "kept");
        match &reported {
            None => format!("its kernels {keep} {} {during}", queued.in_words(about)),
            Some(reported) => format!(
                "work {} queued for an estimated {} {during}, but the driver {} {}",
                tense(process, "is", "was"),
                text::percent(queued.on_any_gpu),
                tense(process, "reports", "reported"),
                reported.in_words("only ")
            ),
        }
    };
    let is_running = queueing.shows_a_backlog(packets) && !has_neighbour(process, snapshot);
    if let Some(kind) = busy.kind().filter(|_| is_running) {
        return Some(saying(kind, process, &kernels("an estimated ")));
    }
    if let Some((kind, evidence)) = starved_by(process, &window, busy.on_any_gpu, packets) {
        return Some(saying(
            kind,
            process,
            &(kernels("at most an estimated ") + &evidence),
        ));
    }
    let is_undecided = match busy.on_any_gpu < STARVED_BELOW {
        true => packets >= LEAST_LAUNCHES_PER_SECOND,
        false => !is_running,
    };
    is_undecided.then(|| {
        let each = (queued.by_gpu.iter().filter(|_| queued.by_gpu.len() > 1))
            .map(|&(gpu, share)| format!("GPU {gpu} {}, ", text::percent(share)));
        let each = match each.collect::<String>().strip_suffix(", ") {
            Some(list) if queued.takes_turns() => format!(" ({list}, in turns)"),
            Some(list) => format!(" ({list})"),
            None => String::new(),
        };
        FindingKind::Queued.saying(format!(
            "It {} work queued for an estimated {}{each} {during}. Only an attach can tell how much \
             of that the kernels ran, and what the gaps are due to.",
            tense(process, "has", "had"),
            text::percent(queued.on_any_gpu),
        ))
    })
}

/// On a shared GPU, work stays queued for long whether it runs or not.
fn has_neighbour(process: &Process, snapshot: &Snapshot) -> bool {
    snapshot.processes.iter().any(|other| {
        let is_at_work_here = |queue: &crate::snapshot::Queue| {
            queue
                .state
                .gpu
                .is_some_and(|gpu| process.gpus.contains(&gpu))
                && queue.packets_per_second > Some(0.0)
        };
        !std::ptr::eq(other, process) && other.own_queues().any(is_at_work_here)
    })
}

/// What keeps the GPU short of kernels, with a clause of evidence.
fn starved_by(
    process: &Process,
    window: &Window,
    queued: f64,
    packets: f64,
) -> Option<(FindingKind, String)> {
    let queueing = &window.queueing;
    if queued >= STARVED_BELOW {
        return None;
    }
    let bytes_per_second = window.per_second(queueing.copied_bytes);
    if bytes_per_second >= LEAST_COPIED_BYTES_PER_SECOND {
        let host_waits = window.rates.mean(|it| it.waiting).unwrap_or(0.0).min(1.0) - queued;
        let held_up = host_waits.max(window.share(queueing.barrier_samples));
        let evidence = format!(
            ", and for about {} it {} for copies of {} each, {}/s in all",
            text::percent(held_up),
            tense(process, "waits", "waited"),
            text::bytes(queueing.copied_bytes.checked_div(queueing.copies)?),
            text::bytes(bytes_per_second as u64),
        );
        return (held_up >= COPY_BOUND_FROM).then_some((FindingKind::CopyBound, evidence));
    }
    let may_copy_unseen = !process.coverage.calls
        && !process.attached
        && process.driver.iter().any(|it| it.sdma_queues > Some(0));
    if may_copy_unseen || queueing.close_samples < LEAST_CLOSE_SAMPLES {
        return None;
    }
    let idle = queueing.idle_samples as f64 / queueing.close_samples as f64;
    if idle >= HOST_BOUND_FROM {
        let stay = tense(process, "stay", "stayed");
        let evidence = format!(", and its queues {stay} empty for milliseconds at a time");
        return Some((FindingKind::HostBound, evidence));
    }
    (idle < LAUNCH_BOUND_BELOW && packets >= LEAST_LAUNCHES_PER_SECOND)
        .then(|| (FindingKind::LaunchBound, String::new()))
}
