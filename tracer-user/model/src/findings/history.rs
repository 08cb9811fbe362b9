//! Means over the latest part of a process's history.

use crate::snapshot::{HistoryPoint, Process, Rates};

/// Consecutive intervals, oldest first, each with its length.
pub(super) struct Stretch(Vec<(u64, Rates)>);

impl Stretch {
    /// The fewest last intervals of `history` that cover `length_ns`, or else all of them.
    pub(super) fn ending(process: &Process, history: &[HistoryPoint], length_ns: u64) -> Self {
        let (mut intervals, mut covered_ns) = (Vec::new(), 0_u64);
        for (place, moment) in history.iter().enumerate().rev() {
            if covered_ns >= length_ns {
                break;
            }
            let start_ns = place
                .checked_sub(1)
                .map_or(process.first_seen_ns, |before| history[before].time_ns);
            let interval_ns = moment.time_ns.saturating_sub(start_ns);
            covered_ns = covered_ns.saturating_add(interval_ns);
            intervals.push((interval_ns, moment.rates));
        }
        intervals.reverse();
        Self(intervals)
    }

    pub(super) fn last(process: &Process, length_ns: u64) -> Self {
        Self::ending(process, &process.history, length_ns)
    }

    pub(super) fn intervals(&self) -> usize {
        self.0.len()
    }

    pub(super) fn length_ns(&self) -> u64 {
        self.0
            .iter()
            .fold(0, |sum, (length_ns, _)| sum.saturating_add(*length_ns))
    }

    /// Over the intervals in which the rate is known.
    pub(super) fn mean(&self, rate: impl Fn(&Rates) -> Option<f64>) -> Option<f64> {
        let known = self
            .0
            .iter()
            .filter_map(|(ns, rates)| Some((*ns as f64, rate(rates)?)));
        let (time, sum) = known.fold((0.0, 0.0), |(time, sum), (ns, value)| {
            (time + ns, sum + ns * value)
        });
        (time > 0.0).then(|| sum / time)
    }

    pub(super) fn any(&self, holds: impl Fn(&Rates) -> bool) -> bool {
        self.0.iter().any(|(_, rates)| holds(rates))
    }
}

/// Whether work was submitted or run in an interval.
pub(super) fn is_active(rates: &Rates) -> bool {
    rates.packets_per_second > Some(0.0) || rates.busy > Some(0.0)
}

/// Whether its queues are known, and have been empty for all of the last `length_ns`.
pub(super) fn has_been_idle(process: &Process, length_ns: u64) -> bool {
    let stretch = Stretch::last(process, length_ns);
    let is_seen = process.packets.is_some() && process.notices.iter().all(|n| n.topic != "queues");
    is_seen
        && process.queues.iter().all(|queue| queue.state.depth() == 0)
        && stretch.length_ns() >= length_ns
        && !stretch.any(is_active)
}
