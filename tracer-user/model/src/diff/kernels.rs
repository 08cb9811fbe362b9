//! How the time of each kernel, or of each line, range or stream, differs between two sides.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::fleet::RecordedHost;
use crate::groups::Grouping;
use crate::origins::OTHER_RANGES;
use crate::tally::add;
use hsatop_event::Registers;

#[derive(Debug, Serialize)]
pub struct KernelChange {
    pub name: String,
    pub symbol: String,
    /// Set where the symbol has several kernels.
    pub code: Option<u32>,
    /// `None` if it was timed on neither side.
    pub added_ns: Option<i64>,
    pub a: KernelTotals,
    pub b: KernelTotals,
}

#[derive(Debug, Serialize)]
pub struct GroupChange {
    pub name: String,
    pub added_ns: Option<i64>,
    pub estimated: bool,
    pub a: KernelTotals,
    pub b: KernelTotals,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct KernelTotals {
    pub count: u64,
    pub untimed: u64,
    /// `None` if it ran and was never timed.
    pub total_ns: Option<u64>,
    pub mean_ns: Option<u64>,
}

impl KernelTotals {
    const NONE: Self = Self {
        count: 0,
        untimed: 0,
        total_ns: Some(0),
        mean_ns: None,
    };

    fn add(&mut self, count: u64, untimed: u64, total_ns: Option<u64>) {
        add(&mut self.count, count);
        add(&mut self.untimed, untimed);
        let timed = self.count.saturating_sub(self.untimed);
        let total_ns = (self.total_ns.unwrap_or(0)).saturating_add(total_ns.unwrap_or(0));
        self.total_ns = (timed > 0 || self.count == 0).then_some(total_ns);
        self.mean_ns = total_ns.checked_div(timed);
    }

    /// The total, had the untimed dispatches taken as long as the others or, if none was
    /// timed, as long as on the `other` side.
    fn whole_ns(&self, other: &Self) -> Option<f64> {
        let mean_ns = self.mean_ns.or(other.mean_ns)?;
        Some(self.total_ns.unwrap_or(0) as f64 + self.untimed as f64 * mean_ns as f64)
    }
}

fn added_ns([a, b]: &[KernelTotals; 2], added: impl Fn(f64, f64) -> i64) -> Option<i64> {
    Some(added(a.whole_ns(b)?, b.whole_ns(a)?))
}

/// A symbol, its name, and what tells its kernels apart if one process has several. Otherwise the
/// code is left out, as a change to it may be the very thing that is compared.
type KernelKey<'a> = (&'a str, &'a str, Option<(Option<u32>, Option<Registers>)>);

pub(super) struct Totals<'a>(BTreeMap<KernelKey<'a>, [KernelTotals; 2]>);

impl<'a> Totals<'a> {
    pub(super) fn of(hosts: [&'a RecordedHost; 2]) -> Self {
        let (variants, mut totals) = (symbols_with_variants(hosts), BTreeMap::new());
        for (which, host) in hosts.into_iter().enumerate() {
            for kernel in host.snapshot.processes.iter().flat_map(|it| &it.kernels) {
                let variant =
                    (variants.contains(&*kernel.symbol)).then_some((kernel.code, kernel.registers));
                let sides = totals.entry((&*kernel.symbol, &*kernel.name, variant));
                let side = &mut sides.or_insert([KernelTotals::NONE; 2])[which];
                side.add(kernel.count, kernel.untimed, kernel.total_ns);
            }
        }
        Self(totals)
    }

    /// The median ratio of launches among the kernels that both sides ran; of two, that nearer to 1.
    /// It is 1 if those kernels took less than half of A's time, as the work is then not the same.
    pub(super) fn ratio_of_launches(&self) -> f64 {
        let shared = || self.0.values().filter(|[a, b]| a.count > 0 && b.count > 0);
        let time_in_a = |[a, _]: &[KernelTotals; 2]| a.total_ns.unwrap_or(0) as f64;
        if 2.0 * shared().map(time_in_a).sum::<f64>() <= self.0.values().map(time_in_a).sum() {
            return 1.0;
        }
        let mut ratios: Vec<f64> = shared()
            .map(|[a, b]| b.count as f64 / a.count as f64)
            .collect();
        ratios.sort_by(f64::total_cmp);
        1f64.clamp(ratios[(ratios.len() - 1) / 2], ratios[ratios.len() / 2])
    }

    /// The most time added first.
    pub(super) fn changes(self, added: impl Fn(f64, f64) -> i64) -> Vec<KernelChange> {
        let change =
            |((symbol, name, variant), [a, b]): (KernelKey, [KernelTotals; 2])| KernelChange {
                name: name.to_owned(),
                symbol: symbol.to_owned(),
                code: variant.and_then(|it| it.0),
                added_ns: added_ns(&[a, b], &added),
                a,
                b,
            };
        let mut changes: Vec<_> = self.0.into_iter().map(change).collect();
        changes.sort_by_key(|it| Reverse(it.added_ns.unwrap_or(0)));
        changes
    }
}

fn symbols_with_variants(hosts: [&RecordedHost; 2]) -> BTreeSet<&str> {
    let mut symbols = BTreeSet::new();
    for process in hosts.iter().flat_map(|host| &host.snapshot.processes) {
        let mut seen = BTreeSet::new();
        let own = process.kernels.iter().map(|kernel| &*kernel.symbol);
        symbols.extend(own.filter(|symbol| !seen.insert(*symbol)));
    }
    symbols
}

/// The most time added first.
pub(super) fn group_changes(
    hosts: [&RecordedHost; 2],
    by: Grouping,
    added: impl Fn(f64, f64) -> i64,
) -> Vec<GroupChange> {
    let groups = hosts.map(|host| {
        let all = host.snapshot.processes.iter().flat_map(|it| by.groups(it));
        Vec::from_iter(all.filter(|group| group.dispatches > 0))
    });
    let names = (groups.each_ref()).map(|all| BTreeSet::from_iter(all.iter().map(|it| &*it.name)));
    // A side that ran out of room for names may have this one among the others.
    let is_hidden = |name| (names.iter()).any(|it| it.contains(OTHER_RANGES) && !it.contains(name));
    let mut totals = BTreeMap::new();
    for (which, groups) in groups.iter().enumerate() {
        for group in groups {
            let name = Some(&*group.name).filter(|name| !is_hidden(*name));
            let row = totals.entry(name.unwrap_or(OTHER_RANGES));
            let (sides, estimated) = row.or_insert(([KernelTotals::NONE; 2], false));
            sides[which].add(group.dispatches, group.untimed, group.total_ns);
            *estimated |= group.estimated;
        }
    }
    let change = |(name, ([a, b], estimated)): (&str, ([KernelTotals; 2], bool))| GroupChange {
        name: name.to_owned(),
        added_ns: added_ns(&[a, b], &added),
        estimated,
        a,
        b,
    };
    let mut changes: Vec<_> = totals.into_iter().map(change).collect();
    changes.sort_by_key(|it| Reverse(it.added_ns.unwrap_or(0)));
    changes
}
