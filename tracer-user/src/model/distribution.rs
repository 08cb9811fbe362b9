//! A distribution of times, in bounded memory.

use hdrhistogram::Histogram;

use super::tally::add;
use crate::snapshot::Spread;

/// Over two years. Longer times still count in full towards the total and the maximum.
const LONGEST_BUCKET_NS: u64 = 1 << 56;

#[derive(Clone, Debug)]
pub struct Distribution {
    buckets: Histogram<u64>,
    total_ns: u64,
    min_ns: u64,
    max_ns: u64,
}

impl Default for Distribution {
    fn default() -> Self {
        Self {
            buckets: Histogram::new(1).expect("one significant digit is within range"),
            total_ns: 0,
            min_ns: u64::MAX,
            max_ns: 0,
        }
    }
}

impl Distribution {
    #[inline]
    pub fn record(&mut self, ns: u64) {
        self.buckets
            .record(ns.min(LONGEST_BUCKET_NS))
            .expect("the histogram grows to fit");
        add(&mut self.total_ns, ns);
        self.min_ns = self.min_ns.min(ns);
        self.max_ns = self.max_ns.max(ns);
    }

    pub fn count(&self) -> u64 {
        self.buckets.len()
    }

    pub fn total_ns(&self) -> Option<u64> {
        (self.count() > 0).then_some(self.total_ns)
    }

    pub fn spread(&self) -> Option<Spread> {
        let quantile = |share| {
            let top = self.buckets.value_at_quantile(share);
            let middle = self.buckets.median_equivalent(top);
            middle.clamp(self.min_ns, self.max_ns)
        };
        Some(Spread {
            mean_ns: self.total_ns.checked_div(self.count())?,
            min_ns: self.min_ns,
            p50_ns: quantile(0.5),
            p90_ns: quantile(0.9),
            p99_ns: quantile(0.99),
            max_ns: self.max_ns,
        })
    }

    /// Entry `i` counts the times from 2^i to 2^(i+1) ns.
    pub fn by_power_of_two(&self) -> Vec<u64> {
        let mut counts = Vec::new();
        for bucket in self.buckets.iter_recorded() {
            let power = bucket.value_iterated_to().max(1).ilog2() as usize;
            counts.resize(power + 1, 0);
            counts[power] += bucket.count_at_value();
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_four_percent_and_the_rest_is_exact() {
        let mut times = Distribution::default();
        assert_eq!((times.spread(), times.total_ns()), (None, None));
        (1..=1000).for_each(|n| times.record(n * 1000));
        let spread = times.spread().unwrap();
        assert_eq!(
            (spread.min_ns, spread.mean_ns, spread.max_ns),
            (1000, 500_500, 1_000_000)
        );
        for (found, truth) in [(spread.p50_ns, 500_000), (spread.p99_ns, 990_000)] {
            assert!(found.abs_diff(truth) * 25 <= truth, "{found} for {truth}");
        }
        assert_eq!(times.by_power_of_two()[9..12], [1, 1, 2]);
    }
}
