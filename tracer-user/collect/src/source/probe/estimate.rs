//! Estimates the calls that were made between windows.
//!
//! A probed launch runs several times slower than an unprobed one, so a window's calls are scaled
//! by packets, which are counted exactly from outside. Only where a window saw no packets to
//! speak of are they scaled by time.

use rustc_hash::FxHashMap;

const FEWEST_PACKETS: f64 = 8.0;
/// The weight of earlier windows, which even out what happens once in many launches.
const MEMORY: f64 = 0.6;
/// A window's time is known to be the probes' only to within this share.
const LEAST_OWN_TIME: f64 = 0.05;

/// What one window saw.
#[derive(Clone, Debug, Default)]
pub(super) struct Sample {
    pub(super) calls: Vec<(u16, u64)>,
    pub(super) packets: f64,
    pub(super) duration_ns: u64,
    pub(super) cost_ns: u64,
}

impl Sample {
    /// How long the window's work would have taken without the probes.
    fn own_ns(&self) -> f64 {
        let own_ns = self.duration_ns.saturating_sub(self.cost_ns) as f64;
        own_ns
            .max(self.duration_ns as f64 * LEAST_OWN_TIME)
            .max(1.0)
    }
}

/// A process's packets so far.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PacketCount {
    pub(super) written: u64,
    /// Those whose calls were counted.
    pub(super) seen: u64,
}

impl PacketCount {
    fn unseen(self) -> i64 {
        self.written.wrapping_sub(self.seen) as i64
    }
}

#[derive(Debug, Default)]
pub(super) struct Estimator {
    last: Sample,
    recent_calls: FxHashMap<u16, f64>,
    recent_packets: f64,
    /// How many of the packets that no window saw have had their calls estimated.
    accounted: Option<i64>,
    gap_since_ns: Option<u64>,
    /// The time between windows whose calls have not been estimated yet.
    gap_ns: u64,
    /// The count of packets lags, so some of a gap's arrive after it.
    had_gap: bool,
    /// The fraction of a call that rounding has left over, by function.
    owed: FxHashMap<u16, f64>,
}

impl Estimator {
    pub(super) fn has_baseline(&self) -> bool {
        self.accounted.is_some()
    }

    pub(super) fn set_baseline(&mut self, packets: PacketCount) {
        self.accounted = Some(packets.unseen());
    }

    pub(super) fn learn(&mut self, sample: Sample) {
        self.recent_calls
            .values_mut()
            .for_each(|calls| *calls *= MEMORY);
        self.recent_packets *= MEMORY;
        if sample.packets >= FEWEST_PACKETS {
            for &(function, calls) in &sample.calls {
                *self.recent_calls.entry(function).or_default() += calls as f64;
            }
            self.recent_packets += sample.packets;
        }
        self.last = sample;
    }

    pub(super) fn set_gap(&mut self, now_ns: u64, is_gap: bool) {
        if let Some(since_ns) = self.gap_since_ns.take() {
            self.gap_ns += now_ns.saturating_sub(since_ns);
        }
        self.gap_since_ns = is_gap.then_some(now_ns);
    }

    /// The calls missed since the last estimate, for every function that may have missed some.
    pub(super) fn estimate(
        &mut self,
        now_ns: u64,
        packets: Option<PacketCount>,
    ) -> Vec<(u16, u64)> {
        self.set_gap(now_ns, self.gap_since_ns.is_some());
        let gap_ns = std::mem::take(&mut self.gap_ns);
        let had_gap = std::mem::replace(&mut self.had_gap, gap_ns > 0);
        let new_packets = packets
            .zip(self.accounted)
            .map(|(now, before)| (now.unseen() - before).max(0));
        if gap_ns == 0 && !had_gap {
            self.accounted = packets.map(PacketCount::unseen).or(self.accounted);
            return Vec::new();
        }
        self.accounted = self
            .accounted
            .map(|before| before + new_packets.unwrap_or(0));
        let (Sample { calls, packets, .. }, own_ns) = (&self.last, self.last.own_ns());
        let missed = calls.iter().map(|&(function, calls)| {
            let owed = self.owed.entry(function).or_default();
            *owed += match new_packets.filter(|_| *packets >= FEWEST_PACKETS) {
                Some(new) => self.recent_calls[&function] / self.recent_packets * new as f64,
                None => calls as f64 * gap_ns as f64 / own_ns,
            };
            let whole = owed.round().max(0.0);
            *owed -= whole;
            (function, whole as u64)
        });
        missed.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_window(packets: f64) -> Estimator {
        let mut estimator = Estimator::default();
        estimator.set_baseline(PacketCount::default());
        estimator.learn(Sample {
            calls: vec![(1, 200), (2, 0)],
            packets,
            duration_ns: 3_000,
            cost_ns: 2_000,
        });
        estimator.set_gap(3_000, true);
        estimator
    }

    fn packets(written: u64, seen: u64) -> Option<PacketCount> {
        Some(PacketCount { written, seen })
    }

    #[test]
    fn calls_are_scaled_by_the_packets_that_no_window_saw() {
        let mut estimator = after_window(100.0);
        assert_eq!(
            estimator.estimate(9_000, packets(5_100, 100)),
            [(1, 10_000), (2, 0)]
        );
        assert_eq!(
            estimator.estimate(99_000, packets(5_100, 100)),
            [(1, 0), (2, 0)]
        );
    }

    #[test]
    fn a_late_count_of_packets_is_made_up_for() {
        let mut estimator = after_window(100.0);
        assert_eq!(estimator.estimate(4_000, packets(20, 100))[0], (1, 0));
        estimator.set_gap(5_000, false);
        assert_eq!(estimator.estimate(6_000, packets(300, 100))[0], (1, 400));
        assert_eq!(estimator.estimate(7_000, packets(400, 100))[0], (1, 200));
        assert_eq!(estimator.estimate(8_000, packets(900, 100)), []);
    }

    #[test]
    fn without_packets_calls_are_scaled_by_the_process_s_own_time() {
        assert_eq!(
            after_window(0.0).estimate(13_000, packets(0, 0))[0],
            (1, 2_000)
        );
    }
}
