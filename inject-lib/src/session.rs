//! The beginning and end of an attach, and of the runtime's life within one.

use std::sync::atomic::Ordering::*;
use std::time::{Duration, Instant};

use tracer_common::record::{BeginRecord, Limit, NONE, RecordKind};
use tracer_common::shared::LibraryRefusal;

use crate::ffi::rocr::{self, Alive, Connection, Reference, Rocr, Tables, with_lock};
use crate::ffi::{linux, stack};
use crate::guard::guard;
use crate::libraries::Libraries;
use crate::library_hooks::LibraryTracing;
use crate::process::{self, ProcessState};
use crate::{
    agents, api_trace, code_objects, counters, faults, origin, other_tools, sampled, sites, windows,
};

/// How long an exit waits for the collector to finish destroying a queue.
const EXIT_PATIENCE: Duration = Duration::from_millis(100);
/// A queue with fewer packets gets no cells ahead of need.
const BUSY_PACKETS: u64 = 256;

/// Begins or ends an attach, if hsatop has asked for that.
pub fn answer(process: &'static ProcessState) {
    let control = &process.output().header.control;
    if control.request.load(Acquire) == control.answered.load(Relaxed) {
        return;
    }
    if control.wanted.load(Relaxed) != 0 {
        find_libraries(process);
    }
    let Some(request) = with_lock(|connection| take_request(process, connection)).flatten() else {
        return;
    };
    // Counters load their library in one pass and start in the next.
    if process::active().is_some() {
        collect(process);
        collect(process);
    }
    if process::active().is_some() && process::timing().is_none() {
        process.output().report_limit(Limit::NotInitialised, NONE);
    }
    acknowledge(process, request);
}

/// Deals with a new request, and gives its number.
fn take_request(process: &'static ProcessState, connection: &mut Connection) -> Option<u32> {
    let control = &process.output().header.control;
    let request = control.request.load(Acquire);
    if request == control.answered.load(Relaxed) {
        return None;
    }
    end_attach(process, connection);
    if control.wanted.load(Relaxed) != 0 {
        let refusal = begin_attach(process, connection, request).err();
        (control.refusal).store(refusal.map_or(0, LibraryRefusal::word), Relaxed);
        control.active.store(refusal.is_none().into(), Release);
    }
    Some(request)
}

fn acknowledge(process: &ProcessState, request: u32) {
    let answered = &process.output().header.control.answered;
    answered.store(request, Release);
    linux::wake(answered);
}

fn begin_attach(
    process: &'static ProcessState,
    connection: &mut Connection,
    request: u32,
) -> Result<(), LibraryRefusal> {
    if process.has_panicked() {
        return Err(LibraryRefusal::Panicked);
    }
    connection.find_tables()?;
    let begin = BeginRecord {
        request: request.into(),
        bulk_head: process.output().header.bulk_ring.head(),
    };
    process.output().send(RecordKind::Begin, &begin.words());
    origin::forget_ranges();
    windows::forget_mark();
    *process.planner.get() = Default::default();
    process.output().header.hooked.store(0, Relaxed);
    sites::begin(process.output());
    process.is_attached.store(true, Relaxed);
    process::set_active(Some(process));
    connection.hook();
    hook_libraries(process);
    Ok(())
}

/// Our lock must not be held.
fn find_libraries(process: &ProcessState) {
    let loads = process.output().header.settings.loads.load(Relaxed);
    process.seen_loads.store(loads, Relaxed);
    let found = Libraries::find();
    with_lock(|_| *process.libraries.get() = found);
}

fn hook_libraries(process: &ProcessState) {
    if process.is_attached.load(Relaxed) {
        (process.libraries.get()).hook::<LibraryTracing>(process.output());
    }
}

pub fn end(process: &'static ProcessState) {
    with_lock(|connection| end_attach(process, connection));
}

fn end_attach(process: &'static ProcessState, connection: &mut Connection) {
    if !process.is_attached.swap(false, Relaxed) {
        return;
    }
    sampled::stop(process);
    // Harvest while the hooks still guard borrowed signals and queues from destruction.
    if let Some(rocr) = connection.steady_runtime() {
        guard(|| stop_timing(process, rocr));
    } else if connection.is_open() {
        process.timer.give_up_on_all();
    }
    process::set_timing(None);
    api_trace::collect(process.output());
    process.libraries.get().unhook();
    connection.unhook();
    process::set_active(None);
    let control = &process.output().header.control;
    if process.has_panicked() {
        control
            .refusal
            .store(LibraryRefusal::Panicked.word(), Relaxed);
    }
    control.active.store(0, Release);
}

/// Nothing that an earlier attach learnt is trusted.
fn start_timing(process: &'static ProcessState, connection: &mut Connection, alive: Alive) {
    if !process.is_attached.load(Relaxed) {
        return;
    }
    let Some(rocr) = connection.open(alive, || runtime_ended(process)) else {
        return;
    };
    other_tools::survey(rocr);
    *process.clocks.get() = Default::default();
    *process.harvest.get() = Default::default();
    process.timer.kernels.forget_all(rocr);
    process.timer.discard_all();
    process.adopter().set_aside_all(rocr);

    agents::report(process.output(), rocr);
    stack::prepare();
    process.hip.get().find();
    process.adopter().choose_methods(rocr);
    rocr::start_profiling_copies(rocr);
    code_objects::list(process.output(), rocr);
    process::set_timing(Some(process));
}

fn stop_timing(process: &ProcessState, rocr: &Rocr) {
    process.hip.get().set(false);
    runtime_may_end(process, rocr);
    for queue in process.queues.followed() {
        queue.tracker.unwrap_error_callback(rocr);
    }
    process.timer.give_up_on_all();
}

