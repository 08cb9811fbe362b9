//! All that the library holds for one process, and which of it hooks may use when.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use crate::adoption::Adopter;
use crate::clocks::GpuClocks;
use crate::counters::CounterEnv;
use crate::ffi::atomics::AtomicRef;
use crate::ffi::hip::HipProfiling;
use crate::ffi::rocr::{Alive, QueueHandle};
use crate::ffi::shared_memory::SharedMemory;
use crate::guard::UnderLock;
use crate::libraries::Libraries;
use crate::output::Output;
use crate::queues::{LiveQueue, QueueTable};
use crate::timing::{Copies, Harvest, Timer};
use crate::windows::{self, Planner};

pub struct ProcessState {
    pub timer: Timer,
    pub queues: QueueTable,
    pub copies: Copies,
    pub harvest: UnderLock<Harvest>,
    pub clocks: UnderLock<GpuClocks>,
    pub hip: UnderLock<HipProfiling>,
    pub libraries: UnderLock<Libraries>,
    pub planner: UnderLock<Planner>,
    /// What hsatop's count of loads was when those were found.
    pub seen_loads: AtomicU32,
    /// An attach has begun and has not been ended. Unlike [`active`], a panic leaves this set.
    pub is_attached: AtomicBool,
    /// The collector is destroying a queue, in the runtime and without our lock.
    pub is_destroying: AtomicBool,
    has_panicked: AtomicBool,
}

static RESIDENT: AtomicRef<ProcessState> = AtomicRef::none();
static ACTIVE: AtomicRef<ProcessState> = AtomicRef::none();
static TIMING: AtomicRef<ProcessState> = AtomicRef::none();

/// From the library's start, but not in a forked child.
pub fn resident() -> Option<&'static ProcessState> {
    RESIDENT.get()
}

/// While hsatop is attached.
#[inline]
pub fn active() -> Option<&'static ProcessState> {
    ACTIVE.get()
}

/// While hsatop is attached and the runtime is open.
#[inline]
pub fn timing() -> Option<&'static ProcessState> {
    TIMING.get()
}

pub fn set_active(process: Option<&'static ProcessState>) {
    ACTIVE.set(process);
}

pub fn set_timing(process: Option<&'static ProcessState>) {
    TIMING.set(process);
}

/// After a panic: the hooks pass calls through at once, and the collector ends the attach.
#[cold]
pub fn give_up() {
    TIMING.set(None);
    ACTIVE.set(None);
    if let Some(process) = resident() {
        process.has_panicked.store(true, Relaxed);
    }
}

/// Where there is no collector, as in a forked child. A later attach starts afresh.
pub fn abandon() {
    windows::abandon();
    TIMING.set(None);
    ACTIVE.set(None);
    RESIDENT.set(None);
}

impl ProcessState {
    pub fn create() -> io::Result<&'static Self> {
        let process = Box::leak(Box::new(Self {
            timer: Timer::new(Output::new(SharedMemory::create()?)),
            queues: QueueTable::new(),
            copies: Copies::default(),
            harvest: UnderLock::default(),
            clocks: UnderLock::default(),
            hip: UnderLock::default(),
            libraries: UnderLock::default(),
            planner: UnderLock::default(),
            seen_loads: AtomicU32::new(0),
            is_attached: AtomicBool::new(false),
            is_destroying: AtomicBool::new(false),
            has_panicked: AtomicBool::new(false),
        }));
        RESIDENT.set(Some(process));
        Ok(process)
    }

    pub fn has_panicked(&self) -> bool {
        self.has_panicked.load(Relaxed)
    }

    #[inline(always)]
    pub fn output(&self) -> &Output {
        &self.timer.output
    }

    pub fn adopter(&'static self) -> Adopter {
        Adopter {
            timer: &self.timer,
            queues: &self.queues,
            harvest: &self.harvest,
            clocks: &self.clocks,
            hip: &self.hip,
        }
    }

    #[inline(always)]
    pub fn counters<'a>(&'a self, alive: Alive<'a>) -> CounterEnv<'a> {
        CounterEnv::new(self.output(), &self.queues, alive)
    }

    /// The queue that one of the application's calls names, if it is ours to follow.
    #[inline]
    pub fn queue_named<'a>(&'static self, handle: QueueHandle<'a>) -> Option<LiveQueue<'a>> {
        let known = self.queues.live_at(handle.address());
        (known.and_then(|queue| queue.named(handle))).or_else(|| match known {
            Some(queue) if queue.is_foreign() => None,
            _ => self.adopter().first_sight(handle),
        })
    }
}
