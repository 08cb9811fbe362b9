//! Which cell borrows which of the application's signals, in a table that needs no lock.

use std::sync::atomic::{AtomicU64, Ordering::*};

use tracer_common::PAGE_BYTES;
use tracer_common::shared::{CHUNK_CELLS, MAX_CHUNKS};

use crate::ffi::atomics::zeroed_words;
use crate::ffi::cpu;
use crate::hash::spread;

const BUCKET_BITS: u32 = 14;
/// One cache line.
const BUCKET_ENTRIES: usize = 8;
/// As ROCr lays them out.
const SIGNAL_BYTES: u64 = 128;
const CELL_BITS: u32 = 22;

const _: () = assert!(MAX_CHUNKS * CHUNK_CELLS <= 1 << CELL_BITS);

/// Each entry is a signal's address and the number of the cell that borrows it, or zero.
pub struct Borrowers(Box<[AtomicU64]>);

impl Borrowers {
    pub fn new() -> Self {
        // One bucket more, so that the buckets can be aligned.
        Self(zeroed_words::<
            { (BUCKET_ENTRIES << BUCKET_BITS) + BUCKET_ENTRIES },
        >())
    }

    pub fn forget_all(&self) {
        for word in self.0.iter().filter(|word| word.load(Relaxed) != 0) {
            word.store(0, Relaxed);
        }
    }

    /// HIP uses the signals of a page in order, so their buckets are in order too.
    #[inline]
    fn bucket(&self, signal: u64) -> &[AtomicU64] {
        let aligned = self.0.as_ptr().align_offset(64) % BUCKET_ENTRIES;
        let in_page = (signal % PAGE_BYTES / SIGNAL_BYTES) as usize;
        let number = (spread(signal / PAGE_BYTES, BUCKET_BITS) + in_page) % (1 << BUCKET_BITS);
        &self.0[aligned + number * BUCKET_ENTRIES..][..BUCKET_ENTRIES]
    }

    /// There can be two, while whoever is closing the earlier has yet to remove its entry.
    #[inline]
    pub fn cell_numbers(&self, signal: u64) -> impl Iterator<Item = u32> {
        let entries = self.bucket(signal).iter().map(|entry| entry.load(Acquire));
        entries
            .filter(move |&entry| entry >> CELL_BITS == signal >> 6 && entry != 0)
            .map(|entry| entry as u32 & ((1 << CELL_BITS) - 1))
    }

    #[inline]
    pub fn has(&self, signal: u64) -> bool {
        self.cell_numbers(signal).next().is_some()
    }

    /// False if the signal's bucket is full.
    #[inline]
    pub fn add(&self, signal: u64, cell: u32) -> bool {
        let bucket = self.bucket(signal).as_ptr();
        for ahead in [-2, 2] {
            cpu::prefetch(bucket.wrapping_offset(ahead * BUCKET_ENTRIES as isize));
        }
        self.replace(signal, 0, entry(signal, cell))
    }

    #[inline]
    pub fn remove(&self, signal: u64, cell: u32) {
        self.replace(signal, entry(signal, cell), 0);
    }

    #[inline]
    fn replace(&self, signal: u64, old: u64, new: u64) -> bool {
        self.bucket(signal).iter().any(|entry| {
            entry.load(Relaxed) == old && entry.compare_exchange(old, new, SeqCst, Relaxed).is_ok()
        })
    }
}

#[inline]
fn entry(signal: u64, cell: u32) -> u64 {
    signal >> 6 << CELL_BITS | u64::from(cell)
}
