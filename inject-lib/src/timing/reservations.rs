//! The slots that this thread has reserved and not yet rung. Another thread's are never safe to
//! read: HIP may write a packet's header before its body.

use std::cell::RefCell;
use std::ops::Range;

use crate::queue::Queue;

const CAPACITY: usize = 64;

#[derive(Clone, Copy)]
struct Reservation {
    /// Of the queue's entry.
    serial: u64,
    first: u64,
    end: u64,
}

struct Reservations {
    /// Oldest first.
    list: [Reservation; CAPACITY],
    length: usize,
    /// The queue on which this thread last reserved.
    last_serial: u64,
}

thread_local! {
    static RESERVATIONS: RefCell<Reservations> = const {
        let none = Reservation { serial: 0, first: 0, end: 0 };
        RefCell::new(Reservations { list: [none; CAPACITY], length: 0, last_serial: 0 })
    };
}

/// Does nothing when called from a signal handler that interrupted it.
#[inline]
fn with<T>(work: impl FnOnce(&mut Reservations) -> T) -> Option<T> {
    RESERVATIONS.with(|all| Some(work(&mut *all.try_borrow_mut().ok()?)))
}

#[inline]
pub fn reserved(queue: &Queue, slots: Range<u64>) {
    let serial = queue.serial();
    if !slots.is_empty() {
        with(|all| all.add(serial, slots));
    }
}

/// What a thread has reserved on a queue.
pub enum Held {
    Slots,
    /// It reserves through the table, and has rung all that it reserved.
    Spent,
    Nothing,
}

/// Gives `ring` each of this thread's reservations on the queue. It returns the first index that
/// it has not dealt with.
#[inline]
pub fn ring_each(queue: &Queue, mut ring: impl FnMut(Range<u64>) -> u64) -> Held {
    let serial = queue.serial();
    let held = with(|all| {
        let mut held = if all.last_serial == serial {
            Held::Spent
        } else {
            Held::Nothing
        };
        let mut kept = 0;
        for position in 0..all.length {
            let mut reservation = all.list[position];
            if reservation.serial == serial {
                reservation.first = ring(reservation.first..reservation.end);
                held = Held::Slots;
            }
            if reservation.first < reservation.end {
                all.list[kept] = reservation;
                kept += 1;
            }
        }
        all.length = kept;
        held
    });
    held.unwrap_or(Held::Spent)
}

impl Reservations {
    #[inline]
    fn add(&mut self, serial: u64, Range { start: first, end }: Range<u64>) {
        self.last_serial = serial;
        let mut earlier = self.list[..self.length].iter_mut().rev();
        match earlier.find(|earlier| earlier.serial == serial) {
            Some(earlier) if earlier.end == first => earlier.end = end,
            _ => {
                if self.length == CAPACITY {
                    self.list.copy_within(1.., 0);
                    self.length -= 1;
                }
                self.list[self.length] = Reservation { serial, first, end };
                self.length += 1;
            }
        }
    }
}
