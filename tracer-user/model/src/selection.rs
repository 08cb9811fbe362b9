//! The part of a recording that a report is to speak of.

use regex::Regex;

use crate::snapshot::{Gap, Process, Snapshot};
use hsatop_event::{GpuIndex, Pid};

/// What is empty selects everything.
#[derive(Clone, Debug, Default)]
pub struct ReportScope {
    /// With their descendants.
    pub pids: Vec<Pid>,
    pub gpus: Vec<GpuIndex>,
    /// Chooses rows. The time of the other kernels is still no idle time.
    pub kernels: Option<Regex>,
    /// It is one side of a [`Diff`](crate::diff::Diff).
    pub is_compared: bool,
}

impl ReportScope {
    pub fn is_everything(&self) -> bool {
        self.pids.is_empty() && self.gpus.is_empty() && self.kernels.is_none()
    }

    fn has_gpu(&self, gpu: GpuIndex) -> bool {
        self.gpus.is_empty() || self.gpus.contains(&gpu)
    }

    fn has_kernel(&self, name: &str, symbol: &str) -> bool {
        hsatop_event::is_chosen_kernel(self.kernels.as_ref(), name, symbol)
    }

    pub(crate) fn has(&self, process: &Process) -> bool {
        let ancestors = process.identity.ancestors.iter().map(|it| it.pid);
        let mut family = ancestors.chain([process.pid]);
        let used = process.per_gpu.iter().map(|it| it.gpu);
        let mut gpus = process.gpus.iter().copied().chain(used);
        (self.pids.is_empty() || family.any(|pid| self.pids.contains(&pid)))
            && (self.gpus.is_empty() || gpus.any(|gpu| self.has_gpu(gpu)))
    }

    /// For a snapshot of a model that was made [`for_selection`](crate::Model::for_selection).
    pub fn narrow(&self, snapshot: &mut Snapshot) {
        snapshot.gpus.retain(|gpu| self.has_gpu(gpu.info.index));
        snapshot.processes.retain(|process| self.has(process));
        for process in &mut snapshot.processes {
            self.narrow_to_gpus(process);
            (process.kernels).retain(|it| self.has_kernel(&it.name, &it.symbol));
            (process.sampled_kernels).retain(|it| self.has_kernel(&it.name, &it.symbol));
            self.narrow_sites(process);
            let is_beside_one = |gap: &Gap| {
                let mut ends = [&gap.before.0, &gap.after.0].into_iter();
                ends.any(|kernel| self.has_kernel(&kernel.name, &kernel.symbol))
            };
            process.gaps.all.retain(is_beside_one);
            (process.per_gpu.iter_mut()).for_each(|it| it.gaps.all.retain(is_beside_one));
        }
    }

    fn narrow_sites(&self, process: &mut Process) {
        if self.kernels.is_none() {
            return;
        }
        for site in &mut process.sites {
            site.kernels
                .retain(|it| self.has_kernel(&it.name, &it.symbol));
            site.dispatches = site.kernels.iter().map(|it| it.dispatches).sum();
            let times = site.kernels.iter().filter_map(|it| it.total_ns);
            site.total_ns = times
                .reduce(u64::saturating_add)
                .or(site.kernels.is_empty().then_some(0));
        }
    }

    fn narrow_to_gpus(&self, process: &mut Process) {
        let all = process.per_gpu.len();
        process.per_gpu.retain(|it| self.has_gpu(it.gpu));
        if process.per_gpu.len() == all {
            return;
        }
        // These do not say on which GPU each kernel was.
        process.sampled_kernels.clear();
        process.ranges.clear();
        for site in &mut process.sites {
            (site.kernels, site.dispatches, site.total_ns) = (Vec::new(), 0, None);
        }
        (process.streams).retain(|it| it.gpu.is_some_and(|gpu| self.has_gpu(gpu)));
        let sum =
            |of: fn(&crate::snapshot::KernelStats) -> u64| process.kernels.iter().map(of).sum();
        process.dispatches = process.dispatches.and(Some(sum(|it| it.count)));
        process.untimed = process.untimed.and(Some(sum(|it| it.untimed)));
        if let [only] = &process.per_gpu[..] {
            (process.busy_ns, process.sampled_busy_ns) = (only.busy_ns, only.sampled_busy_ns);
            (process.budget, process.gaps) = (only.budget.clone(), only.gaps.clone());
            if let Some(time) = &mut process.gpu_time {
                [time.starved_ns, time.queued_ns] = only.idle_ns;
                let parts = only
                    .idle_ns
                    .into_iter()
                    .chain((only.budget.as_ref().map(|it| it.busy_ns())).or(only.busy_ns));
                (time.span_ns, time.gaps) = (parts.fold(0, u64::saturating_add), None);
            }
        }
    }
}
