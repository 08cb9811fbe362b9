//! Another tool's intercept queue: a ring in host memory, from which ROCr passes each packet through
//! the tool to a GPU's queue that the application never sees.

use std::sync::atomic::{AtomicU64, Ordering::*};

use tracer_common::hsa::packet::{Packet, PacketKind};
use tracer_common::hsa::queue as layout;

use super::object::{Object, words_at};
use super::ring::Ring;
use super::{exists, gpu_queue_at};

/// A queue's object points to its `amd_queue_t` within this many words.
const WORDS_TO_FIELDS: u64 = 16;

/// The address and fields of the GPU's queue behind the one at `address`. The intercept queue's
/// object points to that one's, and the two have the same id.
pub fn find_behind(address: u64, fields: &layout::Queue) -> Option<(u64, layout::Queue)> {
    let object = Object::before(fields.doorbell)?;
    // A mere copy of the fields could be freed unseen.
    object.values().any(|it| it == address).then_some(())?;
    let candidates = object.values().flat_map(|it| words_at(it, WORDS_TO_FIELDS));
    let mut queues = candidates.filter(|&it| it != address && exists(it, fields.id));
    queues.find_map(|it| Some((it, gpu_queue_at(it)?)))
}

/// The GPU's queue behind an intercept queue.
#[derive(Default)]
pub struct Behind {
    pub ring: Ring,
    /// The application's doorbell, which is not marked as one.
    pub(super) doorbell: AtomicU64,
    /// The first of its packets that nobody has looked at.
    pub(super) unread: AtomicU64,
}

impl Behind {
    /// Visits the packets that the tool has passed on since the last call. Threads that call at
    /// once may each get the same ones.
    pub fn new_packets(&self, mut visit: impl FnMut(&Packet)) {
        let (ring, end) = (&self.ring, self.ring.write_index());
        let mut index = (self.unread.load(Relaxed)).max(end.saturating_sub(ring.slots()));
        while index < end {
            // The GPU clears a header before it moves the read index.
            let is_passed = index < ring.read_index();
            let packet = ring.packet(index);
            if packet.kind() == PacketKind::Invalid && !is_passed {
                break;
            }
            visit(&packet);
            index += 1;
        }
        self.unread.fetch_max(index, Relaxed);
    }
}
