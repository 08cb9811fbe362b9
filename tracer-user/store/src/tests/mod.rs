mod fixtures;
mod stacks;

use std::fs;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::chunk::{self, ChunkContent, ChunkHeader, FileChunk, HEADER_BYTES};
use super::codec::{EventDecoder, EventEncoder, KernelCache};
use super::*;
use crate::Playback;
use hsatop_event::*;
use hsatop_model::Model;
use hsatop_system::output::create_file;
use test_support::synthetic::{PID, START_NS, SyntheticStream};

fn scratch() -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("test.hsatop");
    (directory, path)
}

fn stream(launches: usize) -> Vec<Event> {
    let mut events = Vec::new();
    SyntheticStream::new(1).refill(&mut events, launches);
    [SyntheticStream::opening(), events].concat()
}

fn record(path: &Path, max_bytes: Option<u64>, events: &[Event]) {
    let mut recorder = Recorder::create(
        path,
        Options {
            max_bytes,
            overwrite: false,
        },
    )
    .unwrap();
    recorder.write(events).unwrap();
    recorder.finish().unwrap();
}

fn read(recording: &Recording, window: Window) -> (Vec<Event>, Vec<Missing>) {
    let (mut reader, mut events) = (recording.read(window), Vec::new());
    while reader.next_chunk(|event| events.push(event)) {}
    (events, reader.missing().to_vec())
}

fn read_bytes(bytes: &[u8]) -> anyhow::Result<(Vec<Event>, Vec<Missing>)> {
    let (_directory, path) = scratch();
    fs::write(&path, bytes).unwrap();
    Ok(read(&Recording::open(&path)?, Window::ALL))
}

fn dispatches(events: &[Event]) -> Vec<&Event> {
    events
        .iter()
        .filter(|event| matches!(event.kind, Kind::Dispatch(_)))
        .collect()
}

fn own_submit(event: &Event) -> Option<Event> {
    let Kind::Dispatch(dispatch) = &event.kind else {
        return None;
    };
    let kind = Kind::Submit(dispatch.own_submit());
    Some(Event { kind, ..*event })
}

#[test]
fn reading_ahead_keeps_the_order_and_stops_at_an_error() {
    let (events, (_directory, path)) = (stream(70_000), scratch());
    record(&path, None, &events);
    let recording = Recording::open(&path).unwrap();
    for wanted in [0, 1500, events.len()] {
        let (mut reader, mut taken) = (recording.read(Window::ALL), Vec::new());
        let take = |event: &Event| {
            let has_room = taken.len() < wanted;
            has_room.then(|| taken.push(event.clone())).ok_or("full")
        };
        let outcome = reader.drain(take, |_| {});
        let (done, all) = reader.progress();
        assert_eq!([outcome.is_ok(), done == all], [wanted == events.len(); 2]);
        assert!(taken == events[..wanted]);
    }
}

#[test]
fn origins_add_little_to_a_recording() {
    let plain = stream(20_000);
    let mut with_origins = plain.clone();
    for (place, event) in (2..).zip(&mut with_origins) {
        if let Kind::Dispatch(dispatch) = &mut event.kind {
            dispatch.origin = Origin {
                site: NonZero::new(dispatch.kernel.key() >> 2),
                site_basis: Some(SiteBasis::Walked),
                hip_correlation: NonZero::new(place << 8),
                stream: NonZero::new(1),
                range: NonZero::new(place / 100),
                range_name: Some(format!("step {}", place / 100).into()),
                ..Origin::default()
            };
        }
    }
    let [plain, with_origins] = [plain, with_origins].map(|events| {
        let (_directory, path) = scratch();
        record(&path, None, &events);
        fs::metadata(path).unwrap().len()
    });
    assert!(with_origins - plain < 3 * 20_000, "{plain} {with_origins}");
}

fn allocation(time_ns: u64, op: MemoryOp, address: u64) -> Event {
    let change = MemoryChange {
        op,
        address,
        bytes: Some(4096),
        ..MemoryChange::default()
    };
    Event::of_process(time_ns, PID, Kind::Memory(Box::new(change)))
}

