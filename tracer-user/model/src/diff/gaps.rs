//! How the gaps between each pair of kernels differ between two sides.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::side::working;
use crate::fleet::RecordedHost;
use crate::snapshot::{Gap, Process, TimeUse};
use crate::tally::add;

#[derive(Debug, Serialize)]
pub struct GapChange {
    pub before: String,
    pub after: String,
    /// On the side where it took longer.
    pub cause: TimeUse,
    pub added_ns: i64,
    /// A side was sampled, or had too many kinds of gap to keep.
    pub estimated: bool,
    /// `None` if such a side has seen or kept none.
    pub a_total_ns: Option<u64>,
    pub b_total_ns: Option<u64>,
}

/// Summed over the processes, the most time added first. There are none if any's gaps are unknown.
pub(super) fn changes(
    hosts: [&RecordedHost; 2],
    is_chosen: impl Fn(&Gap) -> bool,
    added: impl Fn(f64, f64) -> i64,
) -> Vec<GapChange> {
    if (hosts.into_iter().flat_map(working)).any(|it| it.budget.is_none()) {
        return Vec::new();
    }
    let is_exact = |it: &Process| {
        it.gaps.is_whole
            && it
                .gpu_time
                .as_ref()
                .is_some_and(|it| it.sampled_span_ns.is_none())
    };
    let absent_ns = hosts.map(|host| working(host).all(is_exact).then_some(0));
    let mut pairs = BTreeMap::<_, ([Option<u64>; 2], &Gap)>::new();
    for (which, host) in hosts.into_iter().enumerate() {
        for process in working(host) {
            let gaps = process.gaps.all.iter().filter(|gap| is_chosen(gap));
            for gap in gaps.filter(|gap| gap.cause != TimeUse::Unknown) {
                let pair = pairs.entry((&gap.before.0.name, &gap.after.0.name));
                let (totals, longest) = pair.or_insert((absent_ns, gap));
                let total_ns = process.of_all_idle_ns(gap.total_ns);
                add(totals[which].get_or_insert(0), total_ns.unwrap_or(0));
                *longest = std::cmp::max_by_key(*longest, gap, |it| it.total_ns);
            }
        }
    }
    let change = |([a_ns, b_ns], gap): ([Option<u64>; 2], &Gap)| GapChange {
        before: gap.before.0.name.clone(),
        after: gap.after.0.name.clone(),
        cause: gap.cause,
        added_ns: added(a_ns.unwrap_or(0) as f64, b_ns.unwrap_or(0) as f64),
        estimated: absent_ns.contains(&None),
        a_total_ns: a_ns,
        b_total_ns: b_ns,
    };
    let mut changes: Vec<_> = pairs.into_values().map(change).collect();
    changes.sort_by_key(|it| Reverse(it.added_ns));
    changes
}
