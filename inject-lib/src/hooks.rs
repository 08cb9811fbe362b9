//! What the library does when the application or the runtime calls. While it is dormant, each
//! call is only passed on.

use std::cell::Cell;

use tracer_common::catalogue::{Function, FunctionId};
use tracer_common::record::{NONE, RecordKind, SCRATCH_OPERATIONS, ScratchRecord};

use crate::ffi::rocr::slots::CoreFunction;
use crate::ffi::rocr::{
    Alive, Executable, QueueDestruction, QueueHandle, Rocr, SUCCESS, SignalHandle,
};
use crate::ffi::shims::{Forward, Hooks, ScratchEvent, SystemEvent, Transfer};
use crate::ffi::stack;
use crate::guard::guard;
use crate::process::{self, ProcessState};
use crate::queues::QueueEntry;
use crate::timing::{self, Batch, Doorbell, Occasion};
use crate::{api_trace, code_objects, counters, faults, other_tools, sampled, session, windows};

pub struct Tracing;

thread_local! {
    /// When each operation on scratch began. An allocation may reclaim while it is under way.
    static SCRATCH_STARTS: [Cell<u64>; SCRATCH_OPERATIONS.len()] = const { [const { Cell::new(0) }; _] };
}

/// It runs on a stack of ours, as the application's may have no room, and catches a panic.
#[inline(always)]
fn while_timing<T>(work: impl FnOnce(&'static ProcessState) -> T) -> Option<T> {
    let process = process::timing()?;
    stack::run(move || work(process))
}

impl Hooks for Tracing {
    fn is_attached() -> bool {
        process::active().is_some()
    }

    fn is_timing() -> bool {
        process::timing().is_some()
    }

    #[inline(always)]
    fn counts_launches() -> bool {
        windows::is_open()
    }

    /// A counter's packet that went ahead of a reservation needs its doorbell to be seen.
    #[inline(always)]
    fn passes_over(stored: Option<SignalHandle>) -> bool {
        match stored {
            None => windows::is_passing(),
            Some(signal) => {
                signal.doorbell_queue().is_some() && !counters::are_on() && windows::pass_doorbell()
            }
        }
    }

    #[inline(always)]
    fn only_count(function: FunctionId) -> bool {
        process::active().is_some_and(|it| api_trace::only_count(it.output(), function))
    }

    #[inline(always)]
    fn trace(function: &Function, arguments: &[u64], forward: impl Forward) -> u64 {
        let attached = || process::active().map(ProcessState::output);
        api_trace::trace(attached, function, arguments, forward)
    }

    fn runtime_initialised(alive: Alive) {
        process::active().inspect(|process| session::runtime_initialised(process, alive));
    }

    fn runtime_may_end(rocr: &Rocr) {
        process::resident().inspect(|process| session::runtime_may_end(process, rocr));
    }

    fn runtime_ended() {
        process::resident().inspect(|process| session::runtime_ended(process));
    }

    fn executable_frozen(rocr: &Rocr, executable: Executable) {
        if let Some(process) = process::resident() {
            process.timer.kernels.forget_unknown(rocr);
            code_objects::loaded(process.output(), rocr, executable);
        }
    }

    fn executable_ending(rocr: &Rocr, executable: u64, kernels: &[u64]) {
        if let Some(process) = process::resident() {
            process.timer.kernels.forget(rocr, kernels);
            code_objects::unloading(process.output(), executable);
        }
    }

    #[inline(always)]
    fn queue_created(queue: QueueHandle, agent: u64) {
        while_timing(|process| process.adopter().created(queue, agent));
    }

    #[inline(always)]
    fn destroy_queue(mut destruction: QueueDestruction) -> u64 {
        let (alive, address) = (destruction.alive, destruction.address());
        if while_timing(|_| destruction.defer_if_it_would_hang()) == Some(true) {
            return SUCCESS.into();
        }
        let leaving = while_timing(|process| process.adopter().destroying(alive, address));
        let status = destruction.carry_out();
        if let Some(Some(leaving)) = leaving {
            while_timing(|process| process.adopter().destroyed(alive, leaving));
        }
        status
    }

    #[inline(always)]
    fn needs_profiling(queue: u64) -> bool {
        let is_followed = |it: &ProcessState| {
            it.queues
                .live_at(queue)
                .is_some_and(QueueEntry::is_followed)
        };
        while_timing(is_followed) == Some(true)
    }

    #[inline(always)]
    fn add_write_index(queue: QueueHandle, slots: u64, forward: impl Forward) -> u64 {
        let entry = before_reserving(queue, slots);
        let first = forward();
        if let Some(entry) = entry {
            timing::reserved(entry, first..first.wrapping_add(slots));
        }
        first
    }

    /// A packet of the counters' that is put ahead of this makes it fail once, as another thread's
    /// would. The newest HIP reserves in no other way.
    #[inline(always)]
    fn swap_write_index(queue: QueueHandle, old: u64, new: u64, forward: impl Forward) -> u64 {
        let entry = before_reserving(queue, new.wrapping_sub(old));
        let found = forward();
        if let Some(entry) = entry.filter(|_| found == old) {
            timing::reserved(entry, old..new);
        }
        found
    }

    #[inline(always)]
    fn before_storing_write_index(queue: QueueHandle, index: u64) {
        while_timing(|process| {
            let queue = process.queue_named(queue)?;
            queue.note_index_stored();
            timing::reserved(queue.entry, queue.ring.write_index()..index);
            Some(())
        });
    }

    #[inline(always)]
    fn ring_quickly(function: CoreFunction, signal: SignalHandle, value: u64) -> bool {
        let Some(process) = process::timing() else {
            return false;
        };
        let Some(queue) = signal.doorbell_queue().and_then(timing::last_queue_named) else {
            return false;
        };
        windows::allow_fast_path()
            && !other_tools::is_in_front(function)
            && !counters::are_on()
            && timing::time_usual_launch(&process.timer, queue, value)
    }

    #[inline(always)]
    fn store_signal(
        function: CoreFunction,
        signal: SignalHandle,
        value: u64,
        forward: impl Forward,
    ) -> u64 {
        let (alive, mut batch) = (signal.alive, Batch::default());
        let rung = while_timing(|it| before_store(it, function, signal, value, &mut batch));
        if let Some(Some(_)) = rung {
            sampled::count_launch(true);
        }
        let result = forward();
        if let Some(Some(queue)) = rung
            && batch.end != batch.first
            && (queue.is_intercepted() || counters::are_on())
        {
            while_timing(|process| {
                queue.with(alive, |queue| {
                    timing::confirm(&process.timer, &queue);
                    counters::after_doorbell(process.counters(alive), queue, &batch);
                })
            });
        }
        result
    }

    /// Another tool may hold a kernel's signal for a while by adding to it.
    #[inline(always)]
    fn before_adjusting_signal(alive: Alive, signal: u64) {
        let occasion = match other_tools::are_present() {
            true => Occasion::Seen,
            false => Occasion::Changed,
        };
        settle(alive, signal, occasion);
    }

    #[inline(always)]
    fn before_changing_signal(alive: Alive, signal: u64) {
        settle(alive, signal, Occasion::Changed);
    }

    #[inline(always)]
    fn before_destroying_signal(alive: Alive, signal: u64) {
        settle(alive, signal, Occasion::Destroyed);
    }

    /// HIP loads first, and does not wait for what is done.
    #[inline(always)]
    fn signal_loaded(alive: Alive, signal: u64, value: i64) {
        if value <= 0 {
            settle(alive, signal, Occasion::Seen);
        }
    }

    #[inline(always)]
    fn signal_awaited(alive: Alive, signal: u64) {
        settle(alive, signal, Occasion::Seen);
        if counters::are_on() {
            while_timing(|process| counters::after_wait(process.counters(alive)));
        }
    }

    #[inline(always)]
    fn copy(alive: Alive, describe: impl FnOnce() -> Transfer, forward: impl Forward) -> u64 {
        let begun = while_timing(|it| it.copies.begin(&it.timer, alive, &describe()));
        let status = forward();
        if let Some(begun) = begun.flatten().filter(|_| status as u32 != SUCCESS) {
            while_timing(|process| begun.cancel(&process.timer));
        }
        status
    }

    /// We cannot tell which signals the copies will stamp, and HIP resets signals through pointers.
    /// So the stamps of all work that has ended are read first.
    #[inline(always)]
    fn before_batch_copy(alive: Alive) {
        while_timing(|it| {
            alive.locked(|rocr| {
                (it.harvest.get()).catch_up(&it.timer, rocr, &it.queues, &it.copies)
            });
            if it.output().is_capturing() {
                it.output().report(RecordKind::BatchCopy, &[]);
            }
        });
    }

    fn system_event(alive: Alive, event: SystemEvent) {
        if let Some((process, fault)) = process::timing().zip(faults::of_system_event(&event)) {
            alive.locked(|rocr| {
                faults::report_system_fault(process.output(), rocr, fault);
                session::drain(process, rocr);
            });
        }
    }

    fn queue_error(queue: QueueHandle, status: u32) {
        let Some(process) = process::timing() else {
            return;
        };
        guard(|| {
            let entry = process.queues.any_at(queue.address())?;
            faults::report_queue_error(&process.timer, entry, entry.named(queue), status.into());
            Some(())
        });
        queue.alive.locked(|rocr| session::drain(process, rocr));
    }

    #[inline(always)]
    fn scratch_event(describe: impl FnOnce() -> ScratchEvent) {
        while_timing(|process| {
            let (event, now) = (describe(), process.output().now());
            let began = if event.is_start { now } else { 0 };
            let start = SCRATCH_STARTS.with(|all| all[event.operation].replace(began));
            if event.is_start || start == 0 {
                return;
            }
            let [index, bytes] = event.allocation.unwrap_or([NONE; 2]);
            let record = ScratchRecord {
                queue: event.queue_id,
                operation: event.operation as u64,
                index,
                bytes,
                start,
                end: now,
            };
            process
                .output()
                .report(RecordKind::Scratch, &record.words());
        });
    }
}

#[inline(always)]
fn before_reserving(queue: QueueHandle, slots: u64) -> Option<&'static QueueEntry> {
    let entry = timing::last_queue(queue.address());
    let entry = entry.filter(|_| process::timing().is_some() && !counters::are_on());
    entry.or_else(|| before_reserving_in_full(queue, slots))
}

