//! Folds events into a snapshot. No I/O, no clock.
//!
//! Events may come from a damaged or trimmed file, so nothing here relies on their order or on
//! an earlier event, sums saturate, and every collection has a bound.

mod background;
mod calls;
pub mod cluster;
mod communication;
mod copies;
mod counter_limit;
mod counters;
pub mod diff;
mod dispatch_counts;
mod distribution;
mod findings;
pub mod fleet;
pub mod folding;
mod gpu;
pub mod groups;
mod hip;
mod inside;
mod jobs;
mod kernels;
pub mod lines;
mod memory;
mod origins;
pub mod postmortem;
mod process;
pub mod profile;
mod queues;
mod rates;
pub mod selection;
mod sites;
pub mod snapshot;
mod tally;
#[cfg(test)]
mod tests;
mod timeline;
mod timing_sample;
mod union;
mod work;

use std::collections::BTreeMap;
use std::thread;

use rustc_hash::FxHashMap;

use self::counters::DeviceSums;
use self::gpu::GpuModel;
use self::process::ProcessModel;
use self::tally::{Losses, Notices};
use crate::selection::ReportScope;
use crate::snapshot::Snapshot;
use hsatop_event::{
    ClockOffset, Clocks, Dispatch, DriverEventKind, Event, GpuIndex, Host, Identity, Kind, Loss,
    Pid, SECOND_NS, Submit, Tick, order_of_forgetting,
};

/// Beyond these, ended processes are forgotten, failures last, and counted as a loss.
const MAX_ENDED_PROCESSES: usize = 1024;
/// Metrics list no more processes than this.
pub const MAX_PROCESSES_IN_METRICS: usize = 256;
/// For how long metrics list a process that has ended, so that a scrape sees how it did.
pub const LISTED_AFTER_END_NS: u64 = 300 * SECOND_NS;
/// Events may follow a process's exit for this long, and would bring a forgotten one back to life.
const LAST_EVENTS_NS: u64 = SECOND_NS;
const MAX_GPUS: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Model {
    start_ns: Option<u64>,
    time_ns: u64,
    host: Host,
    clocks: Option<Clocks>,
    clock_offset: Option<ClockOffset>,
    own_cost: Tick,
    notices: Notices,
    losses: Losses,
    gpus: BTreeMap<GpuIndex, GpuModel>,
    device_counters: DeviceSums,
    processes: Vec<ProcessModel>,
    /// The latest process to have each pid.
    places: FxHashMap<Pid, usize>,
    interval_start_ns: u64,
    chosen_gpus: Vec<GpuIndex>,
    is_for_metrics: bool,
    is_parallel: bool,
    keeps_unlisted_gaps: bool,
}

impl Model {
    /// A model of a recording, whose snapshots are to be narrowed by `selection`. It uses further
    /// cores for busy processes.
    pub fn for_selection(selection: &ReportScope) -> Self {
        Self {
            chosen_gpus: selection.gpus.clone(),
            keeps_unlisted_gaps: selection.is_compared || selection.kernels.is_some(),
            is_parallel: thread::available_parallelism().is_ok_and(|cores| cores.get() > 1),
            ..Self::default()
        }
    }

    /// A model for a service that runs for months. Its snapshots have no single events, and of a
    /// process that has ended only the totals and the findings.
    pub fn for_metrics() -> Self {
        Self {
            is_for_metrics: true,
            ..Self::default()
        }
    }

