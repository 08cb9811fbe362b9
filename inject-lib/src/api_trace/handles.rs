//! Small numbers for HIP's streams and graphs. Their handles are addresses, which recur.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::hash::spread;

/// vLLM keeps a graph for each layer and size of batch, and so thousands.
const TABLE_BITS: u32 = 15;
/// A handle is in one of so many places from that of its hash.
const MAX_PROBES: usize = 32;
/// An address has 47 bits, of which the lowest 3 are clear.
const NUMBER_BITS: u32 = 20;
const MAX_NUMBER: u64 = (1 << NUMBER_BITS) - 1;

pub struct HandleNumbers {
    /// A handle and its number, in one word. A retired handle has the number 0.
    table: [AtomicU64; 1 << TABLE_BITS],
    given: AtomicU32,
    has_refused: AtomicBool,
}

impl HandleNumbers {
    pub const fn new() -> Self {
        Self {
            table: [const { AtomicU64::new(0) }; _],
            given: AtomicU32::new(0),
            has_refused: AtomicBool::new(false),
        }
    }

    /// From 1 up, or zero if the table is full or the numbers are used up.
    #[inline(always)]
    pub fn of(&self, handle: u64) -> u32 {
        let entry = self.table[spread(handle, TABLE_BITS)].load(Relaxed);
        match entry & !MAX_NUMBER == key(handle) && entry & MAX_NUMBER != 0 {
            true => (entry & MAX_NUMBER) as u32,
            false => self.search(handle),
        }
    }

    /// Before it is destroyed.
    pub fn retire(&self, handle: u64) {
        for (place, entry) in self.places(handle) {
            if entry & !MAX_NUMBER == key(handle) {
                let _ = place.compare_exchange(entry, key(handle), Relaxed, Relaxed);
            }
        }
    }

    /// A number that no handle has, or zero.
    pub fn spare(&self) -> u32 {
        let next = |given| (u64::from(given) < MAX_NUMBER).then_some(given + 1);
        let given = self.given.fetch_update(Relaxed, Relaxed, next);
        given.map_or_else(|_| self.refuse(), |given| given + 1)
    }

    /// Whether any has been given zero since the last time that this was asked.
    pub fn take_refusal(&self) -> bool {
        self.has_refused.swap(false, Relaxed)
    }

    fn refuse(&self) -> u32 {
        self.has_refused.store(true, Relaxed);
        0
    }

    #[inline(never)]
    fn search(&self, handle: u64) -> u32 {
        for _ in 0..MAX_PROBES {
            let mut free = None;
            for (place, entry) in self.places(handle) {
                match entry & MAX_NUMBER {
                    0 => free = free.or(Some((place, entry))),
                    number if entry & !MAX_NUMBER == key(handle) => return number as u32,
                    _ => {}
                }
                if entry == 0 {
                    break;
                }
            }
            let Some((place, entry)) = free else { break };
            let number = self.spare();
            let new = key(handle) | u64::from(number);
            if number == 0 || place.compare_exchange(entry, new, Relaxed, Relaxed).is_ok() {
                return number;
            }
        }
        self.refuse()
    }

    fn places(&self, handle: u64) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let first = spread(handle, TABLE_BITS);
        let places = (first..first + MAX_PROBES).map(|it| &self.table[it % (1 << TABLE_BITS)]);
        places.map(|place| (place, place.load(Relaxed)))
    }
}

#[inline(always)]
fn key(handle: u64) -> u64 {
    handle >> 3 << NUMBER_BITS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_keeps_its_number_until_it_is_retired_and_the_table_never_fills() {
        let numbers = Box::new(HandleNumbers::new());
        let handle = |index: u32| 0x7f00_0000_0000 + 0x1d0 * u64::from(index);
        for index in 1..=100_000 {
            assert_eq!(numbers.of(handle(index)), index);
            if index > 2000 {
                numbers.retire(handle(index));
            }
        }
        assert!((1..=2000).all(|index| numbers.of(handle(index)) == index));
        assert_eq!(numbers.of(handle(2001)), 100_001);
        assert!(!numbers.take_refusal());
    }

    #[test]
    fn more_live_handles_than_fit_are_refused_and_that_is_told() {
        let numbers = Box::new(HandleNumbers::new());
        let first_refused = (1..).find(|index| numbers.of(0x1d0 * index) == 0);
        assert!(first_refused > Some(16_000) && numbers.take_refusal());
    }
}
