//! The slots that this thread has reserved and not yet rung. Another thread's are never safe to
//! read: HIP may write a packet's header before its body.

use std::cell::RefCell;
use std::ops::Range;

use crate::ffi::rocr::QueueHandle;
use crate::guard::guard;
use crate::queues::{LiveQueue, QueueEntry};
use crate::windows;

const CAPACITY: usize = 64;

#[derive(Clone, Copy)]
struct Reservation {
    /// Of the queue's entry.
    serial: u64,
    first: u64,
    end: u64,
    /// The first slot that has been reserved since this thread last rang for any of them.
    first_new: u64,
}

/// In this order, a launch touches one cache line of it.
#[repr(C)]
struct Reservations {
    /// The queue on which this thread last reserved, and its serial then.
    last_queue: Option<&'static QueueEntry>,
    last_serial: u64,
    length: usize,
    /// A reservation from before the latest window was rung unseen.
    openings: u32,
    /// Oldest first.
    list: [Reservation; CAPACITY],
}

thread_local! {
    static RESERVATIONS: RefCell<Reservations> = const {
        let none = Reservation { serial: 0, first: 0, end: 0, first_new: 0 };
        RefCell::new(Reservations { list: [none; CAPACITY], length: 0, openings: 0, last_queue: None, last_serial: 0 })
    };
}

/// Does nothing when called from a signal handler that interrupted it.
#[inline(always)]
fn with<T>(work: impl FnOnce(&mut Reservations) -> T) -> Option<T> {
    RESERVATIONS.with(|all| Some(work(&mut *all.try_borrow_mut().ok()?)))
}

#[inline(always)]
pub fn reserved(queue: &'static QueueEntry, slots: Range<u64>) {
    let (serial, Range { start: first, end }) = (queue.serial(), slots);
    let new = Reservation {
        serial,
        first,
        end,
        first_new: first,
    };
    if first < end && with(|all| all.begin(queue, new)) == Some(false) {
        add_another(new);
    }
}

#[inline(never)]
fn add_another(new: Reservation) {
    guard(|| with(|all| all.add(new)));
}

/// The queue at this address, if this thread's last reservation was on it.
#[inline(always)]
pub fn last_queue(address: u64) -> Option<&'static QueueEntry> {
    let (queue, serial) = with(|all| Some((all.last_queue?, all.last_serial)))??;
    (queue.is_live_at(address) && queue.serial() == serial).then_some(queue)
}

/// The same, with its ring.
#[inline(always)]
pub fn last_queue_named(handle: QueueHandle<'_>) -> Option<LiveQueue<'_>> {
    let (queue, serial) = with(|all| Some((all.last_queue?, all.last_serial)))??;
    queue.named(handle).filter(|_| queue.serial() == serial)
}

/// For the one thread of a forked child, whose queues were its parent's.
pub fn forget_reservations() {
    with(|all| (all.length, all.last_queue, all.last_serial) = (0, None, 0));
}

/// Whether that one slot is all that this thread has reserved.
#[inline(always)]
pub fn is_only(queue: &QueueEntry, index: u64) -> bool {
    let is_one = |all: &Reservations| all.length == 1 && all.openings == windows::openings();
    let only = with(|all| is_one(all).then_some(all.list[0])).flatten();
    only.is_some_and(|it| {
        (it.serial, it.first, it.end.wrapping_sub(it.first)) == (queue.serial(), index, 1)
    })
}

/// For the slot that [`is_only`] has found.
#[inline(always)]
pub fn spend_only() {
    with(|all| all.length = 0);
}

/// What a thread has reserved on a queue.
#[derive(Clone, Copy)]
pub enum ReservedSlots {
    /// It had reserved slots that it had not rung.
    Pending,
    /// It reserves through the table, and has rung all that it reserved.
    Spent,
    /// Its last reservation, if it has made any, was on another queue.
    Nothing,
}

/// Gives `ring` each of this thread's reservations on the queue, with the first of its slots that
/// is newer than this thread's last doorbell. `ring` returns the first index
/// that it has not dealt with.
#[inline]
pub fn ring_each(
    queue: &QueueEntry,
    mut ring: impl FnMut(Range<u64>, u64) -> u64,
) -> ReservedSlots {
    let serial = queue.serial();
    let held = with(|all| {
        all.forget_stale();
        let mut held = if all.last_serial == serial {
            ReservedSlots::Spent
        } else {
            ReservedSlots::Nothing
        };
        let mut kept = 0;
        for position in 0..all.length {
            let mut reservation = all.list[position];
            if reservation.serial == serial {
                reservation.first = ring(reservation.first..reservation.end, reservation.first_new);
                reservation.first_new = reservation.end;
                held = ReservedSlots::Pending;
            }
            if reservation.first < reservation.end {
                all.list[kept] = reservation;
                kept += 1;
            }
        }
        all.length = kept;
        held
    });
    held.unwrap_or(ReservedSlots::Spent)
}

impl Reservations {
    #[inline(always)]
    fn forget_stale(&mut self) {
        if std::mem::replace(&mut self.openings, windows::openings()) != self.openings {
            self.length = 0;
        }
    }

    /// Notes the queue, and takes the reservation if there is no other.
    #[inline(always)]
    fn begin(&mut self, queue: &'static QueueEntry, new: Reservation) -> bool {
        (self.last_queue, self.last_serial) = (Some(queue), new.serial);
        self.forget_stale();
        let is_first = self.length == 0;
        if is_first {
            (self.list[0], self.length) = (new, 1);
        }
        is_first
    }

    fn add(&mut self, new: Reservation) {
        let mut earlier = self.list[..self.length].iter_mut().rev();
        match earlier.find(|earlier| earlier.serial == new.serial) {
            Some(earlier) if earlier.end == new.first => earlier.end = new.end,
            _ => {
                if self.length == CAPACITY {
                    self.list.copy_within(1.., 0);
                    self.length -= 1;
                }
                self.list[self.length] = new;
                self.length += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ffi::rocr::fake::FakeQueue;
    use crate::queues::QueueTable;

    /// Rings up to `until`, and gives the first and last slot of each reservation that was offered.
    fn ring(queue: &QueueEntry, until: u64) -> Vec<[u64; 2]> {
        let mut offered = Vec::new();
        ring_each(queue, |slots, _| {
            offered.push([slots.start, slots.end - 1]);
            until.clamp(slots.start, slots.end)
        });
        offered
    }

    #[test]
    fn neighbouring_reservations_merge_and_each_queue_keeps_what_was_not_rung() {
        let table = QueueTable::new();
        let [first, second] =
            [(); 2].map(|()| table.add_writable(FakeQueue::new(8).handle()).entry);
        for (queue, slots) in [(first, 0..2), (second, 0..1), (first, 2..4), (first, 6..7)] {
            reserved(queue, slots);
        }
        assert_eq!(ring(first, 3), [[0, 3], [6, 6]]);
        assert_eq!(ring(first, 7), [[3, 3], [6, 6]]);
        assert!(is_only(second, 0) && !is_only(second, 1) && !is_only(first, 0));
    }

    #[test]
    fn a_thread_forgets_its_last_queue_when_the_entry_is_set_aside() {
        let gpu = FakeQueue::new(8);
        let queue = QueueTable::new().add_writable(gpu.handle()).entry;
        reserved(queue, 0..1);
        assert!(last_queue_named(gpu.handle()).is_some());
        queue.set_aside();
        assert!(last_queue_named(gpu.handle()).is_none() && last_queue(queue.address()).is_none());
    }
}
