//! Queues and their write indices.

use std::sync::atomic::Ordering::Relaxed;

use super::{forward, while_timing};
use crate::hsa::SUCCESS;
use crate::queue::{self, Queue};
use crate::{counters, process, sys, timing};

pub extern "C-unwind" fn create<const ID: u16>(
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
    let status = forward::<ID, _>(arguments);
    if status as u32 == SUCCESS {
        // SAFETY: the runtime has just written the queue's address there.
        let address = unsafe { sys::word(result) }.load(Relaxed);
        while_timing(|process| queue::created(process, address, agent));
    }
    status
}

pub extern "C-unwind" fn destroy<const ID: u16>(address: u64) -> u64 {
    if while_timing(|process| queue::defer_destruction(process, address)) == Some(true) {
        return SUCCESS.into();
    }
    let entry = while_timing(|process| queue::destroying(process, address)).flatten();
    let status = forward::<ID, _>([address]);
    if let Some((queue, serial)) = entry {
        while_timing(|process| queue::destroyed(process, queue, serial));
    }
    status
}

/// When the application's own profiler stops, ours carries on.
pub extern "C-unwind" fn set_profiling<const ID: u16>(address: u64, enable: u64) -> u64 {
    let ours = while_timing(|process| {
        let queue = process.queues.live_at(address)?;

        (!queue.is_foreign()).then_some(1)
    });
    forward::<ID, _>([address, ours.flatten().unwrap_or(enable)])
}

#[inline(always)]
pub extern "C-unwind" fn add_write_index<const ID: u16>(address: u64, slots: u64) -> u64 {
    let queue = before_reserving(address, slots);
    let first = forward::<ID, _>([address, slots]);
    if let Some(queue) = queue {
        timing::reserved(queue, first..first.wrapping_add(slots));
    }
    first
}

#[inline(always)]
fn before_reserving(address: u64, slots: u64) -> Option<&'static Queue> {
    let queue = timing::last_queue(address);
    let queue = queue.filter(|_| process::timing().is_some() && !counters::are_on());
    queue.or_else(|| before_reserving_in_full(address, slots))
}

#[inline(never)]
fn before_reserving_in_full(address: u64, slots: u64) -> Option<&'static Queue> {
    while_timing(|process| {
        queue::named(process, address).inspect(|it| counters::before_reserve(process, it, slots))
    })?
}

/// A packet of the counters' that is put ahead of this makes it fail once, as another thread's
/// would. The newest HIP reserves in no other way.
pub extern "C-unwind" fn swap_write_index<const ID: u16>(address: u64, old: u64, new: u64) -> u64 {
    let queue = before_reserving(address, new.wrapping_sub(old));
    let found = forward::<ID, _>([address, old, new]);
    if let Some(queue) = queue.filter(|_| found == old) {
        timing::reserved(queue, old..new);
    }
    found
}

pub extern "C-unwind" fn store_write_index<const ID: u16>(address: u64, index: u64) -> u64 {
    while_timing(|process| {
        let queue = queue::named(process, address)?;
        queue.note_index_stored();
        timing::reserved(queue, queue.write_index()..index);
        Some(())
    });
    forward::<ID, _>([address, index])
}
