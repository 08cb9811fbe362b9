//! The ring against a plain queue, and against garbage.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tracer_common::ring::{RecordRing, RingCursors, RingReader, Writers, text_bytes, text_words};

fn words() -> Vec<AtomicU64> {
    (0..64).map(|_| AtomicU64::new(0)).collect()
}

fn read(
    reader: &mut RingReader,
    ring: &RecordRing,
    writers: Writers,
) -> Option<Vec<(u8, Vec<u64>)>> {
    let mut records = Vec::new();
    let take = |tag, words: &[u64]| records.push((tag, words.to_vec()));
    reader.read(ring, writers, &mut [0; 64], take).ok()?;
    Some(records)
}

#[test]
fn what_follows_a_writer_that_died_in_mid_record_is_read_after_the_death() {
    // It died before its header, or before its commit.
    for left in [[0, 0, 0], [3 << 8 | 2, 20, 0]] {
        let (cursors, words) = (RingCursors::default(), words());
        let ring = RecordRing::new(&cursors, &words);
        assert!(ring.push(1, &[10]) && ring.push(2, &[20, 21]) && ring.push(3, &[30]));
        (words[2..].iter().zip(left)).for_each(|(word, value)| word.store(value, Relaxed));
        let mut reader = RingReader::resume(&ring).unwrap();
        assert_eq!(
            read(&mut reader, &ring, Writers::Alive).unwrap(),
            [(1, vec![10])]
        );
        assert_eq!(
            read(&mut reader, &ring, Writers::Dead).unwrap(),
            [(3, vec![30])]
        );
    }
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn records_come_out_in_order_and_are_dropped_only_for_want_of_room(
        steps in vec((any::<u8>(), vec(any::<u64>(), 0..20), 0..8_u8), 0..60),
    ) {
        let (cursors, words) = (RingCursors::default(), words());
        let (ring, mut queued) = (RecordRing::new(&cursors, &words), VecDeque::<(u8, Vec<u64>)>::new());
        for (tag, payload, action) in steps {
            let used: usize = queued.iter().map(|(_, words)| words.len() + 1).sum();
            let (accepted, room) = match action {
                0 => (ring.push_to_the_end(tag, &payload), 64),
                _ => (ring.push(tag, &payload), 56),
            };
            prop_assert_eq!(accepted, used + payload.len() < room);
            queued.extend(accepted.then_some((tag, payload)));
            if action == 1 {
                let mut reader = RingReader::resume(&ring).unwrap();
                let records = read(&mut reader, &ring, Writers::Alive).unwrap();
                prop_assert_eq!(records, Vec::from_iter(queued.drain(..)));
            }
        }
    }

    #[test]
    fn garbage_yields_no_more_than_was_written(
        garbage in vec((0..64_usize, prop_oneof![any::<u64>(), 0..0x2000_u64], any::<bool>()), 1..8),
    ) {
        let (cursors, words) = (RingCursors::default(), words());
        let ring = RecordRing::new(&cursors, &words);
        while ring.push(1, &[1, 2, 3]) {}
        for (place, value, committed) in garbage {
            words[place].store(value | u64::from(committed) << 63, Relaxed);
        }
        let records = read(&mut RingReader::resume(&ring).unwrap(), &ring, Writers::Dead);
        let length: usize = records.iter().flatten().map(|(_, words)| words.len() + 1).sum();
        prop_assert!(length as u64 <= cursors.head());
    }

    #[test]
    fn text_comes_back_whole_or_not_at_all(text in vec(any::<u8>(), 1..50)) {
        let words: Vec<u64> = text_words(&text).collect();
        prop_assert_eq!(text_bytes(&words).unwrap().collect::<Vec<_>>(), text);
        prop_assert!(text_bytes(&words[..words.len() - 1]).is_none());
    }
}
