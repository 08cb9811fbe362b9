//! What a process's HIP calls show: that it waits too often, and errors that it cannot get over.

use tracer_common::catalogue::hip::OUT_OF_MEMORY;
use tracer_common::catalogue::{self, Class, Function};

use super::Period;
use super::calls::HANDLED_AFTER_NS;
use super::history::{Stretch, is_active};
use super::words::{self, tense};
use crate::lines;
use crate::snapshot::{Finding, FindingKind, HipError, Process};
use hsatop_event::{Exit, FromSite, SECOND_NS, SiteBasis, text};

const WINDOW_NS: u64 = 5 * SECOND_NS;
const LEAST_WINDOW_NS: u64 = 9 * SECOND_NS / 10;
const BLOCKED_FROM: f64 = 0.4;
const BUSY_BELOW: f64 = 0.8;
/// A wait or two in each step is usual.
const LEAST_BLOCKS_PER_SECOND: f64 = 100.0;
/// A wait that outlasts the kernels by more is for something else, such as a neighbour or a copy.
const LONGEST_WAKING_SECONDS: f64 = 0.001;

/// No code for this GPU, and a broken capture of a graph.
const ALWAYS_GRAVE: [u32; 4] = [98, 209, 900, 901];
/// HIP gives these to whichever call comes after the kernel that failed.
const OF_AN_EARLIER_KERNEL: [u32; 2] = [700, 719];

/// The verdict on the pace, unless waiting explains the idle GPU better than `verdict` does.
pub(super) fn refine_pace(
    verdict: Option<Finding>,
    process: &Process,
    period: Period,
) -> Option<Finding> {
    let refined = match verdict.as_ref().map(|it| it.kind) {
        None | Some(FindingKind::LaunchBound | FindingKind::Queued) => {
            sync_bound(process, period, false)
        }
        Some(FindingKind::HostBound) => sync_bound(process, period, true),
        Some(_) => None,
    };
    refined.or(verdict)
}

/// If the host pauses, that has to be mostly within HIP's calls.
fn sync_bound(process: &Process, period: Period, host_pauses: bool) -> Option<Finding> {
    let (blocker, history) = (process.blocker.as_ref()?, &process.history);
    let first = history.iter().position(|it| is_active(&it.rates))?;
    let last = history.iter().rposition(|it| is_active(&it.rates))?;
    let is_over = period == Period::Whole || process.ended_ns.is_some();
    // The first interval with work may be mostly start-up.
    let worked_ns = history[last].time_ns.saturating_sub(history[first].time_ns);
    let length_ns = worked_ns.min(if is_over { u64::MAX } else { WINDOW_NS });
    let stretch = Stretch::ending(process, &history[..=last], length_ns);
    // Threads add up, and an estimate may be high.
    let blocked = stretch.mean(|it| it.blocked)?.min(1.0);
    let per_second = stretch.mean(|it| it.blocks_per_second)?;
    let busy = stretch.mean(|it| it.busy)?;
    let is_in_memory_calls =
        catalogue::find(&blocker.function).is_some_and(|it| it.class == Class::Memory);
    let holds = (is_over || last + 1 == history.len())
        && length_ns >= LEAST_WINDOW_NS
        && blocked >= BLOCKED_FROM
        && busy < BUSY_BELOW
        && (!host_pauses || blocked - busy > 1.0 - blocked)
        && per_second >= LEAST_BLOCKS_PER_SECOND
        && (is_in_memory_calls || (blocked - busy) / per_second < LONGEST_WAKING_SECONDS);
    let about = match stretch.any(|it| it.busy_estimated) {
        true => "at most an estimated ",
        false => "",
    };
    let roughly = match stretch.any(|it| it.blocked_estimated) {
        true => "about ",
        false => "",
    };
    holds.then(|| {
        let site = FromSite {
            site: blocker.site,
            site_basis: None,
        };
        let line = lines::line_of(process, site);
        let at = (line.as_deref()).map(|line| format!(" at {}", words::name(line)));
        FindingKind::SyncBound.saying(format!(
            "It {} sync-bound: it {} for HIP {roughly}{} times a second, for {roughly}{} of {}{}, \
             mostly in {}{}, and its kernels {} the GPU busy {about}{}.",
            tense(process, "is", "was"),
            tense(process, "waits", "waited"),
            text::count(per_second),
            text::percent(blocked),
            if is_over { "" } else { "the last " },
            text::duration(stretch.length_ns()),
            blocker.function,
 at.unwrap_or_default(),
            tense(process, "keep", "kept"),
            text::percent(busy),
        )).at(line)
    })
}

fn is_grave(error: &HipError) -> bool {
    let status = error.call.status.unwrap_or_default();
    let does_work = |it: &Function| it.launches() || it.class == Class::Wait;
    match status {
        OUT_OF_MEMORY => !error.recovered,
        _ if ALWAYS_GRAVE.contains(&status) || OF_AN_EARLIER_KERNEL.contains(&status) => true,
        _ => catalogue::find(&error.call.function).is_some_and(does_work),
    }
}

