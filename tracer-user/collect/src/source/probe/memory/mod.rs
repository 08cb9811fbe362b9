//! Allocations, with their pool and their caller.
//!
//! Naming a caller can take seconds the first time that a large library is met, and for ever on a
//! file system that has stalled. So the [`describer`] does it on a worker, while the calls wait
//! here in order. A process's exit waits in the same queue, so that it follows its allocations.

mod describer;
mod effect;
mod python;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_common::probe::{CallRecord, FrameChain, StackRecord};

use self::describer::{Answer, Describer, DescriberJob, Details};
pub(super) use self::effect::{effect_of, functions};
use hsatop_event::{Event, GpuInfo, Kind, Loss, MemoryChange, Notice, Pid, RefusedAllocation};
use hsatop_target::{Target, Worker};

/// Each holds 8 KiB.
const MAX_WAITING_STACKS: usize = 1024;
const MAX_WAITING_CALLS: usize = 1 << 16;
/// While the describer has been at one job for longer, calls go out with no pool or caller.
const STUCK_AFTER: Duration = Duration::from_secs(4);
const LAST_WAIT: Duration = Duration::from_secs(2);

const LOST_STACKS: &str = "allocation_stacks";
const UNKNOWN_POOL: &str = "Some of its allocations have no pool or GPU: its runtime has shut down, \
                            or keeps its records in a layout that only a newer hsatop may know.";

enum Waiting {
    Call {
        call: Box<CallRecord>,
        has_stack: bool,
    },
    Exit(Box<Event>),
}

pub(super) struct Allocations {
    describer: Worker<DescriberJob, Answer>,
    is_quitting: Arc<AtomicBool>,
    gpus: Vec<GpuInfo>,
    waiting: VecDeque<Waiting>,
    /// How many of the describer's next answers are for calls that have gone out without them.
    outdated: usize,
    /// The processes that the describer has been told of.
    known: FxHashSet<Pid>,
    /// Those whose libraries it has yet to note.
    unread: FxHashSet<Pid>,
    /// By process and kind, since they were last taken.
    losses: FxHashMap<(Pid, &'static str), u64>,
    /// For the probes, by thread.
    pub(super) new_frame_chains: Vec<(Pid, FrameChain)>,
}

impl Allocations {
    pub(super) fn start(gpus: Vec<GpuInfo>) -> Self {
        let is_quitting = Arc::new(AtomicBool::new(false));
        Self {
            describer: Worker::start("allocations", Describer::new(is_quitting.clone())),
            is_quitting,
            gpus,
            waiting: VecDeque::new(),
            outdated: 0,
            known: FxHashSet::default(),
            unread: FxHashSet::default(),
            losses: FxHashMap::default(),
            new_frame_chains: Vec::new(),
        }
    }

    /// Has its libraries opened now: it may be gone by the time that its allocations are read.
    pub(super) fn note_libraries(&mut self, process: &Target) {
        if !self.is_stuck() && self.unread.insert(process.pid()) {
            self.known.insert(process.pid());
            self.describer
                .send(DescriberJob::NoteLibraries(process.clone()));
        }
    }

    pub(super) fn add(
        &mut self,
        process: Option<&Target>,
        call: &CallRecord,
        mut stack: Option<Box<StackRecord>>,
        events: &mut Vec<Event>,
    ) {
        self.release(events);
        let pid = call.header.pid;
        if self.is_stuck() {
            return self.release_call(call, stack.is_some(), None, events);
        }
        if self.waiting.len() >= MAX_WAITING_CALLS {
            return self.lose(pid, "memory_records");
        }
        if self.waiting.len() >= MAX_WAITING_STACKS && stack.take().is_some() {
            self.lose(pid, LOST_STACKS);
        }
        if let Some(process) = process.filter(|_| !self.known.contains(&pid)) {
            self.note_libraries(process);
        }
        let (call, has_stack) = (Box::new(*call), stack.is_some());
        self.describer
            .send(DescriberJob::Describe(call.clone(), stack));
        self.waiting.push_back(Waiting::Call { call, has_stack });
    }

    pub(super) fn add_exit(&mut self, pid: Pid, exit: Event) {
        if self.known.remove(&pid) {
            self.describer.send(DescriberJob::Forget(pid));
        }
        self.waiting.push_back(Waiting::Exit(exit.into()));
    }

