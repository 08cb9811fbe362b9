//! The application's queues as counters see them, and whether each may be appended to.

#![expect(unsafe_code, reason = "looks at the stack and at the loaded libraries")]

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::{mem, ptr};

use super::ring::Ring;
use crate::queue::Queue;

pub struct Lane {
    pub ring: Ring,
    /// The agent's number.
    pub gpu: Option<usize>,
    /// Whether its producer is known to share it; `None` until a reservation tells.
    pub shares: Option<bool>,
    /// The index from which its kernels are counted, once an enable packet has been added.
    pub counted_from: Option<u64>,
    /// A gap has been left in it, and no doorbell seen since. A producer that writes its doorbell
    /// directly so waits for the collector only once.
    pub awaits_doorbell: bool,
    /// One past its last packet that is, or may be, a dispatch.
    pub busy_until: u64,
}

/// By the queue's number.
#[derive(Default)]
pub struct Lanes(BTreeMap<usize, Lane>);

impl Lanes {
    pub fn of(&mut self, queue: &Queue) -> &mut Lane {
        let ring = Ring(queue.address());
        self.0.entry(queue.number()).or_insert_with(|| Lane {
            ring,
            gpu: queue.agent(),
            shares: None,
            counted_from: None,
            awaits_doorbell: false,
            busy_until: ring.write_index(),
        })
    }

    pub fn forget(&mut self, queue: &Queue) {
        self.0.remove(&queue.number());
    }

    /// Whether another queue of the same GPU has a kernel that has not ended.
    pub fn is_another_busy(&self, queue: &Queue) -> bool {
        let mut others = self
            .0
            .iter()
            .filter(|&(&number, lane)| number != queue.number() && lane.gpu == queue.agent());
        others.any(|(_, lane)| lane.ring.read_index() < lane.busy_until)
    }

    /// Whether enable packets have gone ahead of all that the process has on a GPU now. A GPU
    /// with none may be running the kernels of a queue that no hook has seen.
    pub fn count_all_on(&self, gpu: usize) -> bool {
        let lanes = || self.0.values().filter(move |lane| lane.gpu == Some(gpu));
        let has_uncounted = |lane: &Lane| {
            lane.ring.read_index() < lane.busy_until.min(lane.counted_from.unwrap_or(u64::MAX))
        };
        lanes().any(|lane| lane.counted_from.is_some()) && !lanes().any(has_uncounted)
    }
}

/// Whether the queue can take packets from a second producer, as far as is known of any queue.
pub fn has_shared_ring(queue: &Queue) -> bool {
    queue.may_write() && !queue.index_was_stored()
}

impl Lane {
    /// Why nothing may be added to the queue.
    pub fn objection(&self, queue: &Queue, any_queue: bool) -> Option<&'static str> {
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
pub fn producer_shares(queue: &Queue) -> Option<bool> {
    let creator = || library_at(queue.error_callback.original()? as *mut c_void);
    let name = caller().or_else(creator)?;
    Some(name.contains("libamdhip64") || name.contains("libamdocl"))
}

/// The library that called this hook. `None` if the stack cannot be unwound that far.
fn caller() -> Option<String> {
    let mut frames = [ptr::null_mut(); 32];
    // SAFETY: the array has room for as many frames as is said.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) };
    let ours = library_at(caller as *mut c_void);
    // roctracer wraps every function of the runtime, and PyTorch loads it.
    let passes_on = |name: &String| {
        Some(name) == ours.as_ref()
            || name.contains("libhsa-runtime64")
            || name.contains("libroctracer")
    };
    let mut libraries = frames
        .into_iter()
        .take(count as usize)
        .map_while(library_at);
    libraries.find(|name| !passes_on(name))
}

fn library_at(address: *mut c_void) -> Option<String> {
    // SAFETY: zeros are a valid `Dl_info`, and a library that is using a queue stays loaded.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let is_found = libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null();
        is_found.then(|| {
            CStr::from_ptr(info.dli_fname)
                .to_string_lossy()
                .into_owned()
        })
    }
}
