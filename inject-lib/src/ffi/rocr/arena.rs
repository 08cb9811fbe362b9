//! Host memory that the GPUs run commands from and write results to.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::agent::RocrAgent;
use super::call::{SUCCESS, hsa};
use super::life::{Alive, Life};
use super::runtime::Rocr;

const BLOCK_BYTES: usize = 1 << 20;
/// Bounds how far ahead of the GPU dispatches can be measured.
const MAX_BYTES: usize = 64 << 20;
/// As aqlprofile aligns commands.
const ALIGNMENT: usize = 256;
/// `HSA_AMD_MEMORY_POOL_EXECUTABLE_FLAG`, which older runtimes refuse.
const EXECUTABLE: u32 = 4;

/// It is freed only by [`Arena::free`]. Dropping it leaks it, which is the safe thing to do while a
/// packet may still refer to it.
pub struct Arena {
    life: Life,
    pool: u64,
    gpus: Vec<u64>,
    blocks: Vec<Arc<Block>>,
    bytes: usize,
    /// What is left of the latest block.
    rest: Buffer,
}

/// One allocation from the runtime.
struct Block {
    address: u64,
    life: Life,
}

/// Part of an arena, zeroed at first. Its block is not freed while it exists.
#[derive(Clone, Default)]
pub struct Buffer {
    block: Option<Arc<Block>>,
    address: u64,
    bytes: usize,
}

impl Arena {
    /// In the uncached pool, where the runtime keeps its own PM4 commands.
    pub fn new<'a>(rocr: &'a Rocr, gpus: impl Iterator<Item = &'a RocrAgent>) -> Self {
        Self {
            life: rocr.life,
            pool: match rocr.kernarg_pool {
                0 => rocr.host_pool,
                pool => pool,
            },
            gpus: gpus.map(RocrAgent::handle).collect(),
            blocks: Vec::new(),
            bytes: 0,
            rest: Buffer::default(),
        }
    }

    pub fn take(&mut self, alive: Alive, bytes: usize) -> Option<Buffer> {
        self.life.is_current(alive).then_some(())?;
        let bytes = bytes.max(1).checked_next_multiple_of(ALIGNMENT)?;
        if bytes > self.rest.bytes {
            self.rest = self.grow(bytes.max(BLOCK_BYTES))?;
        }
        let buffer = Buffer {
            bytes,
            ..self.rest.clone()
        };
        self.rest.address += bytes as u64;
        self.rest.bytes -= bytes;
        buffer.clear(alive);
        Some(buffer)
    }

    pub fn is_nearly_full(&self) -> bool {
        self.bytes + BLOCK_BYTES > MAX_BYTES
    }

    fn grow(&mut self, bytes: usize) -> Option<Buffer> {
        if self.bytes.saturating_add(bytes) > MAX_BYTES {
            return None;
        }
        let mut address = 0_u64;
        // SAFETY: the pool is the running runtime's, and the last argument takes a pointer.
        let allocate = |flags: u32| unsafe {
            hsa!(hsa_amd_memory_pool_allocate(
                self.pool,
                bytes,
                flags,
                &raw mut address
            )) == SUCCESS
        };
        [EXECUTABLE, 0].into_iter().any(allocate).then_some(())?;
        let life = self.life;
        self.blocks.push(Arc::new(Block { address, life }));
        self.bytes += bytes;
        // SAFETY: the array has as many agents as is said, and the memory was just allocated.
        let status = unsafe {
            hsa!(hsa_amd_agents_allow_access(
                self.gpus.len(),
                self.gpus.as_ptr(),
                0,
                address
            ))
        };
        (status == SUCCESS).then(|| Buffer {
            block: self.blocks.last().cloned(),
            address,
            bytes,
        })
    }

    /// No packet may refer to it any more. A block of which a buffer still exists is leaked.
    pub fn free(self, alive: Alive) {
        drop(self.rest);
        let unused = self.blocks.into_iter().filter_map(Arc::into_inner);
        for block in unused.filter(|block| block.life.is_current(alive)) {
            // SAFETY: it came from a pool of the running runtime, and nothing of ours leads to it.
            unsafe { hsa!(hsa_amd_memory_pool_free(block.address)) };
        }
    }
}

impl Buffer {
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Empty once the runtime has ended.
    pub fn words<'a>(&'a self, alive: Alive<'a>) -> &'a [AtomicU64] {
        if !(self.block.as_ref()).is_some_and(|block| block.life.is_current(alive)) {
            return &[];
        }
        // SAFETY: it is aligned, and within a block that neither we nor the runtime have freed.
        unsafe { slice::from_raw_parts(self.address as *const AtomicU64, self.bytes / 8) }
    }

    pub fn values(&self, alive: Alive) -> Vec<u64> {
        let words = self.words(alive).iter();
        words.map(|word| word.load(Relaxed)).collect()
    }

    pub fn clear(&self, alive: Alive) {
        (self.words(alive).iter()).for_each(|word| word.store(0, Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ffi::rocr::fake::{runtime, was_freed};

    #[test]
    fn a_block_is_freed_only_if_no_buffer_leads_to_it() {
        let (rocr, alive) = (runtime(), runtime().alive());
        let mut arena = Arena::new(rocr, rocr.agents.iter());
        let dropped = arena.take(alive, BLOCK_BYTES).unwrap().address();
        let kept = arena.take(alive, 8).unwrap();
        assert!(arena.take(alive, MAX_BYTES).is_none());
        arena.free(alive);
        assert!(was_freed(dropped) && !was_freed(kept.address()));
        assert_eq!(kept.values(alive), [0; ALIGNMENT / 8]);
    }

    #[test]
    fn a_buffer_of_an_earlier_life_of_the_runtime_is_empty() {
        let (address, life) = (4096, Life::new());
        let buffer = Buffer {
            block: Some(Arc::new(Block { address, life })),
            address,
            bytes: 64,
        };
        assert!(buffer.words(runtime().alive()).is_empty());
    }
}
