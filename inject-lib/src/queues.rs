//! What is known of the application's queues, in a table that hooks read without a lock.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64, AtomicUsize, Ordering::*};

use tracer_common::hsa::packet::{Packet, PacketKind};
use tracer_common::record::{Method, NONE};

use crate::cells::{CellPool, QueueCells};
use crate::ffi::cpu;
use crate::ffi::rocr::{Alive, GpuQueue, QueueHandle, QueueRef, QueueTracker, Rocr, SignalHandle};
use crate::hash::spread;

const MAX_QUEUES: usize = 1024;
const HINT_BITS: u32 = 10;

/// An entry of the table. It is filled under the lock, and then goes *live*. One that is in use but
/// not live dates from an earlier attach, or its queue is being destroyed.
#[derive(Default)]
#[repr(align(64))]
pub struct QueueEntry {
    /// The address of the `amd_queue_t`, or zero in an unused entry.
    address: AtomicU64,
    /// The same while the entry is live, else zero.
    live_address: AtomicU64,
    pub tracker: QueueTracker,
    number: usize,
    /// Differs each time that an entry goes live.
    serial: AtomicU64,
    pub slots: AtomicU64,
    /// The agent's number, or [`NONE`].
    pub agent: AtomicU64,
    /// An `Obstacle` to writing to its ring, or [`NONE`].
    pub obstacle: AtomicU64,
    /// The `Method` that was last reported.
    pub method: AtomicU64,
    is_foreign: AtomicBool,
    /// HIP made it.
    pub is_hips: AtomicBool,
    /// Its ring is in GPU memory.
    is_on_device: AtomicBool,
    /// The producer reads the last packet of a doorbell back if its header has one of these bits.
    pub read_back_fences: AtomicU16,
    index_was_stored: AtomicBool,
    /// Whether anything but a dispatch has been seen in it.
    pub is_mixed: AtomicBool,
    pub has_reported_error: AtomicBool,
    /// The write index when the entry went live.
    first_index: AtomicU64,
    /// Packets since then that a hook has seen, or that we appended.
    packets: AtomicU64,
    /// The first thread to launch here counts its own packets, which needs no locked instruction.
    first_tid: AtomicU32,
    first_tid_packets: AtomicU64,
    /// The end of the last batch, or zero. Threads may set it out of order.
    pub rung_until: AtomicU64,
    /// Unless it is HIP's: one past the last packet whose signal was borrowed.
    pub borrowed_until: AtomicU64,
    pub cells: QueueCells,
    /// It is another tool's intercept queue, and the next two are of the GPU's queue behind it.
    is_intercepted: AtomicBool,
    is_behind_on_device: AtomicBool,
    /// The first packet there that nobody has looked at.
    unread_behind: AtomicU64,
}

impl QueueEntry {
    pub fn number(&self) -> usize {
        self.number
    }

    pub fn address(&self) -> u64 {
        self.address.load(Relaxed)
    }

    #[inline(always)]
    pub fn is_live_at(&self, address: u64) -> bool {
        address != 0 && self.live_address.load(Acquire) == address
    }

