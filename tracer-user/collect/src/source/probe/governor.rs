//! Holds what one group of probes costs one process to a share of its time: a token bucket.
//!
//! The probes stay on until the allowance is spent. After that they are on only in windows, each
//! of a fixed cost, and as far apart as the budget demands. The programs wake hsatop when a limit
//! is passed, so the budget holds at any rate of calls.

/// What one window may cost: enough for several hundred calls.
const WINDOW_NS: f64 = 2e6;
/// What placing and removing a window's probes costs the process.
const SWITCH_NS: f64 = 0.3e6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum GovernorPhase {
    /// The budget pays for every call.
    Continuous,
    Window,
    Gap,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum GovernorDecision {
    CarryOn,
    /// Find the functions that spend it, and open a window on them.
    Overspent,
    WindowEnded,
}

#[derive(Debug)]
pub(super) struct Governor {
    share: f64,
    capacity_ns: f64,
    credit_ns: f64,
    spent_ns: u64,
    limit_ns: u64,
    phase: GovernorPhase,
    settled_ns: u64,
    /// When the limit was set.
    allowed_ns: u64,
}

impl Governor {
    /// The bucket holds what `share` earns in `saving_ns`, and is full at first.
    pub(super) fn new(share: f64, saving_ns: f64, now_ns: u64, spent_ns: u64) -> Self {
        let capacity_ns = (share * saving_ns).max(WINDOW_NS + SWITCH_NS);
        Self {
            share,
            capacity_ns,
            credit_ns: capacity_ns,
            spent_ns,
            limit_ns: spent_ns.saturating_add(capacity_ns as u64),
            phase: GovernorPhase::Continuous,
            settled_ns: now_ns,
            allowed_ns: now_ns,
        }
    }

    pub(super) fn phase(&self) -> GovernorPhase {
        self.phase
    }

    pub(super) fn limit_ns(&self) -> u64 {
        self.limit_ns
    }

    /// Takes in what has been spent in all, and sets a new limit if the old one is passed.
    pub(super) fn review(&mut self, now_ns: u64, spent_ns: u64) -> GovernorDecision {
        self.settle(now_ns, spent_ns);
        if spent_ns < self.limit_ns {
            return GovernorDecision::CarryOn;
        }
        let took_ns = now_ns.saturating_sub(self.allowed_ns) as f64;
        let least_ns = self.capacity_ns / 8.0;
        let is_spent = self.credit_ns < least_ns;
        self.allow(self.credit_ns.max(least_ns).max(WINDOW_NS));
        match self.phase {
            GovernorPhase::Continuous if is_spent => GovernorDecision::Overspent,
            // Functions that are not under the windows yet leave too little for them.
            GovernorPhase::Gap if WINDOW_NS > took_ns * self.share * 0.75 => {
                GovernorDecision::Overspent
            }
            GovernorPhase::Continuous | GovernorPhase::Gap => GovernorDecision::CarryOn,
            GovernorPhase::Window => {
                self.phase = if is_spent {
                    GovernorPhase::Gap
                } else {
                    GovernorPhase::Continuous
                };
                GovernorDecision::WindowEnded
            }
        }
    }

    /// When the budget will pay for the next window.
    pub(super) fn next_window_ns(&self) -> Option<u64> {
        let wait_ns = (WINDOW_NS + SWITCH_NS - self.credit_ns).max(0.0) / self.share;
        (self.phase == GovernorPhase::Gap).then(|| self.settled_ns.saturating_add(wait_ns as u64))
    }

    pub(super) fn open_window(&mut self, now_ns: u64, spent_ns: u64) {
        self.settle(now_ns, spent_ns);
        self.credit_ns -= SWITCH_NS;
        self.allow(WINDOW_NS);
        self.phase = GovernorPhase::Window;
    }

    pub(super) fn close_window(&mut self) {
        self.phase = GovernorPhase::Gap;
    }

    /// Fills the bucket, and gives how much was missing from it.
    pub(super) fn refill(&mut self, now_ns: u64, spent_ns: u64) -> f64 {
        self.settle(now_ns, spent_ns);
        self.capacity_ns - std::mem::replace(&mut self.credit_ns, self.capacity_ns)
    }

    /// Takes over another group's debt, up to the cost of two windows.
    pub(super) fn owe(&mut self, debt_ns: f64) {
        self.credit_ns -= debt_ns.min(2.0 * WINDOW_NS);
    }

    /// For a cost that no sampling can lower.
    pub(super) fn cancel_debt(&mut self) {
        self.credit_ns = self.credit_ns.max(0.0);
    }

    fn settle(&mut self, now_ns: u64, spent_ns: u64) {
        let cost_ns = spent_ns.saturating_sub(self.spent_ns) as f64;
        let earned_ns = self.share * now_ns.saturating_sub(self.settled_ns) as f64;
        // The cost may have come in a burst at the end, when the bucket had long been full.
        let earned_ns = earned_ns.min(self.capacity_ns - self.credit_ns + cost_ns / 2.0);
        self.credit_ns = (self.credit_ns + earned_ns - cost_ns).min(self.capacity_ns);
        (self.settled_ns, self.spent_ns) = (now_ns, spent_ns);
    }

    fn allow(&mut self, cost_ns: f64) {
        self.limit_ns = self.spent_ns.saturating_add(cost_ns as u64);
        self.allowed_ns = self.settled_ns;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Twenty seconds of a process whose probes would take `load` of its time, with hsatop
    /// reacting after `step_ns`. Gives the share that they took, and whether there was a gap.
    fn simulate(load: f64, step_ns: u64) -> (f64, bool) {
        const TOTAL_NS: u64 = 20_000_000_000;
        let mut governor = Governor::new(0.005, 0.0, 0, 0);
        let (mut spent_ns, mut had_gap) = (0.0, false);
        for now_ns in (0..TOTAL_NS).step_by(step_ns as usize) {
            had_gap |= governor.phase() == GovernorPhase::Gap;
            if governor.phase() != GovernorPhase::Gap {
                spent_ns += load * step_ns as f64;
            }
            let due = governor
                .next_window_ns()
                .is_some_and(|at_ns| at_ns <= now_ns);
            let is_at_limit = spent_ns as u64 >= governor.limit_ns();
            let verdict = (due || is_at_limit).then(|| governor.review(now_ns, spent_ns as u64));
            if due || verdict == Some(GovernorDecision::Overspent) {
                governor.open_window(now_ns, spent_ns as u64);
            }
        }
        (spent_ns / TOTAL_NS as f64, had_gap)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_budget_holds_at_any_rate_of_calls(load in 0.01..1.0, step_ns in 500_000..20_000_000_u64) {
            let (share, _) = simulate(load, step_ns);
            prop_assert!((0.003..0.008).contains(&share), "{share}");
        }

        #[test]
        fn a_process_within_the_budget_is_never_sampled(load in 0.0..0.004) {
            prop_assert!(!simulate(load, 1_000_000).1);
        }
    }
}