    pub fn fold(&mut self, event: Event) {
        let Event { time_ns, pid, kind } = event;
        self.start_ns.get_or_insert(time_ns);
        self.time_ns = self.time_ns.max(time_ns);
        match (kind, pid) {
            (Kind::Host(host), _) => self.host = *host,
            (Kind::Clocks(clocks), _) => self.clocks = Some(clocks),
            (Kind::ClockOffset(offset), _) => self.clock_offset = Some(offset),
            (Kind::Tick(tick), _) => self.end_interval(time_ns, tick),
            (Kind::Gpu(info), _) => self.on_gpu(info.index, |gpu| gpu.describe(*info)),
            (Kind::GpuSample(sample), _) => self.on_gpu(sample.gpu, |gpu| gpu.sample(*sample)),
            (Kind::DeviceCounters(counters), _) => self.device_counters.fold(time_ns, *counters),
            (Kind::CounterStream(part), _) => self.on_gpu(part.gpu, |gpu| gpu.bursts.fold(&part)),
            (Kind::Driver(event), pid) => {
                self.on_gpu(event.gpu, |gpu| gpu.count(time_ns, event.event));
                // The driver also speaks of processes that are not being watched.
                if let Some(&place) = pid.and_then(|pid| self.places.get(&pid)) {
                    self.processes[place].fold(time_ns, Kind::Driver(event), self.time_ns);
                } else if event.event == DriverEventKind::VmFault {
                    self.on_gpu(event.gpu, |gpu| gpu.count_unascribed_fault(time_ns));
                }
            }
            (Kind::KernelCounters(counters), Some(pid)) => {
                let place = self.place_of(pid, time_ns);
                let gpu = counters.gpu.and_then(|gpu| self.gpus.get(&gpu));
                self.processes[place].counters.fold(*counters, gpu);
            }
            (Kind::RefusedAllocation(refused), Some(pid)) => {
                let place = self.place_of(pid, time_ns);
                let gpu = refused.gpu.and_then(|gpu| self.gpus.get(&gpu));
                self.processes[place].refuse(time_ns, *refused, gpu.map(GpuModel::latest));
            }
            (Kind::Notice(notice), None) => self.notices.post(notice),
            (Kind::Loss(loss), None) => self.losses.add(&loss.what, loss.count),
            (kind, Some(pid)) => {
                if let Kind::ProcessStart(start) = &kind {
                    self.release_if_reused(time_ns, pid, &start.identity);
                }
                let place = self.place_of(pid, time_ns);
                self.processes[place].fold(time_ns, kind, self.time_ns);
            }
            // No hsatop writes a process's event without its pid.
            (_, None) => {}
        }
    }

    /// As [`Model::fold`], but it is not kept among the recent ones, as a report reads millions.
    #[inline]
    pub fn tally_dispatch(&mut self, time_ns: u64, pid: Pid, dispatch: &Dispatch) {
        self.work_of(time_ns, pid).dispatch(dispatch);
    }

    #[inline]
    pub fn tally_submit(&mut self, time_ns: u64, pid: Pid, submit: &Submit) {
        self.work_of(time_ns, pid).submit(submit);
    }

    #[inline(always)]
    fn work_of(&mut self, time_ns: u64, pid: Pid) -> &mut work::GpuWork {
        self.start_ns.get_or_insert(time_ns);
        self.time_ns = self.time_ns.max(time_ns);
        let place = self.place_of(pid, time_ns);
        &mut self.processes[place].work
    }

    pub fn process_count(&self) -> usize {
        self.processes.len()
    }

    /// That of the latest event, by its host's own clock.
    pub fn time_of_day_ns(&self) -> Option<i128> {
        Some(self.clocks?.realtime.convert(self.time_ns).into())
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = self.snapshot_of_one_among_many();
        findings::assess_together(&mut [&mut snapshot], false);
        snapshot
    }

    /// Without what follows from comparing ranks, which [`cluster::Cluster::of`] adds.
    pub fn snapshot_of_one_among_many(&self) -> Snapshot {
        let gpus = self.gpus.iter();
        let processes = self.processes.iter();
        let mut snapshot = Snapshot {
            time_ns: self.time_ns,
            start_ns: self.start_ns.unwrap_or_default(),
            host: self.host.clone(),
            clocks: self.clocks,
            clock_offset: self.clock_offset.clone(),
            gpus: gpus
                .map(|(&index, gpu)| gpu.snapshot(self.device_counters.summary(index, gpu)))
                .collect(),
            processes: processes
                .map(|p| p.snapshot(self.time_ns, !self.is_for_metrics))
                .collect(),
            jobs: Default::default(),
            verdict: Default::default(),
            findings: Vec::new(),
            notices: self.notices.list(),
            losses: self.losses.totals(),
            own_cost: self.own_cost,
        };
        // A recording says how many dispatches it lacks, but not whose they were.
        let [trimmed, damaged] =
            ["trimmed_dispatches", "damaged_dispatches"].map(|what| self.losses.of(what) > 0);
        for process in &mut snapshot.processes {
            let is_affected = damaged || trimmed && process.first_seen_ns <= snapshot.start_ns;
            process.dispatches_is_lower_bound |= is_affected && process.dispatches.is_some();
        }
        findings::assess(&mut snapshot, findings::Period::Lately);
        snapshot
    }

    fn on_gpu(&mut self, index: GpuIndex, change: impl FnOnce(&mut GpuModel)) {
        if (index as usize) < MAX_GPUS {
            let unknown = || GpuModel::new(index);
            change(self.gpus.entry(index).or_insert_with(unknown));
        }
    }

