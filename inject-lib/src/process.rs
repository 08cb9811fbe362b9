//! All that the library holds for one process, and who may use it when.

#![expect(
    unsafe_code,
    reason = "publishes one leaked value through atomic pointers"
)]

use std::cell::Cell;
use std::io;
use std::ptr::{self, null_mut};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::*};
use std::sync::{Mutex, PoisonError};

use tracer_common::record::{Limit, Limited};
use tracer_common::ring::Ring;
use tracer_common::shared::{Header, mode};

use crate::memory::Memory;
use crate::names::Kernels;
use crate::queue::Queues;
use crate::runtime::Runtime;
use crate::session::Session;
use crate::sys;
use crate::timing::{Borrowed, Copies, Pins};

pub struct Process {
    pub header: &'static Header,
    pub memory: Memory,
    ring: Ring<'static>,
    pub queues: Queues,
    pub kernels: Kernels,
    pub pins: Pins,
    pub borrowed: Borrowed,
    pub copies: Copies,
    session: Mutex<Session>,
    panicked: AtomicBool,
}

/// Null, or the one leaked [`Process`].
struct Gate(AtomicPtr<Process>);

impl Gate {
    #[inline]
    fn get(&self) -> Option<&'static Process> {
        // SAFETY: only `set` writes here.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    fn set(&self, process: Option<&'static Process>) {
        let pointer = process.map_or(null_mut(), |process| ptr::from_ref(process).cast_mut());
        self.0.store(pointer, SeqCst);
    }
}

static RESIDENT: Gate = Gate(AtomicPtr::new(null_mut()));
static ACTIVE: Gate = Gate(AtomicPtr::new(null_mut()));
static TIMING: Gate = Gate(AtomicPtr::new(null_mut()));

thread_local! {
    static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) };
}

/// From the library's start, but not in a forked child.
pub fn resident() -> Option<&'static Process> {
    RESIDENT.get()
}

/// While hsatop is attached.
#[inline]
pub fn active() -> Option<&'static Process> {
    ACTIVE.get()
}

/// While hsatop is attached and the runtime is open.
#[inline]
pub fn timing() -> Option<&'static Process> {
    TIMING.get()
}

pub fn set_active(process: Option<&'static Process>) {
    ACTIVE.set(process);
}

pub fn set_timing(process: Option<&'static Process>) {
    TIMING.set(process);
}

/// After a panic: the hooks pass calls through at once, and the collector ends the attach.
#[cold]
pub fn give_up() {
    TIMING.set(None);
    ACTIVE.set(None);
    if let Some(process) = resident() {
        process.panicked.store(true, Relaxed);
    }
}

/// Where there is no collector, as in a forked child. A later attach starts afresh, since another
/// thread may have held our lock.
pub fn abandon() {
    TIMING.set(None);
    ACTIVE.set(None);
    if let Some(process) = resident() {
        process.memory.close();
    }
    RESIDENT.set(None);
}

impl Process {
    pub fn create() -> io::Result<&'static Self> {
        let memory = Memory::create()?;
        let process = Box::leak(Box::new(Self {
            header: memory.header(),
            ring: memory.ring(),
            memory,
            queues: Queues::new(),
            kernels: Kernels::new(),
            pins: Pins::new(),
            borrowed: Borrowed::new(),
            copies: Copies::default(),
            session: Mutex::default(),
            panicked: AtomicBool::new(false),
        }));
        RESIDENT.set(Some(process));
        Ok(process)
    }

    pub fn has_panicked(&self) -> bool {
        self.panicked.load(Relaxed)
    }

    /// Takes the one lock. `None` if this thread has it already, which happens when another
    /// tool's wrapper, called by us, calls the runtime in turn.
    pub fn with_session<T>(&self, work: impl FnOnce(&mut Session) -> T) -> Option<T> {
        if HOLDS_LOCK.replace(true) {
            return None;
        }
        let _errno = sys::KeptErrno::new();
        let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        let result = crate::guard(|| work(&mut session));
        HOLDS_LOCK.set(false);
        result
    }

    /// The slow path, for a hook: the application's call shows that the runtime is alive.
    pub fn with_runtime<T>(&self, work: impl FnOnce(&mut Runtime) -> T) -> Option<T> {
        self.with_session(|session| session.open_runtime().map(work))?
    }

    /// False if the ring was full.
    #[inline]
    pub fn emit(&self, tag: u8, words: &[u64]) -> bool {
        self.ring.push(tag, words)
    }

    pub fn emit_vital(&self, tag: u8, words: &[u64]) -> bool {
        self.ring.push_vital(tag, words)
    }

    /// Emits a record, or counts it as lost.
    #[inline]
    pub fn report(&self, tag: u8, words: &[u64]) {
        if !self.emit(tag, words) {
            self.header.totals.lost_records.fetch_add(1, Relaxed);
        }
    }

    pub fn report_limit(&self, limit: Limit, queue: u64) {
        let limit = limit as u64;
        self.emit_vital(Limited::TAG, &Limited { limit, queue }.words());
    }

    pub fn words_written(&self) -> u64 {
        self.ring.head()
    }

    #[inline]
    pub fn mode(&self) -> u32 {
        self.header.settings.mode.load(Relaxed)
    }

    #[inline]
    pub fn capturing(&self) -> bool {
        self.mode() & mode::PAUSED == 0
    }

    /// Host ticks, which hsatop converts.
    #[inline]
    pub fn now(&self) -> u64 {
        match self.mode() & mode::TSC {
            0 => sys::boottime_ns(),
            _ => sys::tsc(),
        }
    }
}
