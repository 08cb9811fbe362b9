//! Reads a process, and its files, for the pool and the caller of each allocation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustc_hash::FxHashMap;
use tracer_common::probe::{CallRecord, FrameChain, StackRecord};
use tracer_common::sites::marked_site;

use super::effect_of;
use super::python::PythonCallers;
use crate::source::inject::from_site;
use hsatop_event::{Event, FromSite, Pid};
use hsatop_target::rocr::MemoryPool;
use hsatop_target::{FrameRegisters, Service, Target, Unwinder};

const MAX_POOLS: usize = 1024;

pub(super) enum DescriberJob {
    NoteLibraries(Target),
    Describe(Box<CallRecord>, Option<Box<StackRecord>>),
    Forget(Pid),
}

pub(super) enum Answer {
    NotedLibraries(Pid, Vec<(Pid, FrameChain)>),
    Described(Box<Details>),
    Forgot,
}

#[derive(Default)]
pub(super) struct Details {
    pub(super) pool: Option<MemoryPool>,
    pub(super) is_first_unknown_pool: bool,
    pub(super) stack: Arc<[String]>,
    pub(super) from: FromSite,
    /// That site, if it is one that the probes have met for the first time.
    pub(super) new_site: Option<Event>,
    pub(super) frame_chains: Vec<(Pid, FrameChain)>,
}

pub(super) struct Describer {
    /// Once hsatop is quitting, no more large files are read.
    is_quitting: Arc<AtomicBool>,
    unwinder: Unwinder,
    processes: FxHashMap<Pid, Known>,
}

struct Known {
    process: Target,
    /// As last read, for the allocations that are described once the process has gone.
    pools: FxHashMap<u64, MemoryPool>,
    has_unknown_pool: bool,
    python: Option<PythonCallers>,
}

impl Service for Describer {
    type Job = DescriberJob;
    type Answer = Answer;

    fn serve(&mut self, job: DescriberJob) -> Answer {
        match job {
            DescriberJob::NoteLibraries(process) => {
                self.unwinder.note_libraries(&process);
                let pid = process.pid();
                let mut python = PythonCallers::of(&process);
                let chains = python.as_mut().map(|it| it.note_threads(&process));
                let known = Known {
                    python,
                    process,
                    pools: FxHashMap::default(),
                    has_unknown_pool: false,
                };
                self.processes.insert(pid, known);
                Answer::NotedLibraries(pid, chains.unwrap_or_default())
            }
            DescriberJob::Describe(call, stack) => {
                Answer::Described(Box::new(self.describe(&call, stack).unwrap_or_default()))
            }
            DescriberJob::Forget(pid) => {
                self.unwinder.forget(pid);
                self.processes.remove(&pid);
                Answer::Forgot
            }
        }
    }
}

impl Describer {
    pub(super) fn new(is_quitting: Arc<AtomicBool>) -> Self {
        Self {
            is_quitting,
            unwinder: Unwinder::default(),
            processes: FxHashMap::default(),
        }
    }

    fn describe(&mut self, call: &CallRecord, stack: Option<Box<StackRecord>>) -> Option<Details> {
        (self.unwinder).skip_large_files(self.is_quitting.load(Relaxed));
        let copy = (stack.as_ref())
            .map(|it| &it.wrappers[..it.wrappers.len().min(it.wrapper_bytes as usize)]);
        let from = from_site(marked_site(copy.unwrap_or_default()));
        let described = stack.as_ref().and_then(|stack| self.caller(stack));
        let known = self.processes.get_mut(&call.header.pid)?;
        let had_unknown_pool = known.has_unknown_pool;
        let mut details = Details {
            pool: known.pool(call),
            is_first_unknown_pool: known.has_unknown_pool && !had_unknown_pool,
            stack: described.unwrap_or_default(),
            from,
            ..Details::default()
        };
        if let (None, Some(python), Some(record)) = (from.site, &mut known.python, stack) {
            let (process, header) = (&known.process, call.header);
            match python.site(process, header.tid, &record.python) {
                Some((from, new)) => {
                    let event = |kind| Event::of_process(header.time_ns, header.pid, kind);
                    (details.from, details.new_site) = (from, new.map(event));
                }
                None => details.frame_chains = python.look_again(process),
            }
        }
        Some(details)
    }

    fn caller(&mut self, record: &StackRecord) -> Option<Arc<[String]>> {
        let process = &self.processes.get(&record.call.header.pid)?.process;
        let registers = FrameRegisters {
            ip: record.instruction_pointer,
            sp: record.stack_pointer,
            bp: record.frame_pointer,
        };
        let bytes = record.stack.get(..record.stack_bytes as usize)?;
        let walk = self.unwinder.unwind(process, registers, bytes);
        Some(self.unwinder.describe(process, &walk.addresses))
    }
}

impl Known {
    /// It is read each time: a runtime that is started again may use its addresses for others.
    fn pool(&mut self, call: &CallRecord) -> Option<MemoryPool> {
        let handle = effect_of(call.header.detail as u16)?.pool(call)?;
        let memory = self.process.memory().ok();
        if let Some(pool) = memory
            .as_ref()
            .and_then(|memory| MemoryPool::at(memory, handle))
        {
            if self.pools.len() < MAX_POOLS {
                self.pools.insert(handle, pool);
            }
            return Some(pool);
        }
        let earlier = self.pools.get(&handle).copied();
        self.has_unknown_pool |= earlier.is_none() && memory.is_some_and(|it| it.is_current());
        earlier
    }
}
