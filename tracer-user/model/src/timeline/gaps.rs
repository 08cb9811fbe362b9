//! Gaps, summed by their kind in bounded memory.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::host::{HostTally, TimeBySite};
use super::{KernelId, KernelNamer};
use crate::snapshot::{Gap, Gaps, TimeUse};
use crate::tally::add;
use hsatop_event::SiteId;

/// Beyond these kinds, the half with the smaller totals is forgotten.
const MAX_KINDS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct GapKind {
    pub(super) before: KernelId,
    pub(super) after: KernelId,
    pub(super) cause: TimeUse,
    pub(super) waited_for_queue: Option<u32>,
}

#[derive(Clone, Debug, Default)]
struct GapTotals {
    count: u64,
    total_ns: u64,
    max_ns: u64,
    /// Nearly every launch has a start delay, so it makes no kind of gap of its own.
    delayed_ns: u64,
    host: HostTally,
    /// It may be one of the kinds that had been forgotten when it came.
    is_lower_bound: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct GapTable {
    /// Its entries lie side by side, so that a new one is in the cache.
    kinds: IndexMap<GapKind, GapTotals, FxBuildHasher>,
    has_forgotten: bool,
    /// The host's time that no kind holds any more, so that a line's total stays whole.
    displaced: TimeBySite,
}

/// How many kinds a snapshot lists, and whether it also holds the others.
#[derive(Clone, Copy)]
pub(super) struct GapListing<'a> {
    pub(super) listed: usize,
    pub(super) keeps_unlisted: bool,
    pub(super) name: KernelNamer<'a>,
}

impl GapTable {
    #[inline]
    pub(super) fn count(
        &mut self,
        kind: GapKind,
        length_ns: u64,
        delayed_ns: u64,
        count_host: impl FnOnce(&mut HostTally, &mut TimeBySite),
    ) {
        let totals = self.kinds.entry(kind).or_insert_with(|| GapTotals {
            is_lower_bound: self.has_forgotten,
            ..GapTotals::default()
        });
        count_host(&mut totals.host, &mut self.displaced);
        totals.count += 1;
        add(&mut totals.total_ns, length_ns);
        add(&mut totals.delayed_ns, delayed_ns);
        totals.max_ns = totals.max_ns.max(length_ns);
        if self.kinds.len() > MAX_KINDS {
            self.forget_smaller_half();
        }
    }

    #[cold]
    fn forget_smaller_half(&mut self) {
        let mut totals: Vec<_> = self.kinds.values().map(|it| it.total_ns).collect();
        let middle_ns = *totals.select_nth_unstable(MAX_KINDS / 2).1;
        self.kinds.retain(|_, it| {
            let is_kept = it.total_ns > middle_ns;
            if !is_kept {
                it.host.add_to(&mut self.displaced);
            }
            is_kept
        });
        self.has_forgotten = true;
    }

    /// In all gaps, listed or not.
    pub(super) fn host_ns_by_site(&self) -> impl Iterator<Item = (SiteId, u64)> {
        let mut sites = self.displaced.clone();
        (self.kinds.values()).for_each(|it| it.host.add_to(&mut sites));
        sites.into_times()
    }

    /// Each time is passed through `corrected`.
    pub(super) fn describe(&self, listing: GapListing, corrected: impl Fn(u64) -> u64) -> Gaps {
        let mut kinds: Vec<_> = self.kinds.iter().collect();
        kinds.sort_unstable_by_key(|(kind, totals)| (Reverse(totals.total_ns), **kind));
        if !listing.keeps_unlisted {
            kinds.truncate(listing.listed);
        }
        let describe = |(kind, totals): (&GapKind, &GapTotals)| {
            let mut host = totals.host.activities();
            (host.iter_mut()).for_each(|it| it.total_ns = corrected(it.total_ns));
            Gap {
                before: (listing.name)(kind.before),
                after: (listing.name)(kind.after),
                count: totals.count,
                total_ns: corrected(totals.total_ns),
                max_ns: totals.max_ns.min(corrected(totals.total_ns)),
                is_lower_bound: totals.is_lower_bound,
                cause: match kind.cause {
                    TimeUse::NothingSubmitted if totals.delayed_ns > totals.total_ns / 2 => {
                        TimeUse::StartDelay
                    }
                    cause => cause,
                },
                waited_for_queue: kind.waited_for_queue.map(u64::from),
                host,
            }
        };
        let is_whole = !self.has_forgotten && kinds.len() == self.kinds.len();
        let all = kinds.into_iter().map(describe);
        Gaps {
            all: all.filter(|gap| gap.total_ns > 0).collect(),
            listed: listing.listed,
            is_whole,
        }
    }
}
