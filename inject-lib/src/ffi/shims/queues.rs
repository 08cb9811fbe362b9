//! Queues and their write indices.

use std::sync::atomic::Ordering::Relaxed;

use super::hooks::{Hooks, forward};
use crate::ffi::atomics::word_at;
use crate::ffi::rocr::{Alive, QueueDestruction, QueueHandle, SUCCESS};

pub unsafe extern "C-unwind" fn create<H: Hooks, const ID: u16>(
    agent: u64,
    slots: u64,
    kind: u64,
    callback: u64,
    data: u64,
    private_bytes: u64,
    group_bytes: u64,
    result: u64,
) -> u64 {
    let arguments = [
        agent,
        slots,
        kind,
        callback,
        data,
        private_bytes,
        group_bytes,
        result,
    ];
    // SAFETY: a shim's contract. On success the runtime has written a new queue's address.
    unsafe {
        let status = forward::<ID, _>(arguments);
        if status as u32 == SUCCESS {
            H::queue_created(named(word_at(result).load(Relaxed)), agent);
        }
        status
    }
}

pub unsafe extern "C-unwind" fn destroy<H: Hooks, const ID: u16>(queue: u64) -> u64 {
    // SAFETY: a shim's contract.
    H::destroy_queue(unsafe { QueueDestruction::requested(Alive::assume(), queue) })
}

/// When the application's own profiler stops, ours carries on.
pub unsafe extern "C-unwind" fn set_profiling<H: Hooks, const ID: u16>(queue: u64, on: u64) -> u64 {
    let on = if H::needs_profiling(queue) { 1 } else { on };
    // SAFETY: a shim's contract, and either value is valid.
    unsafe { forward::<ID, _>([queue, on]) }
}

#[inline(always)]
pub unsafe extern "C-unwind" fn add_write_index<H: Hooks, const ID: u16>(
    queue: u64,
    slots: u64,
) -> u64 {
    // SAFETY: a shim's contract.
    unsafe { H::add_write_index(named(queue), slots, || forward::<ID, _>([queue, slots])) }
}

pub unsafe extern "C-unwind" fn swap_write_index<H: Hooks, const ID: u16>(
    queue: u64,
    old: u64,
    new: u64,
) -> u64 {
    // SAFETY: a shim's contract.
    unsafe {
        H::swap_write_index(named(queue), old, new, || {
            forward::<ID, _>([queue, old, new])
        })
    }
}

pub unsafe extern "C-unwind" fn store_write_index<H: Hooks, const ID: u16>(
    queue: u64,
    index: u64,
) -> u64 {
    // SAFETY: a shim's contract.
    unsafe {
        H::before_storing_write_index(named(queue), index);
        forward::<ID, _>([queue, index])
    }
}

/// # Safety
/// The call that this thread is in must have named the queue.
#[inline(always)]
unsafe fn named<'a>(queue: u64) -> QueueHandle<'a> {
    // SAFETY: the caller's promise.
    unsafe { QueueHandle::named(Alive::assume(), queue) }
}
