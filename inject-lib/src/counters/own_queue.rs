//! A queue of our own, for sampling a whole GPU.
//!
//! Another tool may wrap it, keep its write index or touch its signals. So unlike the rest of the
//! counters, this uses only the runtime's calls and a signal that the runtime has made.

#![expect(unsafe_code, reason = "calls the runtime")]

use super::ring::{Entry, Ring};
use crate::hsa::{SUCCESS, call};

pub struct OwnQueue {
    address: u64,
    signal: u64,
}

impl OwnQueue {
    pub fn create(agent: u64) -> Option<Self> {
        const SLOTS: u32 = 64;
        const MULTIPLE_PRODUCERS: u32 = 0;
        const HIGH_PRIORITY: u32 = 2;
        /// Without a callback, the runtime aborts the process on a queue's error.
        extern "C" fn ignore(_status: u32, _queue: u64, _data: u64) {}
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
        Some(Self { address, signal })
    }

    /// For one packet at a time.
    pub fn arm_signal(&self) -> u64 {
        // SAFETY: the signal lives as long as the queue.
        unsafe { hsa!(hsa_signal_store_relaxed(self.signal, 1)) };
        self.signal
    }

    pub fn has_signalled(&self) -> bool {
        // SAFETY: the signal lives as long as the queue.
        unsafe { call(id!(hsa_signal_load_scacquire), [self.signal]) == 0 }
    }

    /// There is always room, as the caller waits for the signal every few packets.
    pub fn submit(&self, entries: &[Entry]) {
        let (ring, count) = (Ring(self.address), entries.len() as u64);
        let reserve = id!(hsa_queue_add_write_index_screlease);
        // SAFETY: the queue exists.
        let first = unsafe { call(reserve, [self.address, count]) };
        ring.write(first..first + count, entries);
        ring.ring_doorbell(first + count - 1);
    }

    /// The driver takes the queue off the GPU before this returns.
    pub fn destroy(self) {
        // SAFETY: both are ours alone, and their runtime is open.
        unsafe {
            hsa!(hsa_queue_destroy(self.address));
            hsa!(hsa_signal_destroy(self.signal));
        }
    }
}
