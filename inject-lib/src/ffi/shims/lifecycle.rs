//! The runtime and its executables.

use super::hooks::{Hooks, forward};
use crate::ffi::rocr::{self, Alive, Executable, Rocr, SUCCESS};

pub unsafe extern "C-unwind" fn init<H: Hooks, const ID: u16>() -> u64 {
    // SAFETY: a shim's contract.
    let status = unsafe { forward::<ID, _>([]) };
    if status as u32 == SUCCESS {
        // SAFETY: the caller has a reference on the runtime now.
        H::runtime_initialised(unsafe { Alive::assume() });
    }
    status
}

pub unsafe extern "C-unwind" fn shut_down<H: Hooks, const ID: u16>() -> u64 {
    // SAFETY: the application has asked for this.
    unsafe { rocr::shut_down(H::runtime_may_end, H::runtime_ended) }.into()
}

/// ROCr ends a listing by unlocking each executable that it has by then. One made meanwhile was
/// never locked, so its count of readers would wrap, and its first load would wait for good.
pub unsafe extern "C-unwind" fn create_executable<H: Hooks, const ID: u16>(
    profile: u64,
    mode: u64,
    options: u64,
    result: u64,
) -> u64 {
    // SAFETY: a shim's contract.
    unsafe {
        after_listing::<H>(Alive::assume(), |_| ());
        forward::<ID, _>([profile, mode, options, result])
    }
}

pub unsafe extern "C-unwind" fn freeze<H: Hooks, const ID: u16>(handle: u64, options: u64) -> u64 {
    // SAFETY: a shim's contract. An executable that could be frozen exists.
    unsafe {
        let status = forward::<ID, _>([handle, options]);
        if status as u32 == SUCCESS {
            let executable = Executable::from_handle(handle);
            after_listing::<H>(Alive::assume(), |rocr| {
                H::executable_frozen(rocr, executable)
            });
        }
        status
    }
}

pub unsafe extern "C-unwind" fn destroy_executable<H: Hooks, const ID: u16>(handle: u64) -> u64 {
    let forget = |rocr: &Rocr| H::executable_ending(rocr, handle, &rocr.loader.forget(handle));
    // SAFETY: a shim's contract.
    unsafe {
        after_listing::<H>(Alive::assume(), forget);
        forward::<ID, _>([handle])
    }
}

/// An attach lists every executable under our lock before timing begins. One that the runtime
/// deleted meanwhile would be read after it was freed, so this waits for the lock even then.
fn after_listing<H: Hooks>(alive: Alive, work: impl FnOnce(&Rocr)) {
    if H::is_attached() {
        alive.locked(work);
    }
}
