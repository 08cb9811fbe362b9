//! One process, as the sampler reads it.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::communicators::{CommunicatorWatch, Reading};
use super::names::KernelNameCache;
use super::observations::Observations;
use super::queue::{self, FoundQueue, PendingKernels, QueueReading};
use super::scan::Scanner;
use super::stacks::{StackSampler, UNCHANGED_NS};
use super::thread_stacks::StackRequest;
use super::threads::ThreadWatch;
use crate::source::cpu_budget::CpuBudget;
use hsatop_event::{GpuInfo, SECOND_NS, Threads};
use hsatop_system::clock;
use hsatop_target::{ProcessMemory, Target};

/// Shares of one core, for all processes together.
const SCAN_SHARE: f64 = 0.002;
const THREADS_SHARE: f64 = 0.002;
/// Looking for the queues of a process that has just begun, or has none yet, may take more.
const EAGER_SCAN_SHARE: f64 = 0.05;
const STARTING_NS: u64 = 2 * SECOND_NS;
const SCAN_PERIOD_NS: u64 = SECOND_NS / 20;

#[derive(Clone, Copy)]
pub(super) struct Pass {
    /// An interval is ending: read more than the indices and the heads.
    pub(super) detailed: bool,
    /// How many processes share the budgets.
    pub(super) processes: usize,
    /// Only these can have communicators, and a data loader's workers would outnumber them.
    pub(super) processes_with_queues: usize,
    /// Only in a detailed pass.
    pub(super) has_waiting_collective: bool,
}

/// What the worker and the source share of a process.
pub(super) struct SampledProcess {
    pub(super) start_ticks: u64,
    starting_until_ns: u64,
    /// Locked while the process is read. `None` if it was gone before we came to it.
    reader: Mutex<Option<ProcessReader>>,
    /// Never locked during a read of the process, so the source can always take it.
    observations: Mutex<Observations>,
}

struct ProcessReader {
    target: Target,
    gpus: Vec<GpuInfo>,
    /// `None` until it has been opened, and again after an exec.
    space: Option<AddressSpace>,
    scan_budget: CpuBudget,
    next_scan_ns: u64,
    threads: ThreadWatch,
    threads_budget: CpuBudget,
    /// Without stacks. On a busy node, readings are too far apart for stacks to wait for one.
    latest_threads: Option<Threads>,
    stacks: StackSampler,
}

/// An address space, and what has been found in it.
struct AddressSpace {
    memory: ProcessMemory,
    scanner: Scanner,
    names: KernelNameCache,
    queues: Vec<FoundQueue>,
    signal_owners: queue::SignalOwners,
    communicators: Option<CommunicatorWatch>,
}

impl SampledProcess {
    pub(super) fn new(
        process: &hsatop_target::discovery::GpuProcess,
        gpus: &[GpuInfo],
        is_new: bool,
    ) -> Self {
        let now_ns = clock::now_ns();
        let reader = Target::open(process.pid).ok().map(|target| ProcessReader {
            target,
            gpus: gpus.to_vec(),
            space: None,
            scan_budget: CpuBudget::default(),
            next_scan_ns: 0,
            threads: ThreadWatch::default(),
            threads_budget: CpuBudget::default(),
            latest_threads: None,
            stacks: StackSampler::default(),
        });
        Self {
            start_ticks: process.start_ticks,
            starting_until_ns: if is_new { now_ns + STARTING_NS } else { 0 },
            reader: Mutex::new(reader),
            observations: Mutex::new(Observations::new(now_ns, is_new, process.runtimes.clone())),
        }
    }

    pub(super) fn observations(&self) -> MutexGuard<'_, Observations> {
        self.observations
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_starting(&self, now_ns: u64) -> bool {
        now_ns < self.starting_until_ns
    }

    fn with_reader(&self, work: impl FnOnce(&mut ProcessReader)) {
        if let Ok(Some(reader)) = self.reader.try_lock().as_deref_mut() {
            work(reader);
        }
    }

    pub(super) fn find_queues(&self, pass: Pass) {
        let now_ns = clock::now_ns();
        let is_starting = self.is_starting(now_ns);
        self.with_reader(|reader| {
            if now_ns < reader.next_scan_ns && !is_starting && !pass.detailed {
                return;
            }
            reader.next_scan_ns = now_ns + SCAN_PERIOD_NS;
            let known = reader.queue_count();
            // One queue alone is the runtime's own.
            let share = if is_starting || known <= Some(1) {
                EAGER_SCAN_SHARE
            } else {
                SCAN_SHARE
            };
            let mut budget = std::mem::take(&mut reader.scan_budget);
            if let Some(outcome) =
                budget.run(share / pass.processes as f64, || reader.scan(self, now_ns))
            {
                self.observations().scanned(outcome);
            }
            reader.scan_budget = budget;
            if reader.queue_count() != known {
                reader.read_queues(self, pass);
            }
        });
    }

    pub(super) fn read_queues(&self, pass: Pass) {
        self.with_reader(|reader| reader.read_queues(self, pass));
    }

    pub(super) fn read_communicators(&self, pass: Pass) {
        self.with_reader(|reader| reader.read_communicators(self, pass));
    }

