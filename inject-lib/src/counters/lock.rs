//! Keeps two processes from programming one GPU's counters.

use std::fs::{File, TryLockError};

use super::gpu::GpuNode;
use crate::ffi::driver::{KfdProfiler, RenderNode};

/// Why a claim fails, for the ways of looking inside a kernel.
pub const TAKEN: &str = "another process or profiler is measuring it, and two at once can hang it; \
    end that one, or choose one process with -p";

/// The right to a GPU's counters, until it is dropped or the process ends.
pub struct Claim {
    /// Of the whole card. Few processes may take it, and few drivers have it.
    card: Option<CardLock>,
    /// Of this GPU or partition, among the processes that hsatop is attached to.
    _node: Option<NodeLock>,
}

impl Claim {
    /// `None` if another profiler has the counters. `has_card` says that a claim on another
    /// partition of the same card has the driver's lock.
    pub fn take(gpu: &GpuNode, has_card: bool) -> Option<Self> {
        let file = gpu.open_render_node().map(RenderNode::into_file);
        let node = match file.map(|node| (node.try_lock(), node)) {
            Some((Ok(()), node)) => Some(NodeLock(node)),
            Some((Err(TryLockError::WouldBlock), _)) => return None,
            _ => None,
        };
        let card = match CardLock::take(gpu) {
            Ok(lock) => Some(lock),
            Err(Some(libc::EALREADY)) if !has_card => return None,
            // Each partition has counters of its own, so the holder may well be on another.
            Err(Some(libc::EBUSY)) if !gpu.is_partition() => return None,
            Err(_) => None,
        };
        Some(Self { card, _node: node })
    }

    /// Then the driver has every queue of the GPU counted, in every process.
    pub fn has_drivers_lock(&self) -> bool {
        self.card.is_some()
    }
}

struct NodeLock(File);

impl Drop for NodeLock {
    /// Closing is not enough while a forked child has the descriptor.
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}

/// The driver's own lock.
struct CardLock {
    profiler: KfdProfiler,
    gpu_id: u32,
}

impl CardLock {
    /// The error is the driver's answer to the request for the lock, if it came to that.
    fn take(gpu: &GpuNode) -> Result<Self, Option<i32>> {
        let gpu_id = gpu.gpu_id().ok_or(None)?;
        let profiler = KfdProfiler::open().ok_or(None)?;
        match (profiler.set_counters_locked(gpu_id, true)).map_err(|error| error.raw_os_error()) {
            Err(refusal @ Some(libc::EBUSY | libc::EALREADY | libc::EPERM)) => Err(refusal),
            outcome => {
                // If it cannot switch the card's limiter off, the driver fails yet keeps the lock.
                let lock = Self { profiler, gpu_id };
                outcome.map(|()| lock)
            }
        }
    }
}

impl Drop for CardLock {
    fn drop(&mut self) {
        self.profiler.set_counters_locked(self.gpu_id, false).ok();
    }
}
