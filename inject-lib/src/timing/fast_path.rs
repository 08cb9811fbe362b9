//! The usual launch, by the shortest way: one dispatch of a known kernel with no signal, which
//! this thread has just reserved. It follows the same [rule](super::lending) as the walk of a
//! [batch](super::batch), and leaves to that, untouched, anything less usual.
//!
//! Nothing here may panic, as no guard is around it.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use tracer_common::cell::Work;
use tracer_common::origin::SiteWord;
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
    is_usual_mode(timer.output.mode())
        && lending.may_write()
        && reservations::is_only(&queue, index)
        && time_alone(timer, &lending, index).is_some()
}

/// Whether every dispatch is to be timed, and no more is to be done for it.
#[inline(always)]
pub(super) fn is_usual_mode(mode: u32) -> bool {
    mode & !(mode::TSC | mode::SAMPLED | mode::OUTSIDE_HIP) == 0
}

#[inline(always)]
fn time_alone(timer: &Timer, lending: &Lending, index: u64) -> Option<()> {
    let (queue, submit) = (&lending.queue, timer.output.now());
    sites::note_launch(submit);
    let flags = const { record_flags(true, true, true) };
    lend(timer, lending, index, flags, submit, None)?;
    reservations::spend_only();
    queue.rung_until.store(lending.end, Relaxed);
    let earlier = queue.note_one_seen(linux::thread_id());
    cost::sample_one_if_due(&timer.output, earlier, submit);
    Some(())
}

/// For the inner packets of a batch, such as a graph's nodes, in a ring that may be written. Gives
/// the first that it has left alone.
#[inline(never)]
pub(super) fn time_usual_members(
    timer: &Timer,
    lending: &Lending,
    slots: Range<u64>,
    submit: u64,
    site: SiteWord,
) -> u64 {
    let (flags, lending) = (const { record_flags(true, false, false) }, *lending);
    let is_left = |&index: &u64| lend(timer, &lending, index, flags, submit, Some(site)).is_none();
    slots.clone().find(is_left).unwrap_or(slots.end)
}

/// Unless the `site` is given, it is looked for once the signal is lent, as a walk takes time.
#[inline(always)]
fn lend(
    timer: &Timer,
    lending: &Lending,
    index: u64,
    flags: u16,
    submit: u64,
    site: Option<SiteWord>,
) -> Option<()> {
    let queue = &lending.queue;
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

    let state = lending.lend(index, 0, lendable, flags);
    let site = match site {
        Some(site) => site,
        None => sites::of_launch(&timer.output, kernel),
    };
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
    Some(())
}
