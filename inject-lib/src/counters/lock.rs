//! Keeps two processes from programming one GPU's counters.

use std::fs::{File, TryLockError};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::gpu::{Card, GpuNode};
use crate::ffi::driver::{KfdProfiler, RenderNode};

/// Why a claim fails, for the ways of looking inside a kernel.
pub const TAKEN: &str = "another process or profiler is measuring it, and two at once can hang it; \
    end that one, or choose one process with -p";

/// The right to a GPU's counters, until it is dropped or the process ends.
pub struct Claim {
    /// Of the whole card. Few processes may take it, and few drivers have it.
    card: Option<(CardLock, Card)>,
    /// Of this GPU or partition, among the processes that hsatop is attached to.
    _node: Option<NodeLock>,
}

impl Claim {
    /// `None` if another profiler has the counters.
    pub fn take(gpu: &GpuNode) -> Option<Self> {
        let mut cards = locked_cards();
        let file = gpu.open_render_node().map(RenderNode::into_file);
        let node = match file.map(|node| (node.try_lock(), node)) {
            Some((Ok(()), node)) => Some(NodeLock(node)),
            Some((Err(TryLockError::WouldBlock), _)) => return None,
            _ => None,
        };
        let card = match CardLock::take(gpu) {
            Ok(lock) => Some((lock, gpu.card())),
            // This process has it, which is no obstacle if that is for another partition of ours.
            Err(Some(libc::EALREADY)) if !cards.contains(&gpu.card()) => return None,
            // Each partition has counters of its own, so the holder may well be on another.
            Err(Some(libc::EBUSY)) if !gpu.is_partition() => return None,
            Err(_) => None,
        };
        cards.extend(card.as_ref().map(|it| it.1));
        Some(Self { card, _node: node })
    }

    /// Then the driver has every queue of the GPU counted, in every process.
    pub fn has_drivers_lock(&self) -> bool {
        self.card.is_some()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut cards = locked_cards();
        if let Some((_lock, card)) = self.card.take() {
            cards.retain(|&it| it != card);
        }
    }
}

/// The cards on which a claim has the driver's lock.
fn locked_cards() -> MutexGuard<'static, Vec<Card>> {
    static CARDS: Mutex<Vec<Card>> = Mutex::new(Vec::new());
    CARDS.lock().unwrap_or_else(PoisonError::into_inner)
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
