//! The slots that this thread has reserved and not yet rung. Another thread's are never safe to
//! read: HIP may write a packet's header before its body.

use std::cell::RefCell;
use std::ops::Range;

use crate::ffi::rocr::QueueHandle;
use crate::guard::guard;
use crate::queues::{LiveQueue, QueueEntry};

const CAPACITY: usize = 64;

#[derive(Clone, Copy)]
struct Reservation {
    /// Of the queue's entry.
    serial: u64,
    first: u64,
    end: u64,
}

/// In this order, a launch touches one cache line of it.
#[repr(C)]
struct Reservations {
    /// The queue on which this thread last reserved, and its serial then.
    last_queue: Option<&'static QueueEntry>,
    last_serial: u64,
    length: usize,
    /// Oldest first.
    list: [Reservation; CAPACITY],
}

thread_local! {
    static RESERVATIONS: RefCell<Reservations> = const {
        let none = Reservation { serial: 0, first: 0, end: 0 };
        RefCell::new(Reservations { list: [none; CAPACITY], length: 0, last_queue: None, last_serial: 0 })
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
    let new = Reservation { serial, first, end };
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
    let only = with(|all| (all.length == 1).then_some(all.list[0])).flatten();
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
    Slots,
    /// It reserves through the table, and has rung all that it reserved.
    Spent,
    Nothing,
}

/// Gives `ring` each of this thread's reservations on the queue. It returns the first index that
/// it has not dealt with.
#[inline]
pub fn ring_each(queue: &QueueEntry, mut ring: impl FnMut(Range<u64>) -> u64) -> ReservedSlots {
    let serial = queue.serial();
    let held = with(|all| {
        let mut held = if all.last_serial == serial {
            ReservedSlots::Spent
        } else {
            ReservedSlots::Nothing
        };
        let mut kept = 0;
        for position in 0..all.length {
            let mut reservation = all.list[position];
            if reservation.serial == serial {
                reservation.first = ring(reservation.first..reservation.end);
                held = ReservedSlots::Slots;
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
    /// Notes the queue, and takes the reservation if there is no other.
    #[inline(always)]
    fn begin(&mut self, queue: &'static QueueEntry, new: Reservation) -> bool {
        (self.last_queue, self.last_serial) = (Some(queue), new.serial);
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
