//! Host memory that the GPUs run commands from and write results to.

#![expect(unsafe_code, reason = "memory that is shared with the GPU")]

use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

use tracer_common::hsa::attribute::pool::KERNARG;
use tracer_common::hsa::signal;

use crate::agents::global_pools;
use crate::runtime::Runtime;

const CHUNK_BYTES: usize = 1 << 20;
/// Bounds how far ahead of the GPU dispatches can be measured.
const MAX_BYTES: usize = 64 << 20;
/// As aqlprofile aligns commands.
const ALIGNMENT: usize = 256;
/// `HSA_AMD_MEMORY_POOL_EXECUTABLE_FLAG`, which older runtimes refuse.
const EXECUTABLE: u32 = 4;

/// It is freed only as a whole, by [`Arena::free`]: dropping it leaks it, which is the safe
/// thing to do while a packet may still refer to it.
pub struct Arena {
    pool: u64,
    gpus: Vec<u64>,
    chunks: Vec<u64>,
    bytes: usize,
    /// What is left of the latest chunk.
    rest: Buffer,
}

/// Part of an arena, zeroed at first. It is not to be used once the arena is freed.
#[derive(Clone, Copy, Default)]
pub struct Buffer {
    address: u64,
    bytes: usize,
}

impl Arena {
    pub fn new(runtime: &Runtime, gpus: Vec<u64>) -> Self {
        let pool = kernarg_pool(runtime).unwrap_or(runtime.host_pool);
        Self {
            pool,
            gpus,
            chunks: Vec::new(),
            bytes: 0,
            rest: Buffer::default(),
        }
    }

    pub fn take(&mut self, bytes: usize) -> Option<Buffer> {
        let bytes = bytes.max(1).checked_next_multiple_of(ALIGNMENT)?;
        if bytes > self.rest.bytes {
            self.rest = self.grow(bytes.max(CHUNK_BYTES))?;
        }
        let buffer = Buffer { bytes, ..self.rest };
        self.rest = Buffer {
            address: buffer.address + bytes as u64,
            bytes: self.rest.bytes - bytes,
        };
        buffer.clear();
        Some(buffer)
    }

    pub fn is_nearly_full(&self) -> bool {
        self.bytes + CHUNK_BYTES > MAX_BYTES
    }

    fn grow(&mut self, bytes: usize) -> Option<Buffer> {
        if self.bytes.saturating_add(bytes) > MAX_BYTES {
            return None;
        }
        let mut address = 0_u64;
        // SAFETY: the pool is the runtime's, and the last argument takes a pointer.
        let allocate = |flags: u32| unsafe {
            hsa!(hsa_amd_memory_pool_allocate(
                self.pool,
                bytes,
                flags,
                &raw mut address
            )) == 0
        };
        [EXECUTABLE, 0].into_iter().any(allocate).then_some(())?;
        self.chunks.push(address);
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
        (status == 0).then_some(Buffer { address, bytes })
    }

    /// No packet may refer to it any more.
    pub fn free(self) {
        for chunk in self.chunks {
            // SAFETY: the chunk came from a pool of the runtime that is still open.
            unsafe { hsa!(hsa_amd_memory_pool_free(chunk)) };
        }
    }
}

/// The uncached pool, which the runtime keeps its own PM4 commands in.
fn kernarg_pool(runtime: &Runtime) -> Option<u64> {
    let cpus = runtime.agents.iter().filter(|agent| !agent.is_gpu);
    let found = cpus
        .flat_map(global_pools)
        .find(|pool| pool.flags & KERNARG != 0 && pool.bytes > 0);
    found.map(|pool| pool.handle)
}

impl Buffer {
    pub fn address(self) -> u64 {
        self.address
    }

    pub fn words(&self) -> &[AtomicU64] {
        if self.bytes == 0 {
            return &[];
        }
        // SAFETY: it is aligned, and its arena is freed only after all that holds its buffers.
        unsafe { slice::from_raw_parts(self.address as *const AtomicU64, self.bytes / 8) }
    }

    pub fn values(self) -> Vec<u64> {
        self.words()
            .iter()
            .map(|word| word.load(Ordering::Relaxed))
            .collect()
    }

    /// gfx11 writes only the low half of some results.
    pub fn clear(self) {
        self.words()
            .iter()
            .for_each(|word| word.store(0, Ordering::Relaxed));
    }

    /// The 32-bit words at `address`, if they lie in this buffer.
    pub fn commands(self, address: u64, count: usize) -> Option<Vec<u32>> {
        let first = usize::try_from(address.checked_sub(self.address)?).ok()? / 4;
        let halves = self.words().iter().map(|word| word.load(Ordering::Relaxed));
        let halves = halves.flat_map(|word| [word as u32, (word >> 32) as u32]);
        Some(halves.skip(first).take(count).collect::<Vec<_>>())
            .filter(|found| found.len() == count)
    }
}

/// A hand-made completion signal. It has no mailbox, so it raises no interrupt.
pub struct Signal(Buffer);

impl Signal {
    /// It starts as fired.
    pub fn new(arena: &mut Arena) -> Option<Self> {
        let buffer = arena.take(signal::BYTES)?;
        buffer.words()[signal::KIND / 8].store(signal::KIND_USER as u64, Ordering::Relaxed);
        Some(Self(buffer))
    }

    /// Gives its handle.
    pub fn arm(&self) -> u64 {
        self.0.words()[signal::VALUE / 8].store(1, Ordering::Release);
        self.0.address
    }

    pub fn has_fired(&self) -> bool {
        self.0.words()[signal::VALUE / 8].load(Ordering::Acquire) == 0
    }
}
