//! A queue of our own, for sampling a whole GPU.
//!
//! Another tool may wrap it, keep its write index or touch its signals. So unlike the rest of the
//! counters, this uses only the runtime's calls and a signal that the runtime has made.

use super::agent::KeptAgent;
use super::call::{SUCCESS, call, hsa, id};
use super::life::{Alive, Life};
use super::queue::QueueRef;

/// Dropping it leaks it. Once its runtime has ended, its methods do nothing.
pub struct OwnQueue {
    address: u64,
    signal: u64,
    life: Life,
}

impl OwnQueue {
    pub fn create(alive: Alive, agent: KeptAgent) -> Option<Self> {
        const SLOTS: u32 = 64;
        const MULTIPLE_PRODUCERS: u32 = 0;
        const HIGH_PRIORITY: u32 = 2;
        /// Without a callback, the runtime aborts the process on a queue's error.
        extern "C" fn ignore(_status: u32, _queue: u64, _data: u64) {}
        let (life, agent) = (agent.life, agent.handle(alive)?);
        let (mut address, mut signal) = (0_u64, 0_u64);
        // SAFETY: the arguments are as `hsa.h` declares them, and each handle is used only if made.
        unsafe {
            (hsa!(hsa_signal_create(0, 0, 0, &raw mut signal)) == SUCCESS).then_some(())?;
            let status = hsa!(hsa_queue_create(
                agent,
                SLOTS,
                MULTIPLE_PRODUCERS,
                ignore as *const (),
                0,
                0,
                0,
                &raw mut address
            ));
            if status != SUCCESS {
                hsa!(hsa_signal_destroy(signal));
                return None;
            }
            hsa!(hsa_amd_queue_set_priority(address, HIGH_PRIORITY));
        }
        Some(Self {
            address,
            signal,
            life,
        })
    }

    /// Gives the signal's handle, for one packet at a time.
    pub fn arm_signal(&self, alive: Alive) -> u64 {
        if self.life.is_current(alive) {
            // SAFETY: the signal lives as long as the queue.
            unsafe { hsa!(hsa_signal_store_relaxed(self.signal, 1)) };
        }
        self.signal
    }

    pub fn has_signalled(&self, alive: Alive) -> bool {
        // SAFETY: the signal lives as long as the queue.
        self.life.is_current(alive)
            && unsafe { call(id!(hsa_signal_load_scacquire), [self.signal]) == 0 }
    }

    /// The queue, and the first of `count` slots that are now the caller's to write.
    pub fn reserve<'a>(&'a self, alive: Alive<'a>, count: u64) -> Option<(QueueRef<'a>, u64)> {
        self.life.is_current(alive).then_some(())?;
        let add = id!(hsa_queue_add_write_index_screlease);
        // SAFETY: the queue exists until `destroy` consumes it.
        unsafe {
            let (queue, _) = QueueRef::read(alive, self.address)?;
            Some((queue, call(add, [self.address, count])))
        }
    }

    /// The driver takes the queue off the GPU before this returns.
    pub fn destroy(self, alive: Alive) {
        if self.life.is_current(alive) {
            // SAFETY: both are ours alone.
            unsafe {
                hsa!(hsa_queue_destroy(self.address));
                hsa!(hsa_signal_destroy(self.signal));
            }
        }
    }
}
