//! Memory for the signals that we lend, in either of two ways. Neither is ever freed, as a lent
//! address stays in its slot and a producer may submit it again.

use std::sync::atomic::{AtomicU64, Ordering::*};

use tracer_common::cell::{AmdSignal, TimingCell};
use tracer_common::shared::{CHUNK_CELLS, Chunk, PINNED_BYTES};

use super::call::{SUCCESS, hsa};
use super::life::{Alive, Life};
use super::runtime::Rocr;

/// Pins a chunk of the shared memory for every GPU, and gives the address at which they see it.
pub fn pin(rocr: &Rocr, chunk: &'static Chunk) -> Option<u64> {
    let (cells, pool, mut address) = (chunk.cells.as_ptr(), rocr.host_pool, 0_u64);
    let result = &raw mut address;
    // SAFETY: the chunk stays mapped, and the result is a word.
    let status = unsafe {
        hsa!(hsa_amd_memory_lock_to_pool(
            cells,
            PINNED_BYTES,
            0,
            0,
            pool,
            0,
            result
        ))
    };
    (status == SUCCESS).then_some(address)
}

/// Signals in the runtime's uncached pool, laid out as those of a chunk.
#[derive(Default)]
pub struct SignalBlock {
    address: AtomicU64,
    life: AtomicU64,
}

impl SignalBlock {
    /// Gives its address, which is the same for the CPU and every GPU.
    pub fn allocate(&self, rocr: &Rocr) -> Option<u64> {
        let gpus = rocr.agents.iter().filter(|agent| agent.is_gpu);
        let gpus: Vec<u64> = gpus.map(|agent| agent.handle()).collect();
        let (pool, mut address) = (rocr.kernarg_pool, 0_u64);
        // SAFETY: the result is a word, the agents are live, and the new memory is ours.
        unsafe {
            let allocated = hsa!(hsa_amd_memory_pool_allocate(
                pool,
                PINNED_BYTES,
                0,
                &raw mut address
            ));
            (allocated == SUCCESS).then_some(())?;
            (address as *mut u8).write_bytes(0, PINNED_BYTES);
            let allowed = hsa!(hsa_amd_agents_allow_access(
                gpus.len(),
                gpus.as_ptr(),
                0,
                address
            ));
            (allowed == SUCCESS).then_some(())?;
        }
        self.address.store(address, Relaxed);
        self.life.store(rocr.life.0, Release);
        Some(address)
    }

    /// `None` unless it was allocated in the runtime's present life.
    #[inline(always)]
    pub fn signal<'a>(&self, alive: Alive<'a>, index: usize) -> Option<&'a AmdSignal> {
        Life(self.life.load(Acquire)).is_current(alive).then(|| {
            let cells = self.address.load(Relaxed) as *const TimingCell;
            // SAFETY: the allocation has that many cells, and lasts as long as the runtime.
            unsafe { &(*cells.add(index % CHUNK_CELLS)).signal }
        })
    }
}
