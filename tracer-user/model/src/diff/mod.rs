//! Why one stretch took longer than another, or less long.

mod gaps;
mod wording;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Serialize;

pub use self::gaps::GapChange;
use crate::fleet::RecordedHost;
use crate::groups::Grouping;
use crate::snapshot::{Gaps, GpuShare, KernelStats, Process, Steps, TimeBudget};
use hsatop_event::Registers;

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

#[derive(Debug, Serialize)]
pub struct GroupChange {
    pub name: String,
    pub added_ns: i64,
    pub estimated: bool,
    pub a: KernelTotals,
    pub b: KernelTotals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Growth {
    Kernels,
    Gaps,
    Both,
    Neither,
}

/// Sums over all processes.
#[derive(Debug, Default, Serialize)]
pub struct Side {
    pub path: String,
    pub start_ns: u64,
    pub end_ns: u64,
    pub dispatches: u64,
    pub untimed: u64,
    pub lost: u64,
    pub dispatches_is_lower_bound: bool,
    pub dispatches_estimated: bool,
    /// From the first kernel to the last.
    pub span_ns: u64,
    pub kernel_ns: u64,
    /// The sum of the next two.
    pub gap_ns: u64,
    pub starved_ns: u64,
    pub queued_ns: u64,
    /// Dispatches were left out on request.
    pub filtered: bool,
    /// These four are of the process with the most GPU time.
    pub steps: Option<Steps>,
    pub budget: Option<TimeBudget>,
    pub per_gpu: Vec<GpuShare>,
    pub gaps: Gaps,
}

#[derive(Debug, Serialize)]
pub struct KernelChange {
    pub name: String,
    pub symbol: String,
    /// Set where the symbol has several kernels.
    pub code: Option<u32>,
    pub added_ns: i64,
    pub a: KernelTotals,
    pub b: KernelTotals,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct KernelTotals {
    pub count: u64,
    pub untimed: u64,
    pub total_ns: u64,
    pub mean_ns: Option<u64>,
}

impl KernelTotals {
    /// The total, had the untimed dispatches taken as long as the others or, if none was
    /// timed, as long as on the `other` side.
    fn whole_ns(&self, other: &Self) -> f64 {
        let mean_ns = self.mean_ns.or(other.mean_ns).unwrap_or(0);
        self.total_ns as f64 + self.untimed as f64 * mean_ns as f64
    }
}

/// A symbol, its name, and what tells its kernels apart if one process has several. Otherwise the
/// code is left out, as a change to it may be the very thing that is compared.
type KernelKey<'a> = (&'a str, &'a str, Option<(Option<u32>, Option<Registers>)>);
type Kernels<'a> = BTreeMap<KernelKey<'a>, [KernelTotals; 2]>;

impl Diff {
    pub fn of(a: &RecordedHost, b: &RecordedHost, by: Option<Grouping>) -> Result<Self> {
        let hosts = [a, b];
        let mut totals = Kernels::new();
        let variants = symbols_with_variants(hosts);
        let (a, b) = (
            Side::of(a, 0, &variants, &mut totals)?,
            Side::of(b, 1, &variants, &mut totals)?,
        );
        let work_ratio = work_ratio(&totals, &a, &b);
        let added = |a_ns: f64, b_ns: f64| (b_ns - a_ns * work_ratio).round() as i64;
        let change =
            |((symbol, name, variant), [a, b]): (KernelKey, [KernelTotals; 2])| KernelChange {
                name: name.to_owned(),
                symbol: symbol.to_owned(),
                code: variant.and_then(|it| it.0),
                added_ns: added(a.whole_ns(&b), b.whole_ns(&a)),
                a,
                b,
            };
        let mut kernels: Vec<_> = totals.into_iter().map(change).collect();
        kernels.sort_by_key(|kernel| Reverse(kernel.added_ns));

        let kernels_added_ns = kernels
            .iter()
            .map(|kernel| kernel.added_ns)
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
            gaps: gaps::changes(&a, &b, added),
            by,
            groups: by
                .map(|by| group_changes(hosts, by, added))
                .unwrap_or_default(),
            a,
            b,
            work_ratio,
            kernels_added_ns,
            gaps_added_ns,
            kernels,
        };
        diff.text = wording::summary(&diff);
        Ok(diff)
    }
}

fn symbols_with_variants(hosts: [&RecordedHost; 2]) -> BTreeSet<&str> {
    let mut symbols = BTreeSet::new();
    for process in hosts.iter().flat_map(|host| &host.snapshot.processes) {
        let mut seen = BTreeSet::new();
        let own = process.kernels.iter().map(|kernel| &*kernel.symbol);
        symbols.extend(own.filter(|symbol| !seen.insert(*symbol)));
    }
    symbols
}

/// The most time added first.
fn group_changes(
    hosts: [&RecordedHost; 2],
    by: Grouping,
    added: impl Fn(f64, f64) -> i64,
) -> Vec<GroupChange> {
    let mut totals = BTreeMap::<String, ([KernelTotals; 2], bool)>::new();
    for (which, host) in hosts.into_iter().enumerate() {
        let groups = host.snapshot.processes.iter().flat_map(|it| by.groups(it));
        for group in groups.filter(|group| group.dispatches > 0) {
            let (sides, estimated) = totals.entry(group.name).or_default();
            let side = &mut sides[which];
            side.count = side.count.saturating_add(group.dispatches);
            side.untimed = side.untimed.saturating_add(group.untimed);
            side.total_ns = side.total_ns.saturating_add(group.total_ns.unwrap_or(0));
            side.mean_ns = side.total_ns.checked_div(side.count - side.untimed);
            *estimated |= group.estimated;
        }
    }
    let change = |(name, ([a, b], estimated)): (String, ([KernelTotals; 2], bool))| GroupChange {
        name,
        added_ns: added(a.whole_ns(&b), b.whole_ns(&a)),
        estimated,
        a,
        b,
    };
    let mut changes: Vec<_> = totals.into_iter().map(change).collect();
    changes.sort_by_key(|it| Reverse(it.added_ns));
    changes
}

/// The mean time of a step on each side, if both have steps and those can be of one kind.
fn step_times_ns(a: &Side, b: &Side) -> Option<[u64; 2]> {
    let (a, b) = a.steps.as_ref().zip(b.steps.as_ref())?;
    // Fusing kernels shortens a step, but one of many times the length is another repetition.
    (0.34..2.9)
        .contains(&(b.kernels / a.kernels))
        .then_some([a, b].map(|it| it.duration.mean_ns))
}

impl Side {
    fn of<'a>(
        host: &'a RecordedHost,
        which: usize,
        variants: &BTreeSet<&str>,
        kernels: &mut Kernels<'a>,
    ) -> Result<Self> {
        let snapshot = &host.snapshot;
        let mut side = Self {
            path: host.path.clone(),
            start_ns: snapshot.start_ns,
            end_ns: snapshot.time_ns,
            ..Self::default()
        };
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        for process in &snapshot.processes {
            add(&mut side.lost, process.lost.unwrap_or(0));
            side.dispatches_is_lower_bound |= process.dispatches_is_lower_bound;
            side.dispatches_estimated |= process.dispatches_estimated;
            if let Some(time) = &process.gpu_time {
                add(&mut side.span_ns, time.span_ns);
                add(&mut side.starved_ns, time.starved_ns);
                add(&mut side.queued_ns, time.queued_ns);
                side.filtered |= time.filtered;
            }
            for kernel in &process.kernels {
                let KernelStats { symbol, name, .. } = kernel;
                let variant = variants
                    .contains(&**symbol)
                    .then_some((kernel.code, kernel.registers));
                let totals = &mut kernels.entry((symbol, name, variant)).or_default()[which];
                for (one, all, more) in [
                    (&mut totals.count, &mut side.dispatches, kernel.count),
                    (&mut totals.untimed, &mut side.untimed, kernel.untimed),
                    (
                        &mut totals.total_ns,
                        &mut side.kernel_ns,
                        kernel.total_ns.unwrap_or(0),
                    ),
                ] {
                    add(one, more);
                    add(all, more);
                }
                totals.mean_ns = totals.total_ns.checked_div(totals.count - totals.untimed);
            }
        }
        let busiest = snapshot.processes.iter().max_by_key(|it| it.busy_ns);
        if let Some(Process {
            steps,
            budget,
            per_gpu,
            gaps,
            ..
        }) = busiest
        {
            (side.steps, side.budget) = (steps.clone(), budget.clone());
            (side.per_gpu, side.gaps) = (per_gpu.clone(), gaps.clone());
        }
        side.gap_ns = side.starved_ns.saturating_add(side.queued_ns);
        ensure!(
            side.dispatches > side.untimed,
            "{} ({}) has no timed kernel to compare: record with --attach, or widen the window and the choice of processes, GPUs and kernels",
            ["A", "B"][which],
            side.path
        );
        Ok(side)
    }
}

