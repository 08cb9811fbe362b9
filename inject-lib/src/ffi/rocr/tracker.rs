//! Keeping hold of a queue from one call to the next.
//!
//! Every tracker is on one list. The hook on `hsa_queue_destroy` empties the tracker of its queue,
//! and taking the hooks out empties them all, so that no tracker leads to a queue that is gone.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};

use super::gpu_queue::GpuQueue;
use super::life::Alive;
use super::queue::{QueueHandle, QueueRef};
use super::runtime::Rocr;
use super::signal::SignalHandle;
use crate::ffi::atomics::{AtomicRef, word_at};

static FIRST: AtomicRef<QueueTracker> = AtomicRef::none();

/// In this order, a launch reads only its first four words.
#[derive(Default)]
#[repr(C)]
pub struct QueueTracker {
    /// The queue's address while the tracker leads to it, and otherwise zero.
    published: AtomicU64,
    /// The [parts](QueueRef::parts) of the queue that it was last assigned.
    front: [AtomicU64; 3],
    /// Those of the GPU's queue behind an intercept queue, or zeros.
    behind: [AtomicU64; 3],
    doorbell: AtomicU64,
    /// Where in ROCr's object our error callback stands, or zero.
    callback_place: AtomicU64,
    /// The error callback that the queue's creator gave.
    callback: AtomicU64,
    /// Threads within [`Self::with`].
    users: AtomicU32,
    is_listed: AtomicBool,
    next: AtomicRef<Self>,
}

fn trackers() -> impl Iterator<Item = &'static QueueTracker> {
    std::iter::successors(FIRST.get(), |tracker| tracker.next.get())
}

impl QueueTracker {
    /// Readies the tracker for [`Self::publish`], and puts our error callback in place of the
    /// queue's own. No call reaches that callback, so it is looked for in ROCr's object.
    pub fn assign(&'static self, rocr: &Rocr, queue: &GpuQueue) {
        let (address, ours) = (queue.front().address(), rocr.shims.queue_error as u64);
        // An earlier attach may have left our callback there.
        let inherited = error_callback_of(address);
        self.release();
        for stale in trackers().filter(|it| it.address() == address && !std::ptr::eq(*it, self)) {
            stale.release();
            stale.front[0].store(0, Relaxed);
        }
        let found = queue.object.error_callback();
        let callback = match found {
            Some((_, callback)) if callback != ours => Some(callback),
            _ => inherited,
        };
        self.callback.store(callback.unwrap_or(0), Relaxed);
        store(&self.front, queue.front().parts());
        store(&self.behind, queue.behind().map_or([0; 3], QueueRef::parts));
        self.doorbell.store(queue.doorbell(), Release);
        if !self.is_listed.swap(true, Relaxed) {
            self.next.set(FIRST.get());
            FIRST.set(Some(self));
        }
        if let Some((place, present)) = found {
            self.callback_place.store(place, Relaxed);
            // SAFETY: the place is in the object of a queue that exists.
            let _ = unsafe { word_at(place) }.compare_exchange(present, ours, SeqCst, Relaxed);
        }
    }

    /// From now on it leads to the queue, which must be the one that it was assigned.
    pub fn publish(&self, _: &Rocr, queue: &GpuQueue) {
        let behind = queue.behind().map_or([0; 3], QueueRef::parts);
        if (load(&self.front), load(&self.behind)) == (queue.front().parts(), behind) {
            self.published.store(self.address(), Release);
        }
    }

    /// From now on it leads nowhere. This does not wait for those who are using the queue.
    pub fn withdraw(&self) {
        self.published.store(0, SeqCst);
    }

    fn release(&self) {
        self.withdraw();
        while self.users.load(SeqCst) != 0 {
            std::thread::yield_now();
        }
        self.callback_place.store(0, Relaxed);
    }

    fn address(&self) -> u64 {
        self.front[0].load(Relaxed)
    }

