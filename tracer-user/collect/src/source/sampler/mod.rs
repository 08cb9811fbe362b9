//! A target's queues and threads, read from outside. The target is never stopped or written to.
//!
//! A worker makes [`passes`] over the processes at random moments. It leaves what it reads of each
//! [`process`] in that one's [`observations`], which become events at the end of an interval.

mod communicators;
mod gpu;
mod heads;
mod heap_sweep;
mod names;
mod observations;
pub mod once;
mod passes;
mod process;
mod queue;
mod scan;
mod stack_sample;
mod stacks;
mod symbols;
mod thread_stacks;
mod threads;

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::thread_stacks::native_stack;
pub(crate) use self::threads::activity_now;

use self::passes::{Passes, SamplerJob};
use self::process::SampledProcess;
use self::stacks::{CPU_SHARES, StackReader};
use self::thread_stacks::{StackRequest, ThreadStacks};
use super::{Message, Round, Source, SourceOutput};
use hsatop_event::{Event, Kind, Notice, Pid, SECOND_NS};
use hsatop_system::clock;
use hsatop_target::Worker;
use hsatop_target::discovery::GpuProcess;
use hsatop_target::identity::TICK_NS;

/// How long the first search for processes may take.
const DISCOVERY_NS: u64 = 2 * SECOND_NS;
/// A read blocks while the target holds its address space's lock, as it may in a hung driver.
const STUCK_AFTER: Duration = Duration::from_secs(2);

pub(crate) struct SamplerSource {
    sampled: FxHashMap<Pid, Arc<SampledProcess>>,
    /// It answers whether the job was a detailed reading.
    passes: Worker<SamplerJob, bool>,
    is_reading_in_detail: bool,
    /// For the processes without queues, and for those with.
    stacks: [Worker<StackRequest, (Pid, ThreadStacks)>; 2],
    started_ns: u64,
    has_polled: bool,
}

impl Source for SamplerSource {
    fn receive(&mut self, message: &Message) {
        if let Message::ListedQueues(counts) = message {
            for (pid, sampled) in &self.sampled {
                sampled.observations().listed_queues = counts.get(pid).copied();
            }
        }
    }

    fn poll(&mut self, round: &Round, out: &mut SourceOutput) {
        self.follow(round, &mut out.events);
        self.is_reporting();
        if self.passes.busy_for() > STUCK_AFTER {
            // The stuck thread keeps its one process locked, and the new thread passes that by.
            self.passes = Worker::start("sampler", Passes::default());
            self.is_reading_in_detail = false;
            self.send_processes();
        }
        while let Some((pid, mut stacks)) = self.stacks.iter_mut().find_map(Worker::try_answer) {
            if let Some(sampled) = self.sampled.get(&pid) {
                if let Some(text) = stacks.python_notice.take() {
                    let notice = Kind::Notice(Notice::new(Notice::PYTHON, text));
                    out.events
                        .push(Event::of_process(round.now_ns, pid, notice));
                }
                sampled.observations().stacks = Some(stacks);
            }
        }
        for (&pid, sampled) in &self.sampled {
            let mut observations = sampled.observations();
            let mut emit = |kind| out.events.push(Event::of_process(round.now_ns, pid, kind));
            observations.report(round.now_ns, round.ends_interval, &mut emit);
            if let Some(packets) = observations.take_new_packet_total() {
                out.messages.push(Message::Packets(pid, packets));
            }
            if let Some(request) = observations.stack_request.take() {
                // The first request, for the interpreter alone, may come before the queues are found.
                let is_urgent = observations.has_queues() || request.threads.is_empty();
                self.stacks[usize::from(is_urgent)].send(request);
            }
        }
    }

    fn request_report(&mut self, round: &Round) {
        for target in round.targets {
            if let Some(sampled) = self.sampled.get(&target.pid) {
                sampled.observations().runtimes.clone_from(&target.runtimes);
            }
        }
        if !self.is_reporting() {
            self.is_reading_in_detail = true;
            self.passes.send(SamplerJob::ReadInDetail);
        }
    }

    fn is_reporting(&mut self) -> bool {
        while let Some(was_detailed) = self.passes.try_answer() {
            self.is_reading_in_detail &= !was_detailed;
        }
        self.is_reading_in_detail && self.passes.pending() > 0
    }
}

impl SamplerSource {
    pub(crate) fn start() -> Self {
        Self {
            sampled: FxHashMap::default(),
            passes: Worker::start("sampler", Passes::default()),
            is_reading_in_detail: false,
            stacks: CPU_SHARES
                .map(StackReader::new)
                .map(|it| Worker::start("stacks", it)),
            started_ns: clock::now_ns(),
            has_polled: false,
        }
    }

    fn send_processes(&mut self) {
        let processes = self.sampled.values().cloned().collect();
        self.passes.send(SamplerJob::Follow(processes));
    }

    /// Starts on new targets, and reports for the last time on those that are gone.
    fn follow(&mut self, round: &Round, events: &mut Vec<Event>) {
        let is_known = |target: &GpuProcess| {
            let known = self.sampled.get(&target.pid);
            known.is_some_and(|known| known.start_ticks == target.start_ticks)
        };
        if self.sampled.len() != round.targets.len() || !round.targets.iter().all(is_known) {
            let live: FxHashSet<_> = round
                .targets
                .iter()
                .map(|t| (t.pid, t.start_ticks))
                .collect();
            let ended = self
                .sampled
                .extract_if(|&pid, known| !live.contains(&(pid, known.start_ticks)));
            for (pid, sampled) in ended {
                let mut observations = sampled.observations();
                let mut emit = |kind| events.push(Event::of_process(round.now_ns, pid, kind));
                observations.end();
                observations.report(round.now_ns, true, &mut emit);
            }
            for target in round.targets {
                let is_new = self.began_under_observation(target, round.now_ns);
                let sample = || Arc::new(SampledProcess::new(target, round.gpus, is_new));
                self.sampled.entry(target.pid).or_insert_with(sample);
            }
            self.send_processes();
        }
        self.has_polled = true;
    }

    /// Whether it loaded its runtime after we came, so that all its packets count.
    fn began_under_observation(&self, target: &GpuProcess, now_ns: u64) -> bool {
        let is_young = target.start_ticks.saturating_mul(TICK_NS)
            >= self.started_ns.saturating_sub(DISCOVERY_NS);
        self.has_polled && (is_young || now_ns > self.started_ns + DISCOVERY_NS)
    }
}
