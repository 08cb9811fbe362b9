//! Calls that have failed, less those whose failure their callers expect.

use tracer_common::catalogue::status_name;

use crate::snapshot::{CallStats, FailureTimes, Finding, FindingKind, Process};
use hsatop_event::text::counted;
use hsatop_event::{Exit, SECOND_NS};

/// A program that runs on for this long after a failure has dealt with it.
pub(super) const HANDLED_AFTER_NS: u64 = 60 * SECOND_NS;
/// Likewise, after the first failure of a call that has another way.
const RETRIED_AFTER_NS: u64 = 2 * SECOND_NS;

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

/// Whether HIP goes on another way when the function fails with this status.
fn has_another_way(function: &str, status: u32, stats: &CallStats) -> bool {
    const OUT_OF_RESOURCES: u32 = 0x1008;
    const PITCH_UNSUPPORTED: u32 = 0x3002;
    let has_succeeded = stats.failures.get(&status) < Some(&stats.count);
    match function {
        // It copies with a kernel. ROCr refuses some engines for some directions, as on gfx90a,
        // and any rectangle where the engines are turned off.
        "hsa_amd_memory_async_copy"
        | "hsa_amd_memory_async_copy_on_engine"
        | "hsa_amd_memory_async_copy_rect" => true,
        // It copies through a buffer of its own, as from a file that is mapped read-only.
        "hsa_amd_memory_lock_to_pool" => true,
        // It halves the size until that fits, and at last shares a queue that it has.
        "hsa_queue_create" => status == OUT_OF_RESOURCES && has_succeeded,
        // It tries other pitches, and copies the image.
        "hsa_ext_image_create_with_layout" => status == PITCH_UNSUPPORTED,
        _ => false,
    }
}

/// The commonest of the failures that came lately, or just before the process ended.
pub(super) fn failing_calls(process: &Process, now_ns: u64) -> Option<Finding> {
    if process.exit == Some(Exit::Code(0)) {
        return None;
    }
    let end_ns = process.ended_ns.unwrap_or(now_ns);
    // Not every program is HIP's, so a call with another way may still be why one gave up.
    let has_given_up = process.faults.is_empty()
        && matches!(
            process.exit,
            Some(Exit::Code(_) | Exit::Signal(libc::SIGABRT))
        );
    let is_trouble = |name: &str, status, stats, times: &FailureTimes| {
        let is_within = |time_ns, length_ns| end_ns.saturating_sub(time_ns) <= length_ns;
        match has_another_way(name, status, stats) {
            true => has_given_up && is_within(times.first_ns, RETRIED_AFTER_NS),
            false => is_within(times.last_ns, HANDLED_AFTER_NS),
        }
    };
    let orders = (process.calls.iter())
        .filter(|(name, _)| !QUESTIONS.iter().any(|part| name.contains(part)));
    let failures = orders.flat_map(|(name, stats)| {
        stats.failures.iter().filter_map(move |(&status, &count)| {
            let times = stats.failure_times.get(&status)?;
            is_trouble(name, status, stats, times).then_some((count, name, status, stats, times))
        })
    });
    let (count, name, status, stats, times) = failures.max_by_key(|&(count, ..)| count)?;
    let status = status_name(status).map_or_else(|| format!("status {status:#x}"), str::to_owned);
    let at_least = if stats.estimated { "at least " } else { "" };
    let about = if stats.estimated { "about " } else { "" };
    let text = format!(
        "{name} failed with {status} in {at_least}{count} of {about}{}.",
        counted(stats.count, "call")
    );
    Some(Finding {
        past: now_ns.saturating_sub(times.last_ns) > HANDLED_AFTER_NS,
        ..FindingKind::FailingCalls.saying(text)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ON_ENGINE: &str = "hsa_amd_memory_async_copy_on_engine";
    const END_S: u64 = 1000;

    /// Of nine calls, these failed: so many with each status, from and to these seconds.
    fn finding(name: &str, failed: &[(u32, u64, [u64; 2])], exit: Option<Exit>) -> Option<String> {
        let mut stats = CallStats {
            count: 9,
            ..CallStats::default()
        };
        for &(status, count, seconds) in failed {
            let [first_ns, last_ns] = seconds.map(|seconds| seconds * SECOND_NS);
            stats.failures.insert(status, count);
            (stats.failure_times).insert(status, FailureTimes { first_ns, last_ns });
        }
        let process = Process {
            calls: [(name.into(), stats)].into(),
            exit,
            ended_ns: exit.map(|_| END_S * SECOND_NS),
            ..Process::default()
        };
        failing_calls(&process, END_S * SECOND_NS).map(|finding| finding.text)
    }

    fn is_raised(name: &str, status: u32, count: u64) -> bool {
        finding(name, &[(status, count, [END_S; 2])], None).is_some()
    }

    #[test]
    fn a_question_answered_with_no_is_no_failing_call() {
        assert!(!is_raised("hsa_agent_get_info", 0x1001, 2));
        assert!(!is_raised("hsa_amd_svm_attributes_get", 0x1001, 2));
        assert!(!is_raised("hsa_amd_memory_pool_can_migrate", 0x1001, 2));
        assert!(is_raised("hsa_queue_create", 0x1001, 2));
    }

    #[test]
    fn a_queue_that_does_not_fit_counts_only_if_none_did() {
        assert!(!is_raised("hsa_queue_create", 0x1008, 8));
        assert!(is_raised("hsa_queue_create", 0x1008, 9));
    }

    #[test]
    fn a_copy_counts_only_if_the_program_gave_up_at_its_first_failure() {
        let since = |first, exit| finding(ON_ENGINE, &[(0x1001, 3, [first, END_S])], exit);
        assert!(since(END_S, Some(Exit::Code(1))).is_some());
        assert_eq!(since(END_S - 30, Some(Exit::Code(1))), None);
        for exit in [None, Some(Exit::Code(0)), Some(Exit::Signal(libc::SIGINT))] {
            assert_eq!(since(END_S, exit), None);
        }
    }

    #[test]
    fn an_old_failure_is_not_kept_up_by_another_of_its_function() {
        let old = (0x1001, 5, [1, 1]);
        let retried = (0x1008, 1, [END_S; 2]);
        assert_eq!(finding("hsa_queue_create", &[old, retried], None), None);
        let text = finding("hsa_amd_memory_pool_allocate", &[old, retried], None);
        assert!(text.unwrap().contains("OUT_OF_RESOURCES in 1 of 9"));
    }
}
