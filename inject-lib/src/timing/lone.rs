//! The usual launch, by the shortest way: one dispatch of a known kernel with no signal, which
//! this thread has just reserved. It does what [`batch`](super::batch) would do, and leaves to
//! that, untouched, anything less usual.
//!
//! Nothing here may panic, as no guard is around it.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use tracer_common::cell::{Cause, Phase, State, Work, flags};
use tracer_common::hsa::packet::{Packet, SIGNAL_WORD};
use tracer_common::shared::mode;

use super::{cost, reservations};
use crate::process::Process;
use crate::queue::Queue;
use crate::{api_trace, counters, thread};

const FLAGS: u16 = flags::DISPATCH | flags::BOUND | flags::ALONE;

/// False if it has done nothing.
#[inline(always)]
pub fn time_lone_dispatch(process: &Process, queue: &Queue, index: u64) -> bool {
    process.mode() & !mode::TSC == 0
        && !counters::are_on()
        && queue.may_write()
        && reservations::is_only(queue, index)
        && lend(process, queue, index).is_some()
}

#[inline(always)]
fn lend(process: &Process, queue: &Queue, index: u64) -> Option<()> {
    let submit = process.now();
    // A ring that may be written is in host memory.
    let slot = queue.ring.slot(index);
    let packet = Packet(slot.each_ref().map(|word| word.load(Acquire)));
    let next_lap = index.wrapping_add(queue.slots());
    let is_usual = packet.is_dispatch()
        && packet.completion_signal() == 0
        && !queue.reads_back(packet.header())
        && index < queue.read_index().wrapping_add(queue.slots())
        && queue.write_index() <= next_lap;
    is_usual.then_some(())?;
    let kernel = process.kernels.get(packet.kernel_object())?;
    let place = queue.cells.get(process, index)?;
    let lent = place.signal(process)?;
    let seen = place.cell.state();
    (!seen.has_reached(index) && place.cell.claim(seen, index)).then_some(())?;

    let is_lent = lent.signal.lend(lent.address, &slot[SIGNAL_WORD], 0)
        && (queue.write_index() <= next_lap || queue.read_index() <= index);
    let work = Work {
        submit,
        correlation: api_trace::correlation(),
        kernel,
        tid: thread::id(),
        detail: packet.shape(),
        signal: 0,
    };
    let state = match is_lent {
        true => State::new(index, FLAGS | lent.flags, Phase::Lent),
        false => State::watched(index, FLAGS, Cause::Overtaken),
    };
    place.cell.publish(state, &work, 0);
    place.prefetch_later();
    reservations::spend_only();
    queue.rung_until.store(index.wrapping_add(1), Relaxed);
    cost::sample_if_due(process, queue.note_one_seen(work.tid), 1, submit);
    Some(())
}
