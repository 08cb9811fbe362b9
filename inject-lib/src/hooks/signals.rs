//! Signals, and the doorbells that pass for them.

use std::sync::atomic::Ordering::Relaxed;

use tracer_common::catalogue::FunctionId;
use tracer_common::hsa::signal::{KIND, QUEUE, is_doorbell};

use super::{forward, while_timing};
use crate::table::tools;
use crate::timing::{self, Batch, Doorbell, Occasion};
use crate::{counters, process, queue, sys};

#[inline(always)]
pub extern "C-unwind" fn store<const ID: u16>(signal: u64, value: u64) -> u64 {
    if let Some(process) = process::timing()
        && let Some(address) = doorbell_queue(signal)
        && let Some(queue) = timing::last_queue(address)
        && !tools::is_in_front(FunctionId(ID))
        && timing::time_lone_dispatch(process, queue, value)
    {
        return forward::<ID, _>([signal, value]);
    }
    store_in_full::<ID>(signal, value)
}

#[inline(always)]
fn doorbell_queue(signal: u64) -> Option<u64> {
    // SAFETY: the runtime is about to read this signal too.
    let field = |offset| unsafe { sys::word(signal + offset as u64) }.load(Relaxed);
    (signal != 0 && is_doorbell(field(KIND) as i64)).then(|| field(QUEUE))
}

#[inline(never)]
fn store_in_full<const ID: u16>(signal: u64, index: u64) -> u64 {
    let mut batch = Batch::default();
    let rung = while_timing(|process| {
        let queue = match doorbell_queue(signal) {
            Some(address) => queue::named(process, address)?,
            None => process.queues.intercepted_at(signal).or_else(|| {
                timing::settle(process, signal, Occasion::Changed);
                None
            })?,
        };
        let is_relayed = tools::is_in_front(FunctionId(ID));
        if is_relayed && queue.may_write() {
            process.with_runtime(|runtime| queue::choose_methods(process, runtime, None));
        }
        timing::before_doorbell(process, queue, Doorbell { index, is_relayed }, &mut batch);
        Some(queue)
    });
    let result = forward::<ID, _>([signal, index]);
    if let Some(Some(queue)) = rung
        && batch.end != batch.first
        && (queue.behind().is_some() || counters::are_on())
    {
        while_timing(|process| {
            if let Some(behind) = queue.behind() {
                timing::confirm(process, behind);
            }
            counters::after_doorbell(process, queue, &batch);
        });
    }
    result
}

/// Most signals that an application touches are not borrowed.
#[inline(always)]
fn settle(signal: u64, occasion: Occasion) {
    if process::timing().is_some_and(|process| process.borrowed.has(signal)) {
        while_timing(|process| timing::settle(process, signal, occasion));
    }
}

/// An addition or a subtraction, by which a tool may hold a kernel's signal for a while.
pub extern "C-unwind" fn adjust<const ID: u16>(signal: u64, amount: u64) -> u64 {
    let occasion = match tools::are_present() {
        true => Occasion::Seen,
        false => Occasion::Changed,
    };
    settle(signal, occasion);
    forward::<ID, _>([signal, amount])
}

/// Any other operation that writes the value.
pub extern "C-unwind" fn change<const ID: u16>(signal: u64, first: u64, second: u64) -> u64 {
    settle(signal, Occasion::Changed);
    forward::<ID, _>([signal, first, second])
}

pub extern "C-unwind" fn destroy<const ID: u16>(signal: u64) -> u64 {
    while_timing(|process| timing::settle(process, signal, Occasion::Destroyed));
    forward::<ID, _>([signal])
}

/// HIP loads first, and does not wait for what is done.
pub extern "C-unwind" fn load<const ID: u16>(signal: u64) -> u64 {
    let value = forward::<ID, _>([signal]);
    if value as i64 <= 0 {
        settle(signal, Occasion::Seen);
    }
    value
}

pub extern "C-unwind" fn wait<const ID: u16>(
    signal: u64,
    condition: u64,
    compared: u64,
    timeout: u64,
    hint: u64,
) -> u64 {
    let value = forward::<ID, _>([signal, condition, compared, timeout, hint]);
    settle(signal, Occasion::Seen);
    if counters::are_on() {
        while_timing(counters::after_wait);
    }
    value
}
