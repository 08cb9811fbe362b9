//! One of the two stretches that are compared, summed over its processes.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::fleet::RecordedHost;
use crate::selection::OTHER_GPUS;
use crate::snapshot::{Gaps, GpuShare, Process, Steps, TimeBudget, TimeUse};
use crate::tally::{add, scale};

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
    /// Between kernels, other than where one with no times may have run.
    pub gap_ns: u64,
    /// The two parts of that. Sampled timing may have measured no gap to divide it by.
    pub starved_ns: Option<u64>,
    pub queued_ns: Option<u64>,
    /// Dispatches were left out on request.
    pub filtered: bool,
    /// `None` if that of any process with GPU time is unknown.
    pub budget: Option<TimeBudget>,
    /// For each GPU, of the process with the most time on it.
    pub per_gpu: Vec<GpuShare>,
    /// These two are of the process with the most GPU time.
    pub steps: Option<Steps>,
    pub gaps: Gaps,
    /// The number of its steps, if that tells how much work it did.
    #[serde(skip)]
    pub(super) work_in_steps: Option<u64>,
    #[serde(skip)]
    pub(super) has_unchosen_gpus: bool,
}

/// The processes that have GPU time.
pub(super) fn working(host: &RecordedHost) -> impl Iterator<Item = &Process> + Clone {
    (host.snapshot.processes.iter()).filter(|it| it.busy_ns > Some(0))
}

impl Side {
    pub(super) fn of(host: &RecordedHost) -> Self {
        let snapshot = &host.snapshot;
        let mut side = Self {
            path: host.path.clone(),
            start_ns: snapshot.start_ns,
            end_ns: snapshot.time_ns,
            starved_ns: Some(0),
            budget: summed_budget(host),
            ..Self::default()
        };
        (snapshot.processes.iter()).for_each(|process| side.add(process));
        side.queued_ns = side.starved_ns.map(|ns| side.gap_ns.saturating_sub(ns));

        let mut shares = Vec::from_iter(snapshot.processes.iter().flat_map(|it| &it.per_gpu));
        shares.sort_by_key(|it| it.busy_ns);
        let busiest = BTreeMap::from_iter(shares.into_iter().map(|it| (it.gpu, it.clone())));
        side.per_gpu = busiest.into_values().collect();

        if let Some(busiest) = working(host).max_by_key(|it| it.busy_ns) {
            (side.steps, side.gaps) = (busiest.steps.clone(), busiest.gaps.clone());
            let dispatches = busiest.dispatches.unwrap_or(0) as f64;
            let holds_most = |it: &&Steps| 2.0 * it.count as f64 * it.kernels > dispatches;
            let steps = busiest.steps.as_ref().filter(|it| !it.estimated);
            side.work_in_steps = steps.filter(holds_most).map(|it| it.count);
        }
        side
    }

    fn add(&mut self, process: &Process) {
        add(&mut self.lost, process.lost.unwrap_or(0));
        self.dispatches_is_lower_bound |= process.dispatches_is_lower_bound;
        self.dispatches_estimated |= process.dispatches_estimated;
        self.has_unchosen_gpus |= process.notices.iter().any(|it| it.topic == OTHER_GPUS);
        for kernel in &process.kernels {
            add(&mut self.dispatches, kernel.count);
            add(&mut self.untimed, kernel.untimed);
            add(&mut self.kernel_ns, kernel.total_ns.unwrap_or(0));
        }
        let Some(time) = &process.gpu_time else {
            return;
        };
        add(
            &mut self.span_ns,
            time.sampled_span_ns.unwrap_or(time.span_ns),
        );
        self.filtered |= time.filtered;

        let unknown = (process.gaps.all().iter()).filter(|it| it.cause == TimeUse::Unknown);
        let unknown_ns =
            process.of_all_idle_ns(unknown.map(|it| it.total_ns).fold(0, u64::saturating_add));
        let gap_ns = (process.idle_ns().unwrap_or(0)).saturating_sub(unknown_ns.unwrap_or(0));
        add(&mut self.gap_ns, gap_ns);
        let measured_ns = time.starved_ns.saturating_add(time.queued_ns);
        let starved_ns = scale(time.starved_ns, gap_ns, measured_ns).or((gap_ns == 0).then_some(0));
        self.starved_ns = (self.starved_ns.zip(starved_ns)).map(|it| it.0.saturating_add(it.1));
    }
}

fn summed_budget(host: &RecordedHost) -> Option<TimeBudget> {
    let (mut used_ns, mut estimated) = ([0; TimeUse::ALL.len()], false);
    for process in working(host) {
        let budget = process.budget.as_ref()?;
        (budget.parts.iter()).for_each(|it| add(&mut used_ns[it.cause as usize], it.total_ns));
        estimated |= budget.estimated;
    }
    TimeBudget::of(used_ns, estimated)
}
