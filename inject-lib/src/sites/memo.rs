//! A table of words that threads share without a lock, and that may forget any of them.

use std::sync::atomic::{AtomicU64, Ordering::*};

use crate::ffi::atomics::zeroed_words;
use crate::hash::spread;

const LINE_BITS: u32 = 14;
const LINE_WORDS: usize = 8;

/// An entry is a value and its key XOR that value, so one that is half written matches no key.
pub struct Memo(Box<[AtomicU64; LINE_WORDS << LINE_BITS]>);

impl Memo {
    pub fn new() -> Self {
        Self(zeroed_words())
    }

    #[inline(always)]
    fn entries(&self, key: u64) -> &[[AtomicU64; 2]] {
        let lines = self.0.as_chunks::<LINE_WORDS>().0;
        lines[spread(key ^ key >> 32, LINE_BITS) % lines.len()]
            .as_chunks()
            .0
    }

    /// The key zero always has the value zero.
    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<u64> {
        self.entries(key).iter().find_map(|entry| value(entry, key))
    }

    pub fn set(&self, key: u64, new: u64) {
        let entries = self.entries(key);
        let holding = |key| entries.iter().find(|entry| value(entry, key).is_some());
        let any = || &entries[spread(key ^ new, 32) % entries.len()];
        let [check, place] = holding(key).or_else(|| holding(0)).unwrap_or_else(any);
        place.store(new, Release);
        check.store(key ^ new, Release);
    }

    /// Touches only the pages that have been used.
    pub fn clear(&self) {
        for word in self.0.iter().filter(|word| word.load(Relaxed) != 0) {
            word.store(0, Relaxed);
        }
    }
}

#[inline(always)]
fn value([check, place]: &[AtomicU64; 2], key: u64) -> Option<u64> {
    let (check, value) = (check.load(Acquire), place.load(Acquire));
    (check ^ value == key).then_some(value)
}

#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overfull_table_forgets_some_keys_and_confuses_none() {
        let (memo, keys) = (Memo::new(), (1..200_000).map(|number| mix(7, number)));
        for key in keys.clone() {
            memo.set(key, 5);
            memo.set(key, key / 3);
            assert_eq!(memo.get(key), Some(key / 3));
        }
        let kept = keys.filter_map(|key| memo.get(key).inspect(|&it| assert_eq!(it, key / 3)));
        assert!(kept.count() > 60_000);
        memo.clear();
        assert_eq!(memo.get(mix(7, 199_999)), None);
    }
}
