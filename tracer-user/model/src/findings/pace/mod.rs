//! What sets a job's pace: its kernels, its collectives, its copies, its launches or other work on the host.

mod measured;
mod sampled;

use super::Period;
use super::history::Stretch;
use super::words::{self, tense};
use crate::snapshot::{Finding, FindingKind, Process, Snapshot};
use hsatop_event::{GpuIndex, SECOND_NS, is_communication, text};

const WINDOW_NS: u64 = 5 * SECOND_NS;
const GPU_BOUND_FROM: f64 = 0.8;
/// Below this share of busy time, something else sets the pace.
const STARVED_BELOW: f64 = 0.5;
/// A process that submits less than this is waiting for something other than its own launches.
const LEAST_LAUNCHES_PER_SECOND: f64 = 200.0;

pub(super) fn assess(process: &Process, snapshot: &Snapshot, period: Period) -> Option<Finding> {
    // One kernel that has not ended may be a long one or a hung one.
    if (process.queues.iter()).any(|queue| queue.is_stalled(WINDOW_NS / 2)) {
        return None;
    }
    let finding = match measured::load(process, period) {
        Some((load, during)) => measured::verdict(process, load, &during),
        None => sampled::verdict(process, snapshot),
    }?;
    if finding.kind == FindingKind::GpuBound
        && let Some(evidence) = evidence_of_communication(process)
    {
        return Some(saying(FindingKind::CommunicationBound, process, &evidence));
    }
    Some(match share_of_kernels(process, is_copy_kernel) {
        Some(share @ 0.5..) if finding.kind == FindingKind::GpuBound => {
            let share = text::percent(share);
            let evidence = format!("the kernels by which HIP copies take {share} of its busy time");
            saying(FindingKind::CopyBound, process, &evidence)
        }
        _ => finding,
    })
}

/// HIP makes small copies with a kernel, and all of them where the copy engines are turned off.
pub(super) fn is_copy_kernel(name: &str) -> bool {
    name.starts_with("__amd_rocclr_copy")
}

/// A kernel that waits for other ranks keeps the GPU busy, and computes nothing.
fn evidence_of_communication(process: &Process) -> Option<String> {
    let Some((time, budget)) = process.communication.zip(process.budget.as_ref()) else {
        let share = share_of_kernels(process, is_communication).filter(|&it| it >= 0.5)?;
        return Some(format!(
            "kernels that exchange data with other ranks, or wait for them, take about {} of its busy time",
            text::percent(share)
        ));
    };
    let share = |ns: u64| text::percent(ns as f64 / budget.span_ns as f64);
    (time.communication_ns - time.overlap_ns >= time.compute_ns).then(|| {
        format!(
            "collectives take {} of {} and compute {}, of which {} is at the same time",
            share(time.communication_ns),
            text::duration(budget.span_ns),
            share(time.compute_ns),
            share(time.overlap_ns),
        )
    })
}

fn share_of_kernels(process: &Process, is_of_sort: fn(&str) -> bool) -> Option<f64> {
    let times: Vec<_> = match process.budget {
        Some(_) => (process
            .kernels
            .iter()
            .map(|it| (&it.name, it.total_ns.unwrap_or(0))))
        .collect(),
        None => (process
            .sampled_kernels
            .iter()
            .map(|it| (&it.name, it.estimated_ns)))
        .collect(),
    };
    let chosen = times.iter().filter(|it| is_of_sort(it.0));
    let all_ns: f64 = times.iter().map(|it| it.1 as f64).sum();
    (all_ns > 0.0).then(|| chosen.map(|it| it.1 as f64).sum::<f64>() / all_ns)
}

/// Shares of the time with a kernel.
struct Busy {
    on_any_gpu: f64,
    by_gpu: Vec<(GpuIndex, f64)>,
}

impl Busy {
    /// The shares of the two busiest GPUs.
    fn highest(&self) -> [f64; 2] {
        let mut shares: Vec<_> = self.by_gpu.iter().map(|it| it.1).collect();
        shares.sort_by(|a, b| b.total_cmp(a));
        match shares[..] {
            [first, second, ..] => [first, second],
            _ => [self.on_any_gpu, 0.0],
        }
    }

    /// Whether its GPUs work at once far less often than chance would have them.
    fn takes_turns(&self) -> bool {
        let [first, second] = self.highest();
        let overlap = self.by_gpu.iter().map(|it| it.1).sum::<f64>() - self.on_any_gpu;
        second >= first / 10.0 && overlap < first * second / 4.0
    }

    /// The verdict, if the kernels fill enough of the time to set the pace.
    fn kind(&self) -> Option<FindingKind> {
        if self.highest()[0] >= GPU_BOUND_FROM {
            return Some(FindingKind::GpuBound);
        }
        (self.on_any_gpu >= STARVED_BELOW && self.takes_turns()).then_some(FindingKind::TakingTurns)
    }

    /// `the GPU busy 5%`, or `GPU 0 busy 53% and GPU 1 34%`. `about` goes before the first figure.
    fn in_words(&self, about: &str) -> String {
        if self.by_gpu.len() < 2 {
            return format!("the GPU busy {about}{}", text::percent(self.on_any_gpu));
        }
        let each = self
            .by_gpu
            .iter()
            .enumerate()
            .map(|(place, &(gpu, share))| match place {
                0 => format!("GPU {gpu} busy {about}{}", text::percent(share)),
                _ => format!("GPU {gpu} {}", text::percent(share)),
            });
        words::list(each)
    }
}

/// `It is launch-bound: EVIDENCE.`
fn saying(kind: FindingKind, process: &Process, evidence: &str) -> Finding {
    let is = tense(process, "is", "was");
    let claim = match kind {
        FindingKind::TakingTurns => format!("Its GPUs {} turns", tense(process, "take", "took")),
        FindingKind::GpuBound => format!("It {is} GPU-bound"),
        _ => format!("It {is} {}", text::json_name(kind)),
    };
    // hsatop's own cost can itself make a job launch-bound.
    let cost = match Stretch::last(process, WINDOW_NS).mean(|rates| rates.overhead) {
        Some(cost @ 0.001..) if kind == FindingKind::LaunchBound => {
            format!(
                ", and hsatop adds about {} to its time",
                text::percent(cost)
            )
        }
        _ => String::new(),
    };
    kind.saying(format!("{claim}: {evidence}{cost}."))
}
