//! Reads a process, and its files, for the pool and the caller of each allocation.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_common::probe::{CallRecord, StackRecord};

use super::backlog::{Backlog, Details, Task};
use super::effect_of;
use super::pool::{self, Pool};
use crate::event::Pid;
use crate::source::probe::{Registers, Unwinder};
use crate::target::Target as Process;

const MOST_POOLS: usize = 1024;

#[derive(Default)]
pub(super) struct Describer {
    unwinder: Unwinder,
    processes: FxHashMap<Pid, (Process, FxHashMap<u64, Pool>)>,
}

impl Describer {
    pub(super) fn run(mut self, backlog: &Backlog) {
        let mut details = Details::default();
        while let Some(task) = backlog.exchange(details) {
            details = self.carry_out(task).unwrap_or_default();
        }
    }

    fn carry_out(&mut self, task: Task) -> Option<Details> {
        for pid in task.departed {
            self.unwinder.forget(pid);
            self.processes.remove(&pid);
        }
        if let Some(process) = task.newcomer {
            self.unwinder.meet(&process);
            let pid = process.pid();
            self.processes.insert(pid, (process, FxHashMap::default()));
        }
        self.unwinder.set_frugal(task.is_hurried);
        let (call, stack) = task.call?;
        let stack = stack.and_then(|stack| self.caller(&stack));
        Some(Details {
            pool: self.pool(&call),
            stack: stack.unwrap_or_default(),
        })
    }

    fn caller(&mut self, record: &StackRecord) -> Option<Arc<[String]>> {
        let (process, _) = self.processes.get(&record.call.header.pid)?;
        let registers = Registers {
            ip: record.instruction_pointer,
            sp: record.stack_pointer,
            bp: record.frame_pointer,
        };
        let bytes = record.stack.get(..record.stack_bytes as usize)?;
        let addresses = self.unwinder.unwind(process, registers, bytes);
        Some(self.unwinder.describe(process, &addresses))
    }

    fn pool(&mut self, call: &CallRecord) -> Option<Pool> {
        let handle = effect_of(call.header.detail as u16)?.pool(call)?;
        let (process, pools) = self.processes.get_mut(&call.header.pid)?;
        if !pools.contains_key(&handle) && pools.len() < MOST_POOLS {
            pools.insert(handle, pool::describe(&process.memory().ok()?, handle)?);
        }
        pools.get(&handle).copied()
    }
}
