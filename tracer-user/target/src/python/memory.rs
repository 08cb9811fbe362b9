//! An interpreter's memory for one walk. Its frames lie close together, and so do the fields of a
//! code object, so each piece is read once.

use rustc_hash::FxHashMap;
use tracer_common::python::PythonMemory;

use crate::ProcessMemory;

const PIECE_WORDS: usize = 128;
const PIECE_BYTES: u64 = 8 * PIECE_WORDS as u64;

pub(super) struct Pages<'a> {
    memory: &'a ProcessMemory,
    pieces: FxHashMap<u64, Option<Box<[u64; PIECE_WORDS]>>>,
}

impl<'a> Pages<'a> {
    pub(super) fn of(memory: &'a ProcessMemory) -> Self {
        Self {
            memory,
            pieces: FxHashMap::default(),
        }
    }
}

impl PythonMemory for Pages<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let (start, within) = (address & !(PIECE_BYTES - 1), address % PIECE_BYTES);
        let read = || {
            let mut piece = Box::new([0_u64; PIECE_WORDS]);
            let bytes = bytemuck::cast_slice_mut(&mut piece[..]);
            self.memory.read(start, bytes).ok().map(|()| piece)
        };
        let piece = self.pieces.entry(start).or_insert_with(read).as_ref()?;
        (address.is_multiple_of(8)).then(|| piece[within as usize / 8])
    }

    fn words(&mut self, address: u64, words: &mut [u64]) -> Option<()> {
        (self.memory.read(address, bytemuck::cast_slice_mut(words))).ok()
    }
}
