//! Whether another tool can see the application's packets.
//!
//! A lent signal has no ROCr object behind it, so a tool that passed one to the runtime would crash
//! the process, as rocprofiler-sdk does. Its wrappers are in place long before it profiles, so it
//! is enough that a tool could look.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tracer_common::catalogue::COUNT;
use tracer_common::shared::START_SYMBOL;

use crate::ffi::loaded::{self, LoadedObject};
use crate::ffi::rocr::slots::CoreFunction;
use crate::ffi::rocr::{Rocr, id};

/// The functions through which a tool learns of queues and their packets.
const REVEALING: [CoreFunction; 13] = [
    CoreFunction::new(id!(hsa_queue_create)),
    CoreFunction::new(id!(hsa_signal_store_relaxed)),
    CoreFunction::new(id!(hsa_signal_store_screlease)),
    CoreFunction::new(id!(hsa_queue_add_write_index_relaxed)),
    CoreFunction::new(id!(hsa_queue_add_write_index_scacquire)),
    CoreFunction::new(id!(hsa_queue_add_write_index_screlease)),
    CoreFunction::new(id!(hsa_queue_add_write_index_scacq_screl)),
    CoreFunction::new(id!(hsa_queue_cas_write_index_relaxed)),
    CoreFunction::new(id!(hsa_queue_cas_write_index_scacquire)),
    CoreFunction::new(id!(hsa_queue_cas_write_index_screlease)),
    CoreFunction::new(id!(hsa_queue_cas_write_index_scacq_screl)),
    CoreFunction::new(id!(hsa_queue_store_write_index_relaxed)),
    CoreFunction::new(id!(hsa_queue_store_write_index_screlease)),
];

static IS_PRESENT: AtomicBool = AtomicBool::new(false);
/// For each of those, what its slot may hold with no tool in front of us.
static HARMLESS: [AtomicU64; COUNT] = [const { AtomicU64::new(0) }; _];

/// Once the hooks are in place: looks for tools that came before us.
pub fn survey(rocr: &Rocr) {
    for function in REVEALING {
        HARMLESS[function.index()].store(function.ours(), Relaxed);
    }
    let (mut wrappers, tables) = (REVEALING.iter().map(|it| it.next()), &rocr.tables);
    // The hook of another hsatop's library stays in a slot if a tool wrapped it for a while.
    let is_blind = |object: &LoadedObject| is_roctracer(object) || is_hsatops(object);
    let is_wrapped = wrappers.any(|it| it != 0 && !tables.owns(it) && !is_harmless(it, is_blind));
    IS_PRESENT.store(is_wrapped || loaded::any(sees_packets_anyway), Relaxed);
}

/// roctracer, which older PyTorch loads, wraps every function and looks at no packet.
fn is_roctracer(object: &LoadedObject) -> bool {
    object.is_named("libroctracer64")
}

/// This library, or that of another version, which hsatop keeps dormant while it is attached.
fn is_hsatops(object: &LoadedObject) -> bool {
    object.symbol(START_SYMBOL).is_some()
}

/// Whether the wrapper is in a library that `is_blind` to packets, and there is no other tool whose
/// own wrapper it could hide.
fn is_harmless(wrapper: u64, is_blind: impl Fn(&LoadedObject) -> bool) -> bool {
    let is_another_tool = |object: &LoadedObject| {
        !is_hsatops(object) && !is_roctracer(object) && object.symbol(c"OnLoad").is_some()
    };
    loaded::any(|object| object.contains(wrapper) && is_blind(object))
        && !loaded::any(is_another_tool)
}

/// The SDK may wrap the table at any time, and a preloaded library needs no table.
fn sees_packets_anyway(object: &LoadedObject) -> bool {
    let interposes = [c"hsa_signal_store_relaxed", c"hsa_signal_store_screlease"]
        .iter()
        .any(|name| object.symbol(name).is_some());
    object.is_named("librocprofiler-sdk.")
        || (interposes && object.symbol(c"_amdgpu_r_debug").is_none())
}

/// Looks for tools that have come since.
pub fn look_again() {
    let mut wrapped = REVEALING.into_iter().filter(|&it| is_in_front(it));
    while !are_present()
        && let Some(function) = wrapped.next()
    {
        match function.outermost() {
            it if is_harmless(it, is_roctracer) => HARMLESS[function.index()].store(it, Relaxed),
            _ => IS_PRESENT.store(true, Relaxed),
        }
    }
}

/// Whether a tool has wrapped our hook on this function, which must be one of [`REVEALING`].
#[inline(always)]
pub fn is_in_front(function: CoreFunction) -> bool {
    function.outermost() != HARMLESS[function.index()].load(Relaxed)
}

#[inline]
pub fn are_present() -> bool {
    IS_PRESENT.load(Relaxed)
}
