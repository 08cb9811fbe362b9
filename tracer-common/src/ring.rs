//! The ring that carries records out of a target: many writers that never wait, and one reader
//! that trusts nothing.
//!
//! A record is a header word and its payload. A writer takes room by compare-and-swap on `head`,
//! writes the header, then the payload, then the header again with its top bit set. The reader
//! zeroes what it has read before it gives the room back, so a header is zero until written.
//! Positions count words and never wrap.

use crate::sync::{AtomicU64, Ordering};

pub const MAX_PAYLOAD_WORDS: usize = 1 << 15;

const COMMITTED: u64 = 1 << 63;

/// Zero is an empty ring.
#[derive(Default)]
#[repr(C, align(64))]
pub struct RingCursors {
    head: AtomicU64,
    /// Keeps the writers and the reader on different cache lines. The target can write here too.
    _padding: [AtomicU64; 7],
    /// Read up to here. Kept apart from `freed` so that a reader can follow one that was killed.
    consumed: AtomicU64,
    /// Zeroed up to here.
    freed: AtomicU64,
}

impl RingCursors {
    /// Words written since the ring was made.
    pub fn head(&self) -> u64 {
        self.head.load(Ordering::Relaxed)
    }
}

#[derive(Clone, Copy)]
pub struct RecordRing<'a> {
    cursors: &'a RingCursors,
    words: &'a [AtomicU64],
}

impl<'a> RecordRing<'a> {
    /// # Panics
    /// Unless the number of words is a power of two.
    pub fn new(cursors: &'a RingCursors, words: &'a [AtomicU64]) -> Self {
        assert!(words.len().is_power_of_two());
        Self { cursors, words }
    }

    pub fn head(&self) -> u64 {
        self.cursors.head()
    }

    /// False if the record was dropped. The last eighth of the ring is left for `push_to_the_end`.
    #[inline]
    pub fn push(&self, tag: u8, payload: &[u64]) -> bool {
        self.push_within(self.capacity() - self.capacity() / 8, tag, payload)
    }

    /// The same, with all of the ring to use.
    pub fn push_to_the_end(&self, tag: u8, payload: &[u64]) -> bool {
        payload.len() <= MAX_PAYLOAD_WORDS && self.push_within(self.capacity(), tag, payload)
    }

    #[inline]
    fn push_within(&self, room: u64, tag: u8, payload: &[u64]) -> bool {
        let length = payload.len() as u64 + 1;
        let freed = self.cursors.freed.load(Ordering::Acquire);
        let fits = |head: u64| {
            let end = head.wrapping_add(length);
            (end.wrapping_sub(freed) <= room && payload.len() <= MAX_PAYLOAD_WORDS).then_some(end)
        };
        let head = &self.cursors.head;
        let Ok(start) = head.fetch_update(Ordering::Relaxed, Ordering::Relaxed, fits) else {
            return false;
        };
        let header = length << 8 | u64::from(tag);
        self.at(start).store(header, Ordering::Relaxed);
        for (offset, &word) in (1..).zip(payload) {
            // Release keeps the header first, which a reader relies on after a death.
            let place = self.at(start.wrapping_add(offset));
            place.store(word, Ordering::Release);
        }
        self.at(start).store(header | COMMITTED, Ordering::Release);
        true
    }

    #[inline]
    fn capacity(&self) -> u64 {
        self.words.len() as u64
    }

    /// At most `length` words from `position` on, in two parts: before the ring wraps, and after.
    #[inline]
    fn run(&self, position: u64, length: usize) -> [&[AtomicU64]; 2] {
        let (before, after) = self
            .words
            .split_at(position as usize & (self.words.len() - 1));
        let first = &after[..length.min(after.len())];
        [first, &before[..(length - first.len()).min(before.len())]]
    }

    #[inline]
    fn at(&self, position: u64) -> &AtomicU64 {
        &self.words[position as usize & (self.words.len() - 1)]
    }
}

/// The ring holds something that no writer of ours puts there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

/// Whether a record that is not committed may yet be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writers {
    Alive,
    Dead,
}

/// The reader's own position, which the target cannot move.
pub struct RingReader {
    position: u64,
}