/// Some events, and a file of many small chunks that holds them.
static SAMPLE: LazyLock<(Vec<Event>, Vec<u8>)> = LazyLock::new(|| {
    let events = stream(300);
    let mut chunker = chunker::Chunker::new(u64::MAX, std::time::Duration::ZERO);
    let mut chunks: Vec<_> = events
        .chunks(60)
        .flat_map(|batch| chunker.push(batch).unwrap())
        .collect();
    chunks.push(chunker.flush().unwrap().1);
    (events, file_of(&chunks))
});

fn file_of(chunks: &[FileChunk]) -> Vec<u8> {
    let chunks = chunks.iter().flat_map(|chunk| chunk.to_bytes(0));
    chunk::file_header().into_iter().chain(chunks).collect()
}

fn number() -> impl Strategy<Value = u64> {
    prop_oneof![3 => 0..6u64, 2 => any::<(u64, u8)>().prop_map(|(bits, shift)| bits >> (shift % 64)), 1 => Just(u64::MAX)]
}

prop_compose! {
    fn origin()([site, call, stream, node, range] in proptest::array::uniform5(number())) -> Origin {
        let bases = [None, Some(SiteBasis::Walked), Some(SiteBasis::Inferred), Some(SiteBasis::OtherThread)];
        Origin {
            site: NonZero::new(site),
            site_basis: bases[site as usize % 4],
            hip_correlation: NonZero::new(call),
            stream: NonZero::new(stream as u32),
            graph: NonZero::new(node as u32 / 2),
            graph_node: (node as u32).checked_sub(1),
            range: NonZero::new(range),
            range_name: (call % 3 != 0).then(|| format!("step\n\"{}", stream % 3).into()),
            weight: NonZero::new(call as u16),
            whole_period: NonZero::new(range as u16),
        }
    }
}

