//! One process.

use std::collections::{BTreeSet, VecDeque};

use super::LAST_EVENTS_NS;
use super::calls::CallTotals;
use super::communication::{CollectiveSums, CommunicatorSet};
use super::counters::KernelSums;
use super::hip::HipCalls;
use super::inside::InsideKernels;
use super::kernels::SampledKernels;
use super::memory::LiveAllocations;
use super::queues::QueueSet;
use super::rates::{Interval, RunningTotals};
use super::tally::{DriverEvents, HISTORY_LENGTH, Losses, Notices, add, keep_latest};
use super::work::GpuWork;
use crate::postmortem::{LiveEvidence, first_fault};
use crate::snapshot::{GpuShare, HistoryPoint, Process, Rates, Recent, TimedFault};
use hsatop_event::DriverEventKind::{QueueEviction, QueueRestore};
use hsatop_event::{
    Attach, CodeObject, Coverage, GpuIndex, GpuSample, GpuUse, Hooked, Identity, Kind, Loss,
    Notice, Pid, RefusedAllocation, SECOND_NS, Severity, is_hip, is_rccl,
};

const MAX_LISTED: usize = 4096;

/// With any of these, a process's count of dispatches is a lower bound.
const LOSSES_OF_DISPATCHES: [&str; 3] = [Loss::DISPATCHES, "unseen_packets", "corrupt_records"];

#[derive(Clone, Debug, Default)]
pub struct ProcessModel {
    /// Holds the fields that are shown as they were reported.
    reported: Process,
    recent: Recent,
    gpus: BTreeSet<GpuIndex>,
    cpu: Option<f64>,
    private_bytes: Option<u64>,
    calls: CallTotals,
    hip: HipCalls,
    rccl_calls: CallTotals,
    communicators: CommunicatorSet,
    collectives: CollectiveSums,
    hooked: Hooked,
    pub work: GpuWork,
    pub counters: KernelSums,
    inside: InsideKernels,
    sampled: SampledKernels,
    queues: QueueSet,
    allocations: LiveAllocations,
    driver_events: DriverEvents,
    live_evidence: LiveEvidence,
    losses: Losses,
    notices: Notices,
    interval: Interval,
    history: VecDeque<HistoryPoint>,
    /// `reported` is its last snapshot, and all else has been dropped.
    has_only_totals: bool,
}

impl ProcessModel {
    pub fn new(pid: Pid, time_ns: u64) -> Self {
        Self {
            reported: Process {
                pid,
                first_seen_ns: time_ns,
                ..Process::default()
            },
            interval: Interval::starting(time_ns),
            ..Self::default()
        }
    }

    pub fn pid(&self) -> Pid {
        self.reported.pid
    }

    pub fn ended_ns(&self) -> Option<u64> {
        self.reported.ended_ns
    }

    pub fn severity(&self) -> Severity {
        self.reported.severity()
    }

    /// Whether a start at `time_ns` is of a later process with the same pid. A slow source may
    /// tell of this one after another has told of its end.
    pub fn is_succeeded_by(&self, time_ns: u64, identity: &Identity) -> bool {
        let starts = self.reported.identity.started_ns.zip(identity.started_ns);
        let has_ended = self.ended_ns().is_some_and(|ended_ns| ended_ns < time_ns);
        starts.map_or(has_ended, |(ours, theirs)| ours != theirs)
    }

