//! The application's queues as counters see them, and whether each may be appended to.

use std::collections::BTreeMap;

use crate::ffi::loaded;
use crate::ffi::rocr::Alive;
use crate::queues::{LiveQueue, QueueEntry};

pub struct CountedQueue {
    queue: &'static QueueEntry,
    /// The agent's number.
    pub gpu: Option<usize>,
    /// Whether its producer is known to share it; `None` until a reservation tells.
    pub shares: Option<bool>,
    /// The index from which its kernels are counted, once an enable packet has been added.
    pub counted_from: Option<u64>,
    /// A gap has been left in it, and no doorbell seen since. No other gap is left meanwhile, so a
    /// producer that writes its doorbell directly waits for the collector only once.
    pub awaits_doorbell: bool,
    /// One past its last packet that is, or may be, a dispatch.
    pub busy_until: u64,
}

/// By the queue's number.
#[derive(Default)]
pub struct CountedQueues(BTreeMap<usize, CountedQueue>);

impl CountedQueues {
    pub fn of(&mut self, queue: LiveQueue) -> &mut CountedQueue {
        self.0
            .entry(queue.number())
            .or_insert_with(|| CountedQueue {
                queue: queue.entry,
                gpu: queue.agent(),
                shares: None,
                counted_from: None,
                awaits_doorbell: false,
                busy_until: queue.ring.write_index(),
            })
    }

    pub fn forget(&mut self, queue: &QueueEntry) {
        self.0.remove(&queue.number());
    }

    /// Whether another queue of the same GPU has a kernel that has not ended.
    pub fn is_another_busy(&self, alive: Alive, queue: &QueueEntry) -> bool {
        let mut others = self
            .0
            .iter()
            .filter(|&(&number, state)| number != queue.number() && state.gpu == queue.agent());
        others.any(|(_, state)| state.is_before(alive, state.busy_until))
    }

    pub fn has_work_on(&self, alive: Alive, gpu: usize) -> bool {
        let mut states = self.0.values().filter(|state| state.gpu == Some(gpu));
        states.any(|state| state.is_before(alive, state.busy_until))
    }

    /// Whether enable packets have gone ahead of all that the process has on a GPU now. A GPU
    /// with none may be running the kernels of a queue that no hook has seen.
    pub fn count_all_on(&self, alive: Alive, gpu: usize) -> bool {
        let states = || self.0.values().filter(move |state| state.gpu == Some(gpu));
        let has_uncounted = |state: &CountedQueue| {
            state.is_before(
                alive,
                state.busy_until.min(state.counted_from.unwrap_or(u64::MAX)),
            )
        };
        states().any(|state| state.counted_from.is_some()) && !states().any(has_uncounted)
    }
}

/// Whether the queue can take packets from a second producer, as far as is known of any queue.
pub fn has_shared_ring(queue: &QueueEntry) -> bool {
    queue.may_write() && !queue.index_was_stored()
}

impl CountedQueue {
    /// Whether the GPU has yet to pass a packet before this index.
    fn is_before(&self, alive: Alive, index: u64) -> bool {
        self.queue.with(alive, |it| it.ring.read_index() < index) == Some(true)
    }

    /// Why nothing may be added to the queue.
    pub fn objection(&self, queue: &QueueEntry, any_queue: bool) -> Option<&'static str> {
        if !queue.may_write() {
            Some("its ring is in GPU memory, or another tool stands between it and the GPU")
        } else if queue.index_was_stored() {
            Some("its producer keeps its own write index and would hang")
        } else if !any_queue && self.shares != Some(true) {
            Some(
                "it is not HIP's or OpenCL's; if its producer uses the index that it reserves, give --counters-any-queue",
            )
        } else {
            None
        }
    }
}

/// Whether the producer is HIP or OpenCL, whose threads already share their queues.
#[cold]
pub fn producer_shares(queue: &QueueEntry) -> Option<bool> {
    let creator = || library_at(queue.tracker.wrapped_error_callback()?);
    let name = caller().or_else(creator)?;
    Some(name.contains("libamdhip64") || name.contains("libamdocl"))
}

/// The library that called this hook. `None` if the stack cannot be unwound that far.
fn caller() -> Option<String> {
    let ours = library_at(caller as *const () as u64);
    // roctracer wraps every function of the runtime, and PyTorch loads it.
    let passes_on = |name: &String| {
        Some(name) == ours.as_ref()
            || name.contains("libhsa-runtime64")
            || name.contains("libroctracer")
    };
    let mut libraries = loaded::backtrace().map_while(library_at);
    libraries.find(|name| !passes_on(name))
}

fn library_at(address: u64) -> Option<String> {
    loaded::object_at(address).map(|(path, _)| path.to_string_lossy().into_owned())
}
