//! Signals, and the doorbells that pass for them.

use std::sync::atomic::Ordering::Relaxed;

use tracer_common::hsa::signal::{KIND, QUEUE, is_doorbell};

use super::{forward, while_timing};
use crate::timing::{self, Batch, Occasion};
use crate::{counters, process, queue, sys};

#[inline(always)]
pub extern "C-unwind" fn store<const ID: u16>(signal: u64, value: u64) -> u64 {
    if let Some(process) = process::timing()
        && let Some(address) = doorbell_queue(signal)
        && let Some(queue) = timing::last_queue(address)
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
fn store_in_full<const ID: u16>(signal: u64, value: u64) -> u64 {
    let mut batch = Batch::default();
    let rung = while_timing(|process| {
        let Some(address) = doorbell_queue(signal) else {
            timing::settle(process, signal, Occasion::Changed);
            return None;
        };
        let queue = queue::named(process, address)?;
        timing::before_doorbell(process, queue, value, &mut batch);
        Some(queue)
    });
    let result = forward::<ID, _>([signal, value]);
    if let Some(Some(queue)) = rung
        && batch.end != batch.first
    {
        while_timing(|process| counters::after_doorbell(process, queue, &batch));
    }
    result
}

/// Any other operation that writes the value.
pub extern "C-unwind" fn change<const ID: u16>(signal: u64, first: u64, second: u64) -> u64 {
    while_timing(|process| timing::settle(process, signal, Occasion::Changed));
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
        while_timing(|process| timing::settle(process, signal, Occasion::Seen));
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
    while_timing(|process| {
        timing::settle(process, signal, Occasion::Seen);
        counters::after_wait(process);
    });
    value
}