impl RingReader {
    /// Carries on from where the last reader stopped.
    pub fn resume(ring: &RecordRing) -> Result<Self, Corrupt> {
        let position = ring.cursors.consumed.load(Ordering::Relaxed);
        let freed = ring.cursors.freed.load(Ordering::Relaxed);
        if position.wrapping_sub(freed) > ring.capacity() {
            return Err(Corrupt);
        }
        let reader = Self { position };
        reader.free_from(ring, freed);
        Ok(reader)
    }

    /// Whether every record before this position has been read.
    pub fn has_reached(&self, position: u64) -> bool {
        self.words_until(position) == 0
    }

    /// Zero if the position has been passed.
    pub fn words_until(&self, position: u64) -> u64 {
        (position.wrapping_sub(self.position) as i64).max(0) as u64
    }

    /// In words.
    pub fn backlog(&self, ring: &RecordRing) -> u64 {
        ring.head().wrapping_sub(self.position)
    }

    /// Hands each record, copied into `buffer`, to `take`: at most one ring's worth.
    pub fn read(
        &mut self,
        ring: &RecordRing,
        writers: Writers,
        buffer: &mut [u64],
        take: impl FnMut(u8, &[u64]),
    ) -> Result<(), Corrupt> {
        self.read_some(u64::MAX, ring, writers, buffer, take)
    }

    /// Stops after the record that reaches `max_words`.
    pub fn read_some(
        &mut self,
        max_words: u64,
        ring: &RecordRing,
        writers: Writers,
        buffer: &mut [u64],
        mut take: impl FnMut(u8, &[u64]),
    ) -> Result<(), Corrupt> {
        let mut left = self.backlog(ring);
        if left > ring.capacity() {
            return Err(Corrupt);
        }
        let (mut freed, for_later) = (self.position, left.saturating_sub(max_words));
        while left > for_later {
            let header = ring.at(self.position).load(Ordering::Acquire);
            let committed = header & COMMITTED != 0;
            if !committed && writers == Writers::Alive {
                break;
            }
            // A writer that died before its header left only zeros, which pass one at a time.
            let length = ((header & !COMMITTED) >> 8).max(1);
            let payload = buffer.get_mut(..length as usize - 1);
            let payload = payload.filter(|_| length <= left).ok_or(Corrupt)?;
            if committed {
                let [first, wrapped] = ring.run(self.position.wrapping_add(1), payload.len());
                let (start, rest) = payload.split_at_mut(first.len());
                for (words, places) in [(start, first), (rest, wrapped)] {
                    for (word, place) in words.iter_mut().zip(places) {
                        *word = place.load(Ordering::Relaxed);
                    }
                }
                take(header as u8, payload);
            }
            self.position = self.position.wrapping_add(length);
            left -= length;
            // Often enough that the words are still in the cache.
            if self.position.wrapping_sub(freed) >= 4096 {
                self.free_from(ring, freed);
                freed = self.position;
            }
        }
        if freed != self.position {
            self.free_from(ring, freed);
        }
        Ok(())
    }

    fn free_from(&self, ring: &RecordRing, from: u64) {
        let cursors = ring.cursors;
        cursors.consumed.store(self.position, Ordering::Relaxed);
        for places in ring.run(from, self.position.wrapping_sub(from) as usize) {
            places
                .iter()
                .for_each(|place| place.store(0, Ordering::Release));
        }
        cursors.freed.store(self.position, Ordering::Release);
    }
}

/// Bytes as part of a payload: their number, then the bytes.
pub fn text_words(bytes: &[u8]) -> impl Iterator<Item = u64> + '_ {
    let words = bytes.chunks(8).map(|chunk| {
        let mut word = [0; 8];
        word[..chunk.len()].copy_from_slice(chunk);
        u64::from_le_bytes(word)
    });
    core::iter::once(bytes.len() as u64).chain(words)
}

/// The bytes that [`text_words`] put at the start of `words`, if they are all there.
pub fn text_bytes(words: &[u64]) -> Option<impl Iterator<Item = u8> + '_> {
    let (&length, words) = words.split_first()?;
    let bytes = words.iter().flat_map(|word| word.to_le_bytes());
    (length.div_ceil(8) <= words.len() as u64).then(|| bytes.take(length as usize))
}
