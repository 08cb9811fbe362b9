//! One process, as the sampler reads it.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::names::Names;
use super::queue::{self, Found, Reading};
use super::scan::Scanner;
use super::stacks::{StackReader, Stacks, UNCHANGED_NS};
use super::tally::Tally;
use super::threads::ThreadWatch;
use crate::source::pace::Pace;
use hsatop_event::SECOND_NS;
use hsatop_event::{Event, GpuInfo, Pid};
use hsatop_system::clock;
use hsatop_target::{Memory, Target};

/// Shares of one core, for all processes together.
const SCAN_SHARE: f64 = 0.002;
const THREADS_SHARE: f64 = 0.002;
/// Looking for the queues of a process that has just begun, or has none yet, may take more.
const EAGER_SCAN_SHARE: f64 = 0.05;
const NEWBORN_NS: u64 = 2 * SECOND_NS;
const SCAN_PERIOD_NS: u64 = SECOND_NS / 20;

#[derive(Clone, Copy)]
pub(super) struct Pass {
    /// An interval is ending: read more than the indices and the heads.
    pub(super) detailed: bool,
    /// How many share the budgets.
    pub(super) processes: usize,
}

/// What the sampler and the collector share of a process.
pub(super) struct Watched {
    pid: Pid,
    pub(super) start_ticks: u64,
    newborn_until_ns: u64,
    /// Locked while the process is read. `None` if it was gone before we came to it.
    observer: Mutex<Option<Observer>>,
    /// Never locked for long.
    tally: Mutex<Tally>,
}

struct Observer {
    target: Target,
    gpus: Vec<GpuInfo>,
    /// `None` until it has been opened, and again after an exec.
    space: Option<Space>,
    scan_pace: Pace,
    next_scan_ns: u64,
    threads: ThreadWatch,
    threads_pace: Pace,
    stacks: Stacks,
}

/// An address space, and what has been found in it.
struct Space {
    memory: Memory,
    scanner: Scanner,
    names: Names,
    queues: Vec<Found>,
    debts: queue::Debts,
}

impl Watched {
    pub(super) fn new(
        process: &hsatop_target::discovery::GpuProcess,
        gpus: &[GpuInfo],
        is_new: bool,
        stacks: StackReader,
    ) -> Self {
        let now_ns = clock::now_ns();
        let observer = Target::open(process.pid).ok().map(|target| Observer {
            target,
            gpus: gpus.to_vec(),
            space: None,
            scan_pace: Pace::default(),
            next_scan_ns: 0,
            threads: ThreadWatch::default(),
            threads_pace: Pace::default(),
            stacks: Stacks::new(stacks),
        });
        Self {
            pid: process.pid,
            start_ticks: process.start_ticks,
            newborn_until_ns: if is_new { now_ns + NEWBORN_NS } else { 0 },
            observer: Mutex::new(observer),
            tally: Mutex::new(Tally::new(now_ns, is_new, process.runtimes.clone())),
        }
    }

    pub(super) fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_newborn(&self, now_ns: u64) -> bool {
        now_ns < self.newborn_until_ns
    }

    pub(super) fn report(&self, now_ns: u64, ends_interval: bool, events: &mut Vec<Event>) {
        let mut emit = |kind| events.push(Event::of_process(now_ns, self.pid, kind));
        self.tally().report(now_ns, ends_interval, &mut emit);
    }

    fn observe(&self, work: impl FnOnce(&mut Observer)) {
        if let Ok(Some(observer)) = self.observer.try_lock().as_deref_mut() {
            work(observer);
        }
    }

    pub(super) fn find_queues(&self, pass: Pass) {
        let now_ns = clock::now_ns();
        let is_newborn = self.is_newborn(now_ns);
        self.observe(|observer| {
            if now_ns < observer.next_scan_ns && !is_newborn && !pass.detailed {
                return;
            }
            observer.next_scan_ns = now_ns + SCAN_PERIOD_NS;
            let known = observer.queue_count();
            // One queue alone is the runtime's own.
            let share = if is_newborn || known <= Some(1) {
                EAGER_SCAN_SHARE
            } else {
                SCAN_SHARE
            };
            let mut pace = std::mem::take(&mut observer.scan_pace);
            if let Some(outcome) = pace.run(share / pass.processes as f64, || {
                observer.scan(self, now_ns)
            }) {
                self.tally().scanned(outcome);
            }
            observer.scan_pace = pace;
            if observer.queue_count() != known {
                observer.read_queues(self, pass);
            }
        });
    }

    pub(super) fn read_queues(&self, pass: Pass) {
        self.observe(|observer| observer.read_queues(self, pass));
    }

    pub(super) fn read_threads(&self, pass: Pass) {
        self.observe(|observer| {
            if !pass.detailed && !observer.threads.is_unread() {
                return;
            }
            let now_ns = clock::now_ns();
            let read = || observer.threads.read(&observer.target, now_ns);
            let share = THREADS_SHARE / pass.processes as f64;
            let Some(mut threads) = observer.threads_pace.run(share, read).flatten() else {
                return;
            };
            if self.tally().has_been_still(now_ns, UNCHANGED_NS) {
                let runtimes = self.tally().runtimes.clone();
                observer
                    .stacks
                    .annotate(&observer.target, &runtimes, &mut threads.threads, now_ns);
            } else {
                observer.stacks.forget();
            }
            self.tally().threads = Some(threads);
        });
    }
}

impl Observer {
    fn queue_count(&self) -> Option<usize> {
        Some(self.space.as_ref()?.queues.len())
    }

    fn read_queues(&mut self, watched: &Watched, pass: Pass) {
        let Some(space) = &mut self.space else { return };
        let now_ns = clock::now_ns();
        match space.read(&self.target, now_ns, pass.detailed) {
            Some(readings) => watched.tally().record(now_ns, readings, pass.detailed),
            // Its last state stays on record: it shows what was in flight at the end.
            None => {
                self.space = None;
                watched.tally().incomplete = true;
            }
        }
    }

    fn scan(&mut self, watched: &Watched, now_ns: u64) -> io::Result<()> {
        let space = match &mut self.space {
            Some(space) => space,
            empty => empty.insert(Space::open(&self.target)?),
        };
        space.names.set_runtimes(&watched.tally().runtimes);
        let listed = watched.tally().listed_queues.unwrap_or(0);
        let Space {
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

impl Space {
    fn open(target: &Target) -> io::Result<Self> {
        Ok(Self {
            memory: target.memory()?,
            scanner: Scanner::default(),
            names: Names::default(),
            queues: Vec::new(),
            debts: queue::Debts::default(),
        })
    }

    /// One reading of each queue that still exists. `None` once the address space is gone.
    fn read(&mut self, target: &Target, now_ns: u64, detailed: bool) -> Option<Vec<Reading>> {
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
            self.debts
                .note(&self.memory, &self.queues, &mut readings, now_ns);
        }
        Some(readings)
    }
}
