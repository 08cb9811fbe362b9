//! Taking a queue on at first sight, and letting it go.

use std::sync::atomic::{AtomicU64, Ordering::*};

use tracer_common::hsa::{queue as layout, signal};
use tracer_common::record::{Limit, NONE};

use super::method::{self, report};
use super::{Object, Queue, deferred, exists, gpu_queue_at, intercept, profiling};
use crate::hsa::{SUCCESS, info};
use crate::process::Process;
use crate::runtime::Runtime;
use crate::{counters, faults, hip, sys, timing};

const QUEUE_AGENT: u32 = 0;

#[cold]
pub fn first_sight(process: &Process, address: u64) -> Option<&Queue> {
    let address = queue_behind(address).unwrap_or(address);
    if let Some(queue) = process.queues.live_at(address) {
        return Some(queue);
    }
    process.with_runtime(|runtime| adopt(process, runtime, address, None))?
}

/// `hsa_amd_counted_queue_acquire` hands out a copy of a queue's fields, whose indices never move
/// and whose doorbell names the queue itself. A copy is freed unseen, so none is remembered.
fn queue_behind(handle: u64) -> Option<u64> {
    let word = |address: u64, offset: usize| {
        // SAFETY: the application has just named the handle, which keeps its queue alive.
        unsafe { sys::probe_word(address.wrapping_add(offset as u64)) }
    };
    let doorbell = word(handle, layout::DOORBELL)?;
    signal::is_doorbell(word(doorbell, signal::KIND)? as i64).then_some(())?;
    let queue = word(doorbell, signal::QUEUE)?;
    (word(queue, layout::RING)? == word(handle, layout::RING)?).then_some(queue)
}

/// Taking it on here keeps the work off its first launch, and its agent is certain.
pub fn created(process: &Process, address: u64, agent: u64) {
    process.with_runtime(|runtime| adopt(process, runtime, address, Some(agent)));
}

fn adopt<'a>(
    process: &'a Process,
    runtime: &mut Runtime,
    address: u64,
    agent: Option<u64>,
) -> Option<&'a Queue> {
    if let Some(queue) = process.queues.live_at(address) {
        return Some(queue);
    }
    // SAFETY: the application has just named this queue in a call.
    let id = unsafe { sys::probe_word(address.wrapping_add(layout::ID as u64)) }?;
    let queue = entry_for(process, address, id)?;
    let is_followed = prepare(process, runtime, queue, agent).is_some();
    queue.is_foreign.store(!is_followed, Relaxed);
    if !is_followed {
        process.report_limit(Limit::ForeignQueue, id);
    }
    static SERIAL: AtomicU64 = AtomicU64::new(1);
    queue.serial.store(SERIAL.fetch_add(1, Relaxed), Relaxed);
    queue.live_address.store(address, Release);
    Some(queue)
}

/// The entry that this queue had in an earlier attach, with its cells, or else a new one.
fn entry_for(process: &Process, address: u64, id: u64) -> Option<&Queue> {
    let queues = &process.queues;
    match queues.any_at(address) {
        Some(queue) if queue.id() == id => return Some(queue),
        Some(gone) => release(process, gone),
        None => {}
    }
    let Some(queue) = queues.entries.iter().find(|queue| queue.address() == 0) else {
        process.report_limit(Limit::TooManyQueues, NONE);
        return None;
    };
    queue.ring.address.store(address, Relaxed);
    queue.index_was_stored.store(false, Relaxed);
    queue.is_mixed.store(false, Relaxed);
    queue
        .cells
        .assign(id, queue.ring.field(layout::SLOTS) as u32);
    queues.used.fetch_max(queue.number + 1, Release);
    Some(queue)
}

/// `None` unless it is a GPU's compute queue, or an intercept queue in front of one.
fn prepare(
    process: &Process,
    runtime: &mut Runtime,
    queue: &Queue,
    agent: Option<u64>,
) -> Option<()> {
    let gpu_queue = assign_rings(runtime, queue)?;
    queue.packets.store(0, Relaxed);
    queue.regular_tid.store(0, Relaxed);
    queue.regular_packets.store(0, Relaxed);
    queue.rung_until.store(0, Relaxed);

    let object = Object::after(gpu_queue.doorbell);
    let agent = agent_of(runtime, queue, agent, &object);
    (queue.agent).store(agent.map_or(NONE, |agent| agent as u64), Relaxed);
    if !faults::wrap_error_callback(queue, &object) {
        process.report_limit(Limit::UnknownQueueLayout, queue.id());
    }
    let creator = queue.error_callback.original();
    (queue.is_hips).store(creator.map_or_else(hip::is_loaded, hip::contains), Relaxed);
    if queue.is_hips.load(Relaxed) {
        deferred::find_handler_thread();
    }
    runtime.hip.find();
    method::restrict(process, runtime, queue);
    method::choose_methods(process, runtime, Some(queue));

    if let Some(agent) = agent {
        runtime.clocks.follow(process, &runtime.agents, agent);
    }
    if !gpu_queue.profiling
        && !profiling::start_on(queue.address(), &object)
        && gpu_queue.write_index > 0
    {
        process.report_limit(Limit::NoRemap, queue.id());
    }
    queue.cells.prepare(process, runtime, queue.write_index());
    queue.first_index.store(queue.write_index(), Relaxed);
    Some(())
}