    /// Whether it is live, and ours to follow.
    pub fn is_followed(&self) -> bool {
        self.live_address.load(Acquire) != 0 && !self.is_foreign()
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

    /// A soft queue or a DMA queue: we leave it alone.
    #[inline]
    pub fn is_foreign(&self) -> bool {
        self.is_foreign.load(Relaxed)
    }

    #[inline]
    pub fn is_timed_by_hip(&self) -> bool {
        self.method.load(Relaxed) == Method::Hip as u64
    }

    /// Whether its packets may be changed, or added to.
    #[inline]
    pub fn may_write(&self) -> bool {
        self.obstacle.load(Relaxed) == NONE
    }

    #[inline]
    pub fn is_on_device(&self) -> bool {
        self.is_on_device.load(Relaxed)
    }

    #[inline]
    pub fn is_intercepted(&self) -> bool {
        self.is_intercepted.load(Relaxed)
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
        self.packets.load(Relaxed) + self.first_tid_packets.load(Relaxed)
    }

    /// Gives how many had been counted so before.
    #[inline]
    pub fn note_seen(&self, packets: u64) -> u64 {
        self.packets.fetch_add(packets, Relaxed)
    }

    /// Gives an earlier count that rises with each of this thread's packets, to sample by.
    #[inline(always)]
    pub fn note_one_seen(&self, tid: u32) -> u64 {
        let first_tid = self.first_tid.load(Relaxed);
        if first_tid == tid {
            let before = self.first_tid_packets.load(Relaxed);
            self.first_tid_packets
                .store(before.wrapping_add(1), Relaxed);
            return before;
        }
        if first_tid == 0 {
            let _ = self.first_tid.compare_exchange(0, tid, Relaxed, Relaxed);
        }
        self.note_seen(1)
    }

    pub fn note_appended(&self, packets: u64) {
        self.note_seen(packets);
    }

    /// The entry with its queue, if the call has named that queue.
    #[inline(always)]
    pub fn named<'a>(&'static self, handle: QueueHandle<'a>) -> Option<LiveQueue<'a>> {
        let ring = self.tracker.named(handle)?;
        Some(LiveQueue { entry: self, ring })
    }

    /// The same without a call. The queue's destruction waits for `work`. `None` if it is gone.
    pub fn with<T>(&'static self, alive: Alive, work: impl FnOnce(LiveQueue) -> T) -> Option<T> {
        (self.tracker).with(alive, |ring| work(LiveQueue { entry: self, ring }))
    }

    /// The first step of going live: the counts start afresh, and the error callback is wrapped.
    pub fn describe(&'static self, rocr: &Rocr, queue: &GpuQueue) {
        let is_on_device = |queue: QueueRef| {
            let owner = rocr.owner_of(queue.ring_address());
            (owner.and_then(|it| rocr.agent_number(it))).is_some_and(|it| rocr.agents[it].is_gpu)
        };
        self.slots.store(queue.front().slots(), Relaxed);
        self.is_on_device
            .store(is_on_device(queue.front()), Relaxed);
        self.is_intercepted.store(queue.behind().is_some(), Relaxed);
        (self.is_behind_on_device).store(queue.behind().is_some_and(is_on_device), Relaxed);
        (self.unread_behind).store(queue.fields().write_index, Relaxed);
        self.packets.store(0, Relaxed);
        self.first_tid.store(0, Relaxed);
        self.first_tid_packets.store(0, Relaxed);
        self.rung_until.store(0, Relaxed);
        self.borrowed_until.store(0, Relaxed);
        self.has_reported_error.store(false, Relaxed);
        self.tracker.assign(rocr, queue);
    }

    /// The last step. Without a `queue` the entry is that of a foreign one.
    pub fn go_live(&self, rocr: &Rocr, queue: Option<&GpuQueue>) {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        self.is_foreign.store(queue.is_none(), Relaxed);
        self.serial.store(SERIAL.fetch_add(1, Relaxed), Relaxed);
        if let Some(queue) = queue {
            self.first_index.store(queue.front().write_index(), Relaxed);
            self.tracker.publish(rocr, queue);
        }
        self.live_address.store(self.address(), Release);
    }

    /// It is no longer live, and keeps its cells.
    pub fn set_aside(&self) {
        self.live_address.store(0, Release);
        self.tracker.withdraw();
    }

    /// For a queue that is gone: the entry and its cells are free for another.
    pub fn release(&self, pool: &CellPool) {
        self.set_aside();
        self.cells.release(pool);
        self.address.store(0, Relaxed);
    }
}

/// An entry together with its queue, which exists during `'a`.
#[derive(Clone, Copy)]
pub struct LiveQueue<'a> {
    pub entry: &'static QueueEntry,
    /// The one that the application writes. Of an intercept queue, the read index passes a packet
    /// when the tool takes it.
    pub ring: QueueRef<'a>,
}

impl Deref for LiveQueue<'_> {
    type Target = QueueEntry;

    #[inline(always)]
    fn deref(&self) -> &QueueEntry {
        self.entry
    }
}

#[inline]
fn written_packets(ring: QueueRef, is_on_device: bool) -> WrittenPackets {
    if is_on_device {
        cpu::full_fence();
    }
    WrittenPackets { ring, is_on_device }
}

#[derive(Clone, Copy)]
pub struct WrittenPackets<'a> {
    ring: QueueRef<'a>,
    is_on_device: bool,
}

impl WrittenPackets<'_> {
    #[inline]
    pub fn at(self, index: u64) -> Packet {
        match self.is_on_device {
            true => self.ring.streamed_packet(index),
            false => self.ring.packet(index),
        }
    }
}

