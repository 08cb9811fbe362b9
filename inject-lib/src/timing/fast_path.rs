//! The usual launch, by the shortest way: one dispatch of a known kernel with no signal, which
//! this thread has just reserved. It follows the same [rule](super::lending) as the walk of a
//! [batch](super::batch), and leaves to that, untouched, anything less usual.
//!
//! Nothing here may panic, as no guard is around it.

use std::sync::atomic::Ordering::Relaxed;

use tracer_common::cell::Work;
use tracer_common::shared::mode;

use super::lending::{Lending, free_until, record_flags};
use super::timer::Timer;
use super::{cost, reservations};
use crate::ffi::linux;
use crate::queues::LiveQueue;
use crate::{api_trace, origin, sites};

/// For a store to the doorbell that no other tool has relayed. False if it has done nothing.
#[inline(always)]
pub fn time_usual_launch(timer: &Timer, queue: LiveQueue, index: u64) -> bool {
    let end = index.wrapping_add(1);
    let lending = Lending {
        queue,
        end,
        reserved_until: end,
        is_relayed: false,
    };
    timer.output.mode() & !(mode::TSC | mode::SAMPLED | mode::OUTSIDE_HIP) == 0
        && lending.may_write()
        && reservations::is_only(&queue, index)
        && lend(timer, &lending, index).is_some()
}

#[inline(always)]
fn lend(timer: &Timer, lending: &Lending, index: u64) -> Option<()> {
    let (queue, submit) = (&lending.queue, timer.output.now());
    // A ring that may be written is in host memory.
    let packet = queue.ring.packet(index);
    let is_usual = packet.is_dispatch()
        && packet.completion_signal() == 0
        && !lending.is_read_back(index, &packet)
        && index < free_until(queue)
        && !lending.may_be_overwritten(index);
    is_usual.then_some(())?;
    let kernel = timer.kernels.known_id(packet.kernel_object())?;
    let cell = queue.cells.get(&timer.pool, index)?;
    let lendable = timer.pool.lendable(queue.ring.alive, cell)?;
    let seen = cell.cell.state();
    (seen.is_free_for(index) && cell.cell.claim(seen, index)).then_some(())?;

    let state = lending.lend(index, 0, lendable, const { record_flags(true, true, true) });
    let site = sites::of_launch(&timer.output, kernel);
    cell.origin.store(&origin::of_dispatch(site));
    let work = Work {
        submit,
        correlation: api_trace::correlation(),
        kernel,
        tid: linux::thread_id(),
        detail: packet.shape(),
        signal: 0,
    };
    cell.cell.publish(state, &work, 0);
    cell.prefetch_later();
    reservations::spend_only();
    queue.rung_until.store(lending.end, Relaxed);
    cost::sample_one_if_due(&timer.output, queue.note_one_seen(work.tid), submit);
    Some(())
}
