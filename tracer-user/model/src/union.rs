//! The union of time intervals, in bounded memory.
//!
//! Intervals arrive roughly in the order of their ends, but a long kernel can start before
//! thousands that ended sooner. So old stretches are not dropped: neighbours are joined into ever
//! coarser ones, which remember how much of them is covered. The total is exact unless a late
//! interval starts or ends inside a coarse stretch, whose cover is then taken to be even.

use super::distribution::Distribution;
use super::tally::scale;

const MAX_STRETCHES: usize = 4096;

#[derive(Clone, Copy, Debug)]
struct Stretch {
    start_ns: u64,
    end_ns: u64,
    covered_ns: u64,
}

impl Stretch {
    fn whole(start_ns: u64, end_ns: u64) -> Self {
        Self {
            start_ns,
            end_ns,
            covered_ns: end_ns - start_ns,
        }
    }

    fn is_whole(&self) -> bool {
        self.covered_ns == self.end_ns - self.start_ns
    }

    /// How much of the time that this stretch covers lies outside an interval that overlaps it.
    fn covered_outside(&self, start_ns: u64, end_ns: u64) -> u64 {
        let outside = start_ns.saturating_sub(self.start_ns) + self.end_ns.saturating_sub(end_ns);
        match self.end_ns - self.start_ns {
            length if length == self.covered_ns => outside,
            length => scale(self.covered_ns, outside, length).unwrap_or_default(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Union {
    /// In order, and none touches the next.
    stretches: Vec<Stretch>,
    covered_ns: u64,
    /// The summed spans of the periods that [`Self::interrupt`] has ended.
    earlier_span_ns: u64,
    /// The gaps that were swallowed when stretches were joined, or whose period has ended.
    settled_gaps: Distribution,
}

impl Union {
    /// `start_ns` must not be after `end_ns`.
    #[inline]
    pub fn insert(&mut self, start_ns: u64, end_ns: u64) {
        let added_ns = match self.stretches.last_mut() {
            Some(last) if start_ns > last.end_ns => {
                self.stretches.push(Stretch::whole(start_ns, end_ns));
                end_ns - start_ns
            }
            Some(last) if start_ns >= last.start_ns && last.is_whole() => {
                let added_ns = end_ns.saturating_sub(last.end_ns);
                last.end_ns += added_ns;
                last.covered_ns += added_ns;
                added_ns
            }
            _ => {
                self.merge(start_ns, end_ns);
                0
            }
        };
        self.covered_ns = self.covered_ns.saturating_add(added_ns);
        if self.stretches.len() >= MAX_STRETCHES {
            self.coarsen();
        }
    }

    /// For an interval that reaches back beyond the last stretch.
    fn merge(&mut self, start_ns: u64, end_ns: u64) {
        let mut merged = Stretch::whole(start_ns, end_ns);
        let stretches = &mut self.stretches;
        let later = stretches.iter().rev().take_while(|s| s.start_ns > end_ns);
        let to = stretches.len() - later.count();
        let mut from = to;
        while from > 0 && stretches[from - 1].end_ns >= start_ns {
            from -= 1;
            let touched = stretches[from];
            merged.start_ns = merged.start_ns.min(touched.start_ns);
            merged.end_ns = merged.end_ns.max(touched.end_ns);
            merged.covered_ns += touched.covered_outside(start_ns, end_ns);
            self.covered_ns = self.covered_ns.saturating_sub(touched.covered_ns);
        }
        self.covered_ns = self.covered_ns.saturating_add(merged.covered_ns);
        if from == to {
            stretches.insert(from, merged);
        } else {
            stretches[from] = merged;
            stretches.drain(from + 1..to);
        }
    }

    /// Joins the older half in pairs.
    fn coarsen(&mut self) {
        const PAIRS: usize = MAX_STRETCHES / 4;
        for pair in 0..PAIRS {
            let (first, second) = (self.stretches[2 * pair], self.stretches[2 * pair + 1]);
            self.settled_gaps.record(second.start_ns - first.end_ns);
            self.stretches[pair] = Stretch {
                start_ns: first.start_ns,
                end_ns: second.end_ns,
                covered_ns: first.covered_ns + second.covered_ns,
            };
        }
        self.stretches.drain(PAIRS..2 * PAIRS);
    }

    /// Starts a new period: the time until its first interval is no gap, as nobody was looking.
    pub fn interrupt(&mut self) {
        self.earlier_span_ns = self.span_ns();
        self.settled_gaps = self.gaps();
        self.stretches.clear();
    }

    pub fn covered_ns(&self) -> u64 {
        self.covered_ns
    }

    /// From the first start to the last end, summed over the periods.
    pub fn span_ns(&self) -> u64 {
        let ends = self.stretches.first().zip(self.stretches.last());
        let current = ends.map_or(0, |(first, last)| last.end_ns - first.start_ns);
        self.earlier_span_ns.saturating_add(current)
    }

    pub fn gaps(&self) -> Distribution {
        let mut gaps = self.settled_gaps.clone();
        for pair in self.stretches.windows(2) {
            gaps.record(pair[1].start_ns - pair[0].end_ns);
        }
        gaps
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_long_interval_covers_the_gaps_of_many_that_ended_before_it() {
        let mut union = Union::default();
        (0..100_000).for_each(|n| union.insert(100 + n * 10, 101 + n * 10));
        assert_eq!(union.covered_ns(), 100_000);
        assert_eq!(union.gaps().count(), 99_999);
        assert!(union.stretches.len() < MAX_STRETCHES);
        union.insert(50, 2_000_050);
        assert_eq!(union.covered_ns(), 2_000_000);
    }

    #[test]
    fn an_interruption_is_no_gap() {
        let mut union = Union::default();
        union.insert(0, 10);
        union.interrupt();
        union.insert(1000, 1010);
        union.insert(1015, 1020);
        assert_eq!((union.covered_ns(), union.span_ns()), (25, 30));
        assert_eq!(union.gaps().total_ns(), Some(5));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn covers_what_any_interval_covers(
            intervals in prop::collection::vec((0..500_u64, 0..30_u64), 0..60),
        ) {
            let mut union = Union::default();
            for &(start, length) in &intervals {
                union.insert(start, start + length);
            }
            let is_covered = |ns: &u64| intervals.iter().any(|&(s, l)| (s..s + l).contains(ns));
            prop_assert_eq!(union.covered_ns(), (0..530).filter(is_covered).count() as u64);
            let idle_ns = union.gaps().total_ns().unwrap_or(0);
            prop_assert_eq!(union.covered_ns() + idle_ns, union.span_ns());
        }
    }
}