prop_compose! {
    fn frequent_event()(
        which in 0..7,
        [time_ns, queue, index, submit_ns, amount] in proptest::array::uniform5(number()),
        [start_ns, end_ns, link] in proptest::array::uniform3(proptest::option::weighted(0.8, number())),
        operands in proptest::collection::vec(number(), 0..18),
        origin in prop_oneof![Just(Origin::default()), origin()],
    ) -> Event {
        let (gpu, tid) = (link.map(|link| link as u32), amount as u32);
        let kind = match which {
            0 => Kind::Dispatch(Dispatch {
                gpu, queue, index, tid, submit_ns, start_ns, end_ns, origin,
                kernel: Arc::new(Kernel::new(format!("a\n\"{}", index % 2), format!("k{}", amount % 3), None)),
                shape: Shape { grid: [tid, 1, 2], workgroup: [index as u16, 3, 4], lds_bytes: 5, scratch_bytes: 6 },
                correlation: link,
                timing: Timing::Repaired,
                untimed_reason: [None, Some(UntimedReason::NoSignal), Some(UntimedReason::Unknown)][index as usize % 3],
            }),
            1 => Kind::Submit(Submit { gpu, queue, first_index: index, packets: tid, tid, submit_ns, start_ns, end_ns, signal: link }),
            2 => Kind::Barrier(Barrier { queue, index, submit_ns, any: tid > 2, waits_for: operands, signal: link }),
            3 => Kind::Copy(MemoryCopy { direction: Direction::DeviceToHost, bytes: amount, source_gpu: gpu, destination_gpu: Some(1), tid, correlation: link, submit_ns, start_ns, end_ns, origin }),
            4 => Kind::Range(RoctxRange { id: index, name: link.map(|it| format!("a\n{}", it % 3).into()), tid, pushed: tid > 2, parent: link, start_ns, end_ns }),
            5 => Kind::Mark(RoctxMark { name: format!("\"{}", index % 3).into(), tid, at_ns: submit_ns }),
            _ => Kind::Call(Arc::new(Call { tid, function: "hsa_init".into(), start_ns: submit_ns, end_ns, status: gpu, result: start_ns, arguments: operands, correlation: link, origin })),
        };
        Event::of_process(time_ns, queue as u32 % 2, kind)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn any_events_come_back_unchanged(events in proptest::collection::vec(frequent_event(), 1..40)) {
        let mut encoder = EventEncoder::default();
        events.iter().for_each(|event| encoder.push(event));
        let (body, mut cache, mut decoded) = (encoder.take(), KernelCache::default(), Vec::new());
        let mut decoder = EventDecoder::new(&body, &mut cache).unwrap();
        while decoder.next(&mut |event| decoded.push(event)).is_some() {}
        prop_assert_eq!(decoded, events);
    }

    #[test]
    fn launches_come_back_unchanged_among_other_events(
        events in proptest::collection::vec((frequent_event(), 0..3u64), 1..40),
    ) {
        let with_submit = |(event, later_ns): &(Event, u64)| {
            let submit = own_submit(event).map(|it| Event { time_ns: it.time_ns ^ later_ns & 1, ..it });
            [event.clone()].into_iter().chain(submit)
        };
        let events: Vec<Event> = events.iter().flat_map(with_submit).collect();
        let mut chunker = chunker::Chunker::new(u64::MAX, std::time::Duration::ZERO);
        let mut chunks = chunker.push(&events).unwrap();
        chunks.push(chunker.flush().unwrap().1);
        let (_directory, path) = scratch();
        fs::write(&path, file_of(&chunks)).unwrap();
        let recording = Recording::open(&path).unwrap();
        let (decoded, missing) = read(&recording, Window::ALL);
        let is_within = |event: &&Event| event.time_ns < Window::ALL.to_ns;
        prop_assert_eq!(decoded.iter().collect::<Vec<_>>(), events.iter().filter(is_within).collect::<Vec<_>>());
        prop_assert!(missing.is_empty());
    }

    #[test]
    fn a_cut_file_gives_a_prefix_and_says_so(length in 20..SAMPLE.1.len()) {
        let (events, missing) = read_bytes(&SAMPLE.1[..length]).unwrap();
        prop_assert!(SAMPLE.0.starts_with(&events));
        prop_assert!(missing.iter().any(|missing| missing.cause == MissingCause::Cut));
    }

    #[test]
    fn damage_costs_only_its_chunks_and_invents_nothing(
        at in 20..SAMPLE.1.len() - 1,
        removed in 1..200usize,
        inserted in proptest::collection::vec(any::<u8>(), 0..200),
        in_place: bool,
    ) {
        let mut bytes = SAMPLE.1.clone();
        let range = at..bytes.len().min(at + removed);
        if in_place {
            bytes[range].iter_mut().for_each(|byte| *byte ^= removed as u8);
        } else {
            bytes.splice(range, inserted);
        }
        let (events, missing) = read_bytes(&bytes).unwrap();
        let mut originals = SAMPLE.0.iter();
        prop_assert!(events.iter().all(|event| originals.any(|original| original == event)));
        prop_assert!(events.len() >= SAMPLE.0.len() - 120);
        prop_assert!(events.starts_with(&SyntheticStream::opening()), "names survive");
        prop_assert!(!missing.is_empty());
        if missing.iter().all(|missing| missing.cause == MissingCause::Damaged) {
            let counted: u64 = missing.iter().filter_map(|missing| missing.dispatches).sum();
            prop_assert_eq!(dispatches(&events).len() as u64 + counted, 300);
        }
    }

    /// Checksums keep chance damage from the decoder, so this forges them.
    #[test]
    fn a_forged_chunk_is_survived(
        events in proptest::collection::vec(frequent_event(), 1..20),
        changes in proptest::collection::vec(any::<(usize, u8)>(), 0..4),
        [first_ns, last_ns, events_before, dispatches_before] in proptest::array::uniform4(number()),
        flags in 0..4u16,
    ) {
        let mut encoder = EventEncoder::default();
        SyntheticStream::opening().iter().chain(&events).for_each(|event| encoder.push(event));
        let mut body = encoder.take();
        for (at, byte) in changes {
            let at = body.len() - 1 - at % body.len().min(1 << (byte % 12));
            body[at] = byte;
        }
        let mut chunk = FileChunk::pack(ChunkContent::Events, &body).unwrap();
        chunk.header = ChunkHeader { events: 30, first_ns, last_ns, events_before, dispatches_before, flags, ..chunk.header };
        let (_directory, path) = scratch();
        fs::write(&path, file_of(&[chunk])).unwrap();
        let playback = Playback::open(&path).unwrap();
        for mut playback in [playback.seek(3), playback] {
            let mut model = Model::default();
            while playback.next_chunk(|event| model.fold(event)) {}
            prop_assert!(model.snapshot().processes.len() <= 30);
        }
    }
}

#[test]
fn a_dispatch_and_its_submit_take_at_most_twelve_bytes() {
    let (_directory, path) = scratch();
    let events = stream(70_000);
    record(&path, None, &events);
    let bytes = fs::metadata(&path).unwrap().len();
    assert!(bytes <= 12 * 70_000, "{} bytes each", bytes as f64 / 70e3);
    assert!(read(&Recording::open(&path).unwrap(), Window::ALL) == (events, vec![]));
}

#[test]
fn a_capped_file_keeps_the_newest_events_and_all_state() {
    let mut events = stream(20_000);
    events.insert(6, allocation(START_NS, MemoryOp::Acquire, 0x1000));
    for (cap, length) in [
        (32_000, 40_007),
        (50_000, 31_007),
        (50_000, 33_007),
        (100_000, 40_007),
    ] {
        let (_directory, path) = scratch();
        record(&path, Some(cap), &events[..length]);
        assert!(fs::metadata(&path).unwrap().len() <= cap);
        let (kept, missing) = read(&Recording::open(&path).unwrap(), Window::ALL);
        assert_eq!(kept[..7], events[..7]);
        assert!(events[..length].ends_with(&kept[7..]));
        assert!(
            kept.len() as u64 > cap / 64,
            "{} events in {cap} bytes",
            kept.len()
        );
        assert_eq!(missing.len(), 1, "{missing:?}");
        assert_eq!(missing[0].cause, MissingCause::Trimmed);
        assert_eq!(missing[0].events, Some((length - (kept.len() - 7)) as u64));
    }
}

#[test]
fn a_window_begins_with_the_state_of_its_time() {
    let (_directory, path) = scratch();
    let mut events = stream(100_000);
    let time = |at: usize| events[at].time_ns;
    let window = Window {
        from_ns: time(150_000),
        to_ns: time(160_000),
    };
    let changes = [
        allocation(time(10), MemoryOp::Acquire, 0x1000),
        allocation(time(20), MemoryOp::Acquire, 0x2000),
        allocation(time(149_000), MemoryOp::Release, 0x1000),
        allocation(time(149_500), MemoryOp::Acquire, 0x3000),
    ];
    events.extend(changes.clone());
    events.sort_by_key(|event| event.time_ns);
    record(&path, None, &events);

    let (got, missing) = read(&Recording::open(&path).unwrap(), window);
    events.retain(|event| (window.from_ns..window.to_ns).contains(&event.time_ns));
    assert_eq!(
        got[..8],
        [
            SyntheticStream::opening(),
            vec![changes[1].clone(), changes[3].clone()]
        ]
        .concat()
    );
    assert!(got[8..] == events);
    assert_eq!(missing, []);
}

#[test]
fn what_is_no_recording_of_this_version_is_refused() {
    let refusal = |bytes: &[u8]| format!("{:#}", read_bytes(bytes).unwrap_err());
    assert!(refusal(b"").contains("empty"));
    assert!(refusal(b"name,calls\n").contains("not an hsatop recording"));
    let mut newer = SAMPLE.1.clone();
    newer[16] = 2;
    assert!(refusal(&newer).contains("version 2"));
    let mut absurd = FileChunk::pack(ChunkContent::Events, b"").unwrap();
    absurd.header.raw_bytes = u32::MAX;
    assert!(refusal(&file_of(&[absurd])).contains("claims 4294967295 bytes"));
}

#[test]
fn a_file_with_its_start_wiped_still_opens() {
    let mut bytes = SAMPLE.1.clone();
    bytes[..20 + HEADER_BYTES].fill(0);
    let (events, missing) = read_bytes(&bytes).unwrap();
    assert_eq!(events, [&SAMPLE.0[..6], &SAMPLE.0[60..]].concat());
    assert_eq!(missing[0].events, Some(54));
}

#[test]
fn neither_a_file_nor_the_target_of_a_link_is_overwritten() {
    let (directory, path) = scratch();
    let precious = directory.path().join("precious");
    fs::write(&precious, "kept").unwrap();
    std::os::unix::fs::symlink(&precious, &path).unwrap();
    for path in [&precious, &path] {
        assert!(
            create_file(path, false)
                .unwrap_err()
                .to_string()
                .contains("--force")
        );
    }
    Recorder::create(
        &path,
        Options {
            max_bytes: None,
            overwrite: true,
        },
    )
    .unwrap();
    assert_eq!(fs::read(&precious).unwrap(), b"kept");
    assert!(!path.is_symlink());
}

#[test]
fn recent_events_are_saved_without_the_old_ones() {
    let (directory, path) = scratch();
    let mut recent = RecentEvents::default();
    let old = stream(70_000);
    recent.push(&old[..1000]);
    fs::write(&path, recent.to_recording().unwrap()).unwrap();
    assert_eq!(
        read(&Recording::open(&path).unwrap(), Window::ALL),
        (old[..1000].to_vec(), vec![])
    );

    recent.push(&old[1000..]);
    let later = allocation(
        START_NS + 3600 * hsatop_event::SECOND_NS,
        MemoryOp::Acquire,
        1,
    );
    recent.push(std::slice::from_ref(&later));
    let path = directory.path().join("later");
    fs::write(&path, recent.to_recording().unwrap()).unwrap();
    let (events, missing) = read(&Recording::open(&path).unwrap(), Window::ALL);
    assert!(events.starts_with(&SyntheticStream::opening()) && events.ends_with(&[later]));
    assert!(events.len() < old.len() - 60_000);
    assert_eq!(missing[0].cause, MissingCause::Trimmed);
}

#[test]
fn a_code_object_larger_than_a_chunk_comes_back_whole() {
    let (_directory, path) = scratch();
    let bytes: Vec<u8> = (0..5u32 << 20).map(|at| (at % 251) as u8).collect();
    let binary = CodeObjectBinary {
        hash: "ab".to_owned(),
        bytes: bytes.clone(),
    };
    record(
        &path,
        None,
        &[Event::of_process(
            1,
            PID,
            Kind::CodeObjectBinary(Arc::new(binary)),
        )],
    );
    let mut found = Vec::new();
    let keep = |hash: &str, bytes: &[u8]| {
        found.push((hash.to_owned(), bytes.to_vec()));
        Ok(())
    };
    Recording::open(&path)
        .unwrap()
        .bulk(CodeObjectBinary::BULK, keep)
        .unwrap();
    assert!(found == [("ab".to_owned(), bytes)]);
}

#[test]
fn what_a_later_hsatop_added_is_skipped_and_counted() {
    let barrier = |index| Barrier {
        index,
        submit_ns: START_NS + index,
        waits_for: vec![index, 7],
        ..Barrier::default()
    };
    let known = stream(20);
    let mut encoder = EventEncoder::default();
    for (event, index) in known.iter().zip(0..) {
        encoder.push(event);
        let later = match index % 2 {
            0 => Kind::Barrier(barrier(index)),
            _ => Kind::Overhead(Overhead::default()),
        };
        encoder.push(&Event::of_process(START_NS, PID, later));
    }
    // Names of the same length turn these into a frequent and a rare kind that no one knows.
    let mut body = encoder.take();
    for (old, new) in [
        (
            r#""barrier":{"any":false,"signals":2}"#,
            r#""sample":{"any":false,"operands":2}"#,
        ),
        (r#""type":"overhead""#, r#""type":"overtime""#),
    ] {
        while let Some(at) = body.windows(old.len()).position(|it| it == old.as_bytes()) {
            body[at..][..old.len()].copy_from_slice(new.as_bytes());
        }
    }
    let mut events = FileChunk::pack(ChunkContent::Events, &body).unwrap();
    events.header.events = 2 * known.len() as u32;
    let later_bulk = description::BulkKind {
        content: 99,
        loss: "",
    };
    let mut bulk = FileChunk::pack(ChunkContent::Bulk(later_bulk), b"[\"x\",0,1]\nx").unwrap();
    (bulk.header.sequence, bulk.header.flags) = (1, ChunkHeader::LAST);
    bulk.header.events_before = events.header.events.into();

    let (read, missing) = read_bytes(&file_of(&[events, bulk])).unwrap();
    assert_eq!(read, known);
    let missing: Vec<_> = missing.iter().map(|it| (it.cause, it.events)).collect();
    assert_eq!(missing, [(MissingCause::Unknown, Some(known.len() as u64))]);
}
