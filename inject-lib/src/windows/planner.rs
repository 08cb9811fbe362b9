//! How many launches the budget lets us time.
//!
//! The budget earns credit as time passes, and timing spends it. While there is any, every launch
//! is timed. After that, blocks spend less than is earned, until there is enough for a whole period
//! that is long enough to find the job's steps in.

use super::schedule::Plan;

/// Of the budget. The rest is for what is not measured, such as the job's colder caches.
const SPENDABLE: f64 = 0.6;
/// Of that, for blocks.
const FOR_BLOCKS: f64 = 0.65;
/// The credit at the start is what this much time earns, and at least this much can be saved up.
const FIRST_SAVINGS_NS: f64 = 0.25e9;
const SAVINGS_NS: f64 = 1e9;
/// Four steps of 8,000 kernels.
const WHOLE_PACKETS: f64 = 32_768.0;
const BLOCK_NS: f64 = 40e6;
/// A window that holds whole turns of a loop estimates its rare kernels better. So a block may grow
/// for the sake of this many packets, up to this long.
const WINDOW_PACKETS: f64 = 600.0;
const LONG_BLOCK_NS: f64 = 250e6;
/// Of all launches so far. A total is off by as much as its last, unfinished block.
const MAX_BLOCK_SHARE: f64 = 1.0 / 16.0;
/// Another thread's launch can stray in at a window's edge, and must count for little.
const LEAST_WINDOW_PACKETS: f64 = 32.0;
/// How soon a pace, and a cost, are forgotten.
const PACE_MEMORY_NS: f64 = 0.25e9;
const COST_MEMORY_NS: f64 = 2e9;
const MAX_WEIGHT: u16 = 10_000;

/// Totals that only grow.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spending {
    pub now_ns: u64,
    pub now_tick: u64,
    pub timed_launches: u64,
    pub passed_launches: u64,
    pub timed_packets: u64,
    /// What timing cost: in host ticks, and besides.
    pub hook_ticks: u64,
    pub other_timing_ns: u64,
    pub passing_ns: u64,
}

#[derive(Default)]
pub struct Planner {
    last: Option<Spending>,
    /// In this attach.
    launches: f64,
    credit_ns: f64,
    is_sampling: bool,
    /// Fading sums: the time, all launches, and the cost of those that were passed over.
    pace: [f64; 3],
    /// Fading sums of what was timed: the cost, the launches and the packets.
    cost: [f64; 3],
}

impl Planner {
    /// `budget` is a share of the time.
    pub fn plan(&mut self, budget: f64, now: Spending) -> Plan {
        let share = if budget < 1.0 {
            budget * SPENDABLE
        } else {
            f64::MAX.sqrt()
        };
        let Some(last) = self.last.replace(now) else {
            self.credit_ns = share * FIRST_SAVINGS_NS;
            return Plan::Whole;
        };
        let growth = |of: fn(&Spending) -> u64| of(&now).saturating_sub(of(&last)) as f64;
        let (elapsed_ns, timed) = (growth(|it| it.now_ns), growth(|it| it.timed_launches));
        let tick_ns = elapsed_ns / growth(|it| it.now_tick).max(1.0);
        let timing_ns = growth(|it| it.hook_ticks) * tick_ns + growth(|it| it.other_timing_ns);
        let passing_ns = growth(|it| it.passing_ns);
        let launches = timed + growth(|it| it.passed_launches);
        self.launches += launches;
        fade(
            &mut self.pace,
            elapsed_ns / PACE_MEMORY_NS,
            [elapsed_ns, launches, passing_ns],
        );
        if timing_ns > 0.0 || timed > 0.0 {
            let news = [timing_ns, timed, growth(|it| it.timed_packets)];
            fade(
                &mut self.cost,
                BLOCK_NS.min(elapsed_ns) / COST_MEMORY_NS,
                news,
            );
        }

        let [launch_ns, packet_ns] = [1, 2].map(|it| self.cost[0] / self.cost[it].max(1.0));
        let [pace, passing] = [1, 2].map(|it| self.pace[it] / self.pace[0].max(1.0));
        // A job that has been idle must not take many blocks to be found out.
        let pace = pace.max(launches / elapsed_ns.max(1.0) / 2.0);
        let price_ns = WHOLE_PACKETS * packet_ns;
        // Passing launches over may cost most of a small budget, and some still have to be timed.
        let left = (share - passing).max(share / 4.0);
        let most_ns = (share * SAVINGS_NS).max(price_ns);
        self.credit_ns = (self.credit_ns + left * elapsed_ns - timing_ns).min(most_ns);

        // A job that launches little pays a debt off while it is timed whole.
        let launches_little = pace * launch_ns < left / 2.0;
        let least_ns = if self.is_sampling { price_ns } else { 0.0 };
        let can_pay = launches_little && (self.credit_ns > 0.0 || !self.is_sampling);
        self.is_sampling = self.credit_ns < least_ns && !can_pay;
        if !self.is_sampling {
            return Plan::Whole;
        }
        let debt = (-self.credit_ns / most_ns).clamp(0.0, 3.0);
        let weight = pace * launch_ns * (1.0 + debt) / (left * FOR_BLOCKS);
        let longest_block = (pace * LONG_BLOCK_NS).min(self.launches * MAX_BLOCK_SHARE);
        let launches_a_packet = packet_ns / launch_ns.max(1.0);
        let least_window = (LEAST_WINDOW_PACKETS * launches_a_packet).max(1.0);
        // A window of one graph is as short as can be, and then only the budget counts.
        let most_weight = if least_window > 1.0 {
            longest_block / least_window
        } else {
            weight
        };
        let weight = (weight.min(most_weight).ceil() as u16).clamp(2, MAX_WEIGHT);
        let block = (f64::from(weight) * WINDOW_PACKETS * launches_a_packet).max(pace * BLOCK_NS);
        Plan::Sampled {
            weight,
            window_launches: (block.min(longest_block) / f64::from(weight)).max(least_window)
                as u32,
        }
    }
}