#[inline(never)]
fn before_reserving_in_full(queue: QueueHandle, slots: u64) -> Option<&'static QueueEntry> {
    while_timing(|process| {
        let queue = process.queue_named(queue)?;
        counters::before_reserve(process.counters(queue.ring.alive), queue, slots);
        Some(queue.entry)
    })?
}

/// Gives the queue if the signal is its doorbell, and leaves what was rung in `batch`.
#[inline]
fn before_store(
    process: &'static ProcessState,
    function: CoreFunction,
    signal: SignalHandle,
    index: u64,
    batch: &mut Batch,
) -> Option<&'static QueueEntry> {
    let queue = match signal.doorbell_queue() {
        Some(handle) => process.queue_named(handle)?,
        None => process.queues.intercepted_at(signal).or_else(|| {
            timing::settle(
                &process.timer,
                signal.alive,
                signal.address(),
                Occasion::Changed,
            );
            None
        })?,
    };
    if windows::is_passing() && !counters::are_on() {
        return Some(queue.entry);
    }
    let is_relayed = other_tools::is_in_front(function);
    if is_relayed && queue.may_write() {
        (signal.alive).locked(|rocr| process.adopter().choose_methods(rocr));
    }
    let doorbell = Doorbell {
        index,
        is_relayed,
        wants_summary: counters::are_on(),
    };
    timing::before_doorbell(&process.timer, &queue, doorbell, batch);
    Some(queue.entry)
}

/// Most signals that an application touches are not borrowed.
#[inline(always)]
fn settle(alive: Alive, signal: u64, occasion: Occasion) {
    if process::timing().is_some_and(|process| process.timer.borrowers.has(signal)) {
        while_timing(|process| timing::settle(&process.timer, alive, signal, occasion));
    }
}