    /// `now_ns` is the latest time in the stream so far.
    pub fn fold(&mut self, time_ns: u64, kind: Kind, now_ns: u64) {
        if self.has_only_totals {
            return;
        }
        self.live_evidence.observe(time_ns, &kind, now_ns);
        let reported = &mut self.reported;
        match kind {
            Kind::Dispatch(ref dispatch) => {
                self.work.dispatch(dispatch);
                self.recent.push(kind);
            }
            Kind::Submit(ref submit) => {
                self.work.submit(submit);
                self.recent.push(kind);
            }
            Kind::Barrier(ref barrier) => {
                self.work.barrier(barrier);
                self.recent.push(kind);
            }
            Kind::Copy(ref copy) => {
                self.work.copy(copy);
                self.sampled.queueing.copies += 1;
                add(&mut self.sampled.queueing.copied_bytes, copy.bytes);
                self.recent.push(kind);
            }
            Kind::Scratch(ref scratch) => {
                self.work.scratch(scratch);
                self.recent.push(kind);
            }
            Kind::Call(ref call) => {
                if is_hip(&call.function) {
                    self.hip.call(time_ns, call);
                }
                self.recent.push(kind);
            }
            Kind::Range(ref range) => {
                self.work.origins.range(range);
                self.recent.push(kind);
            }
            Kind::Collective(ref collective) => {
                let has_room = self.collectives.fold(collective);
                self.losses.add("collectives", u64::from(!has_room));
                self.recent.push(kind);
            }
            Kind::Communicators(reading) => self.communicators.replace(time_ns, reading),
            Kind::Mark(_) => self.recent.push(kind),

            Kind::ProcessStart(start) => {
                reported.first_seen_ns = reported.first_seen_ns.min(time_ns);
                // Of a process that was gone when it was looked at, little more than a name is known.
                if start.identity.started_ns.is_some() || reported.identity.started_ns.is_none() {
                    reported.identity = start.identity;
                }
            }
            Kind::ProcessExit(exit) => {
                reported.exit = exit.status.or(reported.exit);
                reported.ended_ns.get_or_insert(time_ns);
                self.work.stop_observing(time_ns);
            }
            Kind::Runtime(runtime) => {
                let file = (runtime.device, runtime.inode);
                upsert(&mut reported.runtimes, *runtime, |r| {
                    (r.device, r.inode) == file
                });
            }
            Kind::Coverage(coverage) => {
                let were_counted = reported.coverage.calls || self.work.attach.attached;
                if coverage.calls && !were_counted && self.calls.count == 0 {
                    self.interval.calls_since_ns = Some(time_ns);
                }
                self.allocations.traced |= coverage.allocations;
                reported.coverage = coverage;
            }
            Kind::Attach(attach) => self.set_attach(time_ns, attach),
            Kind::Hooked(hooked) => self.hooked = hooked,
            Kind::Overhead(overhead) => add(&mut reported.overhead_ns, overhead.added_ns),
            Kind::Notice(notice) => self.notices.post(notice),
            Kind::Loss(loss) => self.losses.add(&loss.what, loss.count),

            Kind::CallCounts(counts) if is_hip(&counts.function) => {
                self.hip.count(time_ns, *counts)
            }
            Kind::CallCounts(counts) if is_rccl(&counts.function) => {
                self.rccl_calls.fold(time_ns, *counts)
            }
            Kind::HipWaits(waits) => self.hip.totals.waits = waits.waits,
            Kind::CallCounts(counts) => {
                if let Some(bytes) = counts.bytes {
                    add(&mut self.sampled.queueing.copies, counts.count);
                    add(&mut self.sampled.queueing.copied_bytes, bytes);
                }
                self.calls.fold(time_ns, *counts);
            }
            Kind::UnfinishedCopies(slow) => self.work.slow_copies.replace(slow.copies),
            Kind::Waits(waits) => self.calls.waits = waits.waits,
            Kind::Memory(change) => {
                let followed = self.allocations.fold(time_ns, *change);
                self.losses.add("allocations", u64::from(!followed));
            }

            Kind::Agent(agent) => {
                let handle = agent.handle;
                upsert(&mut reported.agents, *agent, |a| a.handle == handle);
            }
            Kind::Queue(info) => {
                self.queues.register(&info);
                self.work.queue(&info);
                self.note_gpus(info.gpu);
            }
            Kind::Fault(fault) => {
                let fault = TimedFault {
                    time_ns,
                    fault: *fault,
                    from: Default::default(),
                };
                // The first are the cause, so a full list takes no more.
                if reported.faults.len() == MAX_LISTED {
                    self.losses.add("faults", 1);
                } else if !reported.faults.contains(&fault) {
                    reported.faults.push(fault);
                    self.note_fault();
                }
            }
            Kind::CodeObject(object) => {
                let base = object.load_base;
                let same = |o: &CodeObject| o.load_base == base && !o.unloaded;
                upsert(&mut reported.code_objects, *object, same);
            }

            Kind::Queues(queues) => {
                reported.packets_is_lower_bound |= queues.incomplete;
                self.interval.packets_since_ns = queues.since_ns.or(self.interval.packets_since_ns);
                let own = queues.queues.iter().filter(|queue| !queue.internal);
                self.note_gpus(own.filter_map(|queue| queue.gpu));
                self.queues.replace(queues.queues);
            }
            Kind::HeadSamples(heads) => self.sampled.fold(&heads),
            Kind::Threads(threads) => {
                self.cpu = threads.cpu;
                reported.rss_bytes = threads.rss_bytes;
                self.private_bytes = threads.private_bytes;
                reported.python = threads.python.or(reported.python.take());
                reported.threads = threads.threads;
            }
            Kind::GpuUse(driver) => {
                self.note_gpus(driver.uses.iter().filter(|u| is_in_use(u)).map(|u| u.gpu));
                self.reported.driver = driver.uses;
            }
            Kind::Driver(event) => {
                self.driver_events.count(time_ns, event.event);
                reported.driver_events = self.driver_events.totals();
                if let QueueEviction | QueueRestore = event.event {
                    let obstacles = &mut self.work.timeline.obstacles;
                    obstacles.set_evicted(time_ns, event.event == QueueEviction);
                }
                self.note_fault();
            }

            Kind::HostSample(sample) => self.work.timeline.host_sample(time_ns, sample),
            Kind::Site(site) => self.work.sites.describe(site),
            Kind::SiteWaits(waits) => self.work.sites.waits(&waits),

            Kind::PcSample(it) if !self.work.is_chosen(it.gpu) => {}
            Kind::PcSampling(it) if !self.work.is_chosen(it.gpu) => {}
            Kind::TraceProfile(it) if !self.work.is_chosen(it.dispatch.gpu) => {}
            Kind::PcSample(sample) => self.inside.samples.fold(&sample),
            Kind::PcSampling(sampling) => {
                self.inside.samples.announce(&sampling);
                self.losses.add("pc_samples", sampling.lost);
            }
            Kind::CodeListing(part) => self
                .losses
                .add("code_listings", u64::from(!self.inside.list(part))),
            Kind::TraceProfile(it) => self
                .losses
                .add("older_traces", u64::from(!self.inside.trace(it))),
            // Only `extract` and the exports have a use for these.
            Kind::CodeObjectBinary(_) | Kind::ThreadTrace(_) | Kind::Wave(_) => {}
            // `Model::fold` has dealt with these.
            Kind::Host(_)
            | Kind::Clocks(_)
            | Kind::ClockOffset(_)
            | Kind::Tick(_)
            | Kind::Gpu(_)
            | Kind::GpuSample(_)
            | Kind::KernelCounters(_)
            | Kind::RefusedAllocation(_)
            | Kind::CounterStream(_)
            | Kind::DeviceCounters(_) => {}
        }
    }

