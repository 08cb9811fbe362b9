//! `--range`: the times in which some thread of a process had a matching range open.

use std::collections::VecDeque;
use std::ops::Range;

use regex::Regex;

use super::recent::RecentMap;

/// Work is reported long before so many more have passed.
const MAX_SPANS: usize = 1 << 18;

pub struct RangeWindow {
    pub pattern: Regex,
    open: usize,
    /// In host ticks, in order. The last has no end while a range is open.
    spans: VecDeque<Range<u64>>,
    /// Every dispatch that has been decided on was submitted before this. Threads send their
    /// records slightly out of order, and `--count` needs each decision to stand.
    decided_until: u64,
    /// By queue and index, for the readings of counters, which have no time.
    admitted: RecentMap<(u64, u64), ()>,
}

impl RangeWindow {
    pub fn new(pattern: Regex) -> Self {
        Self {
            pattern,
            open: 0,
            spans: VecDeque::new(),
            decided_until: 0,
            admitted: RecentMap::default(),
        }
    }

    pub fn has_opened(&self) -> bool {
        !self.spans.is_empty()
    }

    pub fn open(&mut self, tick: u64) {
        self.open += 1;
        if self.open == 1 {
            let earliest = self.spans.back().map_or(0, |last| last.end);
            if self.spans.len() == MAX_SPANS {
                self.spans.pop_front();
            }
            (self.spans).push_back(tick.max(earliest).max(self.decided_until)..u64::MAX);
        }
    }

    pub fn close(&mut self, tick: u64) {
        self.open = self.open.saturating_sub(1);
        if let Some(last) = self.spans.back_mut().filter(|_| self.open == 0) {
            last.end = tick.max(last.start).max(self.decided_until);
        }
    }

    pub fn contains(&self, tick: u64) -> bool {
        let after = self.spans.partition_point(|span| span.end <= tick);
        self.spans.get(after).is_some_and(|span| span.start <= tick)
    }

    /// Whether a dispatch that has just been submitted is inside.
    pub fn admit(&mut self, queue: u64, index: u64, tick: u64) -> bool {
        self.decided_until = self.decided_until.max(tick.saturating_add(1));
        let is_inside = self.contains(tick);
        if is_inside {
            self.admitted.insert((queue, index), ());
        }
        is_inside
    }

    pub fn has_admitted(&self, queue: u64, index: u64) -> bool {
        self.admitted.get(&(queue, index)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(super::super::seeded())]

        #[test]
        fn a_decision_stands_in_whatever_order_the_records_come(
            records in prop::collection::vec((0..3_u8, 0..40_u64), 0..60),
        ) {
            let (mut window, mut decided) = (RangeWindow::new(Regex::new("").unwrap()), Vec::new());
            for (kind, tick) in records {
                match kind {
                    0 => window.open(tick),
                    1 if window.open > 0 => window.close(tick),
                    _ => decided.push((tick, window.admit(0, decided.len() as u64, tick))),
                }
            }
            for (index, (tick, is_inside)) in (0..).zip(decided) {
                prop_assert_eq!(window.contains(tick), is_inside);
                prop_assert_eq!(window.has_admitted(0, index), is_inside);
            }
        }
    }
}
