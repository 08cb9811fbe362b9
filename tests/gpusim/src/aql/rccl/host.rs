//! Which communicator a kernel belongs to.
//!
//! On hardware that follows from the buffers that the ranks share. Here it is the hash in the
//! host's `ncclComm`, which the device's copy lacks, so the process's memory is searched for that.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use crate::driver::fail;

/// The first and the last word of an `ncclComm`.
const MAGIC: u64 = 0x0280_0280_0280_0280;
/// It is larger than half of this.
const MOST_BYTES: u64 = 1 << 20;

pub struct Communicator {
    pub hash: u64,
    hash_address: u64,
    start: u64,
    memory: File,
}

impl Communicator {
    /// The one that has this rank and size, and holds the address of this copy on the device.
    pub fn find(on_device: u64, rank: u32, size: u32) -> Self {
        let found = Self::search(on_device, u64::from(size) << 32 | u64::from(rank));
        found.unwrap_or_else(|error| fail(&error))
    }

    fn search(on_device: u64, rank_and_size: u64) -> io::Result<Self> {
        let memory = File::open("/proc/self/mem")?;
        let is_random = |word: u64| word >> 47 != 0;
        let hash_in = |start: u64| {
            let words = words(&memory, start);
            let end = words.iter().skip(1).position(|&word| word == MAGIC)?;
            words[..end].contains(&on_device).then_some(())?;
            let is_identity =
                |it: &[u64]| is_random(it[0]) && is_random(it[1]) && it[2] == rank_and_size;
            let place = words[..end].windows(3).position(is_identity)? + 1;
            Some((start, start + 8 * place as u64, words[place]))
        };
        let in_piece = |piece: u64| {
            let words = (piece..).step_by(8).zip(words(&memory, piece));
            words
                .filter(|it| it.1 == MAGIC)
                .find_map(|it| hash_in(it.0))
        };
        let mut pieces =
            (heaps()?.into_iter()).flat_map(|it| (it.0..it.1).step_by(MOST_BYTES as usize));
        let found = pieces.find_map(in_piece);
        let (start, hash_address, hash) = found.ok_or(io::Error::other(
            "an RCCL kernel belongs to no known communicator",
        ))?;
        Ok(Self {
            hash,
            hash_address,
            start,
            memory,
        })
    }

    pub fn exists(&self) -> bool {
        let holds = |address, value: u64| {
            let mut word = [0; 8];
            self.memory.read_exact_at(&mut word, address).is_ok() && word == value.to_le_bytes()
        };
        holds(self.start, MAGIC) && holds(self.hash_address, self.hash)
    }
}

/// As many as there are from `address` on, up to the size of a communicator.
fn words(memory: &File, address: u64) -> Vec<u64> {
    let mut bytes = vec![0; MOST_BYTES as usize];
    let length = memory.read_at(&mut bytes, address).unwrap_or(0);
    let words = bytes[..length].as_chunks().0.iter();
    words.copied().map(u64::from_le_bytes).collect()
}

/// The private, anonymous mappings that are large enough, the smallest first.
fn heaps() -> io::Result<Vec<(u64, u64)>> {
    let heap = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (start, end) = fields[0].split_once('-')?;
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).unwrap_or(0));
        (fields[1] == "rw-p" && fields[4] == "0" && end - start > MOST_BYTES / 2)
            .then_some((start, end))
    };
    let mut heaps: Vec<_> = (fs::read_to_string("/proc/self/maps")?.lines())
        .filter_map(heap)
        .collect();
    heaps.sort_by_key(|(start, end)| end - start);
    Ok(heaps)
}
