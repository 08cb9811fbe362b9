//! The driver's stream of counters, which it copies into buffers of ours from a thread of its own.

use super::rocr::call::hsa;
use super::rocr::{Alive, KeptAgent, SUCCESS};

/// Dropping it releases the stream.
pub struct StreamReceiver<'a> {
    agent: u64,
    /// The driver may be writing to the first at any time.
    buffers: [Vec<u8>; 2],
    _alive: Alive<'a>,
}

impl<'a> StreamReceiver<'a> {
    pub fn acquire(alive: Alive<'a>, gpu: KeptAgent, buffer_bytes: u32) -> Option<Self> {
        let agent = gpu.handle(alive)?;
        // SAFETY: the agent is live.
        (unsafe { hsa!(hsa_amd_spm_acquire(agent)) } == SUCCESS).then_some(())?;
        let mut receiver = Self {
            agent,
            buffers: [(); 2].map(|()| vec![0; buffer_bytes as usize]),
            _alive: alive,
        };
        receiver.swap()?;
        Some(receiver)
    }

    /// Gives the driver the other buffer, and returns the one that it had.
    pub fn swap(&mut self) -> Option<&mut [u8]> {
        let (mut timeout, mut copied, mut has_loss) = (0_u32, 0_u32, 0_u32);
        let next = &mut self.buffers[1];
        // SAFETY: the buffer is neither read nor freed until the driver has given it back.
        let status = unsafe {
            hsa!(hsa_amd_spm_set_dest_buffer(
                self.agent,
                next.len(),
                &raw mut timeout,
                &raw mut copied,
                next.as_mut_ptr(),
                &raw mut has_loss
            ))
        };
        (status == SUCCESS).then_some(())?;
        self.buffers.swap(0, 1);
        Some(&mut self.buffers[1])
    }
}

impl Drop for StreamReceiver<'_> {
    fn drop(&mut self) {
        // SAFETY: the agent is live.
        if unsafe { hsa!(hsa_amd_spm_release(self.agent)) } != SUCCESS {
            std::mem::forget(std::mem::take(&mut self.buffers));
        }
    }
}
