//! Reads a process, and its files, for the pool and the caller of each allocation.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_common::probe::{CallRecord, StackRecord};

use super::backlog::{Backlog, Details, Task};
use super::effect_of;
use crate::source::probe::Unwinder;
use hsatop_event::Pid;
use hsatop_target::rocr::Pool;
use hsatop_target::{Registers, Target};

const MOST_POOLS: usize = 1024;

#[derive(Default)]
pub(super) struct Describer {
    unwinder: Unwinder,
    processes: FxHashMap<Pid, Known>,
}

struct Known {
    process: Target,
    /// As last read, for the allocations that are described once the process has gone.
    pools: FxHashMap<u64, Pool>,
    has_unknown_pool: bool,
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
            let known = Known {
                process,
                pools: FxHashMap::default(),
                has_unknown_pool: false,
            };
            self.processes.insert(known.process.pid(), known);
        }
        self.unwinder.set_frugal(task.is_hurried);
        let (call, stack) = task.call?;
        let stack = stack.and_then(|stack| self.caller(&stack));
        let known = self.processes.get_mut(&call.header.pid)?;
        let had_unknown_pool = known.has_unknown_pool;
        Some(Details {
            pool: known.pool(&call),
            is_first_unknown_pool: known.has_unknown_pool && !had_unknown_pool,
            stack: stack.unwrap_or_default(),
        })
    }

    fn caller(&mut self, record: &StackRecord) -> Option<Arc<[String]>> {
        let process = &self.processes.get(&record.call.header.pid)?.process;
        let registers = Registers {
            ip: record.instruction_pointer,
            sp: record.stack_pointer,
            bp: record.frame_pointer,
        };
        let bytes = record.stack.get(..record.stack_bytes as usize)?;
        let addresses = self.unwinder.unwind(process, registers, bytes);
        Some(self.unwinder.describe(process, &addresses))
    }
}

impl Known {
    /// It is read each time: a runtime that is started again may use its addresses for others.
    fn pool(&mut self, call: &CallRecord) -> Option<Pool> {
        let handle = effect_of(call.header.detail as u16)?.pool(call)?;
        let memory = self.process.memory().ok();
        if let Some(pool) = memory.as_ref().and_then(|memory| Pool::at(memory, handle)) {
            if self.pools.len() < MOST_POOLS {
                self.pools.insert(handle, pool);
            }
            return Some(pool);
        }
        let earlier = self.pools.get(&handle).copied();
        self.has_unknown_pool |= earlier.is_none() && memory.is_some_and(|it| it.is_current());
        earlier
    }
}
