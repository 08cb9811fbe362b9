//! A distribution of times, in bounded memory.
//!
//! Each power of two has 16 buckets, as in an HDR histogram. That crate's recording took an eighth
//! of the time of a report, which records three times for each dispatch.

use super::tally::add;
use crate::snapshot::Spread;

const FRACTION_BITS: u32 = 4;

#[derive(Clone, Debug, Default)]
pub struct Distribution {
    /// Counts. The list grows to hold the longest time seen.
    buckets: Vec<u64>,
    count: u64,
    total_ns: u64,
    min_ns: u64,
    max_ns: u64,
}

#[inline]
fn bucket_of(ns: u64) -> usize {
    let shift = (ns | 1 << FRACTION_BITS).ilog2() - FRACTION_BITS;
    (shift << FRACTION_BITS) as usize + (ns >> shift) as usize
}

fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket >> FRACTION_BITS).saturating_sub(1);
    let lowest = ((bucket - (shift << FRACTION_BITS)) as u64) << shift;
    lowest + (1 << shift) / 2
}

impl Distribution {
    #[inline]
    pub fn record(&mut self, ns: u64) {
        self.record_many(ns, 1);
    }

    /// For one of a sample, which stands for `count`.
    #[inline]
    pub fn record_many(&mut self, ns: u64, count: u64) {
        let bucket = bucket_of(ns);
        if bucket >= self.buckets.len() {
            self.buckets.resize(bucket + 1, 0);
        }
        self.buckets[bucket] += count;
        self.min_ns = if self.count == 0 {
            ns
        } else {
            self.min_ns.min(ns)
        };
        self.max_ns = self.max_ns.max(ns);
        self.count += count;
        add(&mut self.total_ns, ns.saturating_mul(count));
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn max_ns(&self) -> u64 {
        self.max_ns
    }

    pub fn total_ns(&self) -> Option<u64> {
        (self.count > 0).then_some(self.total_ns)
    }

    pub fn spread(&self) -> Option<Spread> {
        Some(Spread {
            mean_ns: self.total_ns.checked_div(self.count)?,
            min_ns: self.min_ns,
            p50_ns: self.percentile(50)?,
            p90_ns: self.percentile(90)?,
            p99_ns: self.percentile(99)?,
            max_ns: self.max_ns,
        })
    }

    fn percentile(&self, percent: u64) -> Option<u64> {
        let mut below = 0;
        let bucket = self.buckets.iter().position(|count| {
            below += count;
            below * 100 >= self.count * percent
        })?;
        Some(middle_of(bucket).clamp(self.min_ns, self.max_ns))
    }

    /// Entry `i` counts the times from 2^i to 2^(i+1) ns.
    pub fn by_power_of_two(&self) -> Vec<u64> {
        let mut counts = Vec::new();
        for (bucket, count) in self.buckets.iter().enumerate() {
            let power = middle_of(bucket).max(1).ilog2() as usize;
            counts.resize(power + 1, 0);
            counts[power] += count;
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_near_the_middle_of_its_bucket_at_every_size() {
        let edges = (0..64).flat_map(|power| [(1 << power) - 1, 1 << power, u64::MAX >> power]);
        for ns in edges.chain(0..1000) {
            assert!(middle_of(bucket_of(ns)).abs_diff(ns) <= ns / 32, "{ns}");
        }
    }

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
