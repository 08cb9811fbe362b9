//! Why one stretch took longer than another, or less long.

mod gaps;
mod kernels;
mod side;
mod wording;

use anyhow::{Result, ensure};
use serde::Serialize;

pub use self::gaps::GapChange;
pub use self::kernels::{GroupChange, KernelChange, KernelTotals};
pub use self::side::Side;
use crate::fleet::RecordedHost;
use crate::groups::Grouping;
use crate::selection::ReportScope;
use crate::snapshot::Gap;

/// A smaller change, as a share of all kernels and gaps, is taken for noise.
const NOTABLE_SHARE: f64 = 0.05;

#[derive(Debug, Serialize)]
pub struct Diff {
    pub text: String,
    pub grew: Growth,
    pub shrank: Growth,
    /// How many times as fast as A B did the same work.
    pub speedup: f64,
    pub a: Side,
    pub b: Side,
    /// How many times A's work B did. A's times are multiplied by this before they are subtracted.
    pub work_ratio: f64,
    pub kernels_added_ns: i64,
    pub gaps_added_ns: i64,
    /// The most time added first.
    pub kernels: Vec<KernelChange>,
    pub gaps: Vec<GapChange>,
    /// What was asked for in place of kernels, and its changes, in the same order.
    pub by: Option<Grouping>,
    pub groups: Vec<GroupChange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Growth {
    Kernels,
    Gaps,
    Both,
    Neither,
}

impl Diff {
    /// Both sides must have been narrowed to the processes and GPUs of `selection`, and not to its
    /// kernels: those choose rows, and change no other figure.
    pub fn of(
        hosts: [&RecordedHost; 2],
        selection: &ReportScope,
        by: Option<Grouping>,
    ) -> Result<Self> {
        let [a, b] = hosts.map(Side::of);
        for (name, side) in [("A", &a), ("B", &b)] {
            ensure!(
                side.dispatches > side.untimed,
                "{name} ({}) has no timed kernel to compare: record with --attach, or widen the window and the choice of processes and GPUs",
                side.path
            );
        }
        let totals = kernels::Totals::of(hosts);
        let work_ratio = work_ratio(totals.ratio_of_launches(), &a, &b);
        let added = |a_ns: f64, b_ns: f64| (b_ns - a_ns * work_ratio).round() as i64;
        let kernels = totals.changes(added);

        let kernels_added_ns = kernels
            .iter()
            .filter_map(|kernel| kernel.added_ns)
            .fold(0, i64::saturating_add);
        let gaps_added_ns = added(a.gap_ns as f64, b.gap_ns as f64);
        let noise_ns = NOTABLE_SHARE * work_ratio * (a.kernel_ns as f64 + a.gap_ns as f64);
        let notable = |kernels_ns: i64, gaps_ns: i64| {
            // Beside a far larger change, a small one is not the story.
            let notable_ns = noise_ns.max(kernels_ns.max(gaps_ns) as f64 / 4.0);
            match (kernels_ns as f64 > notable_ns, gaps_ns as f64 > notable_ns) {
                (true, true) => Growth::Both,
                (true, false) => Growth::Kernels,
                (false, true) => Growth::Gaps,
                (false, false) => Growth::Neither,
            }
        };
        let mut diff = Self {
            text: String::new(),
            grew: notable(kernels_added_ns, gaps_added_ns),
            shrank: notable(
                kernels_added_ns.saturating_neg(),
                gaps_added_ns.saturating_neg(),
            ),
            speedup: match step_times_ns(&a, &b) {
                Some([a_ns, b_ns]) => a_ns as f64 / b_ns.max(1) as f64,
                None => work_ratio * a.span_ns as f64 / b.span_ns.max(1) as f64,
            },
            gaps: gaps::changes(hosts, |_| true, added),
            by,
            groups: by
                .map(|by| kernels::group_changes(hosts, by, added))
                .unwrap_or_default(),
            a,
            b,
            work_ratio,
            kernels_added_ns,
            gaps_added_ns,
            kernels,
        };
        diff.text = wording::summary(&diff);
        if selection.kernels.is_some() {
            (diff.kernels).retain(|it| selection.has_kernel(&it.name, &it.symbol));
            let is_chosen = |gap: &Gap| selection.is_beside_a_kernel(gap);
            diff.gaps = gaps::changes(hosts, is_chosen, added);
            (diff.a.gaps.all).retain(is_chosen);
            (diff.b.gaps.all).retain(is_chosen);
        }
        Ok(diff)
    }
}

/// The mean time of a step on each side, if both have steps and those can be of one kind.
fn step_times_ns(a: &Side, b: &Side) -> Option<[u64; 2]> {
    let (a, b) = a.steps.as_ref().zip(b.steps.as_ref())?;
    // Fusing kernels shortens a step, but one of many times the length is another repetition.
    (0.34..2.9)
        .contains(&(b.kernels / a.kernels))
        .then_some([a, b].map(|it| it.duration.mean_ns))
}

/// By the numbers of steps where the kernels' counts disagree with those, as after a fusion.
fn work_ratio(by_launches: f64, a: &Side, b: &Side) -> f64 {
    let steps = step_times_ns(a, b).and(a.work_in_steps.zip(b.work_in_steps));
    let by_steps = steps.map(|(a, b)| b as f64 / a as f64);
    let disagrees = |ratio: &f64| (ratio / by_launches - 1.0).abs() > NOTABLE_SHARE;
    by_steps.filter(disagrees).unwrap_or(by_launches)
}
