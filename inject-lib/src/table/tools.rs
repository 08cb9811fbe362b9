//! Whether another tool can see the application's packets.
//!
//! A lent signal has no ROCr object behind it, so a tool that passed one to the runtime would crash
//! the process, as rocprofiler-sdk does. Its wrappers are in place long before it profiles, so it is
//! enough that a tool could look.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tracer_common::catalogue::{COUNT, FunctionId};

use super::{OURS, Tables, next, outermost};
use crate::loaded::{self, Object};

/// The functions through which a tool learns of queues and their packets.
const REVEALING: [FunctionId; 13] = [
    id!(hsa_queue_create),
    id!(hsa_signal_store_relaxed),
    id!(hsa_signal_store_screlease),
    id!(hsa_queue_add_write_index_relaxed),
    id!(hsa_queue_add_write_index_scacquire),
    id!(hsa_queue_add_write_index_screlease),
    id!(hsa_queue_add_write_index_scacq_screl),
    id!(hsa_queue_cas_write_index_relaxed),
    id!(hsa_queue_cas_write_index_scacquire),
    id!(hsa_queue_cas_write_index_screlease),
    id!(hsa_queue_cas_write_index_scacq_screl),
    id!(hsa_queue_store_write_index_relaxed),
    id!(hsa_queue_store_write_index_screlease),
];

static IS_PRESENT: AtomicBool = AtomicBool::new(false);
/// For each of those, what its slot may hold with no tool in front of us.
static HARMLESS: [AtomicU64; COUNT] = [const { AtomicU64::new(0) }; _];

/// Once the hooks are in place: looks for tools that came before us.
pub(super) fn survey(tables: &Tables) {
    for index in REVEALING.map(|function| usize::from(function.0)) {
        HARMLESS[index].store(OURS[index].load(Relaxed), Relaxed);
    }
    let mut wrappers = REVEALING.iter().map(|&it| next(it) as u64);
    let is_wrapped = wrappers.any(|it| it != 0 && !tables.owns(it) && !is_roctracer_alone(it));
    IS_PRESENT.store(is_wrapped || loaded::any(sees_packets_anyway), Relaxed);
}

/// roctracer, which older PyTorch loads, wraps every function and looks at no packet. Its
/// wrappers would hide those of another tool, though.
fn is_roctracer_alone(wrapper: u64) -> bool {
    let is_roctracer = |object: &Object| object.is_named("libroctracer64");
    let is_another_tool = |object: &Object| {
        let is_ours = object.contains(survey as *const () as u64);
        !is_ours && !is_roctracer(object) && object.symbol(c"OnLoad").is_some()
    };
    loaded::any(|object| object.contains(wrapper) && is_roctracer(object))
        && !loaded::any(is_another_tool)
}

/// The SDK may wrap the table at any time, and a preloaded library needs no table.
fn sees_packets_anyway(object: &Object) -> bool {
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
        match outermost(function) {
            it if is_roctracer_alone(it) => HARMLESS[usize::from(function.0)].store(it, Relaxed),
            _ => IS_PRESENT.store(true, Relaxed),
        }
    }
}

/// Whether a tool has wrapped our hook on this function, which must be one of [`REVEALING`].
#[inline(always)]
pub fn is_in_front(function: FunctionId) -> bool {
    outermost(function) != HARMLESS[usize::from(function.0)].load(Relaxed)
}

#[inline]
pub fn are_present() -> bool {
    IS_PRESENT.load(Relaxed)
}
