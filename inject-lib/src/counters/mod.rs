//! Hardware counters, for each kernel or for whole GPUs. `docs/counters.md` has the method.
//!
//! Unlike timing, this takes a lock for each packet while it is on. Nothing under that lock waits
//! for the GPU, and only [`load`] waits for the dynamic loader.

mod aqlprofile;
mod collection;
mod device;
mod driver;
mod gpu;
mod kernels;
mod lanes;
mod lock;
mod memory;
mod own_queue;
mod passes;
mod program;
mod remarks;
mod request;
mod ring;
mod setup;
mod tally;
mod units;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tracer_common::counters::{NOTICE, TAG};

use self::collection::{Collection, Remains};
use self::setup::Setup;
pub use self::tally::Tally;
use crate::process::Process;
use crate::queue::Queue;
use crate::runtime::Runtime;
use crate::sys::KeptErrno;
use crate::timing::Batch;

/// How long a detach, an exit or the end of a queue waits for our last packets, and how long
/// those wait for an application that has reserved a slot and not used it.
const PATIENCE: Duration = Duration::from_millis(100);

struct State {
    /// Of the request that is being served.
    generation: Option<u32>,
    setup: Option<Setup>,
    collection: Option<Collection>,
    /// Of earlier collections, whose last packets had not run when they ended.
    remains: Vec<Remains>,
}

/// Whether there is a collection.
static IS_ON: AtomicBool = AtomicBool::new(false);

fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> = Mutex::new(State {
        generation: None,
        setup: None,
        collection: None,
        remains: Vec::new(),
    });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

#[inline(always)]
pub fn are_on() -> bool {
    IS_ON.load(Relaxed)
}

/// While counters are off, it takes none of the caller's stack.
#[inline(always)]
fn while_on<T>(work: impl FnOnce(&mut Collection) -> T) -> Option<T> {
    #[inline(never)]
    fn locked<T>(work: impl FnOnce(&mut Collection) -> T) -> Option<T> {
        let _errno = KeptErrno::new();
        state().collection.as_mut().map(work)
    }
    if are_on() { locked(work) } else { None }
}

#[inline(always)]
pub fn before_reserve(process: &Process, queue: &Queue, slots: u64) {
    #[inline(never)]
    fn prepare(process: &Process, queue: &Queue, slots: u64) {
        let attempt = |shares| while_on(|it| it.before_reserve(process, queue, slots, shares));
        if attempt(None) == Some(false) {
            // The producer is not known yet, and finding out waits for the dynamic loader.
            attempt(lanes::producer_shares(queue));
        }
    }
    if are_on() && slots > 0 {
        prepare(process, queue, slots);
    }
}

#[inline(always)]
pub fn after_doorbell(process: &Process, queue: &Queue, batch: &Batch) {
    while_on(|collection| collection.after_doorbell(process, queue, batch));
}

/// So that nothing is lost if the process is killed straight after its last wait.
#[inline(always)]
pub fn after_wait(process: &Process) {
    while_on(|collection| collection.tend_kernels(process));
}

pub fn forget_queue(process: &Process, _: &Runtime, queue: &Queue) {
    // The application has waited for its own last packet, but not for ours behind it.
    collection::await_briefly(|| {
        while_on(|collection| collection.has_left(process, queue)) != Some(false)
    });
    while_on(|collection| collection.forget_queue(process, queue));
}

/// One pass of the collector.
pub fn collect(process: &Process, runtime: &Runtime) {
    let shared = &process.header.counters;
    let generation = shared.generation();
    if state().generation != Some(generation) {
        let request: Vec<_> = shared.request().collect();
        if generation % 2 == 1 || generation != shared.generation() {
            return;
        }
        stop(process, runtime);
        state().generation = Some(generation);
        match Setup::new(process, runtime, &request) {
            Ok(Some(setup)) => state().setup = Some(setup),
            outcome => answer(process, generation, outcome.map(|_| ())),
        }
    }
    let loaded = state().setup.take_if(|setup| setup.is_loaded());
    if let Some(setup) = loaded {
        let outcome = setup.finish(runtime).map(|collection| {
            state().collection = Some(collection);
            IS_ON.store(true, Relaxed);
        });
        answer(process, generation, outcome);
    }
    while_on(|collection| collection.tend(process));
    // This reads many files, so launches must not wait for it.
    let measured = while_on(Collection::take_gpus_to_survey).unwrap_or_default();
    if measured.into_iter().any(gpu::is_shared) {
        while_on(|collection| collection.note_shared_gpu(process));
    }
    state()
        .remains
        .extract_if(.., |remains| remains.is_idle())
        .for_each(Remains::free);
}

/// Loads aqlprofile, if [`collect`] has found that it is wanted. No lock of ours may be held: a
/// library's constructor can be in one of our hooks, and it holds the dynamic loader's.
pub fn load(process: &Process) {
    if crate::process::timing().is_none() {
        // There is nothing for hsatop to wait for until the runtime starts.
        let shared = &process.header.counters;
        return shared.answer(shared.generation());
    }
    let Some(mut setup) = state().setup.clone().filter(|setup| !setup.is_loaded()) else {
        return;
    };
    setup.load();
    // It is gone if the runtime has shut down meanwhile.
    if let Some(waiting) = &mut state().setup {
        *waiting = setup;
    }
}

/// Sets counters up at once, before a runtime that is starting runs its first kernel.
pub fn start(process: &Process, runtime: &Runtime) {
    collect(process, runtime);
    load(process);
    collect(process, runtime);
}

fn answer(process: &Process, generation: u32, outcome: Result<(), String>) {
    match outcome {
        Err(reason) => notify(
            process,
            &format!("Counters are off, and timing goes on: {reason}."),
        ),
        // This withdraws what was said of an earlier request.
        Ok(()) if generation > 0 => notify(process, ""),
        Ok(()) => {}
    }
    process.header.counters.answer(generation);
}

/// [`collect`] starts again if the attach and the runtime go on.
pub fn stop(process: &Process, _: &Runtime) {
    if let Some(collection) = reset() {
        let remains = collection.finish(process);
        if remains.is_idle() {
            remains.free()
        } else {
            state().remains.push(remains)
        }
    }
}

/// The runtime has taken its queues and memory with it.
pub fn runtime_closed() {
    reset();
    state().remains.clear();
    aqlprofile::runtime_closed();
}

fn reset() -> Option<Collection> {
    let mut state = state();
    IS_ON.store(false, Relaxed);
    (state.generation, state.setup) = (None, None);
    state.collection.take()
}

/// Replaces the previous notice.
fn notify(process: &Process, text: &str) {
    let word = |bytes: &[u8]| {
        bytes
            .iter()
            .rev()
            .fold(0, |word, &byte| word << 8 | u64::from(byte))
    };
    let words: Vec<_> = [NOTICE]
        .into_iter()
        .chain(text.as_bytes().chunks(8).map(word))
        .collect();
    process.emit_vital(TAG, &words);
}

fn report(process: &Process, reading: &[u64]) {
    if !process.emit(TAG, reading) {
        lose(process);
    }
}

fn lose(process: &Process) {
    process.header.counters.lost.fetch_add(1, Relaxed);
}
