//! The rule for lending a cell's signal to a packet. The fast path and the walk of a batch both
//! follow it by calling these. The methods of [`Lending`] cannot panic.

use std::sync::atomic::Ordering::Acquire;

use tracer_common::cell::{Cause, CellState, Phase, WorkEnding, flags};
use tracer_common::hsa::packet::{Packet, SIGNAL_WORD};

use super::timer::Timer;
use crate::cells::{CellRef, Lendable};
use crate::queues::LiveQueue;

/// The packets that one store to a doorbell publishes, as far as lending depends on them.
#[derive(Clone, Copy)]
pub struct Lending<'a> {
    pub queue: LiveQueue<'a>,
    /// One past the last of them.
    pub end: u64,
    /// One past the last slot that this thread has reserved with them, or zero if it reserved none.
    pub reserved_until: u64,
    /// The store came to us through another tool, which may hand their signals to the runtime.
    pub is_relayed: bool,
}

/// Slots before this one are free to be written. Any other still holds a packet of the last lap.
#[inline(always)]
pub fn free_until(queue: &LiveQueue) -> u64 {
    queue.ring.read_index().wrapping_add(queue.ring.slots())
}

/// What a packet's record stands for. A bound is the first or last packet of its batch.
#[inline(always)]
pub const fn record_flags(is_dispatch: bool, is_bound: bool, is_alone: bool) -> u16 {
    (if is_dispatch { flags::DISPATCH } else { 0 })
        | (if is_bound { flags::BOUND } else { 0 })
        | (if is_alone {
            flags::ALONE
        } else {
            flags::MEMBER
        })
}

impl Lending<'_> {
    /// Whether anything in the ring may be changed.
    ///
    /// A ring in GPU memory may not. A locked instruction there takes a bus lock and is not atomic
    /// for the GPU, and a plain store from a thread that stalled for a lap could replace a signal
    /// that the application waits for.
    #[inline(always)]
    pub fn may_write(&self) -> bool {
        self.queue.may_write() && !self.is_relayed
    }

    /// Whether the producer will look at this packet's signal again, and take ours for its own.
    #[inline(always)]
    pub fn is_read_back(&self, index: u64, packet: &Packet) -> bool {
        self.queue.reads_back(packet.header()) && index.wrapping_add(1) == self.end
    }

    /// Whether the GPU has passed the packet and another thread holds its slot for the next lap.
    #[inline(always)]
    pub fn may_be_overwritten(&self, index: u64) -> bool {
        let (ring, next_lap) = (self.queue.ring, index.wrapping_add(self.queue.ring.slots()));
        ring.write_index() > next_lap
            && next_lap >= self.reserved_until
            && ring.read_index() > index
    }

    /// Swaps the signal of a claimed cell into the packet, and gives the state to publish the cell
    /// in. `held` is what the packet had in its place: nothing, or a signal that we lent a lap ago.
    ///
    /// If this thread stalled before the swap, it may have hit a later packet. That one then
    /// completes a cell that nobody reads.
    #[inline(always)]
    pub fn lend(&self, index: u64, held: u64, lendable: Lendable, flags: u16) -> CellState {
        let field = &self.queue.ring.slot(index)[SIGNAL_WORD];
        match lendable.signal.lend(lendable.address, field, held) && !self.may_be_overwritten(index)
        {
            true => CellState::new(index, flags | lendable.flags, Phase::Lent),
            false => CellState::watched(index, flags, Cause::Overtaken),
        }
    }
}

/// How a lent cell's packet ended. Its stamps may be a later packet's if its slot has been through
/// another lap with the cell's address still in it.
#[inline]
pub fn lent_ending(
    timer: &Timer,
    queue: &LiveQueue,
    cell: CellRef,
    state: CellState,
) -> Option<WorkEnding> {
    let (ring, index) = (queue.ring, state.index());
    let lent = timer.pool.lendable(ring.alive, cell)?;
    let ending = lent.signal.lent_ending()?;
    let is_resubmitted = ring.read_index() > index + ring.slots()
        && ring.slot(index)[SIGNAL_WORD].load(Acquire) == lent.address;
    Some(match is_resubmitted {
        true => WorkEnding::Untimed(Cause::Overtaken),
        false => ending,
    })
}