    pub(super) fn read_threads(&self, pass: Pass) {
        self.with_reader(|reader| {
            if !pass.detailed && !reader.threads.is_unread() {
                return;
            }
            let now_ns = clock::now_ns();
            let read = || reader.threads.read(&reader.target, now_ns);
            let share = THREADS_SHARE / pass.processes as f64;
            let reading = reader.threads_budget.run(share, read).flatten();
            let stacks = self.observations().stacks.take();
            let has_news = reading.is_some() || stacks.is_some();
            reader.latest_threads = reading.or(reader.latest_threads.take());
            stacks.into_iter().for_each(|it| reader.stacks.receive(it));
            let is_still = self.observations().has_been_still(now_ns, UNCHANGED_NS);
            let known_before = reader.stacks.known_count();
            let latest = reader.latest_threads.as_ref();
            let Some(mut threads) = latest
                .filter(|_| has_news || is_still || known_before > 0)
                .cloned()
            else {
                return;
            };
            let wanted = if reader.stacks.take_first_request() {
                Some(Vec::new())
            } else if is_still {
                let (has_work, pid) = (self.observations().has_work(), reader.target.pid());
                (reader.stacks).annotate(&mut threads.threads, pid, has_work, now_ns)
            } else {
                reader.stacks.forget();
                None
            };
            if let Some(threads) = wanted {
                let mut observations = self.observations();
                observations.stack_request = Some(StackRequest {
                    target: reader.target.clone(),
                    runtimes: observations.runtimes.to_vec(),
                    threads,
                });
            }
            if has_news || reader.stacks.known_count() < known_before {
                threads.python.clone_from(&reader.stacks.python);
                self.observations().threads = Some(threads);
            }
        });
    }
}

impl ProcessReader {
    fn queue_count(&self) -> Option<usize> {
        Some(self.space.as_ref()?.queues.len())
    }

    fn read_queues(&mut self, sampled: &SampledProcess, pass: Pass) {
        let Some(space) = &mut self.space else { return };
        let now_ns = clock::now_ns();
        match space.read(&self.target, now_ns, pass.detailed) {
            Some(readings) => sampled
                .observations()
                .record(now_ns, readings, pass.detailed),
            // Its last state stays on record: it shows what was in flight at the end.
            None => {
                self.space = None;
                sampled.observations().incomplete = true;
            }
        }
    }

    fn read_communicators(&mut self, sampled: &SampledProcess, pass: Pass) {
        let Some(space) = &mut self.space else { return };
        // A child has copies of its parent's communicators, and no queues.
        let Some(code) = (space.scanner.rccl.as_ref()).filter(|_| !space.queues.is_empty()) else {
            return;
        };
        let (target, memory, now_ns) = (&self.target, &space.memory, clock::now_ns());
        let reading = Reading {
            target,
            memory,
            now_ns,
            processes: pass.processes_with_queues,
            is_still: sampled.observations().has_been_still(now_ns, UNCHANGED_NS),
            has_waiting_neighbour: pass.has_waiting_collective,
        };
        if pass.detailed && space.communicators.is_none() {
            space.communicators = CommunicatorWatch::start(target, code);
        }
        match &mut space.communicators {
            Some(watch) if pass.detailed => {
                let mut name = |address| space.names.kernel(target, memory, address, now_ns);
                let pending =
                    PendingKernels::in_queues(memory, &space.queues, watch.knows_any(), &mut name);
                let communicators = watch.read(reading, &pending, &self.gpus);
                // A process that is ending seems to have destroyed them all.
                if memory.is_current() {
                    (sampled.observations()).note_communicators(communicators, watch.is_baffled());
                }
            }
            Some(watch) => watch.go_on_sweeping(reading),
            None if pass.detailed => {
                (sampled.observations()).note_communicators(Default::default(), false)
            }
            None => {}
        }
    }

    fn scan(&mut self, sampled: &SampledProcess, now_ns: u64) -> io::Result<()> {
        let space = match &mut self.space {
            Some(space) => space,
            empty => empty.insert(AddressSpace::open(&self.target)?),
        };
        space.names.set_runtimes(&sampled.observations().runtimes);
        let listed = sampled.observations().listed_queues.unwrap_or(0);
        let AddressSpace {
            memory,
            scanner,
            queues,
            ..
        } = space;
        scanner.scan(
            &self.target,
            memory,
            &self.gpus,
            listed as usize,
            queues,
            now_ns,
        )
    }
}

impl AddressSpace {
    fn open(target: &Target) -> io::Result<Self> {
        Ok(Self {
            memory: target.memory()?,
            scanner: Scanner::default(),
            names: KernelNameCache::default(),
            queues: Vec::new(),
            signal_owners: queue::SignalOwners::default(),
            communicators: None,
        })
    }

    /// One reading of each queue that still exists. `None` once the address space is gone.
    fn read(&mut self, target: &Target, now_ns: u64, detailed: bool) -> Option<Vec<QueueReading>> {
        let mut name = |address| self.names.kernel(target, &self.memory, address, now_ns);
        let mut readings = Vec::with_capacity(self.queues.len());
        for found in &mut self.queues {
            match found.read(&self.memory, detailed, &mut name) {
                Ok(reading) => readings.push(reading),
                // A hole in an address space gives an error; the end of one gives no bytes.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return None,
                Err(_) => self.scanner.look_again(),
            }
        }
        self.queues
            .retain(|found| readings.iter().any(|reading| reading.id == found.id()));
        if detailed {
            self.signal_owners
                .note(&self.memory, &self.queues, &mut readings, now_ns);
        }
        Some(readings)
    }
}
