//! Hardware counters, thread trace and PC sampling, of which a GPU can have only one at a time.
//! `docs/internals/counters.md` and `docs/internals/inside.md` have the methods.
//!
//! Unlike timing, this takes a lock for each packet while it is on. Nothing under that lock waits
//! for the GPU, and only [`load`] waits for the dynamic loader.

mod bracket;
mod bracketed;
mod brackets;
mod collection;
mod commands;
mod counted_queues;
mod device;
mod env;
mod find_library;
mod gpu;
mod gpu_sampler;
mod lock;
mod passes;
mod producer;
mod program;
mod remains;
mod remarks;
mod request;
mod sampling;
mod setup;
mod signal;
mod stream;
mod template;
mod trace;
mod units;
mod work;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tracer_common::inside::DeepCapture;

use self::collection::Collection;
pub use self::env::CounterEnv;
use self::gpu::GpuNode;
use self::remains::Remains;
use self::remarks::Remarks;
use self::request::ParsedRequest;
use self::sampling::GpuSampling;
use self::setup::Setup;
use crate::ffi::linux::KeptErrno;
use crate::ffi::rocr::{Alive, Rocr};
use crate::output::Output;
use crate::queues::{LiveQueue, QueueEntry};
use crate::timing::Batch;

const WAITING: &str = "The GPU is still measuring for an earlier capture, and two at once can hang \
    it. This one begins when the kernels that were queued then have ended; timing goes on.";

struct State {
    /// Of the request that is being served.
    generation: Option<u32>,
    /// That request, until no earlier one has a GPU measured.
    waiting: Option<Vec<u8>>,
    capture: Option<DeepCapture>,
    setup: Option<Setup>,
    collection: Option<Collection>,
    sampling: Option<GpuSampling>,
    /// Of earlier collections, whose last packets had not run when they ended.
    remains: Vec<Remains>,
}

/// Whether there is a collection.
static IS_ON: AtomicBool = AtomicBool::new(false);

fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> = Mutex::new(State {
        generation: None,
        waiting: None,
        capture: None,
        setup: None,
        collection: None,
        sampling: None,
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
pub fn before_reserve(env: CounterEnv, queue: LiveQueue, slots: u64) {
    #[inline(never)]
    fn prepare(env: CounterEnv, queue: LiveQueue, slots: u64) {
        let attempt = |shares| while_on(|it| it.before_reserve(env, queue, slots, shares));
        if attempt(None) == Some(false) {
            // The producer is not known yet, and finding out waits for the dynamic loader.
            attempt(counted_queues::producer_shares(&queue));
        }
    }
    if are_on() && slots > 0 {
        prepare(env, queue, slots);
    }
}

#[inline(always)]
pub fn after_doorbell(env: CounterEnv, queue: LiveQueue, batch: &Batch) {
    while_on(|collection| collection.after_doorbell(env, queue, batch));
}

/// So that nothing is lost if the process is killed straight after its last wait.
#[inline(always)]
pub fn after_wait(env: CounterEnv) {
    while_on(|collection| collection.tend_kernels(env));
}

pub fn forget_queue(env: CounterEnv, queue: &QueueEntry) {
    // The application has waited for its own last packet, but not for ours behind it.
    collection::await_briefly(|| {
        while_on(|collection| collection.has_left(env, queue)) != Some(false)
    });
    while_on(|collection| collection.forget_queue(env, queue));
}

/// One pass of the collector.
pub fn collect(env: CounterEnv, rocr: &Rocr) {
    let shared = &env.output.header.counters;
    let generation = shared.generation();
    free_remains(env.alive);
    if state().generation != Some(generation) {
        let request: Vec<_> = shared.request().collect();
        if generation % 2 == 1 || generation != shared.generation() {
            return;
        }
        stop(env);
        state().generation = Some(generation);
        if !request.is_empty() && is_still_measuring() {
            env.notify(WAITING);
            shared.answer(generation);
        }
        state().waiting = Some(request);
    }
    let may_begin = !is_still_measuring();
    let request = state().waiting.take_if(|it| may_begin || it.is_empty());
    if let Some(request) = request {
        let outcome = take_up(env, rocr, &request);
        if state().setup.is_none() {
            answer(env, generation, outcome);
        }
    }
    let loaded = state().setup.take_if(|setup| setup.is_loaded());
    if let Some(setup) = loaded {
        let outcome = setup.finish(rocr).map(|collection| {
            state().collection = Some(collection);
            IS_ON.store(true, Relaxed);
        });
        answer(env, generation, outcome);
    }
    while_on(|collection| collection.tend(env));
    if let Some(sampling) = &mut state().sampling {
        sampling.tend(env);
    }
    // This reads many files, so launches must not wait for it.
    let measured = while_on(Collection::take_gpus_to_survey).unwrap_or_default();
    if measured.iter().any(GpuNode::is_shared) {
        while_on(|collection| collection.note_shared_gpu(env));
    }
}

fn is_still_measuring() -> bool {
    state().remains.iter().any(Remains::is_measuring)
}

/// For the collector, attached or not.
pub fn release_gpus() {
    state().remains.iter_mut().for_each(Remains::release_gpus);
}

fn free_remains(alive: Alive) {
    release_gpus();
    state()
        .remains
        .extract_if(.., |remains| remains.is_idle(alive))
        .for_each(|remains| remains.free(alive));
}

fn take_up(env: CounterEnv, rocr: &Rocr, request: &[u8]) -> Result<(), String> {
    if request.is_empty() {
        return Ok(());
    }
    let request = str::from_utf8(request).ok().and_then(ParsedRequest::parse);
    let request = request.ok_or("the request is damaged")?;
    state().capture = request.capture;
    if let Some(DeepCapture::PcSampling(options)) = request.capture {
        let remarks = Remarks::new(request.capture);
        state().sampling = Some(GpuSampling::new(options, remarks, setup::gpus(rocr)));
    } else {
        state().setup = Some(Setup::new(env, rocr, request)?);
    }
    Ok(())
}

/// Loads aqlprofile, if [`collect`] has found that it is wanted. No lock of ours may be held: a
/// library's constructor can be in one of our hooks, and it holds the dynamic loader's.
pub fn load(output: &Output, is_runtime_open: bool) {
    if !is_runtime_open {
        // There is nothing for hsatop to wait for until the runtime starts.
        let shared = &output.header.counters;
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

/// Sets counters up at once, before a runtime that is starting runs its first kernel. Nothing is
/// started on a GPU until the application has a queue there, and so not within `hsa_init`.
pub fn start(env: CounterEnv, rocr: &Rocr) {
    collect(env, rocr);
    load(env.output, true);
    collect(env, rocr);
}

fn answer(env: CounterEnv, generation: u32, outcome: Result<(), String>) {
    match outcome {
        Err(reason) => {
            let subject = (state().capture)
                .map_or("Counters are".to_owned(), |it| format!("{} is", it.title()));
            env.notify(&format!("{subject} off, and timing goes on: {reason}."))
        }
        // This withdraws what was said of an earlier request.
        Ok(()) if generation > 0 => env.notify(""),
        Ok(()) => {}
    }
    env.output.header.counters.answer(generation);
}

/// [`collect`] starts again if the attach and the runtime go on.
pub fn stop(env: CounterEnv) {
    let sampling = state().sampling.take();
    sampling.into_iter().for_each(|it| it.finish(env));
    if let Some(collection) = reset() {
        let remains = collection.finish(env);
        state().remains.push(remains);
        free_remains(env.alive);
    }
}

/// The runtime has taken its queues and memory with it.
pub fn runtime_ended() {
    reset();
    state().remains.clear();
}

fn reset() -> Option<Collection> {
    let mut state = state();
    IS_ON.store(false, Relaxed);
    (state.generation, state.capture, state.setup, state.sampling) = (None, None, None, None);
    state.waiting = None;
    state.collection.take()
}
