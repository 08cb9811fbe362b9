//! The library's one lock, and what it guards: the hooks' place in the tables, and the runtime.
//!
//! The lock is never held across `hsa_init` or `hsa_shut_down`: both take a lock of the runtime's
//! under which it calls tools, and the second waits for a thread that may be in a hook.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::{Mutex, PoisonError};

use tracer_common::shared::LibraryRefusal;

use super::call::{SUCCESS, hsa};
use super::find_tables::{Runtimes, Tables};
use super::life::{Alive, Life};
use super::runtime::{self, Rocr};
use super::slots::{self, Shims};
use super::{signal, tracker};
use crate::ffi::atomics::AtomicRef;
use crate::ffi::linux::KeptErrno;
use crate::guard::guard;

/// A forked child makes a new one, as another thread may have held its parent's.
static LOCK: AtomicRef<Mutex<Connection>> = AtomicRef::none();

thread_local! {
    static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) };
}

pub struct Connection {
    shims: Shims,
    runtimes: Runtimes,
    tables: Option<Tables>,
    /// Kept between attaches, though the runtime may end unseen then.
    rocr: Option<Rocr>,
    /// `rocr` is known to be the one that is running, and our hooks would see it end.
    is_open: bool,
    /// Threads within `hsa_shut_down`. Only the runtime knows whether one is the last.
    closing: u32,
    /// The process has begun to run its destructors.
    is_exiting: bool,
}

/// Does nothing if this process has one already.
pub fn create_lock(shims: Shims) {
    if LOCK.get().is_none() {
        LOCK.set(Some(Box::leak(Box::new(Mutex::new(Connection {
            shims,
            runtimes: Runtimes::default(),
            tables: None,
            rocr: None,
            is_open: false,
            closing: 0,
            is_exiting: false,
        })))));
    }
}

/// `None` if `work` panicked, if there is no lock, or if this thread has it already. That happens
/// when another tool's wrapper, called by us, calls the runtime in turn.
pub fn with_lock<T>(work: impl FnOnce(&mut Connection) -> T) -> Option<T> {
    let lock = LOCK.get()?;
    if HOLDS_LOCK.replace(true) {
        return None;
    }
    let _errno = KeptErrno::new();
    let mut connection = lock.lock().unwrap_or_else(PoisonError::into_inner);
    let result = guard(|| work(&mut connection));
    HOLDS_LOCK.set(false);
    result
}

impl Alive<'_> {
    /// The slow path of a hook. `None` as for [`with_lock`], and unless the connection is open.
    pub fn locked<T>(self, work: impl FnOnce(&Rocr) -> T) -> Option<T> {
        with_lock(|connection| connection.runtime(self).map(work))?
    }
}

impl Connection {
    /// Some runtimes have no tables to find until their first `hsa_init`, which is no error.
    pub fn find_tables(&mut self) -> Result<(), LibraryRefusal> {
        if self.tables.is_none() {
            self.tables = self.runtimes.find_tables()?;
        }
        self.tables.as_ref().map_or(Ok(()), Tables::check)
    }

    /// For a runtime that has just started, and has given us its tables. `on_end` is called if an
    /// earlier life was known.
    pub fn replace_tables(&mut self, tables: Tables, on_end: impl FnOnce()) {
        self.forget_runtime(on_end);
        self.tables = Some(tables);
    }

    /// Puts our functions in the tables that are there whether or not the runtime is initialised.
    pub fn hook(&self) {
        if let Some(tables) = &self.tables {
            slots::install(tables, &self.shims);
        }
    }

    /// Hooks every table, and gives the runtime. `on_end` is called first if the life that was last
    /// known has ended since. `None` if it is open already, or there are no tables.
    pub fn open<'a>(&'a mut self, alive: Alive<'a>, on_end: impl FnOnce()) -> Option<&'a Rocr> {
        (!self.is_open).then_some(())?;
        self.hook();
        self.forget_runtime_if_gone(on_end);
        let (tables, shims) = (self.tables.as_ref()?, self.shims);
        slots::install_extensions(tables, &shims);
        let rocr = (self.rocr).get_or_insert_with(|| Rocr::new(alive, tables.clone(), shims));
        rocr.loader.forget_all();
        signal::forget_pages();
        Life::set_watched(Some(rocr.life));
        self.is_open = true;
        Some(rocr)
    }

