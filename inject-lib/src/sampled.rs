//! Connects the [windows](crate::windows) of `--timing sampled` to the process's queues and costs.

use std::sync::atomic::Ordering::Relaxed;

use tracer_common::shared::{PASSED_LAUNCH_NS, hooked, mode};

use crate::ffi::{linux, stack};
use crate::process::{self, ProcessState};
use crate::windows::{self, Circumstances, Planner, Spending};
use crate::{counters, sites};

/// What counting a launch's calls costs. The hooks measure the rest themselves.
const COUNTED_LAUNCH_NS: u64 = 40;

/// Counts a launch that is not simply passed over.
#[inline(always)]
pub fn count_launch(is_doorbell: bool) {
    if windows::count_launch(is_doorbell) {
        advance();
    }
}

#[cold]
#[inline(never)]
fn advance() {
    if let Some(process) = process::timing() {
        stack::run(|| windows::advance(process.output(), || before_opening(process)));
    }
}

/// The packets since the last doorbell that was seen are not the next doorbell's.
fn before_opening(process: &ProcessState) {
    for queue in process.queues.in_use() {
        queue.rung_until.store(0, Relaxed);
    }
}

pub fn stop(process: &ProcessState) {
    windows::stop(process.output(), || before_opening(process));
}

/// For each pass of the collector, under the lock. Counters need to see every launch.
pub fn revise(process: &ProcessState) {
    let (output, now_ns) = (process.output(), linux::boottime_ns());
    let mut planner = process.planner.get();
    if output.mode() & mode::SAMPLED == 0 || counters::are_on() {
        *planner = Planner::default();
        return stop(process);
    }
    let header = output.header;
    let circumstances = Circumstances {
        counts_doorbells: header.hooked.load(Relaxed) & hooked::HIP == 0
            || output.mode() & mode::OUTSIDE_HIP != 0,
        has_unguarded_borrows: process.harvest.get().has_unguarded_borrows(&process.queues),
    };
    let plan = |[timed_launches, passed_launches]: [u64; 2]| {
        let spending = Spending {
            now_ns,
            timed_launches,
            passed_launches,
            timed_packets: process.queues.followed().map(|it| it.packets()).sum(),
            hook_ticks: (header.totals.added_ticks.load(Relaxed))
                .saturating_sub(sites::learning_ticks()),
            now_tick: output.now(),
            other_timing_ns: (timed_launches.wrapping_mul(COUNTED_LAUNCH_NS))
                .wrapping_add(header.totals.added_by_hip_ns.load(Relaxed)),
            passing_ns: passed_launches.wrapping_mul(PASSED_LAUNCH_NS),
        };
        let budget = f64::from(header.settings.budget.load(Relaxed)) / 1e6;
        planner.plan(budget, spending)
    };
    windows::revise(output, now_ns, circumstances, plan, || {
        before_opening(process)
    });
}