/// By the numbers of steps where the kernels' counts disagree with those, as after a fusion.
fn work_ratio(kernels: &Kernels, a: &Side, b: &Side) -> f64 {
    let by_launches = ratio_of_launches(kernels);
    let steps = step_times_ns(a, b).and(a.steps.as_ref().zip(b.steps.as_ref()));
    let by_steps = steps.map(|(a, b)| b.count as f64 / a.count as f64);
    let disagrees = |ratio: &f64| (ratio / by_launches - 1.0).abs() > NOTABLE_SHARE;
    by_steps.filter(disagrees).unwrap_or(by_launches)
}

/// The median ratio of launches among the kernels that both sides ran; of two, that nearer to 1.
/// It is 1 if those kernels took less than half of A's time, as the work is then not the same.
fn ratio_of_launches(kernels: &Kernels) -> f64 {
    let shared = || kernels.values().filter(|[a, b]| a.count > 0 && b.count > 0);
    let time_in_a = |[a, _]: &[KernelTotals; 2]| a.total_ns as f64;
    if 2.0 * shared().map(time_in_a).sum::<f64>() <= kernels.values().map(time_in_a).sum() {
        return 1.0;
    }
    let mut ratios: Vec<f64> = shared()
        .map(|[a, b]| b.count as f64 / a.count as f64)
        .collect();
    ratios.sort_by(f64::total_cmp);
    1f64.clamp(ratios[(ratios.len() - 1) / 2], ratios[ratios.len() / 2])
}