    /// Gives back each slot that is still ours. Nothing that the runtime frees is seen after this.
    pub fn unhook(&mut self) {
        if self.steady_runtime().is_some() {
            slots::restore_extensions();
        }
        self.stop_watching();
        slots::restore();
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Whether the runtime is neither being shut down nor destroyed by an exit.
    pub fn is_steady(&self) -> bool {
        self.closing == 0 && !self.is_exiting
    }

    /// Whether `hsa_init` has been called, or is being called. The tables must have been hooked.
    pub fn runtime_seems_initialised(&self) -> bool {
        runtime::seems_open()
    }

    pub fn runtime<'a>(&'a self, _: Alive<'a>) -> Option<&'a Rocr> {
        self.rocr.as_ref().filter(|_| self.is_open)
    }

    /// For a thread that is in no call of the runtime's. A shut-down waits for our lock to begin.
    pub fn steady_runtime(&self) -> Option<&Rocr> {
        (self.rocr.as_ref()).filter(|_| self.is_open && self.is_steady())
    }

    pub fn note_exit(&mut self) {
        self.is_exiting = true;
    }

    /// The runtime, open or not, if it has queues that are left for the collector to destroy.
    pub(super) fn runtime_with_deferred_queues(&self) -> Option<&Rocr> {
        let rocr = self.rocr.as_ref().filter(|_| self.is_steady())?;
        (!rocr.deferred_queues.borrow().is_empty() && rocr.is_running()).then_some(rocr)
    }

    fn forget_runtime_if_gone(&mut self, on_end: impl FnOnce()) {
        if !self.rocr.as_ref().is_none_or(Rocr::is_running) {
            self.forget_runtime(on_end);
        }
    }

    fn forget_runtime(&mut self, on_end: impl FnOnce()) {
        self.stop_watching();
        if self.rocr.take().is_some() {
            slots::forget_extensions();
            on_end();
        }
    }

    fn stop_watching(&mut self) {
        self.is_open = false;
        Life::set_watched(None);
        tracker::release_all();
        signal::forget_pages();
    }
}

/// A reference of our own on the runtime, which keeps it from shutting down.
pub struct Reference(PhantomData<*const ()>);

impl Reference {
    /// Waits for any `hsa_init` or `hsa_shut_down` that is under way, so our lock must not be held.
    pub fn take() -> Option<Self> {
        // SAFETY: it takes no argument.
        (unsafe { hsa!(hsa_init()) } == SUCCESS).then_some(Self(PhantomData))
    }

    pub fn alive(&self) -> Alive<'_> {
        // SAFETY: the reference is given back only by `release`, which consumes it.
        unsafe { Alive::assume() }
    }

    /// The arguments are those of [`shut_down`].
    pub fn release(self, before: impl FnOnce(&Rocr), on_end: impl FnOnce()) {
        // SAFETY: the reference is ours.
        unsafe { shut_down(before, on_end) };
    }
}

/// Calls `hsa_shut_down`. The last call frees every queue and signal, and resets the tables. Both
/// closures run under our lock: `before` while the runtime is still whole, and `on_end` if it
/// ended.
///
/// # Safety
/// The reference that this gives back must be the caller's to give.
pub unsafe fn shut_down(before: impl FnOnce(&Rocr), on_end: impl FnOnce()) -> u32 {
    let entered = with_lock(|connection| {
        guard(|| connection.steady_runtime().map(before));
        connection.closing += 1;
    });
    // SAFETY: the caller's promise.
    let status = unsafe { hsa!(hsa_shut_down()) };
    with_lock(|connection| {
        connection.closing -= u32::from(entered.is_some());
        if connection.closing == 0 && connection.is_open {
            connection.forget_runtime_if_gone(on_end);
            connection.hook();
        }
    });
    status
}

/// Gives the child its tables back. It waits for nothing that another thread may have held.
///
/// # Safety
/// This must be the only thread of the process.
pub unsafe fn detach_forked_child() {
    LOCK.set(None);
    Life::set_watched(None);
    tracker::forget_in_forked_child();
    signal::forget_in_forked_child();
    slots::restore();
}
