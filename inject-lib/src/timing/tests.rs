//! The packet rewriter, on a queue in plain memory that holds arbitrary packets.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tracer_common::cell::flags;
use tracer_common::hsa::packet::{Packet, PacketKind, SIGNAL_WORD};
use tracer_common::hsa::queue as layout;
use tracer_common::record::Closed;
use tracer_common::ring::{Reader, Writers};

use super::*;
use crate::process::Process;

const SLOTS: u64 = 16;
/// Where the GPU would see the cells.
const PINNED: u64 = 0x7000_0000;
const KNOWN_KERNEL: u64 = 0x5000_0000;

fn packet() -> impl Strategy<Value = Packet> {
    let header = (0..7_u64, 0..6_u64).prop_map(|(kind, format)| kind | format << 16);
    // Any signal but zero is somewhere unmapped.
    let signal = prop_oneof![
        Just(0),
        (1..4096_u64).prop_map(|it| it * 64),
        1 << 47..u64::MAX
    ];
    let kernel = prop_oneof![Just(KNOWN_KERNEL), any::<u64>()];
    (header, any::<[u64; 8]>(), kernel, signal).prop_map(|(header, mut words, kernel, signal)| {
        words[4] = kernel;
        words[0] = words[0] & !0xff_00ff | header;
        words[SIGNAL_WORD] = signal;
        Packet(words)
    })
}

#[test]
fn only_the_empty_signal_fields_of_our_own_known_packets_are_changed() {
    let process = Process::create().unwrap();
    let fields: Vec<AtomicU64> = (0..32).map(|_| AtomicU64::new(0)).collect();
    let ring: Vec<AtomicU64> = (0..8 * SLOTS).map(|_| AtomicU64::new(0)).collect();
    let queue = process.queues.of_memory(&fields, &ring);
    queue.cells.pretend_pinned(process, PINNED);
    process.kernels.set(KNOWN_KERNEL, 1);
    let lone_dispatches = Cell::new(0);

    let config = Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 1000,
        ..Config::default()
    };
    let cases = (
        vec(packet(), SLOTS as usize),
        prop_oneof![Just(1), 1..=SLOTS],
    );
    let result = TestRunner::new(config).run(&cases, |(packets, count)| {
        let first = queue.write_index();
        fields[layout::READ_INDEX / 8].store(first, Relaxed);
        fields[layout::WRITE_INDEX / 8].store(first + SLOTS, Relaxed);
        for (index, packet) in (first..).zip(&packets) {
            let words = queue.ring.slot(index).iter().zip(packet.0);
            words.for_each(|(place, word)| place.store(word, Relaxed));
        }
        // The slots beyond `count` are another thread's.
        reserved(queue, first..first + count);
        let (rung, seen_before) = (first + count - 1, queue.packets());
        if time_lone_dispatch(process, queue, rung) {
            lone_dispatches.update(|count| count + 1);
        }
        // This has nothing left to do if the short path has taken the packet.
        let doorbell = Doorbell {
            index: rung,
            is_relayed: false,
        };
        before_doorbell(process, queue, doorbell, &mut Batch::default());
        prop_assert_eq!(queue.packets() - seen_before, count);

        let mut dispatches = Vec::new();
        for (index, before) in (first..).zip(&packets) {
            let (after, kind) = (queue.ring.packet(index), before.kind());
            let is_ours = index < first + count;
            let is_dispatch = matches!(kind, PacketKind::Dispatch | PacketKind::ExtendedDispatch);
            // The GPU clears the header of a packet that it takes.
            let was_taken = has_dispatch_body(before) && before.kernel_object() == KNOWN_KERNEL;
            dispatches.extend((is_ours && (is_dispatch || was_taken)).then_some(index));
            let may_lend = is_ours
                && before.completion_signal() == 0
                && !matches!(
                    kind,
                    PacketKind::Invalid | PacketKind::Pm4 | PacketKind::Unknown
                );
            prop_assert_eq!(&after.0[..SIGNAL_WORD], &before.0[..SIGNAL_WORD]);
            if after != *before || (may_lend && is_dispatch) {
                prop_assert!(may_lend);
                prop_assert_eq!(after.completion_signal(), PINNED + index % 2048 * 128);
            }
        }
        give_up_on(process, &queue.cells);
        prop_assert_eq!(reported_dispatches(process), dispatches);
        Ok(())
    });
    result.unwrap();
    assert!(lone_dispatches.get() > 0);
}

fn reported_dispatches(process: &Process) -> Vec<u64> {
    let (ring, mut indices) = (process.memory.ring(), Vec::new());
    let take = |tag, words: &[u64]| {
        let closed = Closed::parse(words).filter(|_| tag == Closed::TAG);
        let dispatch = closed.filter(|closed| closed.state.has(flags::DISPATCH));
        indices.extend(dispatch.map(|closed| closed.state.index()));
    };
    let mut reader = Reader::resume(&ring).unwrap();
    reader
        .read(&ring, Writers::Alive, &mut [0; 16], take)
        .unwrap();
    indices.sort_unstable();
    indices
}
