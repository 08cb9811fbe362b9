//! Which launches are timed.
//!
//! Launches are cut into blocks. A block has `weight` parts of equal length, and one of them, chosen
//! by chance, is its window. So each launch is timed with a chance of one in `weight`, whatever
//! period the job has, and even if its block is abandoned.

use tracer_common::origin::SampleMark;

use crate::hash::wyrand;

/// The planner ends such a stretch.
pub const ENDLESS: i64 = 1 << 62;
/// A block that lasts longer was planned for a pace that the job no longer has.
const LONGEST_BLOCK_NS: u64 = 500_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plan {
    /// Every launch is timed.
    Whole,
    Sampled {
        weight: u16,
        window_launches: u32,
    },
}

/// Launches in a row that are all timed, or all passed over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LaunchStretch {
    pub launches: i64,
    pub is_open: bool,
    pub mark: SampleMark,
}

pub struct Schedule {
    plan: Plan,
    /// The launches that the block has left: before its window, in it and after it.
    parts: [i64; 3],
    /// Of the present block. `None` in a whole period.
    weight: Option<u16>,
    /// When the collector first saw the present block.
    block_since_ns: Option<u64>,
    period: u16,
    random: u64,
}

impl Schedule {
    /// It begins in the whole period that has this mark.
    pub fn new(seed: u64, mark: SampleMark) -> Self {
        Self {
            plan: Plan::Whole,
            parts: [0; 3],
            weight: None,
            block_since_ns: None,
            period: mark.period(),
            random: seed,
        }
    }

    pub fn whole(&self) -> LaunchStretch {
        LaunchStretch {
            launches: ENDLESS,
            is_open: true,
            mark: SampleMark::of_period(self.period),
        }
    }

    /// The plan is for the next block. True if the present stretch is to end now.
    pub fn revise(&mut self, plan: Plan, now_ns: u64) -> bool {
        let has_lasted = |since_ns| now_ns - since_ns >= LONGEST_BLOCK_NS;
        if self.weight.is_none() || has_lasted(*self.block_since_ns.get_or_insert(now_ns)) {
            return self.abandon_block(plan);
        }
        self.plan = plan;
        false
    }

    /// As [`Self::revise`], however young the present block is.
    pub fn abandon_block(&mut self, plan: Plan) -> bool {
        (self.plan, self.parts) = (plan, [0; 3]);
        self.weight.is_some() || plan != Plan::Whole
    }

    pub fn next(&mut self) -> LaunchStretch {
        if self.parts == [0; 3] {
            self.begin_block();
        }
        let part = self.parts.iter().position(|&launches| launches > 0);
        let Some((part, weight)) = part.zip(self.weight) else {
            return self.whole();
        };
        LaunchStretch {
            launches: std::mem::take(&mut self.parts[part]),
            is_open: part == 1,
            mark: SampleMark::of_weight(weight),
        }
    }

    fn begin_block(&mut self) {
        self.block_since_ns = None;
        let Plan::Sampled {
            weight,
            window_launches,
        } = self.plan
        else {
            if self.weight.take().is_some() {
                self.period = self.period.checked_add(1).unwrap_or(1);
            }
            return;
        };
        let before = self.random_below(weight);
        let parts = [before, 1, weight - 1 - before];
        self.parts = parts.map(|it| i64::from(it) * i64::from(window_launches));
        self.weight = Some(weight);
    }

    fn random_below(&mut self, limit: u16) -> u16 {
        let random;
        (self.random, random) = wyrand(self.random);
        (random % u64::from(limit)) as u16
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAN: Plan = Plan::Sampled {
        weight: 12,
        window_launches: 2,
    };

    /// The weighted counts of a loop of eight kernels, whose period divides a block's length.
    fn estimates(launches: u64, abandons_every: u64) -> [u64; 8] {
        let mut schedule = Schedule::new(7, SampleMark::default());
        assert!(schedule.revise(PLAN, 0));
        let (mut counts, mut stretch) = ([0; 8], schedule.next());
        for launch in 1..=launches {
            if launch % abandons_every == 0 && schedule.abandon_block(PLAN) {
                stretch.launches = 0;
            }
            if stretch.launches == 0 {
                stretch = schedule.next();
            }
            stretch.launches -= 1;
            counts[launch as usize % 8] +=
                u64::from(stretch.mark.weight()) * stretch.is_open as u64;
        }
        counts
    }

    #[test]
    fn each_kernel_of_a_loop_is_estimated_fairly_even_if_blocks_are_abandoned() {
        for abandons_every in [u64::MAX, 31] {
            let counts = estimates(2_400_000, abandons_every);
            assert!(
                counts.iter().all(|it| it.abs_diff(300_000) < 6_000),
                "{counts:?}"
            );
        }
        assert_eq!(
            estimates(2_400_000, u64::MAX).iter().sum::<u64>(),
            2_400_000
        );
    }

    #[test]
    fn a_whole_period_after_a_block_has_a_new_number() {
        let mut schedule = Schedule::new(1, SampleMark::default());
        assert!(!schedule.revise(Plan::Whole, 0));
        assert_eq!(schedule.next().mark, SampleMark::default());
        schedule.revise(PLAN, 0);
        schedule.next();
        assert!(!schedule.revise(Plan::Whole, 1));
        assert!(schedule.revise(Plan::Whole, 1 + LONGEST_BLOCK_NS));
        assert_eq!(schedule.next().mark, SampleMark::of_period(1));
    }
}
