//! The application's queues, as the hooks come to know them.

#![expect(unsafe_code, reason = "reads the runtime's queues")]

mod adopt;
mod deferred;
mod device_ring;
mod intercept;
mod method;
mod object;
pub mod profiling;
mod read_back;
mod ring;

use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64, AtomicUsize, Ordering::*};

use tracer_common::hsa::{queue as layout, signal};
use tracer_common::record::NONE;

pub use self::adopt::{created, destroyed, destroying, forget_all, set_aside_all};
pub use self::deferred::{defer_destruction, destroy_deferred};
pub use self::intercept::Behind;
pub use self::method::choose_methods;
pub use self::object::Object;
use self::ring::Ring;
use crate::faults::ErrorCallback;
use crate::process::Process;
use crate::sys;
use crate::timing::Cells;

pub const MAX_QUEUES: usize = 1024;
const HINT_BITS: u32 = 10;
const FEATURE_KERNEL_DISPATCH: u64 = 1 << 32;

/// An entry that is filled under the lock, before it goes live. The application's queue is
/// mapped for as long as one of its calls names it, or the entry is live and the lock is held.
#[derive(Default)]
#[repr(align(64))]
pub struct Queue {
    /// The address of the `amd_queue_t` while the entry is live, else zero.
    live_address: AtomicU64,
    /// The one that the application writes. Its address is zero in an unused entry. One that is
    /// in use but not live dates from an earlier attach, or is being destroyed.
    pub ring: Ring,
    number: usize,
    /// Differs each time that an entry goes live.
    serial: AtomicU64,
    agent: AtomicU64,
    /// An `Obstacle` to writing to its ring, or [`NONE`].
    obstacle: AtomicU64,
    /// The `Method` that was last reported.
    method: AtomicU64,
    is_foreign: AtomicBool,
    is_hips: AtomicBool,
    read_back_fences: AtomicU16,
    index_was_stored: AtomicBool,
    /// Whether anything but a dispatch has been seen in it.
    pub is_mixed: AtomicBool,
    /// The write index when the entry went live.
    first_index: AtomicU64,
    /// Packets since then that a hook has seen, or that we appended.
    packets: AtomicU64,
    /// The first thread to launch here counts its own, which needs no locked instruction.
    regular_tid: AtomicU32,
    regular_packets: AtomicU64,
    /// The end of the last batch, or zero. Threads may set it out of order.
    pub rung_until: AtomicU64,
    pub cells: Cells,
    pub error_callback: ErrorCallback,
    behind: Behind,
}

impl Queue {
    pub fn number(&self) -> usize {
        self.number
    }

    #[inline]
    pub fn address(&self) -> u64 {
        self.ring.address.load(Relaxed)
    }

    #[inline(always)]
    pub fn is_live_at(&self, address: u64) -> bool {
        address != 0 && self.live_address.load(Acquire) == address
    }

    #[inline]
    pub fn id(&self) -> u64 {
        self.cells.queue_id()
    }

    #[inline]
    pub fn serial(&self) -> u64 {
        self.serial.load(Relaxed)
    }

    pub fn agent(&self) -> Option<usize> {
        let agent = self.agent.load(Relaxed);
        (agent != NONE).then_some(agent as usize)
    }

    #[inline]
    pub fn slots(&self) -> u64 {
        self.ring.slots()
    }

    /// A soft queue or a DMA queue: we leave it alone.
    #[inline]
    pub fn is_foreign(&self) -> bool {
        self.is_foreign.load(Relaxed)
    }

    /// Whether its packets may be changed, or added to.
    #[inline]
    pub fn may_write(&self) -> bool {
        self.obstacle.load(Relaxed) == NONE
    }

    /// `None` unless it is an intercept queue.
    #[inline]
    pub fn behind(&self) -> Option<&Behind> {
        (self.behind.doorbell.load(Relaxed) != 0).then_some(&self.behind)
    }

    /// The ring that the GPU reads.
    pub fn gpu_ring(&self) -> &Ring {
        self.behind().map_or(&self.ring, |behind| &behind.ring)
    }

    /// Whether the producer reads a packet with this header back if it is the last of a doorbell.
    #[inline]
    pub fn reads_back(&self, header: u16) -> bool {
        header & self.read_back_fences.load(Relaxed) != 0
    }

    /// A producer that stores the write index keeps its own, and shares the queue with nobody.
    pub fn index_was_stored(&self) -> bool {
        self.index_was_stored.load(Relaxed)
    }

    #[inline]
    pub fn note_index_stored(&self) {
        self.index_was_stored.store(true, Relaxed);
    }

    pub fn first_index(&self) -> u64 {
        self.first_index.load(Relaxed)
    }

    pub fn packets(&self) -> u64 {
        self.packets.load(Relaxed) + self.regular_packets.load(Relaxed)
    }

    /// Gives the count before.
    #[inline]
    pub fn note_seen(&self, packets: u64) -> u64 {
        self.packets.fetch_add(packets, Relaxed)
    }

    /// Gives a count before, of this thread's packets at least.
    #[inline(always)]
    pub fn note_one_seen(&self, tid: u32) -> u64 {
        let regular_tid = self.regular_tid.load(Relaxed);
        if regular_tid == tid {
            let before = self.regular_packets.load(Relaxed);
            self.regular_packets.store(before.wrapping_add(1), Relaxed);
            return before;
        }
        if regular_tid == 0 {
            let _ = self.regular_tid.compare_exchange(0, tid, Relaxed, Relaxed);
        }
        self.note_seen(1)
    }

