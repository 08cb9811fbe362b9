//! Where a communicator has its identity.
//!
//! From RCCL 2.21 on it has a random word, its hash, its rank and size, and its device, in that
//! order. It points to an array with an entry for each rank. An entry begins with the rank and the
//! device, and later has its host's hash, two other words, its GPU's address and its communicator.

use std::collections::BTreeMap;

use tracer_common::rccl::{LARGEST_COMMUNICATOR_BYTES, MAGIC};

use super::{FoundCommunicator, is_heap_pointer, words_from};
use crate::{Mapping, ProcessMemory};
use hsatop_event::Communicator;

/// In words: how large an entry may be, and where in it the communicator may be.
const ENTRY_WORDS: std::ops::RangeInclusive<u64> = 7..=32;
const OWNER_WORDS: [u64; 2] = [6, 7];
const HOST_BEFORE_OWNER: u64 = 4;
const MAX_IDENTITIES: usize = 8;
const MAX_POINTERS: usize = 1024;

/// In bytes from its start, but for the last two, which are in words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CommunicatorLayout {
    pub(super) last_word: u64,
    pub(super) hash: u64,
    peers: u64,
    entry_words: u64,
    owner_word: u64,
}

/// Neither a pointer nor a count.
fn is_random(word: u64) -> bool {
    word >> 47 != 0 && word != u64::MAX
}

/// Of something allocated, in any process.
fn is_address(word: u64) -> bool {
    (1 << 16..1 << 47).contains(&word) && word.is_multiple_of(16)
}

/// The rank and the size in a word, if they are possible.
fn rank_and_size(word: u64) -> Option<(u32, u32)> {
    let (rank, size) = (word as u32, (word >> 32) as u32);
    (rank < size && size <= Communicator::MAX_SIZE).then_some((rank, size))
}

impl CommunicatorLayout {
    /// The one layout that the memory at `address` proves. A lone rank proves none.
    pub(super) fn find(memory: &ProcessMemory, mappings: &[Mapping], address: u64) -> Option<Self> {
        let words = words_from(memory, address, LARGEST_COMMUNICATOR_BYTES as usize / 8);
        // Under NCCL_COMM_ID, the random word before the hash is the magic one too.
        let is_identity = |it: &[u64]| {
            is_random(it[0]) && is_random(it[1]) && rank_and_size(it[2]).is_some_and(|it| it.1 > 1)
        };
        let begins_identity = |place: usize| words.get(place..place + 3).is_some_and(is_identity);
        let last = (1..words.len()).find(|&it| words[it] == MAGIC && !begins_identity(it))?;
        let hashes = (1..last).filter(|&place| begins_identity(place - 1));
        // It may point to the array from several places.
        let pointers = (0..last)
            .rev()
            .filter(|&it| is_heap_pointer(mappings, words[it]));
        let pointers: BTreeMap<_, _> = pointers.map(|place| (words[place], place)).collect();
        let begins_with_rank_0 = |pointer: u64| memory.u64(pointer).is_ok_and(|it| it as u32 == 0);
        let arrays = pointers.into_iter().take(MAX_POINTERS);
        let arrays: Vec<_> = arrays.filter(|it| begins_with_rank_0(it.0)).collect();

        let mut proved = Vec::new();
        for hash in hashes.take(MAX_IDENTITIES) {
            for &(_, peers) in &arrays {
                let shapes = ENTRY_WORDS.flat_map(|entry| OWNER_WORDS.map(|owner| (entry, owner)));
                let layouts = shapes.map(|(entry_words, owner_word)| Self {
                    last_word: 8 * last as u64,
                    hash: 8 * hash as u64,
                    peers: 8 * peers as u64,
                    entry_words,
                    owner_word,
                });
                proved.extend(layouts.filter(|it| it.read(memory, mappings, address).is_some()));
            }
        }
        proved.pop().filter(|_| proved.is_empty())
    }

