//! The part of a recording that a report is to speak of.

use regex::Regex;

use crate::snapshot::{Gap, Process, Snapshot};
use crate::tally::add;
use hsatop_event::{GpuIndex, Notice, Pid};

/// The topic of a process's notice, and its text.
pub(crate) const OTHER_GPUS: &str = "other_gpus";
pub(crate) const OF_OTHER_GPUS_TOO: &str = "The busy time, the budget and the gaps are those of all a process's GPUs, unless --gpu chooses just one of them.";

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

    pub(crate) fn has_kernel(&self, name: &str, symbol: &str) -> bool {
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
    pub fn narrow_to_processes_and_gpus(&self, snapshot: &mut Snapshot) {
        snapshot.gpus.retain(|gpu| self.has_gpu(gpu.info.index));
        snapshot.processes.retain(|process| self.has(process));
        (snapshot.processes.iter_mut()).for_each(|process| self.narrow_to_gpus(process));
    }

    /// This only drops rows, so it comes after all that is concluded from them.
    pub fn narrow_to_kernels(&self, snapshot: &mut Snapshot) {
        if self.kernels.is_none() {
            return;
        }
        for process in &mut snapshot.processes {
            let is_other = |name: &str, symbol: &str| !self.has_kernel(name, symbol);
            for it in (process.kernels).extract_if(.., |it| is_other(&it.name, &it.symbol)) {
                add(&mut process.unchosen_kernel_ns, it.total_ns.unwrap_or(0));
            }
            for it in (process.sampled_kernels).extract_if(.., |it| is_other(&it.name, &it.symbol))
            {
                add(&mut process.unchosen_head_samples, it.samples);
            }
            self.narrow_sites(process);
            let of_gpus = process.per_gpu.iter_mut().map(|it| &mut it.gaps);
            for gaps in of_gpus.chain([&mut process.gaps]) {
                gaps.all.retain(|gap| self.is_beside_a_kernel(gap));
            }
        }
    }

    pub(crate) fn is_beside_a_kernel(&self, gap: &Gap) -> bool {
        let mut ends = [&gap.before.0, &gap.after.0].into_iter();
        ends.any(|kernel| self.has_kernel(&kernel.name, &kernel.symbol))
    }

    fn narrow_sites(&self, process: &mut Process) {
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
        process.communication = None;
        let span_of_all_ns = process.gpu_time.as_ref().and_then(|it| it.sampled_span_ns);
        process.gpu_time = process.gpu_time_of_chosen.take().map(|it| *it);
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
        } else {
            (process.gpu_time.iter_mut()).for_each(|it| it.sampled_span_ns = span_of_all_ns);
            process
                .notices
                .push(Notice::new(OTHER_GPUS, OF_OTHER_GPUS_TOO));
        }
    }
}