impl<'a> LiveQueue<'a> {
    /// For packets that have all been written by now. One fence serves them all.
    #[inline]
    pub fn written_packets(&self) -> WrittenPackets<'a> {
        written_packets(self.ring, self.is_on_device())
    }

    fn behind(&self) -> Option<QueueRef<'a>> {
        self.tracker.behind(self.ring)
    }

    /// The queue that the GPU reads.
    pub fn gpu_ring(&self) -> QueueRef<'a> {
        self.behind().unwrap_or(self.ring)
    }

    /// The packet that the GPU is at.
    pub fn head(&self) -> Option<Packet> {
        let (ring, is_on_device) = match self.behind() {
            Some(behind) => (behind, self.is_behind_on_device.load(Relaxed)),
            None => (self.ring, self.is_on_device()),
        };
        let index = ring.read_index();
        (index < ring.write_index()).then(|| written_packets(ring, is_on_device).at(index))
    }

    /// The GPU is done with the packets before this one. Behind an intercept queue, each that it
    /// has yet to finish stands for at most one of the application's.
    pub fn passed_index(&self) -> u64 {
        let taken = self.ring.read_index();
        let pending = |it: QueueRef| it.write_index().saturating_sub(it.read_index());
        taken.saturating_sub(self.behind().map_or(0, pending))
    }

    /// Of an intercept queue, visits the packets that the tool has passed on to the GPU since the
    /// last call. Threads that call at once may each get the same ones.
    pub fn new_packets_behind(&self, mut visit: impl FnMut(&Packet)) {
        let Some(ring) = self.behind() else { return };
        let (end, is_on_device) = (ring.write_index(), self.is_behind_on_device.load(Relaxed));
        let mut index = (self.unread_behind.load(Relaxed)).max(end.saturating_sub(ring.slots()));
        while index < end {
            // The GPU clears a header before it moves the read index.
            let is_passed = index < ring.read_index();
            let packet = written_packets(ring, is_on_device).at(index);
            if packet.kind() == PacketKind::Invalid && !is_passed {
                break;
            }
            visit(&packet);
            index += 1;
        }
        self.unread_behind.fetch_max(index, Relaxed);
    }
}

pub struct QueueTable {
    entries: &'static [QueueEntry],
    /// No entry beyond these has been used.
    used: AtomicUsize,
    /// By a hash of the address: the entry that last matched.
    hints: [AtomicU16; 1 << HINT_BITS],
}

impl QueueTable {
    pub fn new() -> Self {
        let entry = |number| QueueEntry {
            number,
            ..QueueEntry::default()
        };
        Self {
            entries: Vec::leak((0..MAX_QUEUES).map(entry).collect()),
            used: AtomicUsize::new(0),
            hints: [const { AtomicU16::new(0) }; _],
        }
    }

    /// An unused entry for a queue. `None` if there is none left.
    pub fn add(&self, _: &Rocr, address: u64, id: u64, slots: u32) -> Option<&'static QueueEntry> {
        let queue = self.entries.iter().find(|queue| queue.address() == 0)?;
        queue.address.store(address, Relaxed);
        queue.index_was_stored.store(false, Relaxed);
        queue.is_mixed.store(false, Relaxed);
        queue.cells.assign(id, slots);
        self.used.fetch_max(queue.number + 1, Release);
        Some(queue)
    }

    pub fn in_use(&self) -> impl Iterator<Item = &'static QueueEntry> + use<> {
        let used = &self.entries[..self.used.load(Acquire)];
        used.iter().filter(|queue| queue.address() != 0)
    }

    pub fn followed(&self) -> impl Iterator<Item = &'static QueueEntry> + use<> {
        self.in_use().filter(|queue| queue.is_followed())
    }

    pub fn for_each_followed(&self, alive: Alive, mut visit: impl FnMut(LiveQueue)) {
        for queue in self.followed() {
            queue.with(alive, &mut visit);
        }
    }

    /// The intercept queue whose doorbell this is.
    pub fn intercepted_at<'a>(&self, signal: SignalHandle<'a>) -> Option<LiveQueue<'a>> {
        let mut intercepted = self.followed().filter(|queue| queue.is_intercepted());
        intercepted.find_map(|entry| {
            let ring = entry.tracker.rung_by(signal)?;
            Some(LiveQueue { entry, ring })
        })
    }

    /// The entry for an address, live or not.
    pub fn any_at(&self, address: u64) -> Option<&'static QueueEntry> {
        self.in_use().find(|queue| queue.address() == address)
    }

    #[inline]
    pub fn live_at(&self, address: u64) -> Option<&'static QueueEntry> {
        let is_it = |queue: &&QueueEntry| queue.is_live_at(address);
        let hint = &self.hints[spread(address, HINT_BITS)];
        let hinted = self.entries.get(usize::from(hint.load(Relaxed)));
        hinted.filter(is_it).or_else(|| {
            let queue = self.in_use().find(is_it)?;
            hint.store(queue.number as u16, Relaxed);
            Some(queue)
        })
    }
}

#[cfg(test)]
impl QueueTable {
    /// Takes on a queue whose ring may be written.
    pub fn add_writable<'a>(&self, handle: QueueHandle<'a>) -> LiveQueue<'a> {
        let queue = GpuQueue::recognise(handle).unwrap();
        crate::ffi::rocr::fake::exclusively(|rocr| {
            let entry = self.add(rocr, handle.address(), 0, handle.slots().unwrap());
            let entry = entry.unwrap();
            entry.describe(rocr, &queue);
            entry.obstacle.store(NONE, Relaxed);
            entry.go_live(rocr, Some(&queue));
            entry.named(handle).unwrap()
        })
    }
}
