//! Queues that HIP destroys on the thread that runs ROCr's signal handlers.
//!
//! A queue's destructor waits for that very thread, so the process would hang. HIP before mid 2026
//! does this when a handler outlives a stream with a CU mask, and its profiling makes handlers last
//! longer. The collector destroys such a queue instead.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::{destroyed, destroying};
use crate::process::Process;
use crate::{sys, thread};

/// In the first 32 bits of a queue. Such a queue is only released, which waits for nothing.
const TYPE_COOPERATIVE: u32 = 2;

static HANDLER_THREAD: AtomicU32 = AtomicU32::new(0);

/// Has ROCr call us on that thread.
pub fn find_handler_thread() {
    extern "C" fn note(_: u64) {
        HANDLER_THREAD.store(thread::id(), Relaxed);
    }
    // SAFETY: the function fits, and is never unloaded.
    unsafe { hsa!(hsa_amd_async_function(note as *const (), 0)) };
}

/// True if the queue is left for the collector.
pub fn defer_destruction(process: &Process, address: u64) -> bool {
    thread::id() == HANDLER_THREAD.load(Relaxed)
        && sys::holds(address, TYPE_COOPERATIVE) == Some(false)
        && (process.with_runtime(|runtime| runtime.deferred_queues.push(address))).is_some()
}

/// Without our lock, for which the handlers' thread may be waiting.
///
/// # Safety
/// The queue must have been deferred by the runtime that is running, and that must be kept open.
pub unsafe fn destroy_deferred(process: &Process, address: u64) {
    let entry = destroying(process, address);
    // SAFETY: the application has asked for this.
    unsafe { hsa!(hsa_queue_destroy(address)) };
    if let Some((queue, serial)) = entry {
        destroyed(process, queue, serial);
    }
}
