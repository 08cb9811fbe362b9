//! Rates, from the difference between two readings of a process's totals.

use crate::snapshot::Rates;
use hsatop_event::SECOND_NS;

/// Over a shorter time, the lag of the sources would swamp a rate.
const SHORTEST_INTERVAL_NS: u64 = SECOND_NS / 20;

/// A process's running totals at one moment. `None` where they are not being kept.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunningTotals {
    pub time_ns: u64,
    pub calls: Option<u64>,
    pub call_estimates: u64,
    pub waited_ns: Option<u64>,
    pub blocked_ns: Option<u64>,
    pub blocks: Option<u64>,
    pub block_estimates: u64,
    pub packets: Option<u64>,
    pub dispatches: Option<u64>,
    pub busy_ns: Option<u64>,
    /// Dispatches that `busy_ns` misses: the untimed and the lost.
    pub untimed: u64,
    pub sampled_ns: u64,
    pub sampled_busy_ns: u64,
    pub evicted_ns: Option<u64>,
    pub overhead_ns: u64,
}

/// The interval that is under way.
#[derive(Clone, Debug, Default)]
pub struct Interval {
    start: RunningTotals,
    previous_length_ns: u64,
    /// Set if packets were counted only from some time within it.
    pub packets_since_ns: Option<u64>,
    /// The same for calls: a process is listed before it has its probes.
    pub calls_since_ns: Option<u64>,
}

impl Interval {
    pub fn starting(time_ns: u64) -> Self {
        let start = RunningTotals {
            time_ns,
            calls: Some(0),
            waited_ns: Some(0),
            packets: Some(0),
            ..RunningTotals::default()
        };
        Self {
            start,
            ..Self::default()
        }
    }

    pub fn restart(&mut self, now: RunningTotals) {
        self.start = now;
    }

    /// For how long packets have been counted in it, unless that is too short to give a rate.
    pub fn packet_seconds(&self, now_ns: u64) -> Option<f64> {
        let since_ns = self.packets_since_ns.unwrap_or(0).max(self.start.time_ns);
        let length_ns = now_ns.saturating_sub(since_ns);
        (length_ns >= SHORTEST_INTERVAL_NS).then(|| length_ns as f64 / SECOND_NS as f64)
    }

    /// Its length, unless it is too short to end: the last one of a run is cut off anywhere.
    pub fn length_ns(&self, now_ns: u64) -> Option<u64> {
        let shortest_ns = SHORTEST_INTERVAL_NS.max(self.previous_length_ns.min(SECOND_NS) / 4);
        Some(now_ns.saturating_sub(self.start.time_ns)).filter(|&length| length >= shortest_ns)
    }

    /// Ends it and starts the next. `longest_running_ns` is the age of the oldest running kernel.
    pub fn end(&mut self, now: RunningTotals, longest_running_ns: u64) -> Rates {
        let packet_seconds = self.packet_seconds(now.time_ns);
        let start = std::mem::replace(&mut self.start, now);
        let length_ns = now.time_ns.saturating_sub(start.time_ns);
        self.previous_length_ns = length_ns;
        let growth = |of: fn(&RunningTotals) -> Option<u64>| {
            Some(of(&now)?.saturating_sub(of(&start)?) as f64)
        };
        let share = |of| growth(of).map(|amount| amount / length_ns as f64);
        let per_second = |of| share(of).map(|per_ns| per_ns * SECOND_NS as f64);
        let calls_since_ns = self.calls_since_ns.unwrap_or(0).max(start.time_ns);
        let probed_ns = Some(now.time_ns.saturating_sub(calls_since_ns))
            .filter(|&probed_ns| probed_ns >= SHORTEST_INTERVAL_NS.min(length_ns));
        let probed_share = |of| Some(growth(of)? / probed_ns? as f64);

        let sampled_ns = now.sampled_ns - start.sampled_ns;
        let sampled_busy_ns = now.sampled_busy_ns - start.sampled_busy_ns;
        let sampled = (sampled_ns > 0).then(|| sampled_busy_ns as f64 / sampled_ns as f64);
        // A kernel is measured only once it ends, which says little of a long one.
        let is_timely = longest_running_ns < length_ns / 10;
        let dispatches = now
            .dispatches
            .unwrap_or(0)
            .saturating_sub(start.dispatches.unwrap_or(0));
        let is_whole = now.untimed - start.untimed <= dispatches / 20;
        let measured = share(|r| r.busy_ns).filter(|_| is_timely && is_whole);
        Rates {
            calls_per_second: probed_share(|r| r.calls).map(|per_ns| per_ns * SECOND_NS as f64),
            calls_estimated: now.call_estimates > start.call_estimates,
            // With no sample, the queues were not read at all.
            packets_per_second: (growth(|r| r.packets).zip(packet_seconds))
                .map(|(packets, seconds)| packets / seconds)
                .filter(|&rate| rate > 0.0 || sampled.is_some()),
            dispatches_per_second: per_second(|r| r.dispatches),
            busy: measured.or(sampled).map(|busy| busy.min(1.0)),
            busy_estimated: measured.is_none() && sampled.is_some(),
            busy_is_upper_bound: false,
            waiting: probed_share(|r| r.waited_ns),
            blocked: share(|r| r.blocked_ns),
            blocks_per_second: per_second(|r| r.blocks),
            blocked_estimated: now.block_estimates > start.block_estimates,
            cpu: None,
            evicted: share(|r| r.evicted_ns).map(|evicted| evicted.min(1.0)),
            overhead: share(|r| Some(r.overhead_ns)),
        }
    }
}
