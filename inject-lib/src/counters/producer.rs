//! Adds packets to a queue, as one more of its producers.

use std::ops::Range;
use std::sync::atomic::Ordering;

use tracer_common::hsa::packet::{self, BARRIER_BIT, Packet, SYSTEM_FENCES};

use crate::ffi::aqlprofile::Packets;
use crate::ffi::cpu;
use crate::ffi::rocr::{Alive, OwnQueue, QueueRef};

/// A packet to add, with its header.
#[derive(Clone, Copy)]
pub struct AddedPacket(Packet);

impl AddedPacket {
    /// A barrier with nothing to wait for.
    const NOTHING: Self = Self(Packet([packet::BARRIER_AND as u64, 0, 0, 0, 0, 0, 0, 0]));

    /// Commands that run beside the kernels that are ahead of them.
    pub fn at_once(Packet(mut words): Packet) -> Self {
        words[0] = words[0] & !0xffff | u64::from(packet::VENDOR);
        words[packet::SIGNAL_WORD] = 0;
        Self(Packet(words))
    }

    /// Commands that wait for all that is ahead of them, and hold back all that follows.
    pub fn in_turn(packet: Packet) -> Self {
        Self::at_once(packet).with(BARRIER_BIT)
    }

    /// When its signal fires, what was read before it is in memory.
    pub fn publishing(self) -> Self {
        self.with(SYSTEM_FENCES)
    }

    pub fn signalling(mut self, armed_signal: u64) -> Self {
        self.0.0[packet::SIGNAL_WORD] = armed_signal;
        self
    }

    fn with(mut self, header_bits: u16) -> Self {
        self.0.0[0] |= u64::from(header_bits);
        self
    }
}

/// The packets that end a measurement. The signal fires once its output is in memory.
pub fn read_and_stop(packets: &Packets, armed_signal: u64) -> Vec<AddedPacket> {
    let stop = AddedPacket::in_turn(packets.stop).publishing();
    let read = packets.read.map(AddedPacket::in_turn).into_iter();
    read.chain([stop.signalling(armed_signal)]).collect()
}

/// `None` for a slot that is free, or reserved and not yet written.
pub fn header(ring: QueueRef, index: u64) -> Option<u16> {
    let header = ring.slot(index)[0].load(Ordering::Acquire) as u16;
    (header as u8 != packet::INVALID).then_some(header)
}

/// Takes `count` slots from `first`, if that is the write index and `spare` more stay free.
/// The index is swapped and never added to, as an addition could not be undone.
/// The queue stops at these slots until they are [written](write).
pub fn reserve(ring: QueueRef, first: u64, count: u64, spare: u64) -> Option<Range<u64>> {
    let end = first + count;
    // HIP keeps one slot unused.
    let has_room = end.saturating_add(spare) < ring.read_index().saturating_add(ring.slots());
    let are_free = has_room && (first..end).all(|index| header(ring, index).is_none());
    (are_free && ring.swap_write_index(first, end)).then_some(first..end)
}

/// Slots beyond the packets get one that does nothing.
pub fn write(ring: QueueRef, reserved: Range<u64>, packets: &[AddedPacket]) {
    let packets = packets
        .iter()
        .chain(std::iter::repeat(&AddedPacket::NOTHING));
    for (index, AddedPacket(Packet(words))) in reserved.zip(packets) {
        let slot = ring.slot(index);
        for (place, &word) in slot.iter().zip(words).skip(1) {
            place.store(word, Ordering::Relaxed);
        }
        cpu::store_fence();
        slot[0].store(words[0], Ordering::Release);
    }
}

/// There must be room, as there is if its signal is awaited every few packets.
pub fn submit(alive: Alive, queue: &OwnQueue, packets: &[AddedPacket]) {
    let count = packets.len() as u64;
    if let Some((ring, first)) = queue.reserve(alive, count) {
        write(ring, first..first + count, packets);
        ring.ring_doorbell(first + count - 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ffi::rocr::GpuQueue;
    use crate::ffi::rocr::fake::FakeQueue;

    #[test]
    fn slots_are_taken_only_at_the_write_index_and_with_room_to_spare() {
        let queue = FakeQueue::new(8);
        let ring = GpuQueue::recognise(queue.handle()).unwrap().front();
        queue.set_indices(4, 7);
        assert_eq!(reserve(ring, 6, 2, 0), None);
        assert_eq!(reserve(ring, 7, 2, 3), None);
        assert_eq!(reserve(ring, 7, 2, 2), Some(7..9));
        assert_eq!((ring.write_index(), header(ring, 7)), (9, None));
        write(ring, 7..9, &[AddedPacket::in_turn(Packet::default())]);
        let written = [BARRIER_BIT, packet::BARRIER_AND.into()].map(Some);
        assert_eq!([header(ring, 7), header(ring, 8)], written);
    }
}
