//! What waits for the describer, and goes out in order with or without its help. Nothing here
//! reads a process.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tracer_common::probe::{CallRecord, StackRecord};

use super::{LOST_STACKS, effect_of};
use crate::source::probe::Shared;
use hsatop_event::{Event, Kind, Loss, Notice, Pid};
use hsatop_target::Target;
use hsatop_target::rocr::Pool;

const UNKNOWN_POOL: &str = "Some of its allocations have no pool or GPU: its runtime has shut down, \
                            or keeps its records in a layout that only a newer hsatop may know.";

pub(super) enum Job {
    Call(CallRecord, Option<Box<StackRecord>>),
    Exit(Event),
    Over,
}

/// One step of the describer's.
pub(super) struct Task {
    pub(super) departed: Vec<Pid>,
    pub(super) newcomer: Option<Target>,
    pub(super) call: Option<(CallRecord, Option<Box<StackRecord>>)>,
    /// hsatop is quitting: read no more large files.
    pub(super) is_hurried: bool,
}

/// What the describer has found out about a call.
#[derive(Default)]
pub(super) struct Details {
    pub(super) pool: Option<Pool>,
    pub(super) is_first_unknown_pool: bool,
    pub(super) stack: Arc<[String]>,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    /// Each once, however often it is introduced meanwhile.
    newcomers: BTreeMap<Pid, Target>,
    departed: Vec<Pid>,
    busy_since: Option<Instant>,
    /// The task under way is about the first job.
    is_first_taken: bool,
    is_hurried: bool,
    is_closed: bool,
}

pub(super) struct Backlog {
    state: Mutex<State>,
    changed: Condvar,
    out: Shared,
}

impl Backlog {
    pub(super) fn new(out: Shared) -> Self {
        Self {
            state: Mutex::default(),
            changed: Condvar::new(),
            out,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.state().jobs.len()
    }

    pub(super) fn push(&self, job: Job) {
        self.update(|state| state.jobs.push_back(job));
    }

    pub(super) fn introduce(&self, process: &Target) {
        self.update(|state| drop(state.newcomers.insert(process.pid(), process.clone())));
    }

    pub(super) fn close(&self) {
        self.update(|state| state.is_closed = true);
    }

    pub(super) fn has_been_busy_for(&self, limit: Duration) -> bool {
        let busy_since = self.state().busy_since;
        busy_since.is_some_and(|since| since.elapsed() > limit)
    }

    /// Waits up to `limit` for the jobs to be done.
    pub(super) fn hurry(&self, limit: Duration) {
        let mut state = self.state();
        state.is_hurried = true;
        let is_behind = |state: &mut State| !state.jobs.is_empty();
        drop(self.changed.wait_timeout_while(state, limit, is_behind));
    }

    /// Lets every job out as it is.
    pub(super) fn flush(&self) {
        let mut state = self.state();
        state.is_first_taken = false;
        while let Some(job) = state.jobs.front() {
            if let Job::Call(CallRecord { header, .. }, Some(_)) = job {
                let loss = Kind::Loss(Loss::new(LOST_STACKS, 1));
                let loss = Event::of_process(header.time_ns, header.pid, loss);
                self.out.lock().events.push(loss);
            }
            self.release_first(&mut state, Details::default());
        }
    }

    /// Takes the outcome of the last task, and waits for the next. `None` once it is closed.
    pub(super) fn exchange(&self, details: Details) -> Option<Task> {
        let mut state = self.state();
        state.busy_since = None;
        if std::mem::take(&mut state.is_first_taken) {
            self.release_first(&mut state, details);
        }
        while !state.is_closed {
            while let Some(Job::Exit(_) | Job::Over) = state.jobs.front() {
                self.release_first(&mut state, Details::default());
            }
            if state.is_hurried {
                self.changed.notify_all();
            }
            if let Some(task) = state.take_task() {
                return Some(task);
            }
            state = (self.changed.wait(state)).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    fn release_first(&self, state: &mut State, details: Details) {
        match state.jobs.pop_front() {
            Some(Job::Call(call, _)) => self.release_call(&call, details),
            Some(Job::Exit(exit)) => {
                let pid = exit.pid.unwrap_or_default();
                state.newcomers.remove(&pid);
                state.departed.push(pid);
                self.out.lock().events.push(exit);
            }
            Some(Job::Over) => self.out.lock().over = true,
            None => {}
        }
    }

    fn release_call(&self, call: &CallRecord, details: Details) {
        let Some(effect) = effect_of(call.header.detail as u16) else {
            return;
        };
        let Some(mut change) = effect.change(call) else {
            return;
        };
        let mut out = self.out.lock();
        if let Some(pool) = details.pool {
            change.pool = Some(pool.label.into());
            change.gpu = pool.gpu.and_then(|agent| out.index_of(&agent));
        }
        change.stack = details.stack;
        // Another thread can be given the address before the release has returned.
        let time_ns = match effect.acquires() {
            true => call.header.time_ns,
            false => call.frame.start_ns,
        };
        let mut emit = |kind| {
            out.events
                .push(Event::of_process(time_ns, call.header.pid, kind));
        };
        if details.is_first_unknown_pool {
            emit(Kind::Notice(Notice::new("pools", UNKNOWN_POOL)));
        }
        emit(Kind::Memory(Box::new(change)));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }
}

impl State {
    fn take_task(&mut self) -> Option<Task> {
        let (newcomer, call) = match self.jobs.front() {
            Some(Job::Call(call, stack)) => {
                let newcomer = self.newcomers.remove(&call.header.pid);
                (newcomer, Some((*call, stack.clone())))
            }
            _ => (self.newcomers.pop_first().map(|(_, process)| process), None),
        };
        if newcomer.is_none() && call.is_none() && self.departed.is_empty() {
            return None;
        }
        (self.is_first_taken, self.busy_since) = (call.is_some(), Some(Instant::now()));
        Some(Task {
            departed: std::mem::take(&mut self.departed),
            newcomer,
            call,
            is_hurried: self.is_hurried,
        })
    }
}
