//! Which function has which shim.

use tracer_common::catalogue::FunctionId;

use super::hooks::Hooks;
use super::{copies, lifecycle, queues, signals};
use crate::ffi::rocr::id;

macro_rules! hooks {
    ($($module:ident::$hook:ident: $($name:ident)*;)*) => {
        /// Our hook for a function, if it has one.
        pub const fn hook_of<H: Hooks>(function: FunctionId) -> Option<*const ()> {
            $($(if function.0 == id!($name).0 {
                return Some($module::$hook::<H, { id!($name).0 }> as *const ());
            })*)*
            None
        }
    };
}

/// The hooks that every launch passes. Each takes exactly its function's two arguments, so it may
/// be called directly.
pub const fn launch_hook_of<H: Hooks>(function: FunctionId) -> Option<*const ()> {
    const LAUNCH: [FunctionId; 6] = [
        id!(hsa_queue_add_write_index_relaxed),
        id!(hsa_queue_add_write_index_scacquire),
        id!(hsa_queue_add_write_index_screlease),
        id!(hsa_queue_add_write_index_scacq_screl),
        id!(hsa_signal_store_relaxed),
        id!(hsa_signal_store_screlease),
    ];
    let mut rest = LAUNCH.as_slice();
    while let [first, others @ ..] = rest {
        if first.0 == function.0 {
            return hook_of::<H>(function);
        }
        rest = others;
    }
    None
}

hooks! {
    lifecycle::init: hsa_init;
    lifecycle::shut_down: hsa_shut_down;
    lifecycle::create_executable: hsa_executable_create hsa_executable_create_alt;
    lifecycle::freeze: hsa_executable_freeze;
    lifecycle::destroy_executable: hsa_executable_destroy;

    queues::create: hsa_queue_create;
    queues::destroy: hsa_queue_destroy;
    queues::set_profiling: hsa_amd_profiling_set_profiler_enabled;
    queues::add_write_index:
        hsa_queue_add_write_index_relaxed hsa_queue_add_write_index_scacquire
        hsa_queue_add_write_index_screlease hsa_queue_add_write_index_scacq_screl;
    queues::swap_write_index:
        hsa_queue_cas_write_index_relaxed hsa_queue_cas_write_index_scacquire
        hsa_queue_cas_write_index_screlease hsa_queue_cas_write_index_scacq_screl;
    queues::store_write_index:
        hsa_queue_store_write_index_relaxed hsa_queue_store_write_index_screlease;

    signals::store: hsa_signal_store_relaxed hsa_signal_store_screlease;
    signals::load: hsa_signal_load_relaxed hsa_signal_load_scacquire;
    signals::wait: hsa_signal_wait_relaxed hsa_signal_wait_scacquire;
    signals::destroy: hsa_signal_destroy;
    signals::adjust:
        hsa_signal_add_relaxed hsa_signal_add_scacquire
        hsa_signal_add_screlease hsa_signal_add_scacq_screl
        hsa_signal_subtract_relaxed hsa_signal_subtract_scacquire
        hsa_signal_subtract_screlease hsa_signal_subtract_scacq_screl;
    signals::change:
        hsa_signal_silent_store_relaxed hsa_signal_silent_store_screlease
        hsa_signal_and_relaxed hsa_signal_and_scacquire
        hsa_signal_and_screlease hsa_signal_and_scacq_screl
        hsa_signal_or_relaxed hsa_signal_or_scacquire
        hsa_signal_or_screlease hsa_signal_or_scacq_screl
        hsa_signal_xor_relaxed hsa_signal_xor_scacquire
        hsa_signal_xor_screlease hsa_signal_xor_scacq_screl
        hsa_signal_exchange_relaxed hsa_signal_exchange_scacquire
        hsa_signal_exchange_screlease hsa_signal_exchange_scacq_screl
        hsa_signal_cas_relaxed hsa_signal_cas_scacquire
        hsa_signal_cas_screlease hsa_signal_cas_scacq_screl;

    copies::copy: hsa_amd_memory_async_copy hsa_amd_memory_async_copy_on_engine;
    copies::copy_rectangle: hsa_amd_memory_async_copy_rect;
    copies::batch_copy: hsa_amd_memory_async_batch_copy;
    copies::set_profiling: hsa_amd_profiling_async_copy_enable;
}
