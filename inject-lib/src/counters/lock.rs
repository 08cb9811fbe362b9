//! Keeps two processes from programming one GPU's counters.

#![expect(unsafe_code, reason = "asks the driver")]

use std::fs::{File, TryLockError};

use super::driver::{self, READ, READ_WRITE};
use super::gpu;

const KFD: u8 = b'K';
const GET_VERSION: u8 = 0x01;
const PROFILER_PMC: u32 = 0;
const PROFILER_VERSION: u32 = 2;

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
    pub fn take(agent: u64, has_card: bool) -> Option<Self> {
        let node = match gpu::open_render_node(agent).map(|node| (node.try_lock(), node)) {
            Some((Ok(()), node)) => Some(NodeLock(node)),
            Some((Err(TryLockError::WouldBlock), _)) => return None,
            _ => None,
        };
        let card = match CardLock::take(agent) {
            Ok(lock) => Some(lock),
            Err(Some(libc::EALREADY)) if !has_card => return None,
            // Each partition has counters of its own, so the holder may well be on another.
            Err(Some(libc::EBUSY)) if !gpu::is_partition(agent) => return None,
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

/// `AMDKFD_IOC_PROFILER`, which needs `CAP_PERFMON`.
struct CardLock {
    /// The driver knows a process by its address space, so this is the runtime's own context.
    kfd: File,
    number: u8,
    gpu_id: u32,
}

impl CardLock {
    /// The error is the driver's answer to the request for the lock, if it came to that.
    fn take(agent: u64) -> Result<Self, Option<i32>> {
        let (kfd, gpu_id) = driver::open("/dev/kfd")
            .zip(gpu::gpu_id(agent))
            .ok_or(None)?;
        // SAFETY: its argument holds no pointer.
        let version = unsafe { driver::ioctl(&kfd, READ, KFD, GET_VERSION, [0; 2]) };
        // AMD's own module had it before it got its number in Linux.
        let number = if version.or(Err(None))? >= [1, 23] {
            0x28
        } else {
            0x86
        };
        request(&kfd, number, [PROFILER_VERSION, 0, 0, 0]).or(Err(None))?;
        match request(&kfd, number, [PROFILER_PMC, gpu_id, 1, 1]) {
            Err(refusal @ Some(libc::EBUSY | libc::EALREADY | libc::EPERM)) => Err(refusal),
            outcome => {
                // If it cannot switch the card's limiter off, the driver fails yet keeps the lock.
                let lock = Self {
                    kfd,
                    number,
                    gpu_id,
                };
                outcome.map(|()| lock)
            }
        }
    }
}

impl Drop for CardLock {
    fn drop(&mut self) {
        request(&self.kfd, self.number, [PROFILER_PMC, self.gpu_id, 0, 0]).ok();
    }
}

/// The operation, the GPU, whether to lock, and whether to count on every queue.
fn request(kfd: &File, number: u8, argument: [u32; 4]) -> Result<(), Option<i32>> {
    // SAFETY: the argument holds no pointer, and KFD pads it to its own size with zeros.
    let outcome = unsafe { driver::ioctl(kfd, READ_WRITE, KFD, number, argument) };
    outcome.map(drop).map_err(|error| error.raw_os_error())
}
