//! The sites that hsatop has been sent. One that was forgotten would be sent and counted again.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use tracer_common::sites::MAX_SITES;

use crate::ffi::atomics::zeroed_words;
use crate::hash::spread;

/// Half stay free, so that a search is short.
const PLACES: usize = 2 * MAX_SITES;

/// Threads share it without a lock. No key is zero.
pub struct SentSites {
    keys: Box<[AtomicU64; PLACES]>,
    count: AtomicUsize,
}

impl SentSites {
    pub fn new() -> Self {
        Self {
            keys: zeroed_words(),
            count: AtomicUsize::new(0),
        }
    }

    #[inline(always)]
    fn places(&self, key: u64) -> impl Iterator<Item = &AtomicU64> {
        let first = spread(key, PLACES.ilog2());
        (first..first + PLACES).map(|place| &self.keys[place % PLACES])
    }

    #[inline(always)]
    pub fn contains(&self, key: u64) -> bool {
        let held = self.places(key).map(|place| place.load(Relaxed));
        held.take_while(|&it| it != 0).any(|it| it == key)
    }

    pub fn has_room(&self) -> bool {
        self.count.load(Relaxed) < MAX_SITES
    }

    pub fn insert(&self, key: u64) {
        for place in self.places(key) {
            match place.compare_exchange(0, key, Relaxed, Relaxed) {
                Ok(_) => {
                    self.count.fetch_add(1, Relaxed);
                    return;
                }
                Err(held) if held == key => return,
                Err(_) => {}
            }
        }
    }

    /// Touches only the pages that have been used.
    pub fn clear(&self) {
        if self.count.swap(0, Relaxed) > 0 {
            let used = self.keys.iter().filter(|key| key.load(Relaxed) != 0);
            used.for_each(|key| key.store(0, Relaxed));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::wyrand;

    #[test]
    fn every_site_up_to_the_limit_is_remembered_and_counts_once() {
        let (sent, key) = (SentSites::new(), |number| wyrand(number as u64).1 | 1);
        for number in 0..MAX_SITES {
            assert!(sent.has_room() && !sent.contains(key(number)));
            sent.insert(key(number));
            sent.insert(key(number / 2));
        }
        assert!(!sent.has_room() && (0..MAX_SITES).all(|it| sent.contains(key(it))));
        sent.clear();
        assert!(sent.has_room() && !sent.contains(key(0)));
    }
}
