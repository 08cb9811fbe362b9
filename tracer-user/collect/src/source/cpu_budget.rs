//! Holds recurring work to a share of one core.

use rustix::time::ClockId;

use hsatop_event::SECOND_NS;
use hsatop_system::clock;

/// How much unused time work may save up, so that a rare or first run is never put off.
const SAVINGS_NS: u64 = 4 * SECOND_NS;

/// A token bucket of CPU time.
#[derive(Debug, Default)]
pub(super) struct CpuBudget {
    /// When the work done so far will have been paid for.
    paid_ns: u64,
}

impl CpuBudget {
    /// Runs `work`, unless earlier runs have taken more than `share` of the time.
    pub(super) fn run<T>(&mut self, share: f64, work: impl FnOnce() -> T) -> Option<T> {
        self.run_charging_at_most(share, u64::MAX, work)
    }

    pub(super) fn run_charging_at_most<T>(
        &mut self,
        share: f64,
        most_ns: u64,
        work: impl FnOnce() -> T,
    ) -> Option<T> {
        let now_ns = clock::now_ns();
        if now_ns < self.paid_ns {
            return None;
        }
        let (value, cost_ns) = cpu_time(work);
        let from_ns = self.paid_ns.max(now_ns.saturating_sub(SAVINGS_NS));
        self.paid_ns = from_ns + (cost_ns.min(most_ns) as f64 / share) as u64;
        Some(value)
    }
}

/// Runs `work`, and returns the CPU time that it took as well.
pub(super) fn cpu_time<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let before_ns = clock::read_ns(ClockId::ThreadCPUTime);
    let value = work();
    (value, clock::read_ns(ClockId::ThreadCPUTime) - before_ns)
}