/// The earliest of the errors that came lately, as one often causes the others.
pub(super) fn failing_calls(process: &Process, now_ns: u64) -> Option<Finding> {
    let end_ns = process.ended_ns.unwrap_or(now_ns);
    let is_recent = |it: &HipError| end_ns.saturating_sub(it.time_ns) <= HANDLED_AFTER_NS;
    let errors = process.hip_errors.iter();
    let error = (errors.filter(|_| process.exit != Some(Exit::Code(0))))
        .find(|it| is_recent(it) && is_grave(it))?;
    let (function, status) = (&error.call.function, error.call.status?);
    let stats = process.hip_calls.get(function);
    let share = stats.and_then(|it| Some((it, it.failures.get(&status)?)));
    let share = share.map(|(stats, count)| match stats.estimated {
        true => format!(" in at least {}", text::counted(*count, "call")),
        false => format!(" in {count} of {}", text::counted(stats.count, "call")),
    });
    let blame = match OF_AN_EARLIER_KERNEL.contains(&status) {
        true => " An earlier kernel is to blame, and not that call.",
        false => "",
    };
    let from = FromSite::from(&error.call.origin);
    let line = lines::line_of(process, from);
    let probably = match from.site_basis {
        Some(SiteBasis::Inferred) => "probably ",
        _ => "",
    };
    let called =
        (line.as_deref()).map(|line| format!(" It was {probably}called at {}.", words::name(line)));
    Some(Finding {
        past: now_ns.saturating_sub(error.time_ns) > HANDLED_AFTER_NS,
        ..FindingKind::FailingCalls
            .saying(format!(
                "{function} failed with {}{}.{}{blame}",
                error.error,
                share.unwrap_or_default(),
                called.unwrap_or_default(),
            ))
            .at(line.filter(|_| blame.is_empty()))
    })
}

#[cfg(test)]
mod tests {
    use hsatop_event::Call;

    use super::*;
    use crate::snapshot::{Blocker, HistoryPoint, Rates};

    fn is_sync_bound(function: &str, blocked: f64, per_second: f64, busy: f64) -> bool {
        let moment = |second| HistoryPoint {
            time_ns: second * SECOND_NS,
            rates: Rates {
                blocked: Some(blocked),
                blocks_per_second: Some(per_second),
                busy: Some(busy),
                ..Rates::default()
            },
            ..HistoryPoint::default()
        };
        let process = Process {
            history: (1..=5).map(moment).collect(),
            blocker: Some(Blocker {
                function: function.into(),
                site: None,
            }),
            ..Process::default()
        };
        let verdict = (busy < 0.5).then(|| FindingKind::HostBound.saying(String::new()));
        refine_pace(verdict, &process, Period::Lately)
            .is_some_and(|it| it.kind == FindingKind::SyncBound)
    }

    #[test]
    fn only_frequent_waits_that_leave_the_gpu_idle_are_sync_bound() {
        const WAIT: &str = "hipStreamSynchronize";
        assert!(is_sync_bound(WAIT, 0.7, 20_000.0, 0.1));
        assert!(is_sync_bound(WAIT, 0.6, 300.0, 0.6));
        // A busy GPU, a slow host, one wait in each step, and a neighbour.
        assert!(!is_sync_bound(WAIT, 0.9, 300.0, 0.9));
        assert!(!is_sync_bound(WAIT, 0.45, 200.0, 0.45));
        assert!(!is_sync_bound(WAIT, 0.6, 15.0, 0.6));
        assert!(!is_sync_bound(WAIT, 0.95, 200.0, 0.1));
        assert!(is_sync_bound("hipFree", 0.95, 200.0, 0.1));
    }

    #[test]
    fn only_an_error_that_a_program_cannot_expect_is_an_alarm() {
        let finding = |function: &str, status, recovered, second: u64| {
            let error = HipError {
                time_ns: 0,
                error: String::new(),
                recovered,
                call: Call {
                    function: function.into(),
                    status: Some(status),
                    ..Call::default()
                },
            };
            let process = Process {
                hip_errors: vec![error],
                ..Process::default()
            };
            failing_calls(&process, second * SECOND_NS).map(|it| it.text)
        };
        assert!(finding("hipLaunchKernel", 9, false, 60).is_some());
        assert!(finding("hipModuleLoadData", 209, false, 0).is_some());
        assert!(finding("hipMalloc", 2, false, 0).is_some());
        assert!(finding("hipFree", 700, false, 0).is_some_and(|it| it.contains("earlier kernel")));
        assert_eq!(finding("hipLaunchKernel", 9, false, 61), None);
        assert_eq!(finding("hipMalloc", 2, true, 0), None);
        assert_eq!(finding("hipDeviceEnablePeerAccess", 704, false, 0), None);
    }
}