    pub fn note_appended(&self, packets: u64) {
        self.note_seen(packets);
    }

    /// Of an intercept queue, this passes a packet when the tool takes it.
    #[inline]
    pub fn read_index(&self) -> u64 {
        self.ring.read_index()
    }

    /// The GPU is done with the packets before this one. Behind an intercept queue, each that it has
    /// yet to finish stands for at most one of the application's.
    pub fn passed_index(&self) -> u64 {
        let taken = self.read_index();
        let pending = |it: &Behind| it.ring.write_index().saturating_sub(it.ring.read_index());
        taken.saturating_sub(self.behind().map_or(0, pending))
    }

    #[inline]
    pub fn write_index(&self) -> u64 {
        self.ring.write_index()
    }
}

/// Whether the queue with this id is at an address that may have been unmapped.
fn exists(address: u64, id: u64) -> bool {
    let holds =
        |offset, value| sys::holds(address.wrapping_add(offset as u64), value) == Some(true);
    holds(layout::READ_INDEX_OFFSET, layout::READ_INDEX as u32) && holds(layout::ID, id as u32)
}

/// Of a queue that the application has just named, or one behind it.
fn fields_at(address: u64) -> Option<layout::Queue> {
    // SAFETY: the runtime makes every kind of queue in this shape.
    let bytes = unsafe { (address as *const [u8; layout::BYTES]).read_volatile() };
    layout::Queue::from_bytes(&bytes)
}

/// The same, if a GPU runs its kernels. Only then has it a true doorbell, which points back at it.
fn gpu_queue_at(address: u64) -> Option<layout::Queue> {
    let fields = fields_at(address)?;
    // SAFETY: a queue's doorbell lives as long as the queue.
    let word = |address| unsafe { sys::probe_word(address) };
    (signal::is_doorbell(word(fields.doorbell + signal::KIND as u64)? as i64)
        && word(fields.doorbell + signal::QUEUE as u64)? == address
        && word(address)? & FEATURE_KERNEL_DISPATCH != 0)
        .then_some(fields)
}

pub struct Queues {
    entries: Box<[Queue]>,
    /// No entry beyond these has been used.
    used: AtomicUsize,
    /// By a hash of the address: the entry that last matched.
    hints: [AtomicU16; 1 << HINT_BITS],
}

impl Queues {
    pub fn new() -> Self {
        let entry = |number| Queue {
            number,
            ..Queue::default()
        };
        Self {
            entries: (0..MAX_QUEUES).map(entry).collect(),
            used: AtomicUsize::new(0),
            hints: [const { AtomicU16::new(0) }; _],
        }
    }

    /// The queues that are ours to follow.
    pub fn live(&self) -> impl Iterator<Item = &Queue> {
        (self.in_use()).filter(|queue| queue.live_address.load(Acquire) != 0 && !queue.is_foreign())
    }

    fn in_use(&self) -> impl Iterator<Item = &Queue> {
        let used = &self.entries[..self.used.load(Acquire)];
        used.iter().filter(|queue| queue.address() != 0)
    }

    /// The intercept queue whose doorbell this is.
    pub fn intercepted_at(&self, signal: u64) -> Option<&Queue> {
        let is_it = |queue: &&Queue| queue.behind.doorbell.load(Relaxed) == signal;
        self.live().find(is_it).filter(|_| signal != 0)
    }

    /// The entry for an address, live or not.
    pub fn any_at(&self, address: u64) -> Option<&Queue> {
        self.in_use().find(|queue| queue.address() == address)
    }

    #[inline]
    pub fn live_at(&self, address: u64) -> Option<&Queue> {
        let is_it = |queue: &&Queue| queue.is_live_at(address);
        let hint = &self.hints[sys::spread(address, HINT_BITS)];
        let hinted = self.entries.get(usize::from(hint.load(Relaxed)));
        hinted.filter(is_it).or_else(|| {
            let queue = self.in_use().find(is_it)?;
            hint.store(queue.number as u16, Relaxed);
            Some(queue)
        })
    }
}

/// The queue that one of the application's calls names, if it is ours to follow.
#[inline]
pub fn named(process: &Process, address: u64) -> Option<&Queue> {
    let known = process.queues.live_at(address);
    let queue = known.or_else(|| adopt::first_sight(process, address))?;
    (!queue.is_foreign()).then_some(queue)
}

#[cfg(test)]
impl Queues {
    /// A live queue that is only these two pieces of memory.
    pub fn of_memory(&self, fields: &[AtomicU64], ring: &[AtomicU64]) -> &Queue {
        let (queue, slots) = (&self.entries[0], ring.len() / 8);
        let described = layout::Queue {
            ring: ring.as_ptr() as u64,
            slots: slots as u32,
            ..layout::Queue::default()
        };
        queue.ring.assign(fields.as_ptr() as u64, &described, false);
        queue.live_address.store(fields.as_ptr() as u64, Relaxed);
        queue.serial.store(1, Relaxed);
        queue.obstacle.store(NONE, Relaxed);
        queue.cells.assign(0, slots as u32);
        queue
    }
}
