//! What a process's totals need under `--timing sampled`, where a dispatch may stand for many.
//!
//! Gaps and steps show only where nothing was passed over, so they come from the whole periods.

use std::num::NonZeroU16;

use crate::snapshot::{HistoryPoint, Steps};
use crate::tally::add;
use crate::union::Union;
use hsatop_event::{Origin, SECOND_NS};

/// The most of a step that is put down to its being timed.
const MAX_DISCOUNT: f64 = 0.75;

/// A shorter whole period may hold only a step's layers, which repeat too.
const LEAST_FOR_STEPS: u64 = 16_384;

/// The busy time of the work outside whole periods.
#[derive(Clone, Debug, Default)]
pub struct ScaledBusy {
    seen: Union,
    pub total_ns: u64,
}

impl ScaledBusy {
    pub fn insert(&mut self, (start_ns, end_ns): (u64, u64), weight: u64) {
        let before_ns = self.seen.covered_ns();
        self.seen.insert(start_ns, end_ns);
        let more_ns = self.seen.covered_ns().saturating_sub(before_ns);
        add(&mut self.total_ns, more_ns.saturating_mul(weight));
    }
}

/// Where a kernel or a copy is among the whole periods.
#[derive(Clone, Copy, PartialEq)]
pub enum InPeriod {
    Present,
    Next,
    /// Or in one that another has followed.
    None,
}

#[derive(Clone, Debug, Default)]
pub struct TimingSample {
    pub is_asked_for: bool,
    pub has_passed_over: bool,
    pub busy: ScaledBusy,
    pub last_scaled_ns: Option<u64>,
    period: Option<NonZeroU16>,
    /// Its kernels and copies so far.
    in_period: u64,
}

impl TimingSample {
    pub fn is_used(&self) -> bool {
        self.is_asked_for || self.has_passed_over
    }

    /// Each attach numbers its periods anew.
    pub fn attach_began(&mut self) {
        (self.period, self.in_period) = (None, 0);
    }

    /// Whether the latest whole period, were it to end now, would be too short to find steps in.
    pub fn is_short(&self) -> bool {
        self.in_period < LEAST_FOR_STEPS
    }

    /// For the first work of the [next](InPeriod::Next) period.
    pub fn period_began(&mut self) {
        self.in_period = 1;
    }

    #[inline]
    pub fn place(&mut self, origin: &Origin) -> InPeriod {
        if origin.weight.is_none() && origin.whole_period == self.period {
            self.in_period += 1;
            return InPeriod::Present;
        }
        self.has_passed_over = true;
        let Some(number) = origin.whole_period else {
            return InPeriod::None;
        };
        let is_later = |last: NonZeroU16| number.get().wrapping_sub(last.get()).cast_signed() > 0;
        if !self.period.is_none_or(is_later) {
            return InPeriod::None;
        }
        self.period = Some(number);
        InPeriod::Next
    }
}

/// A launch-bound job's steps take longer while they are timed. The usual rate of its dispatches
/// tells how long they take otherwise, unless it is often idle or has other work too. So that is
/// believed only as far as the cost of timing a dispatch can explain it.
pub fn discount_timing(steps: &mut Steps, history: &[HistoryPoint], dispatch_cost_ns: f64) {
    let rates = history
        .iter()
        .filter_map(|it| it.rates.dispatches_per_second);
    let mut rates = Vec::from_iter(rates.filter(|&it| it > 0.0));
    rates.sort_by(f64::total_cmp);
    let Some(rate) = rates.get(rates.len() / 2) else {
        return;
    };
    let timed_ns = steps.duration.mean_ns.max(1) as f64;
    let explained = (2.0 * dispatch_cost_ns * steps.kernels / timed_ns).min(MAX_DISCOUNT);
    let factor = (steps.kernels / rate * SECOND_NS as f64 / timed_ns).clamp(1.0 - explained, 1.0);
    let it = &mut steps.duration;
    let times = [
        &mut it.mean_ns,
        &mut it.min_ns,
        &mut it.p50_ns,
        &mut it.p90_ns,
        &mut it.p99_ns,
        &mut it.max_ns,
    ];
    for ns in times.into_iter().chain(&mut steps.lately_ns) {
        *ns = ((*ns as f64 * factor) as u64).max(steps.busy_ns.min(*ns));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::Model;
    use hsatop_event::{Dispatch, Kernel};

    const STEP_NS: u64 = 1_000_000;

    /// A step has two kernels of 100 µs.
    fn run(model: &mut Model, steps: std::ops::Range<u64>, weight: u16, period: u16) {
        for (step, (name, at_ns)) in steps.flat_map(|it| [(it, ("a", 0)), (it, ("b", 101_000))]) {
            let start_ns = step * STEP_NS + at_ns;
            let dispatch = Dispatch {
                gpu: Some(0),
                kernel: Arc::new(Kernel::from_symbol(name, None)),
                submit_ns: start_ns,
                start_ns: Some(start_ns),
                end_ns: Some(start_ns + 100_000),
                origin: Origin {
                    weight: NonZeroU16::new(weight),
                    whole_period: NonZeroU16::new(period),
                    ..Origin::default()
                },
                ..Dispatch::default()
            };
            model.tally_dispatch(start_ns, 7, &dispatch);
        }
    }

    #[test]
    fn totals_are_scaled_up_and_what_was_passed_over_is_no_gap() {
        let mut model = Model::default();
        run(&mut model, 0..10, 0, 0);
        run(&mut model, 40..45, 20, 0);
        run(&mut model, 110..120, 0, 1);
        let process = model.snapshot().processes.remove(0);
        assert!(process.dispatches_estimated);
        assert_eq!(
            (process.dispatches, process.busy_ns),
            (Some(240), Some(24_000_000))
        );
        assert_eq!(process.per_gpu[0].busy_ns, process.busy_ns);
        let kernel = &process.kernels[0];
        assert_eq!(
            (kernel.count, kernel.total_ns, kernel.estimated_from),
            (120, Some(12_000_000), Some(25))
        );
        assert!(process.gaps.iter().all(|it| it.max_ns < STEP_NS));
        let (budget, steps) = (process.budget.unwrap(), process.steps.unwrap());
        assert!(budget.estimated && budget.span_ns < 20 * STEP_NS);
        assert!(steps.estimated && steps.phases.is_empty());
        assert_eq!(
            (steps.duration.max_ns, steps.lately_ns),
            (STEP_NS, Some(STEP_NS))
        );
    }

    #[test]
    fn no_steps_are_taken_from_a_period_that_was_cut_short() {
        let mut model = Model::default();
        run(&mut model, 0..10, 0, 0);
        run(&mut model, 40..45, 20, 0);
        assert_eq!(model.snapshot().processes[0].steps, None);
        run(&mut model, 100..100 + LEAST_FOR_STEPS, 0, 1);
        run(&mut model, 90_000..90_005, 20, 0);
        let steps = model.snapshot().processes.remove(0).steps.unwrap();
        assert_eq!(steps.count, LEAST_FOR_STEPS);
    }
}