/// Reports all work that has ended.
pub fn drain(process: &ProcessState, rocr: &Rocr) {
    process.clocks.get().refresh(process.output(), rocr);
    (process.harvest.get()).drain_all(&process.timer, rocr, &process.queues, &process.copies);
}

/// One pass of the collector.
pub fn collect(process: &'static ProcessState) {
    if process.output().header.settings.loads.load(Relaxed) != process.seen_loads.load(Relaxed) {
        find_libraries(process);
    }
    start_timing_if_initialised(process);
    with_lock(|connection| {
        hook_libraries(process);
        connection.steady_runtime().map(|rocr| pass(process, rocr))
    });
    counters::load(process.output(), process::timing().is_some());
    api_trace::collect(process.output());
}

fn pass(process: &'static ProcessState, rocr: &Rocr) {
    let ProcessState { timer, queues, .. } = process;
    process.clocks.get().refresh(process.output(), rocr);
    process.adopter().choose_methods(rocr);
    (process.harvest.get()).pass(timer, rocr, queues, &process.copies);
    // One chunk of cells at most, which keeps the pass short.
    for queue in queues.followed().filter(|it| it.packets() > BUSY_PACKETS) {
        let index = queue.with(rocr.alive(), |queue| queue.ring.write_index());
        if index.is_some_and(|index| queue.cells.prepare_ahead(&timer.pool, rocr, index)) {
            break;
        }
    }
    faults::look_for_stopped_queues(timer, rocr, queues);
    counters::collect(process.counters(rocr.alive()), rocr);
    sampled::revise(process);
}

fn start_timing_if_initialised(process: &'static ProcessState) {
    let is_due = |connection: &mut Connection| {
        if !process.is_attached.load(Relaxed) || connection.is_open() || !connection.is_steady() {
            return false;
        }
        if let Err(refusal) = connection.find_tables() {
            let control = &process.output().header.control;
            control.refusal.store(refusal.word(), Relaxed);
            end_attach(process, connection);
            return false;
        }
        connection.hook();
        connection.runtime_seems_initialised()
    };
    // A reference of our own waits out an `hsa_init` or `hsa_shut_down` that began unhooked.
    if with_lock(is_due) == Some(true)
        && let Some(reference) = Reference::take()
    {
        runtime_initialised(process, reference.alive());
        release(process, reference);
    }
}

/// Ours may have become the last reference.
fn release(process: &'static ProcessState, reference: Reference) {
    reference.release(
        |rocr| runtime_may_end(process, rocr),
        || runtime_ended(process),
    );
}

/// For the collector, attached or not.
pub fn destroy_deferred_queues(process: &'static ProcessState) {
    if with_lock(|connection| connection.has_deferred_queues()) != Some(true) {
        return;
    }
    let Some(reference) = Reference::take() else {
        return;
    };
    let (adopter, alive) = (process.adopter(), reference.alive());
    let destructions = with_lock(|connection| {
        process.is_destroying.store(true, SeqCst);
        connection.take_deferred_queues(alive)
    });
    for destruction in destructions.unwrap_or_default() {
        let leaving = adopter.destroying(alive, destruction.address());
        destruction.carry_out();
        leaving
            .into_iter()
            .for_each(|it| adopter.destroyed(alive, it));
    }
    release(process, reference);
    process.is_destroying.store(false, SeqCst);
}

/// After an `hsa_init` that succeeded.
pub fn runtime_initialised(process: &'static ProcessState, alive: Alive) {
    with_lock(|connection| {
        // This may be within HIP's first call, which has filled its table.
        process.libraries.get().check_soon();
        hook_libraries(process);
        start_timing(process, connection, alive);
    });
}

/// From `OnLoad`, so the runtime is a new one, and we are inside its `hsa_init`.
pub fn runtime_loaded_us(process: &'static ProcessState, alive: Alive, tables: Tables) {
    if process.output().header.control.wanted.load(Relaxed) != 0 {
        find_libraries(process);
    }
    with_lock(|connection| {
        connection.replace_tables(tables, || runtime_ended(process));
        let request = take_request(process, connection);
        hook_libraries(process);
        start_timing(process, connection, alive);
        if let Some(rocr) = connection.runtime(alive) {
            counters::start(process.counters(alive), rocr);
        }
        request.inspect(|&request| acknowledge(process, request));
    });
}

/// Before a shut-down or an exit, either of which may free every queue and signal.
pub fn runtime_may_end(process: &ProcessState, rocr: &Rocr) {
    counters::stop(process.counters(rocr.alive()));
    drain(process, rocr);
}

/// Under the lock. The runtime's queues and signals are unmapped.
pub fn runtime_ended(process: &'static ProcessState) {
    process::set_timing(None);
    sampled::stop(process);
    std::mem::take(&mut *process.hip.get()).set(false);
    process.timer.give_up_on_all();
    process.adopter().forget_all();
    process.copies.cells.release(&process.timer.pool);
    process.timer.pool.forget_gpu_addresses();
    counters::runtime_ended();
}

/// The collector stops calling the runtime. The hooks carry on, and hsatop sweeps the cells.
pub fn exiting(process: &ProcessState) {
    with_lock(|connection| {
        guard(|| (connection.steady_runtime()).map(|rocr| runtime_may_end(process, rocr)));
        connection.note_exit();
    });
    let deadline = Instant::now() + EXIT_PATIENCE;
    while process.is_destroying.load(SeqCst) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    if process::active().is_some() {
        guard(|| api_trace::collect(process.output()));
    }
}
