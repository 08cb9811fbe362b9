//! Memory of a GPU's own, which the CPU may be unable to reach.

use super::agent::KeptAgent;
use super::call::{SUCCESS, hsa};
use super::life::{Alive, Life};

/// It begins a page. Dropping it leaks it, which is the safe thing to do while a GPU may write it.
pub struct GpuMemory {
    address: u64,
    life: Life,
}

impl GpuMemory {
    pub fn allocate(alive: Alive, gpu: KeptAgent, bytes: u64) -> Option<Self> {
        let (pool, mut address) = (gpu.own_pool(alive)?, 0_u64);
        // SAFETY: the pool is the running runtime's, and the last argument takes a pointer.
        let status = unsafe {
            hsa!(hsa_amd_memory_pool_allocate(
                pool,
                bytes,
                0,
                &raw mut address
            ))
        };
        let life = gpu.life;
        (status == SUCCESS).then_some(Self { address, life })
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn free(self, alive: Alive) {
        if self.life.is_current(alive) {
            // SAFETY: it came from a pool of the running runtime, and is ours alone.
            unsafe { hsa!(hsa_amd_memory_pool_free(self.address)) };
        }
    }
}
