//! Holds what the probes cost one process to a budget.
//!
//! Every function is probed until the process has spent its allowance. The few functions that
//! spent it are then probed only in windows, each of a fixed cost, and as far apart as the budget
//! demands. The others stay exact. The programs wake hsatop when a limit is passed, so the budget
//! holds at any rate of calls.

use tracer_common::probe::{HOT, RARE};

/// What one window may cost: enough for several hundred calls.
const WINDOW_NS: f64 = 2e6;
/// What placing and removing a window's probes costs the process.
const SWITCH_NS: f64 = 0.3e6;
/// Of the budget. The rest allows for what the estimate of a probe's cost leaves out.
const HOT_SHARE: f64 = 0.5;
const RARE_SHARE: f64 = 0.15;
/// How long unused budget is saved up. Starting a program takes thousands of rare calls.
const HOT_SAVING_NS: f64 = 0.6e9;
const RARE_SAVING_NS: f64 = 60e9;

/// A token bucket of the process's time.
#[derive(Debug)]
struct Account {
    rate: f64,
    most_ns: f64,
    credit_ns: f64,
    spent_ns: u64,
    limit_ns: u64,
}

impl Account {
    fn new(rate: f64, saving_ns: f64, spent_ns: u64) -> Self {
        let most_ns = (rate * saving_ns).max(WINDOW_NS + SWITCH_NS);
        Self {
            rate,
            most_ns,
            credit_ns: most_ns,
            spent_ns,
            limit_ns: spent_ns.saturating_add(most_ns as u64),
        }
    }

    fn settle(&mut self, elapsed_ns: u64, spent_ns: u64) {
        let cost_ns = spent_ns.saturating_sub(self.spent_ns) as f64;
        // The cost may have come in a burst at the end, when the bucket had long been full.
        let earned_ns =
            (self.rate * elapsed_ns as f64).min(self.most_ns - self.credit_ns + cost_ns / 2.0);
        self.credit_ns = (self.credit_ns + earned_ns - cost_ns).min(self.most_ns);
        self.spent_ns = spent_ns;
    }

    fn allow(&mut self, cost_ns: f64) {
        self.limit_ns = self.spent_ns.saturating_add(cost_ns as u64);
    }

    fn is_at_limit(&self) -> bool {
        self.spent_ns >= self.limit_ns
    }

    fn is_spent(&self) -> bool {
        self.credit_ns < self.most_ns / 8.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    /// The budget pays for every call.
    Continuous,
    Window,
    Gap,
}

/// What must be done about a limit that has been passed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    CarryOn,
    /// Find the functions that spend this account, and put them under windows.
    Overspent(usize),
    WindowEnded,
}

#[derive(Debug)]
pub(super) struct Governor {
    accounts: [Account; 2],
    phase: Phase,
    settled_ns: u64,
    /// When the hot account's limit was set.
    allowed_ns: u64,
}

impl Governor {
    pub(super) fn new(budget: f64, now_ns: u64, spent_ns: [u64; 2]) -> Self {
        const { assert!(RARE == 0 && HOT == 1) };
        Self {
            accounts: [
                Account::new(budget * RARE_SHARE, RARE_SAVING_NS, spent_ns[RARE]),
                Account::new(budget * HOT_SHARE, HOT_SAVING_NS, spent_ns[HOT]),
            ],
            phase: Phase::Continuous,
            settled_ns: now_ns,
            allowed_ns: now_ns,
        }
    }

    pub(super) fn phase(&self) -> Phase {
        self.phase
    }

    pub(super) fn limits_ns(&self) -> [u64; 2] {
        self.accounts.each_ref().map(|account| account.limit_ns)
    }

    /// Takes in what has been spent in all, and sets new limits where the old are passed.
    pub(super) fn review(&mut self, now_ns: u64, spent_ns: [u64; 2]) -> Verdict {
        self.settle(now_ns, spent_ns);
        if self.accounts[HOT].is_at_limit() {
            return self.review_hot();
        }
        let rare = &mut self.accounts[RARE];
        if !rare.is_at_limit() {
            return Verdict::CarryOn;
        }
        let is_spent = rare.is_spent();
        // What cannot be sampled runs up no debt.
        rare.credit_ns = rare.credit_ns.max(0.0);
        rare.allow(rare.credit_ns.max(rare.most_ns / 8.0));
        if is_spent {
            Verdict::Overspent(RARE)
        } else {
            Verdict::CarryOn
        }
    }

    fn settle(&mut self, now_ns: u64, spent_ns: [u64; 2]) {
        let elapsed_ns = now_ns.saturating_sub(self.settled_ns);
        self.settled_ns = now_ns;
        for (account, spent_ns) in self.accounts.iter_mut().zip(spent_ns) {
            account.settle(elapsed_ns, spent_ns);
        }
    }

    fn review_hot(&mut self) -> Verdict {
        let hot = &mut self.accounts[HOT];
        let took_ns = (self.settled_ns - self.allowed_ns) as f64;
        self.allowed_ns = self.settled_ns;
        hot.allow(hot.credit_ns.max(WINDOW_NS));
        match self.phase {
            Phase::Continuous if hot.is_spent() => Verdict::Overspent(HOT),
            // Functions that are not under the windows yet leave too little for them.
            Phase::Gap if WINDOW_NS > took_ns * hot.rate / 2.0 => Verdict::Overspent(HOT),
            Phase::Continuous | Phase::Gap => Verdict::CarryOn,
            Phase::Window => {
                self.phase = if hot.is_spent() {
                    Phase::Gap
                } else {
                    Phase::Continuous
                };
                Verdict::WindowEnded
            }
        }
    }

    /// When the budget will pay for the next window.
    pub(super) fn next_window_ns(&self) -> Option<u64> {
        let hot = &self.accounts[HOT];
        let wait_ns = (WINDOW_NS + SWITCH_NS - hot.credit_ns).max(0.0) / hot.rate;
        (self.phase == Phase::Gap).then(|| self.settled_ns.saturating_add(wait_ns as u64))
    }

    pub(super) fn open_window(&mut self, now_ns: u64, spent_ns: [u64; 2]) {
        self.settle(now_ns, spent_ns);
        let hot = &mut self.accounts[HOT];
        hot.credit_ns -= SWITCH_NS;
        hot.allow(WINDOW_NS);
        self.allowed_ns = self.settled_ns;
        self.phase = Phase::Window;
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
        let mut governor = Governor::new(0.01, 0, [0; 2]);
        let (mut spent_ns, mut had_gap) = (0.0, false);
        for now_ns in (0..TOTAL_NS).step_by(step_ns as usize) {
            had_gap |= governor.phase() == Phase::Gap;
            if governor.phase() != Phase::Gap {
                spent_ns += load * step_ns as f64;
            }
            let due = governor
                .next_window_ns()
                .is_some_and(|at_ns| at_ns <= now_ns);
            if (due || spent_ns as u64 >= governor.limits_ns()[HOT])
                && (governor.review(now_ns, [0, spent_ns as u64]) == Verdict::Overspent(HOT) || due)
            {
                governor.open_window(now_ns, [0, spent_ns as u64]);
            }
        }
        (spent_ns / TOTAL_NS as f64, had_gap)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_budget_holds_at_any_rate_of_calls(load in 0.01..1.0, step_ns in 500_000..20_000_000_u64) {
            let (share, _) = simulate(load, step_ns);
            prop_assert!((0.003..0.01).contains(&share), "{share}");
        }

        #[test]
        fn a_process_within_the_budget_is_never_sampled(load in 0.0..0.004) {
            prop_assert!(!simulate(load, 1_000_000).1);
        }
    }
}
