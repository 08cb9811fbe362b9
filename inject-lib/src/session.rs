//! The beginning and end of an attach, and of the runtime's life within one.
//!
//! Our lock is never held across `hsa_init` or `hsa_shut_down`: both take a lock of the runtime's
//! under which it calls tools, and the second waits for a thread that may be in a hook.

#![expect(unsafe_code, reason = "takes a reference on the runtime")]

use std::sync::atomic::Ordering::*;
use std::time::{Duration, Instant};

use tracer_common::record::{Begin, Limit, NONE};
use tracer_common::shared::Refusal;

use crate::hsa::SUCCESS;
use crate::process::{self, Process};
use crate::runtime::Runtime;
use crate::table::{self, Runtimes, Tables};
use crate::{api_trace, counters, queue, sys};

/// How long an exit waits for the collector to finish destroying a queue.
const EXIT_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Session {
    attached: bool,
    runtimes: Runtimes,
    tables: Option<Tables>,
    /// Kept between attaches, though the runtime may end unseen then.
    runtime: Option<Runtime>,
    /// `runtime` is known to be the one that is running, and our hooks would see it end.
    open: bool,
    /// Threads within `hsa_shut_down`. Only the runtime knows whether one is the last.
    closing: u32,
    /// The process has begun to run its destructors.
    exiting: bool,
    /// The collector is in the runtime without our lock.
    is_destroying: bool,
}

impl Session {
    pub fn open_runtime(&mut self) -> Option<&mut Runtime> {
        self.runtime.as_mut().filter(|_| self.open)
    }

    /// For a thread that has no call of the application's to vouch for the runtime.
    fn steady_runtime(&mut self) -> Option<&mut Runtime> {
        let steady = self.closing == 0 && !self.exiting;
        self.open_runtime().filter(|_| steady)
    }

    fn begin(&mut self, process: &'static Process, request: u32) -> Result<(), Refusal> {
        if process.has_panicked() {
            return Err(Refusal::Panicked);
        }
        self.find_tables()?;
        let request = request.into();
        process.emit_vital(Begin::TAG, &Begin { request }.words());
        self.attached = true;
        process::set_active(Some(process));
        self.hook();
        Ok(())
    }

    /// Some runtimes have no tables to find until their first `hsa_init`.
    fn find_tables(&mut self) -> Result<(), Refusal> {
        if self.tables.is_none() {
            self.tables = self.runtimes.find_tables()?;
        }
        self.tables.as_ref().map_or(Ok(()), Tables::check)
    }

    fn hook(&self) {
        if let Some(tables) = self.tables.as_ref().filter(|_| self.attached) {
            table::install(tables);
        }
    }

    /// The caller keeps the runtime alive.
    fn open(&mut self, process: &'static Process) {
        if !self.attached || self.open {
            return;
        }
        self.hook();
        self.forget_runtime_if_gone(process);
        let Some(tables) = &self.tables else { return };
        table::install_extensions(tables);
        let runtime = self
            .runtime
            .get_or_insert_with(|| Runtime::new(tables.path()));
        runtime.begin(process);
        self.open = true;
        process::set_timing(Some(process));
    }

    fn forget_runtime_if_gone(&mut self, process: &Process) {
        if !self.runtime.as_ref().is_none_or(Runtime::is_running) {
            self.forget_runtime(process);
        }
    }

    fn forget_runtime(&mut self, process: &Process) {
        process::set_timing(None);
        self.open = false;
        if let Some(runtime) = self.runtime.take() {
            runtime.ended(process);
            counters::runtime_closed();
            table::forget_extensions();
        }
    }

    fn end(&mut self, process: &Process) {
        if !std::mem::take(&mut self.attached) {
            return;
        }
        // Harvest while the hooks still guard borrowed signals and queues from destruction.
        if let Some(runtime) = self.steady_runtime() {
            crate::guard(|| runtime.end(process));
            table::restore_extensions();
        } else if self.open {
            crate::timing::give_up_on_all(process);
        }
        process::set_timing(None);
        self.open = false;
        api_trace::collect(process);
        table::restore();
        process::set_active(None);
        let control = &process.header.control;
        if process.has_panicked() {
            control.refusal.store(Refusal::Panicked.word(), Relaxed);
        }
        control.active.store(0, Release);
    }

    /// Deals with a new request, and gives its number.
    fn take_request(&mut self, process: &'static Process) -> Option<u32> {
        let control = &process.header.control;
        let request = control.request.load(Acquire);
        if request == control.answered.load(Relaxed) {
            return None;
        }
        self.end(process);
        if control.wanted.load(Relaxed) != 0 {
            let refusal = self.begin(process, request).err();
            (control.refusal).store(refusal.map_or(0, Refusal::word), Relaxed);
            control.active.store(refusal.is_none().into(), Release);
        }
        Some(request)
    }
}