    /// `sample` is the latest of the GPU that had no room.
    pub fn refuse(&mut self, time_ns: u64, refused: RefusedAllocation, sample: Option<&GpuSample>) {
        let here = (self.reported.driver.iter()).find(|it| Some(it.gpu) == refused.gpu);
        let driver_bytes = here.and_then(|it| it.vram_bytes);
        (self.allocations).refuse((time_ns, self.reported.pid), refused, sample, driver_bytes);
    }

    pub fn active_gpus(&self) -> BTreeSet<GpuIndex> {
        let gpus = self.queues.active_gpus();
        gpus.filter(|_| self.ended_ns().is_none()).collect()
    }

    /// Notes on which of its GPUs another process has had work since `since_ns`.
    pub fn note_neighbours(&mut self, since_ns: u64, is_shared: impl Fn(GpuIndex) -> bool) {
        if self.work.attach.attached && self.ended_ns().is_none() {
            for &gpu in &self.gpus {
                (self.work.timeline.obstacles).set_shared(gpu, since_ns, is_shared(gpu));
            }
        }
    }

    fn note_fault(&mut self) {
        if let Some((time_ns, fault)) = first_fault(&self.reported) {
            let (recent, allocations) = (&self.recent, &self.allocations);
            (self.live_evidence).note_fault((time_ns, fault.address), recent, allocations);
        }
    }

    /// An attach or detach that is reported after the exit does not lengthen the observed time.
    fn set_attach(&mut self, time_ns: u64, attach: Attach) {
        // A process that was attached before the probes loaded had nothing counted until now.
        if attach.attached && self.history.is_empty() && self.calls.count == 0 {
            self.interval = Interval::starting(time_ns);
        }
        match self.ended_ns() {
            None => self.work.set_attach(time_ns, attach),
            Some(ended_ns) if attach.attached => {
                self.work.set_attach(ended_ns, attach);
                self.work.stop_observing(ended_ns);
            }
            Some(_) => {}
        }
    }

    fn note_gpus(&mut self, gpus: impl IntoIterator<Item = GpuIndex>) {
        let room = MAX_LISTED.saturating_sub(self.gpus.len());
        self.gpus.extend(gpus.into_iter().take(room));
    }

