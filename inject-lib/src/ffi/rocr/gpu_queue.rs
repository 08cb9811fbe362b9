//! Recognising a GPU's compute queue, and another tool's intercept queue in front of one.
//!
//! An intercept queue is a ring in host memory. ROCr passes each of its packets through the tool to
//! a GPU's queue that the application never sees.

use tracer_common::hsa::{queue as layout, signal};

use super::call::{id, info};
use super::profiling;
use super::queue::{QueueHandle, QueueRef};
use super::queue_object::{QueueObject, words_at};
use crate::ffi::linux::probe_word;

/// In the first word of a queue.
const FEATURE_KERNEL_DISPATCH: u64 = 1 << 32;
/// `HSA_AMD_QUEUE_INFO_AGENT`.
const QUEUE_AGENT: u32 = 0;
/// A queue's object points to its `amd_queue_t` within this many words.
const WORDS_TO_FIELDS: u64 = 16;

/// What was found out about a queue at its first sight.
pub struct GpuQueue<'a> {
    front: QueueRef<'a>,
    behind: Option<QueueRef<'a>>,
    /// The one that the application rings.
    doorbell: u64,
    /// Of the queue that the GPU reads, as is the object.
    fields: layout::QueueFields,
    pub(super) object: QueueObject,
}

impl<'a> GpuQueue<'a> {
    /// `None` for any other kind of queue, such as a soft queue or a DMA queue.
    pub fn recognise(handle: QueueHandle<'a>) -> Option<Self> {
        handle.id()?;
        // SAFETY: the handle keeps the queue, which has just been read.
        let (front, front_fields) = unsafe { QueueRef::read(handle.alive, handle.address()) }?;
        // Where its doorbell is marked as one, an intercept queue looks like any other.
        let behind = find_behind(front, &front_fields);
        let (_, fields) = behind.or_else(|| run_by_gpu(front, front.address()))?;
        Some(Self {
            front,
            behind: behind.map(|(queue, _)| queue),
            doorbell: front_fields.doorbell,
            fields,
            object: QueueObject::after(fields.doorbell),
        })
    }

    /// The queue that the application writes.
    pub fn front(&self) -> QueueRef<'a> {
        self.front
    }

    /// The GPU's own queue, if the front one is an intercept queue.
    pub fn behind(&self) -> Option<QueueRef<'a>> {
        self.behind
    }

    pub fn doorbell(&self) -> u64 {
        self.doorbell
    }

    /// Of the queue that the GPU reads, as they were when it was recognised.
    pub fn fields(&self) -> &layout::QueueFields {
        &self.fields
    }

    /// The handle of its agent. Before ROCr 6.2 there is no such query.
    pub fn ask_for_agent(&self) -> Option<u64> {
        let address = self.front.address();
        // SAFETY: the queue exists, and an agent is a word.
        unsafe { info(id!(hsa_amd_queue_get_info), address, QUEUE_AGENT) }
    }

    /// The words of ROCr's object for it. One is its agent's handle, which is an object's address.
    pub fn object_words(&self) -> impl Iterator<Item = u64> + '_ {
        self.object.values()
    }

    /// Has the GPU write timestamps. False if the driver could not be made to tell the GPU.
    pub fn start_profiling(&self) -> bool {
        // SAFETY: the queue exists.
        unsafe { profiling::start_on(self.front.address(), &self.object) }
    }
}

type Found<'a> = (QueueRef<'a>, layout::QueueFields);

/// An intercept queue's object points to that of the GPU's queue, and the two have the same id.
fn find_behind<'a>(front: QueueRef<'a>, fields: &layout::QueueFields) -> Option<Found<'a>> {
    let (address, object) = (front.address(), QueueObject::before(fields.doorbell)?);
    // A mere copy of the fields could be freed unseen.
    object.values().any(|it| it == address).then_some(())?;
    let candidates = object.values().flat_map(|it| words_at(it, WORDS_TO_FIELDS));
    let mut queues = candidates.filter(|&it| it != address && QueueHandle::exists(it, fields.id));
    queues.find_map(|it| run_by_gpu(front, it))
}

/// The queue at `address`, which is `front` or the one behind it, if a GPU runs its kernels. Only
/// then has it a true doorbell, which points back at it.
fn run_by_gpu<'a>(front: QueueRef<'a>, address: u64) -> Option<Found<'a>> {
    // SAFETY: it lives as long as the front queue.
    let (queue, fields) = unsafe { QueueRef::read(front.alive, address) }?;
    // SAFETY: a queue's doorbell lives as long as the queue.
    let word = |address| unsafe { probe_word(address) };
    (signal::is_doorbell(word(fields.doorbell + signal::KIND as u64)? as i64)
        && word(fields.doorbell + signal::QUEUE as u64)? == address
        && word(address)? & FEATURE_KERNEL_DISPATCH != 0)
        .then_some((queue, fields))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ffi::rocr::fake::{FakeQueue, runtime};

    #[test]
    fn only_a_queue_whose_doorbell_points_back_at_it_is_a_gpus() {
        let (queue, alive) = (FakeQueue::new(8), runtime().alive());
        let recognised = GpuQueue::recognise(queue.handle()).unwrap();
        assert_eq!(recognised.front().slots(), 8);
        assert!(recognised.behind().is_none());

        let copy = queue.copy_of_fields();
        assert!(GpuQueue::recognise(copy).is_none());
        assert_eq!(copy.original().address(), queue.handle().address());
        // SAFETY: this is what is tested: nothing is read unless Linux has found it readable.
        let unmapped = unsafe { QueueHandle::named(alive, 4096) };
        assert!(GpuQueue::recognise(unmapped).is_none());
    }
}
