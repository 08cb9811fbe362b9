//! Where the time went that one stretch took longer than another.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::fleet::RecordedHost;
use hsatop_event::text;

/// A smaller change, as a share of all kernels and gaps, is taken for noise.
const NOTABLE_SHARE: f64 = 0.05;

#[derive(Debug, Serialize)]
pub struct Diff {
    pub text: String,
    pub grew: Growth,
    pub a: Side,
    pub b: Side,
    /// How many times A's work B did. A's times are multiplied by this before they are subtracted.
    pub work_ratio: f64,
    pub kernels_added_ns: i64,
    pub gaps_added_ns: i64,
    /// The most time added first.
    pub kernels: Vec<KernelChange>,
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
    pub kernel_ns: u64,
    /// The sum of the next two.
    pub gap_ns: u64,
    pub starved_ns: u64,
    pub queued_ns: u64,
    /// Dispatches were left out on request.
    pub filtered: bool,
}

#[derive(Debug, Serialize)]
pub struct KernelChange {
    pub name: String,
    pub symbol: String,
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

type Kernels<'a> = BTreeMap<(&'a str, &'a str), [KernelTotals; 2]>;

impl Diff {
    pub fn of(a: &RecordedHost, b: &RecordedHost) -> Result<Self> {
        let mut totals = Kernels::new();
        let (a, b) = (Side::of(a, 0, &mut totals)?, Side::of(b, 1, &mut totals)?);
        let work_ratio = work_ratio(&totals);
        let added = |a_ns: f64, b_ns: f64| (b_ns - a_ns * work_ratio).round() as i64;
        let change = |((symbol, name), [a, b]): ((&str, &str), [KernelTotals; 2])| KernelChange {
            name: name.to_owned(),
            symbol: symbol.to_owned(),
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
        // Beside a far larger change, a small one is not the story.
        let notable_ns = noise_ns.max(kernels_added_ns.max(gaps_added_ns) as f64 / 4.0);
        let grew = match (
            kernels_added_ns as f64 > notable_ns,
            gaps_added_ns as f64 > notable_ns,
        ) {
            (true, true) => Growth::Both,
            (true, false) => Growth::Kernels,
            (false, true) => Growth::Gaps,
            (false, false) => Growth::Neither,
        };
        let mut diff = Self {
            text: String::new(),
            grew,
            a,
            b,
            work_ratio,
            kernels_added_ns,
            gaps_added_ns,
            kernels,
        };
        diff.text = diff.summary();
        Ok(diff)
    }

    fn summary(&self) -> String {
        let lead = match self.grew {
            Growth::Kernels => "The kernels grew",
            Growth::Gaps => "The gaps between kernels grew",
            Growth::Both => "Both the kernels and the gaps between them grew",
            Growth::Neither => "Neither the kernels nor the gaps between them grew notably",
        };
        let (kernels, gaps) = (
            text::signed_duration(self.kernels_added_ns),
            text::signed_duration(self.gaps_added_ns),
        );
        let mut summary = format!("{lead}: kernels {kernels}, gaps {gaps}.");
        if let (Growth::Kernels | Growth::Both, Some(worst)) = (self.grew, self.kernels.first()) {
            summary += &format!(
                " Most was added by {} ({}).",
                worst.name,
                text::signed_duration(worst.added_ns)
            );
        }
        if let Growth::Gaps | Growth::Both = self.grew {
            let added =
                |of: fn(&Side) -> u64| of(&self.b) as f64 - of(&self.a) as f64 * self.work_ratio;
            summary += match added(|side| side.starved_ns) >= added(|side| side.queued_ns) {
                true => " In most of the added gap nothing had been submitted.",
                false => " In most of the added gap a submitted kernel was waiting to start.",
            };
        }
        if self.work_ratio != 1.0 {
            summary += &format!(
                " B did {:.3} times the work of A, and is compared with A scaled to that.",
                self.work_ratio
            );
        }
        let shared_ns =
            (self.a.end_ns.min(self.b.end_ns)).saturating_sub(self.a.start_ns.max(self.b.start_ns));
        if self.a.path == self.b.path && shared_ns > 0 {
            summary += &format!(
                " A and B overlap for {} of one recording, which hides a change: narrow the windows.",
                text::duration(shared_ns)
            );
        }
        let is_partial = |side: &Side| side.filtered || side.dispatches_is_lower_bound;
        if is_partial(&self.a) || is_partial(&self.b) {
            summary += " Some dispatches were lost or left out, so gaps need not be idle time.";
        }
        summary
    }
}

impl Side {
    fn of<'a>(host: &'a RecordedHost, which: usize, kernels: &mut Kernels<'a>) -> Result<Self> {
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
            if let Some(time) = &process.gpu_time {
                add(&mut side.starved_ns, time.starved_ns);
                add(&mut side.queued_ns, time.queued_ns);
                side.filtered |= time.filtered;
            }
            for kernel in &process.kernels {
                let totals = &mut kernels.entry((&kernel.symbol, &kernel.name)).or_default()[which];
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
        side.gap_ns = side.starved_ns.saturating_add(side.queued_ns);
        ensure!(
            side.dispatches > side.untimed,
            "{} ({}) has no timed kernel to compare: record with --attach, or widen the window",
            ["A", "B"][which],
            side.path
        );
        Ok(side)
    }
}

/// The median ratio of launches among the kernels that both sides ran; of two, that nearer to 1.
/// It is 1 if those kernels took less than half of A's time, as the work is then not the same.
fn work_ratio(kernels: &Kernels) -> f64 {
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