/// Gives the fields of the queue that the GPU reads.
fn assign_rings(runtime: &Runtime, queue: &Queue) -> Option<layout::Queue> {
    let is_on_device = |fields: &layout::Queue| {
        let owner = owner_of(fields.ring).and_then(|owner| runtime.agent_number(owner));
        owner.is_some_and(|owner| runtime.agents[owner].is_gpu)
    };
    let (address, behind) = (queue.address(), &queue.behind);
    behind.doorbell.store(0, Relaxed);
    let fields = super::fields_at(address)?;
    queue.ring.assign(address, &fields, is_on_device(&fields));
    // Where its doorbell is marked as one, an intercept queue looks like any other.
    let Some((address, gpu_queue)) = intercept::find_behind(address, &fields) else {
        return gpu_queue_at(address);
    };
    (behind.ring).assign(address, &gpu_queue, is_on_device(&gpu_queue));
    behind.unread.store(gpu_queue.write_index, Relaxed);
    behind.doorbell.store(fields.doorbell, Relaxed);
    Some(gpu_queue)
}

fn agent_of(
    runtime: &Runtime,
    queue: &Queue,
    given: Option<u64>,
    object: &Object,
) -> Option<usize> {
    // SAFETY: the queue is live, and an agent is a word.
    let ask = || unsafe { info(id!(hsa_amd_queue_get_info), queue.address(), QUEUE_AGENT) };
    // Before ROCr 6.2 there is no such query, but an agent's handle is the address of its object.
    let candidates = given.or_else(ask).into_iter();
    candidates
        .chain(object.values())
        .filter_map(|handle| runtime.agent_number(handle))
        .find(|&number| runtime.agents[number].is_gpu)
}

fn owner_of(address: u64) -> Option<u64> {
    // `hsa_amd_pointer_info_t` as far as the owner, beginning with its own size.
    let mut info = [48_u64, 0, 0, 0, 0, 0];
    // SAFETY: the runtime writes no more than the size given.
    let status = unsafe { hsa!(hsa_amd_pointer_info(address, &raw mut info, 0, 0, 0)) };
    (status == SUCCESS).then_some(info[5])
}

/// Before `hsa_queue_destroy`. Gives the entry, for [`destroyed`].
pub fn destroying(process: &Process, address: u64) -> Option<(&Queue, u64)> {
    process.with_runtime(|runtime| {
        let queue = process.queues.any_at(address)?;
        if queue.live_address.load(Relaxed) != 0 && !queue.is_foreign() {
            counters::forget_queue(process, runtime, queue);
            runtime.harvest.drain(process, queue);
            timing::give_up_on(process, &queue.cells);
            faults::unwrap_error_callback(queue);
            report(process, queue, true);
        }
        queue.live_address.store(0, Release);
        Some((queue, queue.serial()))
    })?
}

/// Only now has the GPU stopped writing to the queue's cells.
pub fn destroyed(process: &Process, queue: &Queue, serial: u64) {
    process.with_runtime(|_| {
        // Another thread may have made a queue at the same address. A cooperative queue is
        // shared, and outlives the call.
        if queue.serial() == serial && !still_exists(queue) {
            release(process, queue);
        }
    });
}

/// At the start of an attach. Queues may have been destroyed unseen, so each is touched again
/// only once the application has named it.
pub fn set_aside_all(process: &Process) {
    for queue in process.queues.in_use() {
        queue.live_address.store(0, Release);
        if !still_exists(queue) {
            release(process, queue);
        }
    }
}

pub fn forget_all(process: &Process) {
    for queue in process.queues.live() {
        report(process, queue, true);
    }
    for queue in process.queues.in_use() {
        release(process, queue);
    }
}

fn still_exists(queue: &Queue) -> bool {
    exists(queue.address(), queue.id())
}

fn release(process: &Process, queue: &Queue) {
    queue.live_address.store(0, Release);
    queue.cells.release(process);
    queue.ring.address.store(0, Relaxed);
}
