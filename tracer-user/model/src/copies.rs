//! A process's copies.

use std::collections::BTreeMap;

use super::tally::add;
use crate::snapshot::CopyTotals;
use hsatop_event::{Direction, MemoryCopy, UnfinishedCopy};

#[derive(Clone, Debug, Default)]
pub struct CopySums(BTreeMap<Direction, Copies>);

#[derive(Clone, Debug, Default)]
struct Copies {
    count: u64,
    untimed: u64,
    bytes: u64,
    timed_bytes: u64,
    total_ns: u64,
}

impl CopySums {
    pub fn fold(&mut self, copy: &MemoryCopy) {
        let copies = self.0.entry(copy.direction).or_default();
        copies.count += 1;
        add(&mut copies.bytes, copy.bytes);
        match copy.start_ns.zip(copy.end_ns) {
            Some((start_ns, end_ns)) => {
                add(&mut copies.timed_bytes, copy.bytes);
                add(&mut copies.total_ns, end_ns.saturating_sub(start_ns));
            }
            None => copies.untimed += 1,
        }
    }

    pub fn totals(&self) -> Vec<CopyTotals> {
        let totals = |(&direction, copies): (&Direction, &Copies)| CopyTotals {
            direction,
            count: copies.count,
            untimed: copies.untimed,
            bytes: copies.bytes,
            total_ns: (copies.count > copies.untimed).then_some(copies.total_ns),
            bytes_per_second: (copies.total_ns > 0)
                .then(|| copies.timed_bytes as f64 * 1e9 / copies.total_ns as f64),
        };
        self.0.iter().map(totals).collect()
    }
}

/// The copies that are taking long.
#[derive(Clone, Debug, Default)]
pub struct SlowCopies {
    pub copies: Vec<UnfinishedCopy>,
    /// When work last ended that was submitted before the first of them.
    pub unblocked_ns: u64,
    intervals_unconfirmed: u32,
}

impl SlowCopies {
    pub fn replace(&mut self, copies: Vec<UnfinishedCopy>) {
        (self.copies, self.intervals_unconfirmed) = (copies, 0);
    }

    #[inline]
    pub fn work_ended(&mut self, submit_ns: u64, end_ns: u64) {
        if (self.copies.first()).is_some_and(|oldest| submit_ns <= oldest.submit_ns) {
            self.unblocked_ns = self.unblocked_ns.max(end_ns);
        }
    }

    /// A source that has left says nothing more of them.
    pub fn end_interval(&mut self) {
        self.intervals_unconfirmed = self.intervals_unconfirmed.saturating_add(1);
        if self.intervals_unconfirmed > 3 {
            self.copies.clear();
        }
    }
}
