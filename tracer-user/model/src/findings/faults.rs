//! What the GPU, the driver or the runtime has held against a process.

use super::history::Stretch;
use super::words::{self, on_gpu, tense};
use crate::postmortem::FaultStory;
use crate::snapshot::{Finding, FindingKind, Process};
use hsatop_event::text::{self, counted};
use hsatop_event::{DriverEventKind, FaultKind, SECOND_NS};

const EVICTION_WINDOW_NS: u64 = 10 * SECOND_NS;
/// Every process is evicted for some milliseconds now and then.
const LEAST_EVICTED_SHARE: f64 = 0.02;
const LEAST_EVICTED_NS: f64 = 50e6;
const LASTING_NS: u64 = 2 * SECOND_NS;

/// The first fault: later ones follow from it.
pub(super) fn fault(process: &Process) -> Option<Finding> {
    let story = FaultStory::of(process)?;
    let fault = &story.fault;
    if process.faults.is_empty() && fault.kernel.is_none() {
        let reported = process.driver_events.get(&DriverEventKind::VmFault)?;
        let faults = counted(reported.count, "GPU memory fault");
        return Some(FindingKind::Fault.saying(format!(
            "The driver reported {faults}, and gave no address."
        )));
    }
    let what = match fault.fault {
        FaultKind::Memory => "A memory fault",
        FaultKind::HardwareException => "A hardware exception",
        FaultKind::QueueError => "A queue error",
    };
    let details = [
        fault
            .address
            .map(|address| format!(" at address {address:#x}")),
        fault.kernel.as_deref().map(|kernel| {
            format!(
                " {} kernel {}",
                story.in_or_probably_in(),
                words::name(kernel)
            )
        }),
        fault
            .scratch_bytes
            .filter(|&bytes| bytes != 0)
            .map(|bytes| format!(" ({bytes} bytes of scratch a work-item)")),
        story.launch.as_ref().map(|launch| format!(", {launch}")),
        story.place().map(|place| format!(", {place}")),
        fault
            .reason
            .as_deref()
            .map(|reason| format!(": {}", words::name(reason.trim_end_matches('.')))),
    ];
    let details: String = details.into_iter().flatten().collect();
    let text = format!("{what} occurred{}{details}.", on_gpu(fault.gpu));
    Some((FindingKind::Fault.saying(text)).at(crate::lines::line_of(process, story.from)))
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

/// The driver adds to the evicted time only when an eviction ends, so one that lasts is known by
/// its event. Events can be lost, so the queues must have stood still since, too.
pub(super) fn lasting_eviction(process: &Process, now_ns: u64) -> Option<Finding> {
    let last_ns = |kind| Some(process.driver_events.get(&kind)?.last_ns);
    let evicted_ns = last_ns(DriverEventKind::QueueEviction)?;
    let age_ns = process.ended_ns.unwrap_or(now_ns).checked_sub(evicted_ns)?;
    let mut busy = process.queues.iter().filter(|it| it.state.depth() != 0);
    // Work may have been submitted a little after the eviction.
    let least_stall_ns = age_ns.saturating_sub(EVICTION_WINDOW_NS).max(SECOND_NS);
    let is_held = last_ns(DriverEventKind::QueueRestore) < Some(evicted_ns)
        && age_ns >= LASTING_NS
        && busy.clone().next().is_some()
        && busy.all(|queue| queue.state.stalled_ns >= least_stall_ns)
        && !(process.history.iter())
            .any(|moment| moment.time_ns > evicted_ns && moment.rates.evicted > Some(0.0));
    is_held.then(|| {
        FindingKind::Evicted.saying(format!(
            "The driver {} its queues evicted for {}, so its work {} not run.",
            tense(process, "has kept", "kept"),
            text::duration(age_ns),
            tense(process, "does", "did"),
        ))
    })
}
