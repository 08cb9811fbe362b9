//! Taking a queue on at first sight, and letting it go.

use std::sync::atomic::{AtomicU64, Ordering::*};

use tracer_common::hsa::{queue as layout, signal};
use tracer_common::record::{self, Limit, NONE};

use super::{Queue, profiling, read_back};
use crate::hsa::{SUCCESS, info};
use crate::process::Process;
use crate::runtime::Runtime;
use crate::{counters, faults, sys, timing};

const QUEUE_AGENT: u32 = 0;
const FEATURE_KERNEL_DISPATCH: u64 = 1 << 32;
/// The word of a ROCr signal that points to its C++ object.
const SIGNAL_OBJECT: u64 = 72;
/// More than the words of ROCr's `AqlQueue` that we look for.
const OBJECT_WORDS: u64 = 96;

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
    let fields = hardware_queue(queue);
    queue.is_foreign.store(fields.is_none(), Relaxed);
    match fields {
        Some(fields) => prepare(process, runtime, queue, &fields, agent),
        None => process.report_limit(Limit::ForeignQueue, id),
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
    queue.address.store(address, Relaxed);
    queue.index_was_stored.store(false, Relaxed);
    queue.is_mixed.store(false, Relaxed);
    queue.cells.assign(id, queue.field(layout::SLOTS) as u32);
    queues.used.fetch_max(queue.number + 1, Release);
    Some(queue)
}

/// Only a queue that the GPU reads has a true doorbell, which points back at it.
fn hardware_queue(queue: &Queue) -> Option<layout::Queue> {
    // SAFETY: the runtime makes every kind of queue in this shape.
    let bytes = unsafe { (queue.address() as *const [u8; layout::BYTES]).read_volatile() };
    let fields = layout::Queue::from_bytes(&bytes)?;
    // SAFETY: a queue's doorbell lives as long as the queue.
    let word = |offset| unsafe { sys::probe_word(fields.doorbell + offset as u64) };
    (signal::is_doorbell(word(signal::KIND)? as i64)
        && word(signal::QUEUE)? == queue.address()
        && queue.field(0) & FEATURE_KERNEL_DISPATCH != 0)
        .then_some(fields)
}

fn prepare(
    process: &Process,
    runtime: &mut Runtime,
    queue: &Queue,
    fields: &layout::Queue,
    agent: Option<u64>,
) {
    queue.ring.store(fields.ring, Relaxed);
    queue.slots.store(fields.slots.into(), Relaxed);
    queue.packets.store(0, Relaxed);
    queue.regular_tid.store(0, Relaxed);
    queue.regular_packets.store(0, Relaxed);
    queue.rung_until.store(0, Relaxed);

    let (object, is_new) = (object_words(fields.doorbell), agent.is_some());
    let agent = agent_of(runtime, queue, agent, &object);
    (queue.agent).store(agent.map_or(NONE, |agent| agent as u64), Relaxed);
    report(process, queue, false);

    if let Some(limit) = restrict(runtime, queue, fields) {
        process.report_limit(limit, fields.id);
    }
    if let Some(agent) = agent {
        runtime.clocks.follow(process, &runtime.agents, agent);
    }
    if !fields.profiling && !profiling::start_on(queue.address(), is_new) && fields.write_index > 0
    {
        process.report_limit(Limit::NoRemap, fields.id);
    }
    faults::wrap_error_callback(queue, &object);
    queue.cells.prepare(process, runtime, fields.write_index);
    queue.first_index.store(queue.write_index(), Relaxed);
}

/// The address and value of each word of ROCr's C++ object for the queue, which is also that of
/// its doorbell. Two things are there that older runtimes tell in no other way.
fn object_words(doorbell: u64) -> Vec<(u64, u64)> {
    // SAFETY: the object lives as long as the queue, and what follows it is the heap.
    let word = |address| unsafe { sys::probe_word(address) };
    let object = word(doorbell + SIGNAL_OBJECT).unwrap_or(0);
    let addresses = (0..OBJECT_WORDS).map(|index| object.wrapping_add(8 * index));
    addresses
        .map_while(|address| Some((address, word(address)?)))
        .collect()
}

fn agent_of(
    runtime: &Runtime,
    queue: &Queue,
    given: Option<u64>,
    object: &[(u64, u64)],
) -> Option<usize> {
    // SAFETY: the queue is live, and an agent is a word.
    let ask = || unsafe { info(id!(hsa_amd_queue_get_info), queue.address(), QUEUE_AGENT) };
    // Before ROCr 6.2 there is no such query, but an agent's handle is the address of its object.
    let candidates = given.or_else(ask).into_iter();
    candidates
        .chain(object.iter().map(|&(_, value)| value))
        .filter_map(|handle| runtime.agent_number(handle))
        .find(|&number| runtime.agents[number].is_gpu)
}

/// Notes how the ring is read and which of its packets may be changed. Gives what that costs.
fn restrict(runtime: &Runtime, queue: &Queue, fields: &layout::Queue) -> Option<Limit> {
    let owner = owner_of(fields.ring).and_then(|owner| runtime.agent_number(owner));
    let is_on_device = owner.is_some_and(|owner| runtime.agents[owner].is_gpu);
    let reason_not_to_write = match queue.agent() {
        None => Some(Limit::UnknownAgent),
        Some(agent) if has_metadata_ring(&runtime.agents[agent].name) => Some(Limit::MetadataRing),
        Some(_) => is_on_device.then_some(Limit::DeviceMemoryRing),
    };
    let fences = read_back::fences();
    queue.is_on_device.store(is_on_device, Relaxed);
    queue.read_back_fences.store(fences, Relaxed);
    (queue.may_write).store(reason_not_to_write.is_none(), Relaxed);
    reason_not_to_write.or((fences != 0).then_some(Limit::ReadBack))
}

/// From gfx12.5 a second ring repeats part of each packet's signal.
fn has_metadata_ring(gfx: &str) -> bool {
    let model = gfx.strip_prefix("gfx");
    model.is_some_and(|model| model.len() == 4 && model >= "1250")
}

fn owner_of(address: u64) -> Option<u64> {
    // `hsa_amd_pointer_info_t` as far as the owner, beginning with its own size.
    let mut info = [48_u64, 0, 0, 0, 0, 0];
    // SAFETY: the runtime writes no more than the size given.
    let status = unsafe { hsa!(hsa_amd_pointer_info(address, &raw mut info, 0, 0, 0)) };
    (status == SUCCESS).then_some(info[5])
}

fn report(process: &Process, queue: &Queue, destroyed: bool) {
    let record = record::Queue {
        id: queue.id(),
        agent: queue.agent.load(Relaxed),
        slots: queue.slots(),
        destroyed: destroyed.into(),
    };
    process.emit_vital(record::Queue::TAG, &record.words());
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
    let holds = |offset, value| sys::holds(queue.address() + offset as u64, value) == Some(true);
    holds(layout::READ_INDEX_OFFSET, layout::READ_INDEX as u32)
        && holds(layout::ID, queue.id() as u32)
}

fn release(process: &Process, queue: &Queue) {
    queue.live_address.store(0, Release);
    queue.cells.release(process);
    queue.address.store(0, Relaxed);
}