    /// The queue, if it is the one that the call has named.
    #[inline(always)]
    pub fn named<'a>(&self, handle: QueueHandle<'a>) -> Option<QueueRef<'a>> {
        // SAFETY: the handle keeps the queue.
        unsafe { self.front_at(handle.alive, handle.address()) }
    }

    /// The queue, if the call has named its doorbell.
    pub fn rung_by<'a>(&self, signal: SignalHandle<'a>) -> Option<QueueRef<'a>> {
        let address = self.published.load(Acquire);
        (self.doorbell.load(Acquire) == signal.address()).then_some(())?;
        // SAFETY: a doorbell is part of its queue.
        unsafe { self.front_at(signal.alive, address) }
    }

    /// Gives `work` the queue, whose destruction waits meanwhile. `None` if it is gone.
    pub fn with<T>(&self, alive: Alive, work: impl FnOnce(QueueRef) -> T) -> Option<T> {
        struct User<'a>(&'a AtomicU32);
        impl Drop for User<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Release);
            }
        }
        self.users.fetch_add(1, SeqCst);
        let _user = User(&self.users);
        // SAFETY: `release` clears the address before it looks for users, and then waits for us.
        unsafe { self.front_at(alive, self.published.load(SeqCst)) }.map(work)
    }

    /// # Safety
    /// If the tracker leads to `address`, that queue must exist for as long as the result is used.
    #[inline(always)]
    unsafe fn front_at<'a>(&self, alive: Alive<'a>, address: u64) -> Option<QueueRef<'a>> {
        let is_it = || self.published.load(Acquire) == address;
        (address != 0 && is_it()).then_some(())?;
        let (ring, slots) = (self.front[1].load(Acquire), self.front[2].load(Acquire));
        // SAFETY: the caller's promise. The tracker has not been assigned another queue meanwhile.
        is_it().then(|| unsafe { QueueRef::new(alive, [address, ring, slots]) })
    }

    /// The GPU's queue behind `front`, if that is the tracked queue and an intercept queue.
    pub fn behind<'a>(&self, front: QueueRef<'a>) -> Option<QueueRef<'a>> {
        let is_it = || self.published.load(Acquire) == front.address();
        is_it().then_some(())?;
        let parts = load(&self.behind);
        // SAFETY: it lives as long as the queue in front of it.
        (parts[0] != 0 && is_it()).then(|| unsafe { QueueRef::new(front.alive, parts) })
    }

    /// The address of the error callback that the queue's creator gave, while ours stands in for
    /// it.
    pub fn wrapped_error_callback(&self) -> Option<u64> {
        (self.callback_place.load(Relaxed) != 0).then(|| self.callback.load(Relaxed))
    }

    /// Puts the creator's callback back, unless another tool has wrapped ours.
    pub fn unwrap_error_callback(&self, rocr: &Rocr) {
        self.with(rocr.alive(), |_| {
            let (ours, theirs) = (rocr.shims.queue_error as u64, self.callback.load(Relaxed));
            if let place @ 1.. = self.callback_place.swap(0, Relaxed) {
                // SAFETY: the place is in the object of a queue that exists.
                let _ = unsafe { word_at(place) }.compare_exchange(ours, theirs, SeqCst, Relaxed);
            }
        });
    }
}

fn store(places: &[AtomicU64; 3], parts: [u64; 3]) {
    (places.iter().zip(parts)).for_each(|(place, part)| place.store(part, Release));
}

fn load(places: &[AtomicU64; 3]) -> [u64; 3] {
    places.each_ref().map(|place| place.load(Acquire))
}

/// The callback that the creator of the queue at this address gave, whether or not we are attached.
pub fn error_callback_of(address: u64) -> Option<u64> {
    let tracker = trackers().find(|tracker| tracker.address() == address)?;
    Some(tracker.callback.load(Relaxed))
}

/// The last thing before `hsa_queue_destroy`.
pub(super) fn release_at(address: u64) {
    (trackers().filter(|tracker| tracker.address() == address)).for_each(QueueTracker::release);
}

pub(super) fn release_all() {
    trackers().for_each(QueueTracker::release);
}

/// The threads that were using them are not in the child.
pub(super) fn forget_in_forked_child() {
    trackers().for_each(QueueTracker::withdraw);
    FIRST.set(None);
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::ffi::rocr::fake::{FakeQueue, exclusively, runtime};

    fn tracking(queue: &FakeQueue) -> &'static QueueTracker {
        let tracker = &*Box::leak(Box::<QueueTracker>::default());
        let recognised = GpuQueue::recognise(queue.handle()).unwrap();
        exclusively(|rocr| tracker.assign(rocr, &recognised));
        assert!(tracker.named(queue.handle()).is_none());
        tracker.publish(runtime(), &recognised);
        tracker
    }

    #[test]
    fn it_leads_only_to_its_own_queue_and_only_until_that_is_destroyed() {
        let (queue, other) = (FakeQueue::new(8), FakeQueue::new(16));
        let tracker = tracking(&queue);
        let slots = || tracker.with(runtime().alive(), |queue| queue.slots());
        assert_eq!(slots(), Some(8));
        assert!(tracker.rung_by(queue.doorbell()).is_some());
        assert!(tracker.named(other.handle()).is_none());
        assert!(tracker.rung_by(other.doorbell()).is_none());
        release_at(queue.handle().address());
        assert_eq!(slots(), None);
        assert!(tracker.named(queue.handle()).is_none());
    }

    #[test]
    fn a_destruction_waits_for_whoever_is_using_the_queue() {
        let queue = FakeQueue::new(8);
        let (tracker, address) = (tracking(&queue), queue.handle().address());
        let destroyer = tracker.with(runtime().alive(), |_| {
            let destroyer = thread::spawn(move || release_at(address));
            while tracker.published.load(SeqCst) != 0 {
                thread::yield_now();
            }
            (0..100).for_each(|_| thread::yield_now());
            assert!(!destroyer.is_finished());
            destroyer
        });
        destroyer.unwrap().join().unwrap();
    }
}
