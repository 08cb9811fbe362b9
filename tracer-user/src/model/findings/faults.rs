//! What the GPU, the driver or the runtime has held against a process.

use tracer_common::catalogue::status_name;

use super::recent::Stretch;
use super::words::{self, on_gpu, tense};
use crate::clock::SECOND_NS;
use crate::event::{DriverEventKind, FaultKind};
use crate::snapshot::{Finding, FindingKind, Process};
use crate::text::{self, counted};

const EVICTION_WINDOW_NS: u64 = 10 * SECOND_NS;
/// Every process is evicted for some milliseconds now and then.
const LEAST_EVICTED_SHARE: f64 = 0.02;
const LEAST_EVICTED_NS: f64 = 50e6;

/// A program that runs on for this long after a failure has dealt with it.
const HANDLED_AFTER_NS: u64 = 60 * SECOND_NS;
/// Parts of the names of functions that are asked questions, and answer no with a failure.
const QUESTIONS: [&str; 8] = [
    "_get",
    "_can_",
    "_info",
    "_query",
    "_supported",
    "_iterate_",
    "_from_name",
    "engine_status",
];

/// The first fault: later ones follow from it.
pub(super) fn fault(process: &Process) -> Option<Finding> {
    let Some(first) = process.faults.iter().min_by_key(|fault| fault.time_ns) else {
        let faults = counted(
            process.driver_events.get(&DriverEventKind::VmFault)?.count,
            "GPU memory fault",
        );
        return Some(FindingKind::Fault.saying(format!(
            "The driver reported {faults}, and gave no address."
        )));
    };
    // The probes and inject-lib may each report one fault, with different details.
    let same = process.faults.iter().map(|timed| &timed.fault);
    let mut same = same
        .filter(|fault| (fault.fault, fault.address) == (first.fault.fault, first.fault.address));
    let fault = same
        .find(|fault| fault.kernel.is_some())
        .unwrap_or(&first.fault);
    let what = match fault.fault {
        FaultKind::Memory => "A memory fault",
        FaultKind::HardwareException => "A hardware exception",
        FaultKind::QueueError => "A queue error",
    };
    let details = [
        fault
            .address
            .map(|address| format!(" at address {address:#x}")),
        fault
            .kernel
            .as_deref()
            .map(|kernel| format!(" in kernel {}", words::name(kernel))),
        fault
            .scratch_bytes
            .filter(|&bytes| bytes != 0)
            .map(|bytes| format!(" ({bytes} bytes of scratch a work-item)")),
        fault
            .reason
            .as_deref()
            .map(|reason| format!(": {}", words::name(reason.trim_end_matches('.')))),
    ];
    let details: String = details.into_iter().flatten().collect();
    Some(FindingKind::Fault.saying(format!("{what} occurred{}{details}.", on_gpu(fault.gpu))))
}

pub(super) fn evictions(process: &Process) -> Option<Finding> {
    let stretch = Stretch::last(process, EVICTION_WINDOW_NS);
    let share = stretch.mean(|rates| rates.evicted)?;
    if share < LEAST_EVICTED_SHARE || share * (stretch.length_ns() as f64) < LEAST_EVICTED_NS {
        return None;
    }
    let total_ms = process
        .driver
        .iter()
        .filter_map(|on_gpu| on_gpu.evicted_ms)
        .max();
    let total = total_ms.map(|ms| {
        format!(
            " ({} since it began)",
            text::duration(ms.saturating_mul(1_000_000))
        )
    });
    Some(FindingKind::Evicted.saying(format!(
        "The driver {} its queues evicted for {} of the last {}{}.",
        tense(process, "has kept", "kept"),
        text::percent(share),
        text::duration(stretch.length_ns()),
        total.unwrap_or_default()
    )))
}

/// The commonest failure among the functions that failed lately, or just before the process ended.
pub(super) fn failing_calls(process: &Process, now_ns: u64) -> Option<Finding> {
    let since_ns = process
        .ended_ns
        .unwrap_or(now_ns)
        .saturating_sub(HANDLED_AFTER_NS);
    let orders = process
        .calls
        .iter()
        .filter(|(_, stats)| stats.last_failure_ns >= Some(since_ns))
        .filter(|(name, _)| !QUESTIONS.iter().any(|part| name.contains(part)));
    let failures = orders.flat_map(|(name, stats)| {
        stats
            .failures
            .iter()
            .map(move |(&status, &count)| (count, name, status, stats))
    });
    let (count, name, status, stats) = failures
        .max_by_key(|&(count, ..)| count)
        .filter(|&(count, ..)| count != 0)?;
    let status = status_name(status).map_or_else(|| format!("status {status:#x}"), str::to_owned);
    let at_least = if stats.estimated { "at least " } else { "" };
    let about = if stats.estimated { "about " } else { "" };
    let text = format!(
        "{name} failed with {status} in {at_least}{count} of {about}{}.",
        counted(stats.count, "call")
    );
    Some(Finding {
        past: stats.last_failure_ns < Some(now_ns.saturating_sub(HANDLED_AFTER_NS)),
        ..FindingKind::FailingCalls.saying(text)
    })
}
