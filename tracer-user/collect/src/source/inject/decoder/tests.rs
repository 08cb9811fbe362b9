use proptest::collection::vec;
use proptest::prelude::*;
use tracer_common::cell::{Cause, CellState, Phase, Work, WorkEnding, flags};
use tracer_common::ring::text_words;

use super::*;
use crate::source::inject::seeded;
use hsatop_event::Timing as Timed;
use hsatop_target::Target;

const QUEUE: u64 = 3;
const EPOCH_NS: u64 = 1_000_000_000;

/// A decoder that knows one queue of one GPU, whose ticks are 10 ns from `EPOCH_NS`.
struct Stream {
    decoder: WorkDecoder,

    events: Vec<Event>,
}

impl Stream {
    fn new() -> Self {
        let (target, args) = (
            Target::open(std::process::id()).unwrap(),
            CaptureConfig::default(),
        );
        let mut stream = Self {
            decoder: WorkDecoder::new(&target, &args),

            events: Vec::new(),
        };
        stream.decoder.context.clock = crate::source::inject::clock_map::HostClock::default();
        stream.decoder.now_ns = 2 * EPOCH_NS;
        let agent = [0, 77, 1, 0, 0, 0].into_iter().chain(text_words(b"gfx90a"));
        stream.feed(RecordKind::Agent, &agent.collect::<Vec<_>>());
        stream.feed(RecordKind::Opened, &[SECOND_NS]);
        stream.feed(RecordKind::Queue, &[QUEUE, 0, 64, 0, 0, NONE]);
        stream.feed(RecordKind::Clock, &[0, 0, EPOCH_NS]);
        stream.feed(RecordKind::Clock, &[0, 1000, EPOCH_NS + 10_000]);
        stream.events.clear();
        stream
    }

    fn feed(&mut self, kind: RecordKind, words: &[u64]) {
        self.decoder.decode(kind, words, drop, &mut self.events);
    }

    fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.events.iter().map(|event| &event.kind)
    }
}

fn closed(index: u64, flags: u16, phase: Phase, ending: WorkEnding) -> Closed {
    Closed {
        queue: QUEUE,
        state: CellState::new(index, flags, phase),
        work: Work {
            submit: EPOCH_NS + 5_000,
            ..Work::default()
        },
        ending,
        origin: Default::default(),
    }
}

#[test]
fn stamps_are_checked_and_put_in_order() {
    let outcome = |stamps| {
        let mut stream = Stream::new();
        let record = closed(0, flags::DISPATCH, Phase::Lent, WorkEnding::Stamped(stamps));
        record.with_words(|words| stream.feed(RecordKind::Closed, words));
        let Kind::Dispatch(dispatch) = &stream.events[0].kind else {
            panic!("no dispatch");
        };
        let span = dispatch
            .span()
            .map(|(start, end)| (start - EPOCH_NS, end - EPOCH_NS));
        (dispatch.timing, dispatch.submit_ns - EPOCH_NS, span)
    };
    assert_eq!(
        outcome([600, 700]),
        (Timed::Timed, 5_000, Some((6_000, 7_000)))
    );
    assert_eq!(
        outcome([700, 600]),
        (Timed::Repaired, 5_000, Some((6_000, 7_000)))
    );
    assert_eq!(
        outcome([100, 700]),
        (Timed::Repaired, 1_000, Some((1_000, 7_000)))
    );
    assert_eq!(outcome([600, 0]), (Timed::BadStamps, 5_000, None));
    assert_eq!(outcome([600, 1 << 40]), (Timed::BadStamps, 5_000, None));
    assert_eq!(outcome([0, 0]), (Timed::Untimed, 5_000, None));
}

#[test]
fn a_submit_whose_last_packet_is_untimed_is_a_plain_one() {
    let mut stream = Stream::new();
    for (index, ending) in [
        (0, WorkEnding::Stamped([600, 700])),
        (1, WorkEnding::Untimed(Cause::NoSignal)),
    ] {
        let record = closed(index, flags::MEMBER | flags::BOUND, Phase::Lent, ending);
        record.with_words(|words| stream.feed(RecordKind::Closed, words));
    }
    assert!(stream.events.is_empty());
    stream.feed(
        RecordKind::Submit,
        &[QUEUE, 0, 2, 2, 0, EPOCH_NS + 5_000, 0],
    );
    let submit = &stream.events[0].kind;
    assert!(matches!(submit, Kind::Submit(it) if it.packets == 2 && it.start_ns.is_none()));
}

#[test]
fn a_death_between_a_record_and_the_freeing_of_its_cell_doubles_nothing() {
    let mut stream = Stream::new();
    let cells = [0, 1, 2].map(|index| {
        closed(
            index,
            flags::DISPATCH,
            Phase::Closing,
            WorkEnding::Untimed(Cause::NoSignal),
        )
    });
    cells[0].with_words(|words| stream.feed(RecordKind::Closed, words));
    stream.decoder.expect_swept(cells.to_vec());
    cells[1].with_words(|words| stream.feed(RecordKind::Closed, words));
    stream.decoder.finish(&mut stream.events);
    assert_eq!(
        stream
            .kinds()
            .filter(|kind| matches!(kind, Kind::Dispatch(_)))
            .count(),
        3
    );
}

fn word() -> impl Strategy<Value = u64> {
    let near_now = EPOCH_NS..EPOCH_NS + 20_000;
    prop_oneof![
        0..5_u64,
        0..2000_u64,
        near_now,
        Just(u64::MAX),
        any::<u64>()
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_record_panics_or_yields_times_out_of_order(
        records in vec((prop_oneof![3 => 0..16_u8, 1 => 70..75_u8], prop_oneof![vec(word(), 12..19), vec(word(), 0..14)]), 0..40),
    ) {
        let mut stream = Stream::new();
        for (tag, words) in records {
            if let Some(kind) = RecordKind::from_tag(tag) {
                stream.feed(kind, &words);
            }
        }
        stream.decoder.finish(&mut stream.events);
        for kind in stream.kinds() {
            let (submit_ns, start_ns, end_ns) = match kind {
                Kind::Dispatch(it) => (it.submit_ns, it.start_ns, it.end_ns),
                Kind::Submit(it) => (it.submit_ns, it.start_ns, it.end_ns),
                Kind::Copy(it) => (it.submit_ns, it.start_ns, it.end_ns),
                _ => continue,
            };
            prop_assert_eq!(start_ns.is_some(), end_ns.is_some());
            prop_assert!(start_ns.is_none() || [Some(submit_ns), start_ns, end_ns].is_sorted());
        }
    }
}