    /// Whether every call and exit has gone out.
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Lets out the calls that have been described, and the exits that waited for them.
    pub(super) fn release(&mut self, events: &mut Vec<Event>) {
        while let Some(answer) = self.describer.try_answer() {
            self.take_answer(answer, events);
        }
        self.release_exits(events);
        if self.is_stuck() || self.describer.pending() == 0 {
            self.release_undescribed(events);
        }
    }

    /// Waits a little for the describer, and lets everything out.
    pub(super) fn finish(&mut self, events: &mut Vec<Event>) {
        self.is_quitting.store(true, Relaxed);
        let deadline = Instant::now() + LAST_WAIT;
        let left = || deadline.saturating_duration_since(Instant::now());
        self.release_exits(events);
        while !self.is_empty()
            && let Some(answer) = self.describer.answer_within(left())
        {
            self.take_answer(answer, events);
        }
        self.release_undescribed(events);
    }

    fn is_stuck(&self) -> bool {
        self.describer.busy_for() > STUCK_AFTER
    }

    fn lose(&mut self, pid: Pid, what: &'static str) {
        *self.losses.entry((pid, what)).or_default() += 1;
    }

    pub(super) fn report_losses(&mut self, time_ns: u64, events: &mut Vec<Event>) {
        events.extend(self.losses.drain().map(|((pid, what), count)| {
            Event::of_process(time_ns, pid, Kind::Loss(Loss::new(what, count)))
        }));
    }

    fn take_answer(&mut self, mut answer: Answer, events: &mut Vec<Event>) {
        if let Answer::Described(details) = &mut answer {
            self.new_frame_chains.append(&mut details.frame_chains);
            events.extend(details.new_site.take());
        }
        match answer {
            Answer::NotedLibraries(pid, chains) => {
                self.unread.remove(&pid);
                self.new_frame_chains.extend(chains);
            }
            Answer::Forgot => {}
            Answer::Described(_) if self.outdated > 0 => self.outdated -= 1,
            Answer::Described(details) => {
                self.release_exits(events);
                if let Some(Waiting::Call { call, has_stack }) = self.waiting.pop_front() {
                    self.release_call(&call, has_stack, Some(*details), events);
                }
                self.release_exits(events);
            }
        }
    }

    fn release_exits(&mut self, events: &mut Vec<Event>) {
        let is_exit = |waiting: &mut Waiting| matches!(waiting, Waiting::Exit(_));
        while let Some(Waiting::Exit(exit)) = self.waiting.pop_front_if(is_exit) {
            self.release_exit(*exit, events);
        }
    }

    fn release_exit(&mut self, exit: Event, events: &mut Vec<Event>) {
        self.report_losses(exit.time_ns, events);
        events.push(exit);
    }

    fn release_undescribed(&mut self, events: &mut Vec<Event>) {
        while let Some(waiting) = self.waiting.pop_front() {
            match waiting {
                Waiting::Call { call, has_stack } => {
                    self.outdated += 1;
                    self.release_call(&call, has_stack, None, events);
                }
                Waiting::Exit(exit) => self.release_exit(*exit, events),
            }
        }
    }

    fn release_call(
        &mut self,
        call: &CallRecord,
        has_stack: bool,
        details: Option<Details>,
        events: &mut Vec<Event>,
    ) {
        let pid = call.header.pid;
        if has_stack && details.is_none() {
            self.lose(pid, LOST_STACKS);
        }
        let Some(effect) = effect_of(call.header.detail as u16) else {
            return;
        };
        let details = details.unwrap_or_default();
        let (pool, stack) = (details.pool.map(|pool| pool.label.into()), details.stack);
        let gpu = details.pool.and_then(|pool| pool.gpu?.index(&self.gpus));
        let kind = match (effect.refused_bytes(call), effect.change(call)) {
            (Some(bytes), _) => Kind::RefusedAllocation(Box::new(RefusedAllocation {
                bytes,
                pool,
                gpu,
                stack,
                from: details.from,
            })),
            (_, Some(change)) => Kind::Memory(Box::new(MemoryChange {
                pool,
                gpu,
                stack,
                from: details.from,
                ..change
            })),
            (None, None) => return,
        };
        // Another thread can be given the address before the release has returned.
        let time_ns = match effect.acquires() {
            true => call.header.time_ns,
            false => call.frame.start_ns,
        };
        let mut emit = |kind| events.push(Event::of_process(time_ns, pid, kind));
        if details.is_first_unknown_pool {
            emit(Kind::Notice(Notice::new("pools", UNKNOWN_POOL)));
        }
        emit(kind);
    }
}