    fn forget_rates(&mut self) {
        self.calls.end_interval(None);
        self.hip.end_interval(None);
        self.rccl_calls.end_interval(None);
        self.queues.end_interval(None);
        self.reported.rates = Rates::default();
    }

    /// Ends an interval whose counts cover more time than we have seen.
    pub fn skip_interval(&mut self, time_ns: u64) {
        self.forget_rates();
        self.interval.restart(self.reading(time_ns));
        self.sampled.queueing = Default::default();
    }

    pub fn end_interval(&mut self, time_ns: u64) {
        if self.has_only_totals {
            return;
        }
        if let Some(ended_ns) = self.ended_ns() {
            if time_ns.saturating_sub(ended_ns) >= LAST_EVENTS_NS {
                self.work.timeline.interrupt();
            }
            return self.forget_rates();
        }
        let Some(length_ns) = self.interval.length_ns(time_ns) else {
            return;
        };
        let seconds = Some(length_ns as f64 / SECOND_NS as f64);
        self.calls.end_interval(seconds);
        self.hip.end_interval(seconds);
        self.rccl_calls.end_interval(seconds);
        (self.queues).end_interval(self.interval.packet_seconds(time_ns));
        let reading = self.reading(time_ns);
        let rates = self.interval.end(reading, self.queues.longest_running_ns());
        // Until it makes a call, it may be in a wait that began before we looked.
        let knows_waits = (self.reported.coverage.from_start || self.calls.count > 0)
            && !self.calls.may_miss_waits();
        self.work.slow_copies.end_interval();
        let queueing = std::mem::take(&mut self.sampled.queueing);
        let has_backlog = queueing.shows_a_backlog(rates.packets_per_second.unwrap_or(0.0));
        self.reported.rates = Rates {
            busy_is_upper_bound: rates.busy_estimated && rates.busy > Some(0.0) && !has_backlog,
            busy_estimated: rates.busy_estimated
                || rates.busy.is_some() && self.work.attach.sampled,
            cpu: self.cpu,
            waiting: rates.waiting.filter(|&share| knows_waits || share > 0.0),
            blocked: (rates.blocked)
                .filter(|&share| share > 0.0 || !self.hip.totals.may_miss_waits()),
            ..rates
        };
        let moment = HistoryPoint {
            time_ns,
            rates: self.reported.rates,
            driver_bytes: self.driver_bytes(),
            private_bytes: self.private_bytes,
            signals: self.calls.signals(),
            queueing,
            ..self.allocations.end_interval()
        };
        keep_latest(&mut self.history, HISTORY_LENGTH, moment);
    }

    fn reading(&self, time_ns: u64) -> RunningTotals {
        let counts_calls = self.reported.coverage.calls || self.work.attach.attached;
        let counts_hip = self.reported.coverage.hip || self.hooked.hip && self.work.attach.attached;
        let blocks = self.hip.blocks.filter(|_| counts_hip);
        let sees_all_work = self.work.is_complete();
        let evicted_ms = self
            .reported
            .driver
            .iter()
            .filter_map(|u| u.evicted_ms)
            .max();
        RunningTotals {
            time_ns,
            calls: counts_calls.then_some(self.calls.count),
            call_estimates: self.calls.estimates,
            waited_ns: counts_calls.then(|| self.calls.waited_ns(time_ns)),
            blocked_ns: blocks.map(|_| self.hip.totals.waited_ns(time_ns)),
            blocks,
            block_estimates: self.hip.totals.estimates,
            packets: self.queues.packets,
            dispatches: self.work.dispatches().filter(|_| sees_all_work),
            busy_ns: self.work.busy_ns().filter(|_| sees_all_work),
            untimed: self
                .work
                .untimed()
                .unwrap_or(0)
                .saturating_add(self.losses.of(Loss::DISPATCHES)),
            sampled_ns: self.sampled.period_ns,
            sampled_busy_ns: self.sampled.busy_ns,
            evicted_ns: evicted_ms.map(|ms| ms.saturating_mul(1_000_000)),
            overhead_ns: self.reported.overhead_ns,
        }
    }

    fn driver_bytes(&self) -> Option<u64> {
        let uses = self.reported.driver.iter();
        let amounts = uses.flat_map(|on_gpu| [on_gpu.vram_bytes, on_gpu.gtt_bytes]);
        amounts.flatten().reduce(u64::saturating_add)
    }