/// Begins or ends an attach, if hsatop has asked for that.
pub fn answer(process: &'static Process) {
    let taken = process.with_session(|session| session.take_request(process));
    let Some(request) = taken.flatten() else {
        return;
    };
    // Counters load their library in one pass and start in the next.
    if process::active().is_some() {
        collect(process);
        collect(process);
    }
    if process::active().is_some() && process::timing().is_none() {
        process.report_limit(Limit::NotInitialised, NONE);
    }
    acknowledge(process, request);
}

fn acknowledge(process: &Process, request: u32) {
    let answered = &process.header.control.answered;
    answered.store(request, Release);
    sys::wake(answered);
}

pub fn end(process: &Process) {
    process.with_session(|session| session.end(process));
}

/// One pass of the collector.
pub fn collect(process: &'static Process) {
    open_if_running(process);
    process.with_session(|session| session.steady_runtime().map(|it| it.collect(process)));
    counters::load(process);
    api_trace::collect(process);
}

fn open_if_running(process: &'static Process) {
    let wants_opening = |session: &mut Session| {
        if !session.attached || session.open || session.exiting || session.closing > 0 {
            return false;
        }
        if let Err(refusal) = session.find_tables() {
            let control = &process.header.control;
            control.refusal.store(refusal.word(), Relaxed);
            session.end(process);
            return false;
        }
        session.hook();
        Runtime::seems_open()
    };
    // A reference of our own waits out an `hsa_init` or `hsa_shut_down` that began unhooked.
    // SAFETY: it takes no argument.
    if process.with_session(wants_opening) == Some(true) && unsafe { hsa!(hsa_init()) } == SUCCESS {
        runtime_initialised(process);
        shut_down(process);
    }
}

/// For the collector, attached or not.
pub fn destroy_deferred_queues(process: &'static Process) {
    fn waiting(session: &mut Session) -> Option<&mut Vec<u64>> {
        let is_steady = !session.exiting && session.closing == 0;
        let runtime = session.runtime.as_mut().filter(|_| is_steady)?;
        let is_due = !runtime.deferred_queues.is_empty() && runtime.is_running();
        is_due.then_some(&mut runtime.deferred_queues)
    }
    let is_due = process.with_session(|session| waiting(session).is_some());
    // SAFETY: it takes no argument.
    if is_due != Some(true) || unsafe { hsa!(hsa_init()) } != SUCCESS {
        return;
    }
    let queues = process.with_session(|session| {
        let queues = waiting(session).map(std::mem::take);
        session.is_destroying = true;
        queues
    });
    for address in queues.flatten().unwrap_or_default() {
        // SAFETY: it is this runtime's, on which we hold a reference.
        unsafe { queue::destroy_deferred(process, address) };
    }
    shut_down(process);
    process.with_session(|session| session.is_destroying = false);
}

/// After an `hsa_init` that succeeded.
pub fn runtime_initialised(process: &'static Process) {
    process.with_session(|session| session.open(process));
}

/// From `OnLoad`, so the runtime is a new one, and we are inside its `hsa_init`.
pub fn runtime_loaded_us(process: &'static Process, tables: Tables) {
    process.with_session(|session| {
        session.forget_runtime(process);
        session.tables = Some(tables);
        let request = session.take_request(process);
        session.open(process);
        if let Some(runtime) = session.open_runtime() {
            counters::start(process, runtime);
        }
        request.inspect(|&request| acknowledge(process, request));
    });
}

/// Forwards `hsa_shut_down`. The last one frees every queue and signal, and resets the tables.
pub fn shut_down(process: &'static Process) -> u32 {
    let entered = process.with_session(|session| {
        if let Some(runtime) = session.steady_runtime() {
            runtime.pause(process);
        }
        session.closing += 1;
    });
    // SAFETY: it takes no argument.
    let status = unsafe { hsa!(hsa_shut_down()) };
    process.with_session(|session| {
        session.closing -= u32::from(entered.is_some());
        if session.closing == 0 && session.open {
            session.forget_runtime_if_gone(process);
            session.hook();
        }
    });
    status
}

/// The collector stops calling the runtime. The hooks carry on, and hsatop sweeps the cells.
pub fn exiting(process: &Process) {
    process.with_session(|session| {
        if let Some(runtime) = session.steady_runtime() {
            runtime.pause(process);
        }
        session.exiting = true;
    });
    let deadline = Instant::now() + EXIT_PATIENCE;
    while process.with_session(|it| it.is_destroying) == Some(true) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    if process::active().is_some() {
        crate::guard(|| api_trace::collect(process));
    }
}
