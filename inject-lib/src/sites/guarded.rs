//! An interpreter's memory for a thread whose frames may be freed under it.

use tracer_common::python::{CODE_HEAD_WORDS, PythonMemory, PythonPlace};

use crate::ffi::own_memory::{self, MAX_PLACES};

const PIECE_WORDS: usize = 256;
const PIECE_BYTES: u64 = 8 * PIECE_WORDS as u64;

/// Each read is a system call. So frames, which lie close together, are read a piece at a time, and
/// the heads of many code objects at once.
pub struct GuardedReads {
    piece: [u64; PIECE_WORDS],
    piece_start: Option<u64>,
    heads: [[u64; CODE_HEAD_WORDS]; MAX_PLACES],
    head_starts: [u64; MAX_PLACES],
    /// Those that have been read, and have not yet been left behind.
    unused_heads: std::ops::Range<usize>,
}

impl GuardedReads {
    pub fn new() -> Self {
        Self {
            piece: [0; _],
            piece_start: None,
            heads: [[0; _]; _],
            head_starts: [0; _],
            unused_heads: 0..0,
        }
    }

    /// Forgets what an earlier walk has read.
    pub fn afresh(&mut self) -> &mut Self {
        (self.piece_start, self.unused_heads) = (None, 0..0);
        self
    }
}

impl PythonMemory for GuardedReads {
    fn word(&mut self, address: u64) -> Option<u64> {
        address.is_multiple_of(8).then_some(())?;
        for head in self.unused_heads.clone() {
            let index = address.wrapping_sub(self.head_starts[head]) / 8;
            if let Some(&word) = self.heads[head].get(index as usize) {
                self.unused_heads.start = head;
                return Some(word);
            }
        }
        let start = address & !(PIECE_BYTES - 1);
        if self.piece_start != Some(start) {
            self.piece_start = None;
            own_memory::read_words(start, &mut self.piece)?;
            self.piece_start = Some(start);
        }
        Some(self.piece[(address - start) as usize / 8])
    }

    fn words(&mut self, address: u64, words: &mut [u64]) -> Option<()> {
        own_memory::read_words(address, words)
    }

    fn expect(&mut self, places: &[PythonPlace]) -> usize {
        for (start, place) in self.head_starts.iter_mut().zip(places) {
            *start = place.code & !7;
        }
        let starts = &self.head_starts[..places.len().min(MAX_PLACES)];
        self.unused_heads = 0..own_memory::read_each(starts, &mut self.heads);
        self.unused_heads.end.max(1)
    }
}
