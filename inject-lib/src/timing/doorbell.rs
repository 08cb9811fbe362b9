//! Which packets a store to a doorbell publishes.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use tracer_common::hsa::packet::INVALID;

use super::batch::{Batch, Doorbell, walk_batch};
use super::lending::free_until;
use super::reservations::{self, ReservedSlots};
use super::timer::Timer;
use crate::queues::LiveQueue;

/// Leaves the last batch in `batch`: a thread that reserved in several steps may have more.
#[inline]
pub fn before_doorbell(timer: &Timer, queue: &LiveQueue, doorbell: Doorbell, batch: &mut Batch) {
    let held = reservations::ring_each(queue, |slots, first_new| {
        let published = published(queue, &slots, doorbell.index);
        if !published.is_empty() {
            let newly_reserved = Some(first_new..slots.end);
            walk_batch(
                timer,
                queue,
                doorbell,
                published.clone(),
                newly_reserved,
                batch,
            );
        }
        published.end
    });
    // A tool in front of us may keep a write index of its own, and pass no reservation on.
    if matches!(
        (held, doorbell.is_relayed),
        (ReservedSlots::Nothing, _) | (ReservedSlots::Spent, true)
    ) {
        walk_unreserved(timer, queue, doorbell, batch);
    }
}

/// The slots were reserved before we came, by another thread, or without the table.
fn walk_unreserved(timer: &Timer, queue: &LiveQueue, doorbell: Doorbell, batch: &mut Batch) {
    let rung = doorbell.index;
    let (rung_until, end) = (queue.rung_until.load(Relaxed), rung.wrapping_add(1));
    if rung_until <= rung && rung < queue.ring.write_index() {
        let first = if rung_until == 0 { rung } else { rung_until };
        let first = first.max(end.saturating_sub(queue.ring.slots()));
        walk_batch(timer, queue, doorbell, first..end, None, batch);
    }
}

/// The reserved slots that are written: up to the one rung, and on while they are valid or have
/// been read, as some HIPs ring a batch's first index. A slot that is not free holds an older
/// packet.
#[inline]
fn published(queue: &LiveQueue, slots: &Range<u64>, rung: u64) -> Range<u64> {
    let free_until = slots.end.min(free_until(queue));
    let mut end = rung.saturating_add(1).min(free_until).max(slots.start);
    let is_valid = |index| queue.ring.slot(index)[0].load(Acquire) as u8 != INVALID;
    // HIP rings only for what it has written whole. So an invalid slot ahead of a valid one has
    // been run already, although the read index has yet to say so.
    if queue.is_timed_by_hip() {
        let last_valid = (end..free_until).rfind(|&index| is_valid(index));
        end = last_valid.map_or(end, |last| last + 1);
    }
    while end < free_until && (is_valid(end) || end < queue.ring.read_index()) {
        end += 1;
    }
    // Anything earlier has been overwritten, and shows as a gap.
    slots.start.max(end.saturating_sub(queue.ring.slots()))..end
}