    #[inline]
    fn place_of(&mut self, pid: Pid, time_ns: u64) -> usize {
        let known = self.places.get(&pid).copied();
        known.unwrap_or_else(|| self.admit(pid, time_ns))
    }

    #[cold]
    fn admit(&mut self, pid: Pid, time_ns: u64) -> usize {
        self.places.insert(pid, self.processes.len());
        let mut process = ProcessModel::new(pid, time_ns);
        process.work.chosen_gpus.clone_from(&self.chosen_gpus);
        process.work.timeline.is_parallel = self.is_parallel;
        process.work.timeline.keeps_unlisted_gaps = self.keeps_unlisted_gaps;
        self.processes.push(process);
        self.processes.len() - 1
    }

    fn release_if_reused(&mut self, time_ns: u64, pid: Pid, identity: &Identity) {
        let holder = self.places.get(&pid).map(|&place| &self.processes[place]);
        if holder.is_some_and(|holder| holder.is_succeeded_by(time_ns, identity)) {
            self.places.remove(&pid);
        }
    }

    fn end_interval(&mut self, time_ns: u64, tick: Tick) {
        self.own_cost = tick;
        for gpu in self.gpus.values_mut() {
            gpu.end_interval(time_ns);
        }
        let since_ns = std::mem::replace(&mut self.interval_start_ns, time_ns);
        let active: Vec<_> = self.processes.iter().map(|it| it.active_gpus()).collect();
        let mut users = FxHashMap::<GpuIndex, usize>::default();
        for &gpu in active.iter().flatten() {
            *users.entry(gpu).or_default() += 1;
        }
        for (process, own) in self.processes.iter_mut().zip(&active) {
            let is_shared = |gpu| *users.get(&gpu).unwrap_or(&0) > own.contains(&gpu).into();
            process.note_neighbours(since_ns, is_shared);
            match tick.began_unseen {
                true => process.skip_interval(time_ns),
                false => process.end_interval(time_ns),
            }
            let is_over = |ended_ns| time_ns.saturating_sub(ended_ns) >= LAST_EVENTS_NS;
            if self.is_for_metrics && process.ended_ns().is_some_and(is_over) {
                process.keep_only_totals(time_ns);
            }
        }
        self.forget_old_processes();
    }

    fn forget_old_processes(&mut self) {
        if self.is_for_metrics {
            // Failures that are no longer listed must not crowd out the processes that are.
            let is_over = |ended_ns| self.time_ns.saturating_sub(ended_ns) >= LISTED_AFTER_END_NS;
            let is_listed = |it: &ProcessModel| !it.ended_ns().is_some_and(is_over);
            self.keep_processes(self.processes.iter().map(is_listed).collect());
        }
        let places = self.processes.iter().enumerate();
        let mut ended: Vec<_> = places
            .filter_map(|(place, process)| Some((process.ended_ns()?, place, process.severity())))
            .collect();
        let most = match self.is_for_metrics {
            true => MAX_PROCESSES_IN_METRICS,
            false => MAX_ENDED_PROCESSES,
        };
        let Some(excess @ 1..) = ended.len().checked_sub(most) else {
            return;
        };
        ended.sort_unstable();
        let severities: Vec<_> = ended.iter().map(|&(.., severity)| severity).collect();
        let mut is_kept = vec![true; self.processes.len()];
        for chosen in order_of_forgetting(&severities).into_iter().take(excess) {
            let (ended_ns, place, severity) = ended[chosen];
            // Skipping this one would forget a process that ended worse in its place.
            if self.time_ns.saturating_sub(ended_ns) < LAST_EVENTS_NS {
                break;
            }
            is_kept[place] = false;
            self.losses.add(Loss::ENDED_PROCESSES, 1);
            (self.losses).add(Loss::FAILED_PROCESSES, severity.is_failure().into());
        }
        self.keep_processes(is_kept);
    }

    /// The losses of the others, and their claims to their GPUs' faults, outlast them.
    fn keep_processes(&mut self, is_kept: Vec<bool>) {
        if !is_kept.contains(&false) {
            return;
        }
        for (process, _) in self.processes.iter().zip(&is_kept).filter(|it| !it.1) {
            let last = process.snapshot(process.ended_ns().unwrap_or(self.time_ns), false);
            (self.gpus.values_mut()).for_each(|gpu| gpu.drop_faults_of(&last));
            for (what, count) in last.losses {
                self.losses.add(&what, count);
            }
        }
        let mut is_kept = is_kept.into_iter();
        self.processes.retain(|_| is_kept.next() == Some(true));
        self.places = self.processes.iter().map(|p| p.pid()).zip(0..).collect();
    }
}
