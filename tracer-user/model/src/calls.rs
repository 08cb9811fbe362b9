//! A process's calls, by function.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracer_common::catalogue::{self, Class};

use super::tally::{add, scale};
use crate::snapshot::{CallStats, FailureTimes};
use hsatop_event::{CallCounts, Wait};

const MAX_FUNCTIONS: usize = 4096;
const MAX_STATUSES: usize = 64;
const CREATE_SIGNAL: [&str; 3] = [
    "hsa_signal_create",
    "hsa_amd_signal_create",
    "hsa_amd_signal_create_v2",
];

#[derive(Clone, Debug, Default)]
pub struct CallTotals {
    functions: BTreeMap<Arc<str>, Function>,
    pub waits: Vec<Wait>,
    pub count: u64,
    /// How many reports were estimates.
    pub estimates: u64,
    /// In calls of the wait functions that have returned; scaled up from samples.
    waited_ns: u64,
}

#[derive(Clone, Debug, Default)]
struct Function {
    stats: CallStats,
    timed_ns: u64,
    count_at_interval_start: u64,
    /// The untimed calls that [`CallStats::accrued_ns`] has an estimate for.
    untimed_accrued: u64,
    is_wait: bool,
}

impl CallTotals {
    pub fn fold(&mut self, time_ns: u64, counts: CallCounts) {
        if self.functions.len() >= MAX_FUNCTIONS && !self.functions.contains_key(&counts.function) {
            return;
        }
        let function = self.functions.entry(counts.function);
        let function = function.or_insert_with_key(|name| Function {
            is_wait: catalogue::find(name)
                .is_some_and(|known| known.class == Class::Wait || known.blocks()),
            ..Function::default()
        });
        let stats = &mut function.stats;
        let total_before_ns = stats.total_ns.unwrap_or(0);
        add(&mut stats.count, counts.count);
        add(&mut stats.timed, counts.timed);
        add(&mut function.timed_ns, counts.timed_ns);
        stats.estimated |= counts.estimated;
        let powers = counts.histogram.len().min(u64::BITS as usize);
        stats.histogram.resize(powers.max(stats.histogram.len()), 0);
        for (total, count) in stats.histogram.iter_mut().zip(counts.histogram) {
            add(total, count);
        }
        stats.total_ns = total_ns(stats, function.timed_ns);
        if let Some(total_ns) = stats.total_ns {
            let untimed = stats.count.saturating_sub(stats.timed);
            let fresh = untimed.saturating_sub(function.untimed_accrued);
            let fresh_ns = scale(total_ns - function.timed_ns, fresh, untimed).unwrap_or(0);
            let accrued_ns = stats.accrued_ns.get_or_insert(0);
            add(accrued_ns, counts.timed_ns.saturating_add(fresh_ns));
            function.untimed_accrued += fresh;
        }
        for (status, count) in counts.failures {
            stats.last_failure_ns = stats.last_failure_ns.max((count > 0).then_some(time_ns));
            if stats.failures.len() < MAX_STATUSES || stats.failures.contains_key(&status) {
                add(stats.failures.entry(status).or_default(), count);
                if count > 0 {
                    let (first_ns, last_ns) = (time_ns, time_ns);
                    let times = stats.failure_times.entry(status);
                    times.or_insert(FailureTimes { first_ns, last_ns }).last_ns = time_ns;
                }
            }
        }

        add(&mut self.count, counts.count);
        self.estimates += u64::from(counts.estimated);
        if function.is_wait {
            self.waited_ns = self.waited_ns.saturating_sub(total_before_ns);
            add(&mut self.waited_ns, stats.total_ns.unwrap_or(0));
        }
    }

    /// The waits still in progress included, so that a long one shows while it lasts.
    pub fn waited_ns(&self, now_ns: u64) -> u64 {
        let ongoing = self.waits.iter().map(|w| now_ns.saturating_sub(w.since_ns));
        ongoing.fold(self.waited_ns, u64::saturating_add)
    }

    /// How many signals it has created and destroyed. Sampled counts give no difference that means
    /// anything, unless most signals are never destroyed.
    pub fn signals(&self) -> Option<[u64; 2]> {
        let mut is_estimate = false;
        let [created, destroyed] = [&CREATE_SIGNAL[..], &["hsa_signal_destroy"]].map(|names| {
            let functions = names.iter().filter_map(|&name| self.functions.get(name));
            is_estimate |= functions.clone().any(|it| it.stats.estimated);
            (functions.map(|it| it.stats.count)).fold(0, u64::saturating_add)
        });
        (!is_estimate || destroyed < created / 2).then_some([created, destroyed])
    }

    pub fn failures(&self, function: &str, status: u32) -> u64 {
        let failures = self.functions.get(function).map(|it| &it.stats.failures);
        failures
            .and_then(|it| it.get(&status))
            .copied()
            .unwrap_or(0)
    }

    /// Whether a wait may have begun while its function was not probed.
    pub fn may_miss_waits(&self) -> bool {
        (self.functions.values()).any(|function| function.is_wait && function.stats.estimated)
    }

    pub fn end_interval(&mut self, seconds: Option<f64>) {
        for function in self.functions.values_mut() {
            let calls = function.stats.count - function.count_at_interval_start;
            function.stats.per_second = seconds.map(|seconds| calls as f64 / seconds);
            function.count_at_interval_start = function.stats.count;
        }
    }

    pub fn by_function(&self) -> BTreeMap<Arc<str>, CallStats> {
        let functions = self.functions.iter();
        functions
            .map(|(name, function)| (Arc::clone(name), function.stats.clone()))
            .collect()
    }
}

/// The time of the timed calls, and of the others at the mean of those. The very slowest count only
/// for themselves: a thread that lost its core in one sampled call says nothing of the rest.
fn total_ns(stats: &CallStats, timed_ns: u64) -> Option<u64> {
    const LEAST_TIMED: u64 = 10;
    const MAX_OUTLIERS: u64 = 3;
    let untimed = stats.count.saturating_sub(stats.timed);
    let plain_ns = scale(timed_ns, untimed, stats.timed)?;
    let outliers = (stats.timed / 100).clamp(1, MAX_OUTLIERS);
    let (mut to_skip, mut others_ns) = (outliers, 0_u64);
    for (power, &count) in stats.histogram.iter().enumerate().rev() {
        let skipped = count.min(to_skip);
        to_skip -= skipped;
        let middle_ns = (1_u64 << power).saturating_add(1 << power >> 1);
        add(&mut others_ns, middle_ns.saturating_mul(count - skipped));
    }
    let is_carried = stats.timed >= LEAST_TIMED && to_skip == 0 && others_ns < timed_ns / 2;
    Some(timed_ns.saturating_add(match is_carried {
        true => scale(others_ns, untimed, stats.timed - outliers)?,
        false => plain_ns,
    }))
}