    /// The communicator at `address`, if it has this layout.
    pub(super) fn read(
        self,
        memory: &ProcessMemory,
        mappings: &[Mapping],
        address: u64,
    ) -> Option<FoundCommunicator> {
        let word = |base: u64, offset: u64| memory.u64(base.checked_add(offset)?).ok();
        let peers = word(address, self.peers).filter(|&it| is_heap_pointer(mappings, it))?;
        let [hash, place, device] = memory.words(address + self.hash).ok()?;
        let (rank, size) = rank_and_size(place).filter(|_| self.owner_word < self.entry_words)?;
        let own = 8 * u64::from(rank) * self.entry_words;
        let is_own = word(peers, own + 8 * self.owner_word)? == address
            && word(peers, own)? == device << 32 | u64::from(rank)
            && word(address, self.last_word)? == MAGIC;
        is_own.then_some(())?;

        let all = words_from(memory, peers, size as usize * self.entry_words as usize);
        let entries: Vec<_> = all.chunks_exact(self.entry_words as usize).collect();
        let is_in_order = (0..size).eq(entries.iter().map(|entry| entry[0] as u32));
        // For rank 0 of two, any word that is 1 would otherwise pass for the start of the next entry.
        let host = (self.owner_word - HOST_BEFORE_OWNER) as usize;
        let with_hash = entries
            .iter()
            .filter(|entry| is_random(entry[host]))
            .count();
        let has_owners = (entries.iter()).all(|entry| is_address(entry[self.owner_word as usize]));
        let own = (entries.get(rank as usize))
            .filter(|_| is_in_order && has_owners && 2 * with_hash > entries.len())?;
        let is_local = |entry: &&&[u64]| is_random(own[host]) && entry[host] == own[host];
        Some(FoundCommunicator {
            address,
            rank,
            size,
            local_ranks: (entries.iter().filter(is_local))
                .map(|it| it[0] as u32)
                .collect(),
            layout: self,
            hash,
            bus_id: own[self.owner_word as usize - 1],
        })
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use proptest::prelude::*;

    use super::*;
    use crate::this_process;
    use test_support::seeded;

    const HASH: u64 = 0x5ab2_fbaa_0123_4567;

    #[derive(Clone, Copy, Debug)]
    struct Build {
        hash_word: usize,
        entry_words: usize,
        owner_word: usize,
        rank: usize,
    }

    fn builds() -> impl Strategy<Value = Build> {
        let parts = (10..500_usize, 8..20_usize, 6..8_usize, 0..4_usize);
        parts.prop_map(|(hash_word, entry_words, owner_word, rank)| Build {
            hash_word,
            entry_words,
            owner_word,
            rank,
        })
    }

    /// Four ranks, two to a host. `damage` overwrites a word of the communicator or of its peers.
    fn read(build: Build, damage: Option<(usize, u64)>) -> Option<FoundCommunicator> {
        let (mut words, mut peers) = (vec![0_u64; 600], vec![0_u64; 100]);
        let (address, rank) = (words.as_ptr() as u64, build.rank as u64);
        for (peer, entry) in (0..4).zip(peers.chunks_mut(build.entry_words)) {
            entry[0] = (peer % 2) << 32 | peer;
            entry[build.owner_word - 4] = !(peer / 2 + 1);
            entry[build.owner_word] = if peer == rank { address } else { 0x7f00_1000 };
        }
        (words[0], words[3], words[599]) = (MAGIC, peers.as_ptr() as u64, MAGIC);
        words[build.hash_word - 1..][..4].copy_from_slice(&[!HASH, HASH, 4 << 32 | rank, rank % 2]);
        match damage {
            Some((place @ ..600, word)) => words[place] = word,
            Some((place, word)) => peers[place - 600] = word,
            None => {}
        }
        black_box((&words, &peers));
        let process = this_process();
        let (memory, mappings) = (process.memory().unwrap(), process.mappings().unwrap());
        FoundCommunicator::at(&memory, &mappings, address, None)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..seeded() })]

        #[test]
        fn a_communicator_is_read_wherever_its_members_are(build in builds()) {
            let found = read(build, None).unwrap();
            let first = build.rank as u32 / 2 * 2;
            prop_assert_eq!((found.hash, found.rank, found.size), (HASH, build.rank as u32, 4));
            prop_assert_eq!(&*found.local_ranks, [first, first + 1]);
        }

        #[test]
        fn a_wrong_rank_size_or_peer_gives_none(build in builds(), which in 0..4_usize, word in 5..9_u64) {
            let own = 600 + build.rank * build.entry_words;
            let place = [build.hash_word + 1, build.hash_word + 2, own, own + build.owner_word][which];
            prop_assert_eq!(read(build, Some((place, word << 32 | word))), None);
        }
    }
}
