//! Reading the library's two rings as one stream of records.

use std::sync::atomic::{Ordering, fence};

use tracer_common::record::{BeginRecord, RecordKind};
use tracer_common::ring::{Corrupt, MAX_PAYLOAD_WORDS, RecordRing, RingReader, Writers};

#[derive(Clone, Copy)]
pub struct Rings<'a> {
    pub main: RecordRing<'a>,
    pub bulk: RecordRing<'a>,
}

pub struct RecordStream {
    main: RingReader,
    bulk: RingReader,
    buffer: Vec<u64>,
    /// The request that began our attach. Records count from the one that answers it.
    pub request: u32,
    /// Where our attach begins in the bulk ring, once that record has been read.
    bulk_start: Option<u64>,
    /// Records that were skipped, being of no known kind or making no sense.
    pub skipped: u64,
}

impl RecordStream {
    /// Carries on from where the last hsatop stopped.
    pub fn resume(rings: Rings) -> Result<Self, Corrupt> {
        Ok(Self {
            main: RingReader::resume(&rings.main)?,
            bulk: RingReader::resume(&rings.bulk)?,
            buffer: vec![0; MAX_PAYLOAD_WORDS],
            request: 0,
            bulk_start: None,
            skipped: 0,
        })
    }

    /// Makes room in both rings, by dropping what earlier attaches left.
    pub fn discard(&mut self, rings: Rings) -> Result<(), Corrupt> {
        (self.main).read(&rings.main, Writers::Alive, &mut self.buffer, |_, _| ())?;
        (self.bulk).read(&rings.bulk, Writers::Alive, &mut self.buffer, |_, _| ())
    }

    pub fn has_begun(&self) -> bool {
        self.bulk_start.is_some()
    }

    /// The words that wait in the fuller ring.
    pub fn backlog(&self, rings: Rings) -> u64 {
        (self.main.backlog(&rings.main)).max(self.bulk.backlog(&rings.bulk))
    }

    /// Reads about `max_words` of each ring. `take` gives `None` for a record that makes no sense.
    ///
    /// A bulk record may refer to a kernel or an agent that the main ring describes. So it waits
    /// until all that was written there before it has been read.
    #[inline]
    pub fn read(
        &mut self,
        rings: Rings,
        writers: Writers,
        max_words: u64,
        mut take: impl FnMut(RecordKind, &[u64]) -> Option<()>,
    ) -> Result<(), Corrupt> {
        let bulk_head = rings.bulk.head();
        fence(Ordering::Acquire);
        let main_head = rings.main.head();

        let (skipped, buffer) = (&mut self.skipped, &mut self.buffer);
        let mut take = |tag, words: &[u64]| {
            let taken = RecordKind::from_tag(tag).and_then(|kind| take(kind, words));
            *skipped += u64::from(taken.is_none());
        };
        let (request, bulk_start) = (u64::from(self.request), &mut self.bulk_start);
        (self.main).read_some(max_words, &rings.main, writers, buffer, |tag, words| {
            if bulk_start.is_some() {
                take(tag, words);
            } else if tag == RecordKind::Begin as u8 {
                let ours = BeginRecord::parse(words).filter(|(begin, _)| begin.request == request);
                *bulk_start = ours.map(|(begin, _)| begin.bulk_head);
            }
        })?;

        let Some(start) = bulk_start.filter(|_| self.main.has_reached(main_head)) else {
            return Ok(());
        };
        let (bulk, stale_words) = (&mut self.bulk, |it: &RingReader| it.words_until(start));
        bulk.read_some(stale_words(bulk), &rings.bulk, writers, buffer, |_, _| ())?;
        match stale_words(bulk) {
            0 => {
                let words = bulk.words_until(bulk_head).min(max_words);
                bulk.read_some(words, &rings.bulk, writers, buffer, take)
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use tracer_common::record::RecordKind::{Begin, Call, CounterReading, Kernel};

    use super::*;

    const REQUEST: u32 = 5;

    /// Two small rings, the words of the main one, and a reader.
    fn stream() -> (Rings<'static>, &'static [AtomicU64], RecordStream) {
        let words = || &*Vec::leak((0..64).map(|_| AtomicU64::new(0)).collect());
        let ring = |words| RecordRing::new(Box::leak(Box::default()), words);
        let main_words = words();
        let (main, bulk) = (ring(main_words), ring(words()));
        let mut stream = RecordStream::resume(Rings { main, bulk }).unwrap();
        stream.request = REQUEST;
        (Rings { main, bulk }, main_words, stream)
    }

    fn begin(rings: Rings, request: u32) {
        assert!((rings.main).push(Begin as u8, &[request.into(), rings.bulk.head()]));
    }

    fn read(stream: &mut RecordStream, rings: Rings) -> Vec<(RecordKind, u64)> {
        let mut records = Vec::new();
        let take = |kind, words: &[u64]| words.first().map(|&word| records.push((kind, word)));
        stream.read(rings, Writers::Alive, u64::MAX, take).unwrap();
        records
    }

    #[test]
    fn a_record_of_an_unknown_kind_is_skipped_and_counted_in_either_ring() {
        let (rings, _, mut stream) = stream();
        begin(rings, REQUEST);
        for (ring, kind) in [(rings.main, Call), (rings.bulk, CounterReading)] {
            assert!(ring.push(200, &[1, 2, 3]) && ring.push(kind as u8, &[7]));
        }
        assert_eq!(read(&mut stream, rings), [(Call, 7), (CounterReading, 7)]);
        assert_eq!(stream.skipped, 2);
    }

    #[test]
    fn what_an_earlier_attach_left_in_either_ring_is_not_ours() {
        let (rings, _, mut stream) = stream();
        for (request, word) in [(REQUEST - 1, 1), (REQUEST, 2)] {
            assert_eq!(read(&mut stream, rings), []);
            begin(rings, request);
            assert!(rings.main.push(Call as u8, &[word]));
            assert!(rings.bulk.push(CounterReading as u8, &[word]));
        }
        assert_eq!(read(&mut stream, rings), [(Call, 2), (CounterReading, 2)]);
    }

    #[test]
    fn bulk_data_waits_for_a_name_that_is_behind_an_unfinished_record() {
        let (rings, words, mut stream) = stream();
        begin(rings, REQUEST);
        let header = &words[rings.main.head() as usize];
        assert!(rings.main.push(Call as u8, &[1]) && rings.main.push(Kernel as u8, &[2]));
        assert!(rings.bulk.push(CounterReading as u8, &[3]));
        let whole = header.swap(0, Ordering::Relaxed);
        assert_eq!(read(&mut stream, rings), []);
        header.store(whole, Ordering::Relaxed);
        let in_order = [(Call, 1), (Kernel, 2), (CounterReading, 3)];
        assert_eq!(read(&mut stream, rings), in_order);
    }
}
