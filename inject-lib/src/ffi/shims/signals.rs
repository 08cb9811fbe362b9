//! Signals, and the doorbells that pass for them.

use tracer_common::catalogue::FunctionId;

use super::hooks::{Hooks, forward};
use crate::ffi::rocr::slots::CoreFunction;
use crate::ffi::rocr::{self, Alive, SignalHandle};

#[inline(always)]
pub unsafe extern "C-unwind" fn store<H: Hooks, const ID: u16>(signal: u64, value: u64) -> u64 {
    let function = const { CoreFunction::new(FunctionId(ID)) };
    // SAFETY: a shim's contract.
    unsafe {
        if H::ring_quickly(
            function,
            SignalHandle::named(Alive::assume(), signal),
            value,
        ) {
            return forward::<ID, _>([signal, value]);
        }
        store_in_full::<H, ID>(signal, value)
    }
}

/// Apart, so that the usual launch has none of its frame on the stack.
#[inline(never)]
unsafe fn store_in_full<H: Hooks, const ID: u16>(signal: u64, value: u64) -> u64 {
    let function = const { CoreFunction::new(FunctionId(ID)) };
    // SAFETY: a shim's contract.
    unsafe {
        let handle = SignalHandle::named(Alive::assume(), signal);
        H::store_signal(function, handle, value, || {
            forward::<ID, _>([signal, value])
        })
    }
}

pub unsafe extern "C-unwind" fn adjust<H: Hooks, const ID: u16>(signal: u64, amount: u64) -> u64 {
    // SAFETY: a shim's contract.
    unsafe {
        H::before_adjusting_signal(Alive::assume(), signal);
        forward::<ID, _>([signal, amount])
    }
}

pub unsafe extern "C-unwind" fn change<H: Hooks, const ID: u16>(
    signal: u64,
    first: u64,
    second: u64,
) -> u64 {
    // SAFETY: a shim's contract.
    unsafe {
        H::before_changing_signal(Alive::assume(), signal);
        forward::<ID, _>([signal, first, second])
    }
}

pub unsafe extern "C-unwind" fn destroy<H: Hooks, const ID: u16>(signal: u64) -> u64 {
    // SAFETY: a shim's contract.
    unsafe {
        H::before_destroying_signal(Alive::assume(), signal);
        rocr::before_signal_destruction(signal);
        forward::<ID, _>([signal])
    }
}

pub unsafe extern "C-unwind" fn load<H: Hooks, const ID: u16>(signal: u64) -> u64 {
    // SAFETY: a shim's contract.
    unsafe {
        let value = forward::<ID, _>([signal]);
        H::signal_loaded(Alive::assume(), signal, value as i64);
        value
    }
}

pub unsafe extern "C-unwind" fn wait<H: Hooks, const ID: u16>(
    signal: u64,
    condition: u64,
    compared: u64,
    timeout: u64,
    hint: u64,
) -> u64 {
    // SAFETY: a shim's contract.
    unsafe {
        let value = forward::<ID, _>([signal, condition, compared, timeout, hint]);
        H::signal_awaited(Alive::assume(), signal);
        value
    }
}
