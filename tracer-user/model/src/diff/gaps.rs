//! How the gaps between each pair of kernels differ between two sides.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::Side;
use crate::snapshot::{Gap, TimeUse};
use crate::tally::add;

#[derive(Debug, Serialize)]
pub struct GapChange {
    pub before: String,
    pub after: String,
    /// On the side where it took longer.
    pub cause: TimeUse,
    pub added_ns: i64,
    /// A side had too many kinds of gap to keep, so its total may be too low.
    pub estimated: bool,
    /// `None` if such a side has kept none.
    pub a_total_ns: Option<u64>,
    pub b_total_ns: Option<u64>,
}

/// The most time added first. There are none if one side's gaps are not known.
pub(super) fn changes(a: &Side, b: &Side, added: impl Fn(f64, f64) -> i64) -> Vec<GapChange> {
    if a.budget.is_none() || b.budget.is_none() {
        return Vec::new();
    }
    let absent_ns = [a, b].map(|side| side.gaps.is_whole.then_some(0));
    let mut pairs = BTreeMap::<_, ([Option<u64>; 2], &Gap)>::new();
    for (which, side) in [a, b].into_iter().enumerate() {
        for gap in &side.gaps.all {
            let pair = pairs.entry((&gap.before.0.name, &gap.after.0.name));
            let (totals, longest) = pair.or_insert((absent_ns, gap));
            add(totals[which].get_or_insert(0), gap.total_ns);
            *longest = std::cmp::max_by_key(*longest, gap, |it| it.total_ns);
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