    fn has_missed_dispatches(&self) -> bool {
        let is_lost = |what: &&str| self.losses.of(what) > 0;
        LOSSES_OF_DISPATCHES.iter().any(is_lost)
            || Notice::OF_UNSEEN_WORK
                .iter()
                .any(|topic| self.notices.has(topic))
    }

    /// For one that has ended.
    pub fn keep_only_totals(&mut self, now_ns: u64) {
        if !self.has_only_totals {
            let mut reported = self.snapshot(now_ns, false);
            (reported.history, reported.sites, reported.threads) = Default::default();
            (reported.code_objects, reported.agents, reported.ranges) = Default::default();
            reported.memory.groups = Default::default();
            *self = Self {
                reported,
                has_only_totals: true,
                ..Self::default()
            };
        }
    }

    pub fn snapshot(&self, now_ns: u64, has_recent: bool) -> Process {
        if self.has_only_totals {
            return self.reported.clone();
        }
        let dispatches = self.work.dispatches();
        let lost = self.losses.of(Loss::DISPATCHES);
        let mut process = Process {
            attached: self.work.attach.attached,
            paused: self.work.attach.paused,
            gpus: self.gpus.iter().copied().collect(),
            calls: self.calls.by_function(),
            waits: self.calls.waits.clone(),
            hip_calls: self.hip.totals.by_function(),
            rccl_calls: self.rccl_calls.by_function(),
            collectives: self.collectives.totals(),
            hip_waits: self.hip.totals.waits.clone(),
            hip_errors: self.hip.errors(),
            blocker: self.hip.blocker(),
            streams: self.work.origins.streams(),
            ranges: (self.work.origins)
                .ranges(dispatches.is_some() && !self.notices.has("hip_workers")),
            coverage: Coverage {
                hip: self.reported.coverage.hip || self.hooked.hip,
                ranges: self.hooked.ranges,
                collectives: self.hooked.collectives,
                ..self.reported.coverage
            },
            kernels: (self.work.kernels).ranked(&self.counters, self.work.sample.is_used()),
            submit_counters: self.counters.submits(),
            sampled_kernels: self.sampled.ranked(),
            queues: self.queues.list(|name| self.work.kernels.longest_ns(name)),
            packets: self.queues.packets,
            dispatches,
            dispatches_is_lower_bound: dispatches.is_some() && self.has_missed_dispatches(),
            dispatches_estimated: self.work.sample.is_used(),
            untimed: self.work.untimed(),
            lost: (dispatches.is_some() || lost > 0).then_some(lost),
            busy_ns: self.work.busy_ns(),
            sampled_busy_ns: (self.sampled.period_ns > 0).then_some(self.sampled.busy_ns),
            sampled_ns: self.sampled.period_ns,
            out_of_memory: self.hip.shortage(&self.allocations.out_of_memory),
            live_bytes: self.allocations.live_bytes(),
            memory: self.allocations.summary(self.driver_bytes(), &self.history),
            evidence: self.live_evidence.evidence(),
            losses: self.losses.totals(),
            notices: self.notices.list(),
            history: self.history.clone().into(),
            recent: if has_recent {
                self.recent.clone()
            } else {
                Recent::default()
            },
            ..self.reported.clone()
        };
        self.work.describe(&mut process, lost, now_ns);
        self.communicators.describe(&mut process);
        self.inside.describe(&mut process);
        for (&gpu, &busy_ns) in &self.sampled.busy_ns_by_gpu {
            let shares = &mut process.per_gpu;
            let place = shares.binary_search_by_key(&gpu, |share| share.gpu);
            let place = place.unwrap_or_else(|place| {
                shares.insert(
                    place,
                    GpuShare {
                        gpu,
                        ..GpuShare::default()
                    },
                );
                place
            });
            shares[place].sampled_busy_ns = Some(busy_ns);
        }
        process
    }
}

/// The driver has files for every GPU that a process can see, used or not.
fn is_in_use(on_gpu: &GpuUse) -> bool {
    on_gpu.vram_bytes > Some(0) || on_gpu.compute_queues > Some(0)
}

/// Replaces the entry that `is_same` picks, or appends. A full list loses its oldest entry.
fn upsert<T>(list: &mut Vec<T>, item: T, is_same: impl Fn(&T) -> bool) {
    match list.iter().position(is_same) {
        Some(place) => list[place] = item,
        None => {
            list.drain(..(list.len() + 1).saturating_sub(MAX_LISTED));
            list.push(item);
        }
    }
}
