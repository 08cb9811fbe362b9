//! Destroying a queue of the application's, at once or on the collector's thread.
//!
//! HIP may destroy a queue on the thread that runs ROCr's signal handlers. A queue's destructor
//! waits for that very thread, so the process would hang. HIP before mid 2026 does this when a
//! handler outlives a stream with a CU mask, and its profiling makes handlers last longer.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::call::{SUCCESS, call, hsa, id};
use super::connection::Connection;
use super::life::Alive;
use super::runtime::Rocr;
use super::tracker;
use crate::ffi::linux::{holds, thread_id};

/// In the first 32 bits of a queue. Such a queue is only released, which waits for nothing.
const TYPE_COOPERATIVE: u32 = 2;

static HANDLER_THREAD: AtomicU32 = AtomicU32::new(0);

/// Learns which thread runs the signal handlers, by having ROCr call us on it.
pub fn find_handler_thread(_: &Rocr) {
    extern "C" fn note(_: u64) {
        HANDLER_THREAD.store(thread_id(), Relaxed);
    }
    // SAFETY: the function fits, and is never unloaded.
    unsafe { hsa!(hsa_amd_async_function(note as *const (), 0)) };
}

/// The application's call of `hsa_queue_destroy`, which has yet to be carried out.
pub struct QueueDestruction<'a> {
    address: u64,
    is_deferred: bool,
    pub alive: Alive<'a>,
}

impl<'a> QueueDestruction<'a> {
    /// # Safety
    /// The application must have asked for this, once.
    pub unsafe fn requested(alive: Alive<'a>, address: u64) -> Self {
        Self {
            address,
            is_deferred: false,
            alive,
        }
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// Leaves it to the collector if it would hang this thread, and says whether it did.
    pub fn defer_if_it_would_hang(&mut self) -> bool {
        let defer = |rocr: &Rocr| rocr.deferred_queues.borrow_mut().push(self.address);
        self.is_deferred = self.is_deferred
            || (thread_id() == HANDLER_THREAD.load(Relaxed)
                && holds(self.address, TYPE_COOPERATIVE) == Some(false)
                && self.alive.locked(defer).is_some());
        self.is_deferred
    }

    /// Gives the result for the application. Our lock must not be held, as the handlers' thread may
    /// be waiting for it.
    pub fn carry_out(self) -> u64 {
        if self.is_deferred {
            return SUCCESS.into();
        }
        tracker::release_at(self.address);
        // SAFETY: the application has asked for this.
        unsafe { call(id!(hsa_queue_destroy), [self.address]) }
    }
}

impl Connection {
    /// Whether or not hsatop is attached.
    pub fn has_deferred_queues(&self) -> bool {
        self.runtime_with_deferred_queues().is_some()
    }

    pub fn take_deferred_queues<'a>(&self, alive: Alive<'a>) -> Vec<QueueDestruction<'a>> {
        let rocr = self.runtime_with_deferred_queues();
        let addresses = rocr.map_or_else(Vec::new, |rocr| rocr.deferred_queues.take());
        // SAFETY: each was asked for in the runtime's present life, and is taken only once.
        let requested = |address| unsafe { QueueDestruction::requested(alive, address) };
        addresses.into_iter().map(requested).collect()
    }
}
