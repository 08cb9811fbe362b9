//! Holds a thread's walks to a share of its time.
//!
//! The thread earns credit as time passes. While it has plenty, every launch is walked. Below that
//! each is walked with a chance that falls with the credit. So a loop with a period of its own is
//! sampled fairly, as it would not be if a walk were made whenever there was credit for one.

use std::cell::Cell;

use crate::hash::wyrand;

/// In host ticks, of which a nanosecond has one to four: the most that can be saved up, and owed.
const SAVINGS: i64 = 1 << 24;
const PLENTY: i64 = SAVINGS / 2;
/// A walk that took longer was preempted.
pub const LONGEST_WALK: u64 = 1 << 18;
/// Of the launches that are passed over, one in this many looks at the clock.
const LOOK_PERIOD: u64 = 32;

pub struct Allowance {
    credit: Cell<i64>,
    earned_until: Cell<u64>,
    random: Cell<u64>,
}

impl Allowance {
    pub const fn new() -> Self {
        Self {
            credit: Cell::new(SAVINGS),
            earned_until: Cell::new(0),
            random: Cell::new(0),
        }
    }

    /// Whether to walk a launch. `share` is in millionths.
    #[inline(always)]
    pub fn draw(&self, share: u32, now: impl FnOnce() -> u64) -> bool {
        if self.credit.get() >= PLENTY {
            return true;
        }
        let (state, random) = wyrand(self.random.get());
        self.random.set(state);
        if looks_at_clock(random) {
            self.earn(share, now());
        }
        self.wins(random)
    }

    /// Makes the next [`Self::draw`] if that needs no clock and comes out false, and says so.
    #[inline(always)]
    pub fn passes(&self) -> bool {
        let (state, random) = wyrand(self.random.get());
        let passes = !looks_at_clock(random) && !self.wins(random);
        if passes {
            self.random.set(state);
        }
        passes
    }

    #[inline(always)]
    fn wins(&self, random: u64) -> bool {
        ((random % PLENTY as u64) as i64) < self.credit.get()
    }

    /// For walks that are not left to chance. Those that `may_borrow` go on for longer.
    #[inline(always)]
    pub fn covers(&self, may_borrow: bool, share: u32, now: impl FnOnce() -> u64) -> bool {
        let least = if may_borrow { -SAVINGS } else { 0 };
        if self.credit.get() <= least {
            self.earn(share, now());
        }
        self.credit.get() > least
    }

    #[inline(always)]
    pub fn earn(&self, share: u32, now: u64) {
        let ticks = now.wrapping_sub(self.earned_until.replace(now));
        let earned = ticks.saturating_mul(share.into()) / 1_000_000;
        let credit = self.credit.get().saturating_add_unsigned(earned);
        self.credit.set(credit.min(SAVINGS));
    }

    #[inline(always)]
    pub fn spend(&self, ticks: u64) {
        (self.credit).set(self.credit.get() - ticks.min(LONGEST_WALK) as i64);
    }
}

#[inline(always)]
fn looks_at_clock(random: u64) -> bool {
    (random >> 32).is_multiple_of(LOOK_PERIOD)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fast_loop_keeps_to_its_share_and_each_of_its_steps_is_sampled_alike() {
        let (allowance, share, mut now) = (Allowance::new(), 5_000, 0);
        let mut walks = [0_u64; 4];
        for launch in 0..4_000_000 {
            // One step follows a pause, in which all of the credit is earned.
            now += [40_000, 100, 100, 100][launch % 4];
            if !allowance.passes() && allowance.draw(share, || now) {
                allowance.earn(share, now);
                allowance.spend(1_000);
                walks[launch % 4] += 1;
            }
        }
        let (all, earned) = (walks.iter().sum::<u64>(), now / 200);
        assert!((earned..earned + SAVINGS as u64).contains(&(1_000 * all)));
        assert!(walks.iter().all(|it| it.abs_diff(all / 4) < all / 200));
    }

    #[test]
    fn a_thread_in_debt_walks_nothing_until_it_has_paid() {
        let allowance = Allowance::new();
        while allowance.covers(true, 5_000, || 0) {
            allowance.spend(u64::MAX);
        }
        assert!((0..1_000).all(|now| !allowance.draw(5_000, || now)));
        assert!((0..1_000).any(|_| allowance.draw(5_000, || 1 << 40)));
    }
}
