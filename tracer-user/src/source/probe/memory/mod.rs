//! Allocations, with their pool and their caller.
//!
//! Symbolising can take seconds the first time that a large library is met, so this has a thread
//! of its own. Events that must come after a process's allocations go through it too.

mod effect;
mod pool;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{io, thread};

use rustc_hash::FxHashMap;
use tracer_common::probe::{CallRecord, StackRecord};

pub(super) use self::effect::{effect_of, functions};
use self::pool::Pool;
use super::{Registers, Shared, Unwinder};
use crate::event::{Event, Kind, Loss, Pid};
use crate::target::Target as Process;

/// Each holds 8 KiB.
const MOST_WAITING_STACKS: usize = 1024;
const MOST_WAITING_CALLS: usize = 1 << 16;
const MOST_POOLS: usize = 1024;
const LAST_WAIT: Duration = Duration::from_secs(2);

enum Job {
    /// Look at the process now: it may be gone by the time that its allocations are.
    Meet(Process),
    Call(CallRecord, Option<Box<StackRecord>>),
    Exit(Event),
    Over,
    Flush(#[expect(dead_code, reason = "dropping it answers")] Sender<()>),
}

#[derive(Default)]
struct Backlog {
    calls: AtomicUsize,
    /// hsatop is quitting: read no more files.
    hurry: AtomicBool,
}

pub(super) struct Allocations {
    jobs: Sender<Job>,
    backlog: Arc<Backlog>,
    /// By process and kind, since they were last taken.
    losses: FxHashMap<(Pid, &'static str), u64>,
}

impl Allocations {
    pub(super) fn start(shared: Shared) -> io::Result<Self> {
        let (jobs, received) = mpsc::channel();
        let backlog = Arc::<Backlog>::default();
        let theirs = backlog.clone();
        let run = move || Describer::default().run(&received, &theirs, &shared);
        thread::Builder::new()
            .name("allocations".into())
            .spawn(run)?;
        Ok(Self {
            jobs,
            backlog,
            losses: FxHashMap::default(),
        })
    }

    pub(super) fn meet(&self, process: &Process) {
        self.send(Job::Meet(process.clone()));
    }

    pub(super) fn add(&mut self, call: &CallRecord, mut stack: Option<Box<StackRecord>>) {
        let waiting = self.backlog.calls.load(Relaxed);
        let mut lose = |what| *self.losses.entry((call.header.pid, what)).or_default() += 1;
        if waiting >= MOST_WAITING_CALLS {
            return lose("memory_records");
        }
        if waiting >= MOST_WAITING_STACKS && stack.take().is_some() {
            lose("allocation_stacks");
        }
        self.backlog.calls.fetch_add(1, Relaxed);
        self.send(Job::Call(*call, stack));
    }

    pub(super) fn take_losses(&mut self, time_ns: u64) -> impl Iterator<Item = Event> {
        let losses = self.losses.drain();
        losses.map(move |((pid, what), count)| {
            Event::of_process(time_ns, pid, Kind::Loss(Loss::new(what, count)))
        })
    }

    pub(super) fn then_exit(&self, exit: Event) {
        self.send(Job::Exit(exit));
    }

    pub(super) fn then_over(&self) {
        self.send(Job::Over);
    }

    pub(super) fn finish(&self) {
        self.backlog.hurry.store(true, Relaxed);
        let (flushed, done) = mpsc::channel();
        self.send(Job::Flush(flushed));
        let _ = done.recv_timeout(LAST_WAIT);
    }

    fn send(&self, job: Job) {
        // The thread outlives this sender.
        let _ = self.jobs.send(job);
    }
}

#[derive(Default)]
struct Describer {
    unwinder: Unwinder,
    processes: FxHashMap<Pid, (Process, FxHashMap<u64, Pool>)>,
}

impl Describer {
    fn run(mut self, jobs: &Receiver<Job>, backlog: &Backlog, shared: &Shared) {
        for job in jobs {
            match job {
                Job::Meet(process) => {
                    self.unwinder.meet(&process);
                    self.processes
                        .insert(process.pid(), (process, FxHashMap::default()));
                }
                Job::Call(call, stack) => {
                    self.unwinder.set_frugal(backlog.hurry.load(Relaxed));
                    let event = self.describe(&call, stack.as_deref(), shared);
                    shared.lock().events.extend(event);
                    backlog.calls.fetch_sub(1, Relaxed);
                }
                Job::Exit(exit) => {
                    let pid = exit.pid.unwrap_or_default();
                    self.unwinder.forget(pid);
                    self.processes.remove(&pid);
                    shared.lock().events.push(exit);
                }
                Job::Over => shared.lock().over = true,
                Job::Flush(_) => {}
            }
        }
    }

    fn describe(
        &mut self,
        call: &CallRecord,
        stack: Option<&StackRecord>,
        shared: &Shared,
    ) -> Option<Event> {
        let effect = effect_of(call.header.detail as u16)?;
        let mut change = effect.change(call)?;
        let pid = call.header.pid;
        if let Some(handle) = effect.pool(call) {
            let pool = self.pool(pid, handle);
            change.pool =
                Some(pool.map_or_else(|| format!("{handle:#x}").into(), |pool| pool.label.into()));
            change.gpu = pool.and_then(|pool| shared.lock().gpus.get(&pool.gpu_node?).copied());
        }
        if let Some((record, (process, _))) = stack.zip(self.processes.get(&pid)) {
            let registers = Registers {
                ip: record.instruction_pointer,
                sp: record.stack_pointer,
                bp: record.frame_pointer,
            };
            let bytes = record.stack.get(..record.stack_bytes as usize)?;
            let addresses = self.unwinder.unwind(process, registers, bytes);
            change.stack = self.unwinder.describe(process, &addresses);
        }
        // Another thread can be given the address before the release has returned.
        let time_ns = if effect.acquires() {
            call.header.time_ns
        } else {
            call.frame.start_ns
        };
        Some(Event::of_process(
            time_ns,
            pid,
            Kind::Memory(Box::new(change)),
        ))
    }

    fn pool(&mut self, pid: Pid, handle: u64) -> Option<Pool> {
        let (process, pools) = self.processes.get_mut(&pid)?;
        if !pools.contains_key(&handle) && pools.len() < MOST_POOLS {
            pools.insert(handle, pool::describe(&process.memory().ok()?, handle)?);
        }
        pools.get(&handle).copied()
    }
}
