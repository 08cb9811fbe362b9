//! Allocations, with their pool and their caller.
//!
//! Symbolising can take seconds the first time that a large library is met, and for ever on a file
//! system that has stalled, so the [`describer`] has a thread of its own. Events that must come
//! after a process's allocations wait in its [`backlog`] too.

mod backlog;
mod describer;
mod effect;

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use rustc_hash::FxHashMap;
use tracer_common::probe::{CallRecord, StackRecord};

use self::backlog::{Backlog, Job};
use self::describer::Describer;
pub(super) use self::effect::{effect_of, functions};
use super::Shared;
use hsatop_event::{Event, Kind, Loss, Pid};
use hsatop_target::Target;

/// Each holds 8 KiB.
const MOST_WAITING_STACKS: usize = 1024;
const MOST_WAITING_CALLS: usize = 1 << 16;
const LONGEST_TASK: Duration = Duration::from_secs(4);
const LAST_WAIT: Duration = Duration::from_secs(2);

const LOST_STACKS: &str = "allocation_stacks";

pub(super) struct Allocations {
    backlog: Arc<Backlog>,
    /// By process and kind, since they were last taken.
    losses: FxHashMap<(Pid, &'static str), u64>,
}

impl Allocations {
    pub(super) fn start(shared: Shared) -> io::Result<Self> {
        let backlog = Arc::new(Backlog::new(shared));
        let theirs = backlog.clone();
        thread::Builder::new()
            .name("allocations".into())
            .spawn(move || Describer::default().run(&theirs))?;
        Ok(Self {
            backlog,
            losses: FxHashMap::default(),
        })
    }

    /// Has the process looked at soon: it may be gone by the time that its allocations are.
    pub(super) fn meet(&self, process: &Target) {
        self.backlog.introduce(process);
    }

    pub(super) fn add(&mut self, call: &CallRecord, mut stack: Option<Box<StackRecord>>) {
        let waiting = self.backlog.len();
        let mut lose = |what| *self.losses.entry((call.header.pid, what)).or_default() += 1;
        if waiting >= MOST_WAITING_CALLS {
            return lose("memory_records");
        }
        if waiting >= MOST_WAITING_STACKS && stack.take().is_some() {
            lose(LOST_STACKS);
        }
        self.backlog.push(Job::Call(*call, stack));
    }

    pub(super) fn take_losses(&mut self, time_ns: u64) -> impl Iterator<Item = Event> {
        let losses = self.losses.drain();
        losses.map(move |((pid, what), count)| {
            Event::of_process(time_ns, pid, Kind::Loss(Loss::new(what, count)))
        })
    }

    pub(super) fn then_exit(&self, exit: Event) {
        self.backlog.push(Job::Exit(exit));
    }

    pub(super) fn then_over(&self) {
        self.backlog.push(Job::Over);
    }

    /// While the describer is stuck, lets everything out without pools or callers.
    pub(super) fn bypass_if_stuck(&self) {
        if self.backlog.has_been_busy_for(LONGEST_TASK) {
            self.backlog.flush();
        }
    }

    pub(super) fn finish(&self) {
        self.backlog.hurry(LAST_WAIT);
        self.backlog.flush();
    }
}

impl Drop for Allocations {
    fn drop(&mut self) {
        self.backlog.close();
    }
}
