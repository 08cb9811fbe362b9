//! What a collection leaves when it ends with packets of ours still in the application's queues.

use super::device::Access;
use super::signal::OwnSignal;
use super::work::CounterWork;
use crate::ffi::rocr::{Alive, QueueHandle};

pub struct Remains {
    /// Its memory, to which those packets refer.
    pub(super) work: CounterWork,
    pub(super) awaited: Vec<OwnSignal>,
    pub(super) measured: Vec<MeasuredGpu>,
}

/// A GPU whose measurement has yet to stop.
pub struct MeasuredGpu {
    /// The place in `awaited` of the signal of our last packet there.
    pub(super) signal: usize,
    /// The address and the id of that packet's queue.
    pub(super) queue: (u64, u64),
    pub(super) _locks: Access,
}

impl Remains {
    /// Releases each GPU on which no packet of ours can run any more. It does not call the runtime,
    /// which between attaches may be shutting down unseen.
    pub fn release_gpus(&mut self) {
        self.measured.retain(|gpu| {
            self.awaited[gpu.signal].seems_pending()
                && QueueHandle::exists(gpu.queue.0, gpu.queue.1)
        });
    }

    pub fn is_measuring(&self) -> bool {
        !self.measured.is_empty()
    }

    pub fn is_idle(&self, alive: Alive) -> bool {
        self.awaited.iter().all(|signal| signal.has_fired(alive))
    }

    pub fn free(self, alive: Alive) {
        drop(self.awaited);
        self.work.free(alive);
    }
}
