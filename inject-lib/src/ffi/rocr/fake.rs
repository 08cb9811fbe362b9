//! Queues, signals and a runtime in plain memory, for unit tests. All of it is leaked.

use std::alloc::{Layout, alloc_zeroed};
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::sync::{Mutex, Once};

use tracer_common::PAGE_BYTES;
use tracer_common::hsa::packet::{self, Packet};
use tracer_common::hsa::{queue as layout, signal};

use super::call::{NEXT, SUCCESS, id};
use super::find_tables::Tables;
use super::life::{Alive, Life};
use super::queue::QueueHandle;
use super::runtime::Rocr;
use super::signal::SignalHandle;
use super::slots::Shims;

static FREED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

thread_local! {
    static RUNTIME: &'static Rocr = Box::leak(Box::new(new_runtime()));
}

/// It has no agent, never ends, and can only allocate and free.
pub fn runtime() -> &'static Rocr {
    RUNTIME.with(|rocr| *rocr)
}

pub fn was_freed(address: u64) -> bool {
    FREED.lock().unwrap().contains(&address)
}

fn new_runtime() -> Rocr {
    const LIFE: Life = Life(u64::MAX);
    extern "C" fn allocate(_pool: u64, bytes: usize, _flags: u32, address: &mut u64) -> u32 {
        *address = pages(bytes).as_ptr() as u64;
        SUCCESS
    }
    extern "C" fn allow_access() -> u32 {
        SUCCESS
    }
    extern "C" fn free(address: u64) -> u32 {
        FREED.lock().unwrap().push(address);
        SUCCESS
    }
    static START: Once = Once::new();
    START.call_once(|| {
        for (function, address) in [
            (id!(hsa_amd_memory_pool_allocate), allocate as *const ()),
            (id!(hsa_amd_agents_allow_access), allow_access as *const ()),
            (id!(hsa_amd_memory_pool_free), free as *const ()),
        ] {
            NEXT[usize::from(function.0)].store(address as usize, Release);
        }
        Life::set_watched(Some(LIFE));
    });
    let shims = Shims {
        wrapper: |_| None,
        hook: |_| None,
        scratch_events: [0; _],
        system_event: 0,
        queue_error: 0,
    };
    // SAFETY: nothing ever shuts this runtime down.
    let mut rocr = Rocr::new(unsafe { Alive::assume() }, Tables::none(), shims);
    rocr.life = LIFE;
    rocr
}

/// Takes the place of the library's lock, which tests of one part do not have.
pub fn exclusively<T>(work: impl FnOnce(&Rocr) -> T) -> T {
    static LOCK: Mutex<()> = Mutex::new(());
    let _lock = LOCK.lock();
    work(runtime())
}

fn pages(bytes: usize) -> &'static [AtomicU64] {
    let bytes = bytes.max(1).next_multiple_of(PAGE_BYTES as usize);
    let layout = Layout::from_size_align(bytes, PAGE_BYTES as usize).unwrap();
    // SAFETY: the size is not zero, the memory is never freed, and zero is a valid atomic.
    unsafe {
        let start = alloc_zeroed(layout);
        assert!(!start.is_null());
        std::slice::from_raw_parts(start.cast(), bytes / 8)
    }
}

fn set(words: &[AtomicU64], offset: usize, value: u64) {
    words[offset / 8].store(value, Release);
}

fn address(words: &[AtomicU64]) -> u64 {
    words.as_ptr() as u64
}

/// A GPU's compute queue, whose slots are all free at first.
pub struct FakeQueue {
    fields: &'static [AtomicU64],
    doorbell: &'static [AtomicU64],
    ring: &'static [AtomicU64],
}

impl FakeQueue {
    pub fn new(slots: u64) -> Self {
        let (fields, doorbell) = (pages(layout::BYTES), pages(signal::BYTES));
        let ring = &pages(slots as usize * packet::BYTES)[..8 * slots as usize];
        set(fields, 0, 1 << 32);
        set(fields, layout::RING, address(ring));
        set(fields, layout::DOORBELL, address(doorbell));
        set(fields, layout::SLOTS, slots);
        set(fields, layout::READ_INDEX_OFFSET, layout::READ_INDEX as u64);
        set(doorbell, signal::KIND, -1_i64 as u64);
        set(doorbell, signal::QUEUE, address(fields));
        (ring.iter().step_by(8)).for_each(|header| header.store(packet::INVALID.into(), Relaxed));
        Self {
            fields,
            doorbell,
            ring,
        }
    }

    pub fn handle(&self) -> QueueHandle<'static> {
        // SAFETY: it is never freed.
        unsafe { QueueHandle::named(runtime().alive(), address(self.fields)) }
    }

    pub fn doorbell(&self) -> SignalHandle<'static> {
        // SAFETY: it is never freed.
        unsafe { SignalHandle::named(runtime().alive(), address(self.doorbell)) }
    }

    /// As `hsa_amd_counted_queue_acquire` makes one.
    pub fn copy_of_fields(&self) -> QueueHandle<'static> {
        let copy = pages(layout::BYTES);
        (copy.iter().zip(self.fields)).for_each(|(to, from)| to.store(from.load(Relaxed), Relaxed));
        // SAFETY: it is never freed.
        unsafe { QueueHandle::named(runtime().alive(), address(copy)) }
    }

    pub fn set_indices(&self, read: u64, write: u64) {
        set(self.fields, layout::READ_INDEX, read);
        set(self.fields, layout::WRITE_INDEX, write);
    }

    pub fn write(&self, index: u64, packet: Packet) {
        let slot = &self.ring[8 * index as usize % self.ring.len()..];
        (slot.iter().zip(packet.0)).for_each(|(place, word)| place.store(word, Release));
    }
}

pub struct FakeSignal(&'static [AtomicU64]);

impl FakeSignal {
    /// As ROCr makes one.
    pub fn new(value: u64) -> Self {
        let signal = Self::hand_made(value);
        set(signal.0, signal::ROCR_MARK, signal::ROCR_MAGIC);
        signal
    }

    pub fn hand_made(value: u64) -> Self {
        let words = &pages(1)[16..];
        set(words, signal::VALUE, value);
        Self(words)
    }

    pub fn address(&self) -> u64 {
        address(self.0)
    }

    /// As the GPU does when a packet ends.
    pub fn complete(&self, [start, end]: [u64; 2]) {
        set(self.0, signal::END_TICK - 8, start);
        set(self.0, signal::END_TICK, end);
        self.0[signal::VALUE / 8].fetch_sub(1, Release);
    }
}