fn fade(sums: &mut [f64; 3], age: f64, news: [f64; 3]) {
    for (sum, new) in sums.iter_mut().zip(news) {
        *sum = *sum / (1.0 + age) + new;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a steady job for a minute. Gives the share of time that timing took, and the launches
    /// of each whole period.
    fn run(budget: f64, launches_a_second: u64, launch_ns: u64) -> (f64, Vec<u64>) {
        let (mut planner, mut spent, mut periods) =
            (Planner::default(), Spending::default(), vec![0]);
        for _ in 0..30_000 {
            let launches = launches_a_second / 500;
            let timed = match planner.plan(budget, spent) {
                Plan::Whole => {
                    *periods.last_mut().unwrap() += launches;
                    launches
                }
                Plan::Sampled { weight, .. } => {
                    periods.extend((periods.last() != Some(&0)).then_some(0));
                    launches / u64::from(weight)
                }
            };
            spent.now_ns += 2_000_000;
            spent.timed_launches += timed;
            spent.timed_packets += timed;
            spent.passed_launches += launches - timed;
            spent.other_timing_ns += timed * launch_ns;
        }
        (spent.other_timing_ns as f64 / spent.now_ns as f64, periods)
    }

    #[test]
    fn a_job_that_launches_little_is_timed_whole_as_is_any_under_a_full_budget() {
        assert_eq!(run(0.01, 20_000, 200).1, [1_200_000]);
        assert_eq!(run(1.0, 1_000_000, 3_000).1, [60_000_000]);
    }

    #[test]
    fn a_launch_bound_job_keeps_to_the_budget_and_has_whole_periods_for_its_steps() {
        for (pace, launch_ns) in [(1_500_000, 150), (300_000, 1_500)] {
            let (share, periods) = run(0.01, pace, launch_ns);
            assert!((0.004..0.0065).contains(&share), "{share}");
            let long = periods.iter().filter(|&&it| it as f64 >= WHOLE_PACKETS);
            assert!(long.count() >= 2, "{periods:?}");
        }
    }

    #[test]
    fn what_an_earlier_attach_counted_changes_no_plan() {
        let plan = |earlier| {
            let mut planner = Planner::default();
            let after = |ms: u64| Spending {
                now_ns: ms * 1_000_000,
                timed_launches: earlier + ms * 300,
                timed_packets: earlier + ms * 300,
                other_timing_ns: ms * 450_000,
                ..Spending::default()
            };
            (0..50).map(|ms| planner.plan(0.01, after(ms))).last()
        };
        assert!(matches!(plan(0), Some(Plan::Sampled { .. })));
        assert_eq!(plan(1_000_000_000), plan(0));
    }

    #[test]
    fn no_budget_times_next_to_nothing() {
        assert!(run(0.0, 1_500_000, 150).0 < 0.0002);
    }
}
