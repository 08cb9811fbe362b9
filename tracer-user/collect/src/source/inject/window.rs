//! `--skip` and `--count`, decided in the order in which dispatches were submitted.

use rustc_hash::{FxHashMap, FxHashSet};

/// Threads announce only slightly out of order, so real exceptions are few.
const MAX_EXCEPTIONS: usize = 1 << 16;
const MAX_QUEUES: usize = 1 << 16;

/// The part of one queue that is inside the window.
#[derive(Clone, Copy, Debug, Default)]
struct Span {
    skipped_until: u64,
    admitted_from: Option<u64>,
    admitted_until: u64,
}

#[derive(Debug, Default)]
pub struct CaptureWindow {
    to_skip: u64,
    /// `None` for no end.
    to_admit: Option<u64>,
    /// It has yet to admit a dispatch, and may leave some out first.
    is_ahead: bool,
    /// Admitted, and not yet reported.
    outstanding: u64,
    spans: FxHashMap<u64, Span>,
    /// Dispatches for which their queue's span gives the wrong answer.
    admitted_late: FxHashSet<(u64, u64)>,
    refused_early: FxHashSet<(u64, u64)>,
}

impl CaptureWindow {
    pub fn new(skip: Option<u64>, count: Option<u64>, has_range: bool) -> Self {
        Self {
            is_ahead: has_range || skip > Some(0),
            to_skip: skip.unwrap_or(0),
            to_admit: count,
            ..Self::default()
        }
    }

    /// Whether it still has to hear of each dispatch.
    pub fn is_counting(&self) -> bool {
        self.is_ahead || self.to_admit.is_some_and(|left| left > 0)
    }

    pub fn is_ahead(&self) -> bool {
        self.is_ahead
    }

    /// For each queue, the index that follows its last admitted dispatch.
    pub fn admitted_until(&self) -> impl Iterator<Item = (u64, u64)> {
        (self.spans.iter()).map(|(&queue, span)| (queue, span.admitted_until))
    }

    pub fn is_skipping(&self) -> bool {
        self.to_skip > 0
    }

    pub fn is_full(&self) -> bool {
        self.to_admit == Some(0)
    }

    pub fn outstanding(&self) -> u64 {
        self.outstanding
    }

    pub fn submitted(&mut self, queue: u64, index: u64) {
        let exceptions = self.admitted_late.len() + self.refused_early.len();
        if self.spans.len() >= MAX_QUEUES || exceptions >= MAX_EXCEPTIONS {
            return;
        }
        let (is_full, end) = (self.is_full(), index.saturating_add(1));
        let span = self.spans.entry(queue).or_default();
        if self.to_skip > 0 {
            self.to_skip -= 1;
            span.skipped_until = span.skipped_until.max(end);
        } else if !is_full {
            self.to_admit = self.to_admit.map(|left| left - 1);
            self.is_ahead = false;
            self.outstanding += 1;
            span.admitted_from = Some(span.admitted_from.unwrap_or(index).min(index));
            span.admitted_until = span.admitted_until.max(end);
            if index < span.skipped_until {
                self.admitted_late.insert((queue, index));
            }
        } else if index < span.admitted_until {
            self.refused_early.insert((queue, index));
        }
    }

    #[inline]
    pub fn reported(&mut self, dispatches: u64) {
        self.outstanding = self.outstanding.saturating_sub(dispatches);
    }

    #[inline(always)]
    pub fn contains(&self, queue: u64, index: u64) -> bool {
        self.to_skip == 0 && (self.spans.is_empty() || self.spans_contain(queue, index))
    }

    /// Whether `--count` leaves it out as older than all that it counted on its queue. Only a
    /// sample can be of such a dispatch, which was submitted before the attach.
    pub fn precedes_count(&self, queue: u64, index: u64) -> bool {
        let first = self.spans.get(&queue).and_then(|it| it.admitted_from);
        self.to_admit.is_some() && first.is_none_or(|first| index < first)
    }

    fn spans_contain(&self, queue: u64, index: u64) -> bool {
        let (span, key) = (self.spans.get(&queue).copied(), (queue, index));
        let span = span.unwrap_or_default();
        (index >= span.skipped_until || self.admitted_late.contains(&key))
            && !(self.is_full()
                && (index >= span.admitted_until || self.refused_early.contains(&key)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(super::super::seeded())]

        #[test]
        fn holds_exactly_the_counted_dispatches_in_any_order(
            order in Just((0..60_u64).collect::<Vec<_>>()).prop_shuffle(),
            skip in 0..70_usize,
            count in 1..70_usize,
        ) {
            let mut window = CaptureWindow::new(Some(skip as u64), Some(count as u64), false);
            order.iter().for_each(|&it| window.submitted(it % 3, it / 3));
            for (position, &it) in order.iter().enumerate() {
                let inside = (skip..skip + count).contains(&position);
                prop_assert_eq!(window.contains(it % 3, it / 3), inside);
            }
        }
    }
}
