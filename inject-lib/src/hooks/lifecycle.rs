//! The runtime and its executables.

use super::forward;
use crate::hsa::SUCCESS;
use crate::process::Process;
use crate::runtime::Runtime;
use crate::{code_objects, names, process, session};

pub extern "C-unwind" fn init<const ID: u16>() -> u64 {
    let status = forward::<ID, _>([]);
    if let Some(process) = process::active().filter(|_| status as u32 == SUCCESS) {
        session::runtime_initialised(process);
    }
    status
}

pub extern "C-unwind" fn shut_down<const ID: u16>() -> u64 {
    match process::resident() {
        Some(process) => session::shut_down(process).into(),
        None => forward::<ID, _>([]),
    }
}

/// ROCr ends a listing by unlocking each executable that it has by then. One made meanwhile was
/// never locked, so its count of readers would wrap, and its first load would wait for good.
pub extern "C-unwind" fn create_executable<const ID: u16>(
    profile: u64,
    mode: u64,
    options: u64,
    result: u64,
) -> u64 {
    after_listing(|_, _| ());
    forward::<ID, _>([profile, mode, options, result])
}

pub extern "C-unwind" fn freeze<const ID: u16>(executable: u64, options: u64) -> u64 {
    let status = forward::<ID, _>([executable, options]);
    if status as u32 == SUCCESS {
        after_listing(|process, runtime| {
            names::executable_frozen(process, runtime);
            code_objects::loaded(process, runtime, executable);
        });
    }
    status
}

pub extern "C-unwind" fn destroy_executable<const ID: u16>(executable: u64) -> u64 {
    after_listing(|process, runtime| {
        names::executable_ending(process, runtime, executable);
        code_objects::unloading(process, runtime, executable);
    });
    forward::<ID, _>([executable])
}

/// An attach walks every executable under our lock before timing begins. One that the runtime
/// deleted meanwhile would be read after it was freed, so this waits for the lock even then.
fn after_listing(work: impl FnOnce(&Process, &mut Runtime)) {
    if let Some(process) = process::active() {
        process.with_runtime(|runtime| work(process, runtime));
    }
}
