//! Turns a process's totals in the maps into increments.

use rustc_hash::FxHashMap;
use tracer_common::latency::BUCKETS;
use tracer_common::probe::{FailureKey, Stats, Usage};

use super::bpf::{Maps, called};
use super::functions::Functions;
use hsatop_event::{CallCounts, Kind, Loss, Overhead, Pid};

const NO_STATS: Stats = Stats {
    count: 0,
    timed_ns: 0,
    failed: 0,
    stray_exits: 0,
    bytes: 0,
    histogram: [0; BUCKETS],
};

/// What has been reported so far.
#[derive(Default)]
pub(super) struct Reported {
    stats: FxHashMap<u16, Stats>,
    failures: FxHashMap<FailureKey, u64>,
    cost_ns: u64,
    returns: u64,
    losses: [u64; 4],
}

impl Reported {
    /// `missed` are estimates to add to what was counted.
    pub(super) fn increments(
        &mut self,
        (pid, usage): (Pid, &Usage),
        missed: &[(u16, u64)],
        maps: &Maps,
        functions: &Functions,
    ) -> Vec<Kind> {
        let cost_ns: u64 = usage.cost_ns.iter().sum();
        let added_ns = cost_ns.saturating_sub(std::mem::replace(&mut self.cost_ns, cost_ns));
        let mut kinds = Vec::new();
        let returns = std::mem::replace(&mut self.returns, usage.returns);
        if added_ns == 0 && missed.is_empty() && returns == usage.returns {
            return kinds;
        }
        for function in called(usage) {
            let Some(now) = maps.stats(pid, function) else {
                continue;
            };
            let before = self.stats.insert(function, now).unwrap_or(NO_STATS);
            let mut counts = difference(&now, &before);
            if now.failed != before.failed {
                counts.failures = self.new_failures(maps, pid, function);
            }
            if let Some((_, estimate)) = missed.iter().find(|&&(id, _)| id == function) {
                counts.count = counts.count.saturating_add(*estimate);
                let each_bytes = now.bytes.checked_div(now.count).filter(|&it| it > 0);
                counts.bytes = each_bytes.map(|each| each.saturating_mul(counts.count));
                counts.estimated = true;
            }
            if counts != CallCounts::default() {
                counts.function = functions.name(function);
                kinds.push(Kind::CallCounts(Box::new(counts)));
            }
        }
        kinds.extend(self.new_losses(usage).map(Kind::Loss));
        kinds.extend((added_ns > 0).then_some(Kind::Overhead(Overhead { added_ns })));
        kinds
    }

    fn new_failures(&mut self, maps: &Maps, pid: Pid, function: u16) -> Vec<(u32, u64)> {
        let totals = maps
            .failures(pid)
            .into_iter()
            .filter(|(key, _)| key.function == u32::from(function));
        let new = totals.map(|(key, total)| {
            (
                key.status,
                total.saturating_sub(self.failures.insert(key, total).unwrap_or(0)),
            )
        });
        new.filter(|&(_, count)| count > 0).collect()
    }

    fn new_losses(&mut self, usage: &Usage) -> impl Iterator<Item = Loss> {
        let totals = [
            ("call_records", usage.lost_calls),
            ("memory_records", usage.lost_memory),
            ("allocation_stacks", usage.lost_stacks),
            ("uncounted_calls", usage.uncounted),
        ];
        totals
            .into_iter()
            .zip(&mut self.losses)
            .filter_map(|((what, total), before)| {
                let count = total.saturating_sub(std::mem::replace(before, total));
                (count > 0).then(|| Loss::new(what, count))
            })
    }
}

fn difference(now: &Stats, before: &Stats) -> CallCounts {
    let buckets = now.histogram.iter().zip(before.histogram);
    let mut histogram: Vec<u64> = buckets
        .map(|(now, before)| now.saturating_sub(before))
        .collect();
    histogram.truncate(
        histogram
            .iter()
            .rposition(|&calls| calls > 0)
            .map_or(0, |last| last + 1),
    );
    CallCounts {
        count: now.count.saturating_sub(before.count),
        timed: histogram.iter().sum(),
        timed_ns: now.timed_ns.saturating_sub(before.timed_ns),
        histogram,
        bytes: now.bytes.checked_sub(before.bytes).filter(|&it| it > 0),
        ..CallCounts::default()
    }
}
