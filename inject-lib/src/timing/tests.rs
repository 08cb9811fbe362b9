//! Timing, on a queue and signals in plain memory.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tracer_common::cell::{Cause, WorkEnding, flags};
use tracer_common::hsa::packet::{Packet, PacketKind, SIGNAL_WORD};
use tracer_common::record::{Closed, NONE, Obstacle, RecordKind};

use super::*;
use crate::ffi::rocr::fake::{FakeQueue, FakeSignal, exclusively, runtime};
use crate::kernel_names::tests::symbol;
use crate::output::Output;
use crate::queues::{LiveQueue, QueueTable};

const SLOTS: u64 = 16;
const KNOWN_KERNEL: u64 = 0x5000_0000;

struct Bench {
    timer: Timer,
    queues: QueueTable,
    gpu: FakeQueue,
    queue: LiveQueue<'static>,
}

impl Bench {
    fn new() -> Self {
        let (timer, queues) = (Timer::new(*Output::for_test()), QueueTable::new());
        let gpu = FakeQueue::new(SLOTS);
        let queue = queues.add_writable(gpu.handle());
        queue.cells.prepare(&timer.pool, runtime(), 0);
        (timer.kernels).learn(&timer.output, runtime(), KNOWN_KERNEL, symbol("known"));
        Self {
            timer,
            queues,
            gpu,
            queue,
        }
    }

    fn walk(&self, index: u64) {
        let doorbell = Doorbell {
            index,
            is_relayed: false,
            wants_summary: true,
        };
        before_doorbell(&self.timer, &self.queue, doorbell, &mut Batch::default());
    }

    /// Writes and rings the first dispatch.
    fn launch(&self, signal: u64) {
        self.gpu.set_indices(0, 1);
        self.gpu.write(
            0,
            Packet([2 | 1 << 32, 0, 0, 0, KNOWN_KERNEL, 0, 0, signal]),
        );
        reserved(self.queue.entry, 0..1);
        self.walk(0);
    }

    fn harvest(&self) {
        let copies = Copies::default();
        exclusively(|rocr| Harvest::default().pass(&self.timer, rocr, &self.queues, &copies));
    }

    fn lent_address(&self, index: u64) -> u64 {
        let cell = self.queue.cells.get(&self.timer.pool, index).unwrap();
        let lendable = self.timer.pool.lendable(runtime().alive(), cell);
        lendable.unwrap().address
    }

    fn dispatches(&self) -> Vec<Closed> {
        let records = self.timer.output.take_records(RecordKind::Closed);
        let closed = records.iter().map(|words| Closed::parse(words).unwrap());
        closed.filter(|it| it.state.has(flags::DISPATCH)).collect()
    }

    fn endings(&self) -> Vec<WorkEnding> {
        self.dispatches().iter().map(|it| it.ending).collect()
    }
}

fn runner() -> TestRunner {
    TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 1000,
        ..Config::default()
    })
}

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
    let bench = Bench::new();
    let (timer, queue, usual_launches) = (&bench.timer, bench.queue, Cell::new(0));
    let cases = (
        vec(packet(), SLOTS as usize),
        prop_oneof![Just(1), 1..=SLOTS],
    );
    let result = runner().run(&cases, |(packets, count)| {
        let first = queue.ring.write_index();
        bench.gpu.set_indices(first, first + SLOTS);
        (first..)
            .zip(&packets)
            .for_each(|(index, &packet)| bench.gpu.write(index, packet));
        // The slots beyond `count` are another thread's.
        reserved(queue.entry, first..first + count);
        let (rung, seen_before) = (first + count - 1, queue.packets());
        if time_usual_launch(timer, queue, rung) {
            usual_launches.update(|count| count + 1);
        }
        // This has nothing left to do if the fast path has taken the packet.
        bench.walk(rung);
        prop_assert_eq!(queue.packets() - seen_before, count);

        let mut dispatches = Vec::new();
        for (index, before) in (first..).zip(&packets) {
            let (after, kind) = (queue.ring.packet(index), before.kind());
            let is_ours = index < first + count;
            let is_dispatch = matches!(kind, PacketKind::Dispatch | PacketKind::ExtendedDispatch);
            // The GPU clears the header of a packet that it takes.
            let was_taken = before.has_dispatch_body() && before.kernel_object() == KNOWN_KERNEL;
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
                prop_assert_eq!(
                    after.completion_signal(),
                    bench.lent_address(0) + index % 2048 * 128
                );
            }
        }
        timer.give_up_on(&queue.cells);
        let mut reported: Vec<_> = bench
            .dispatches()
            .iter()
            .map(|it| it.state.index())
            .collect();
        reported.sort_unstable();
        prop_assert_eq!(reported, dispatches);
        Ok(())
    });
    result.unwrap();
    assert!(usual_launches.get() > 0);
}

#[test]
fn the_fast_path_does_what_the_walk_of_a_batch_would() {
    let (benches, next, usual_launches) =
        ([Bench::new(), Bench::new()], Cell::new(0), Cell::new(0));
    let rarely = || prop::bool::weighted(0.2);
    // How far the read and the write index are ahead, in halves of the ring from a lap behind.
    let cases = (packet(), rarely(), rarely(), rarely(), 0..4_u64, 0..3_u64);
    let result = runner().run(
        &cases,
        |(mut packet, is_odd, reads_back, is_barred, read, write)| {
            if !is_odd {
                packet.0[0] = packet.0[0] & !0xff | 2;
                (packet.0[4], packet.0[SIGNAL_WORD]) = (KNOWN_KERNEL, 0);
            }
            let index = next.replace(next.get() + 1) + SLOTS;
            let outcomes = [true, false].map(|tries_fast_path| {
                let bench = &benches[usize::from(tries_fast_path)];
                let (queue, obstacle) = (bench.queue, Obstacle::OtherTool as u64);
                (queue.read_back_fences).store(if reads_back { !0 } else { 0 }, Relaxed);
                (queue.obstacle).store(if is_barred { obstacle } else { NONE }, Relaxed);
                (bench.gpu).set_indices(
                    index - SLOTS + read * SLOTS / 2,
                    index + 1 + write * SLOTS / 2,
                );
                bench.gpu.write(index, packet);
                forget_reservations();
                reserved(queue.entry, index..index + 1);
                match tries_fast_path && time_usual_launch(&bench.timer, queue, index) {
                    true => usual_launches.update(|count| count + 1),
                    false => bench.walk(index),
                }
                let cell = queue.cells.get(&bench.timer.pool, index).unwrap().cell;
                let is_lent =
                    queue.ring.packet(index).completion_signal() == bench.lent_address(index);
                (is_lent, cell.state(), cell.work().detail, queue.packets())
            });
            prop_assert_eq!(outcomes[0], outcomes[1]);
            Ok(())
        },
    );
    result.unwrap();
    assert!(usual_launches.get() > 100);
}

#[test]
fn a_lent_signal_is_harvested_once_the_gpu_has_completed_it() {
    let bench = Bench::new();
    bench.launch(0);
    bench.harvest();
    assert_eq!(bench.endings(), []);
    let cell = bench.queue.cells.get(&bench.timer.pool, 0).unwrap();
    let signal = bench
        .timer
        .pool
        .lendable(runtime().alive(), cell)
        .unwrap()
        .signal;
    for (field, value) in [(&signal.start, 10), (&signal.end, 20), (&signal.value, 0)] {
        field.store(value, Relaxed);
    }
    bench.harvest();
    assert_eq!(bench.endings(), [WorkEnding::Stamped([10, 20])]);
}

#[test]
fn a_borrowed_signal_is_read_once_by_whoever_first_sees_it_done() {
    for is_collector_first in [false, true] {
        let (bench, signal) = (Bench::new(), FakeSignal::new(1));
        let seen = || {
            settle(
                &bench.timer,
                runtime().alive(),
                signal.address(),
                Occasion::Seen,
            )
        };
        bench.launch(signal.address());
        assert_eq!(
            bench.queue.ring.packet(0).completion_signal(),
            signal.address()
        );
        assert!(seen(), "it is still in flight");
        signal.complete([10, 20]);
        if is_collector_first {
            bench.harvest();
        }
        assert!(!seen());
        bench.harvest();
        assert_eq!(bench.endings(), [WorkEnding::Stamped([10, 20])]);
    }
}

#[test]
fn a_signal_whose_stamps_cannot_be_trusted_gives_the_cause() {
    for (signal, cause) in [
        (FakeSignal::new(1), Cause::SignalReused),
        (FakeSignal::new(5), Cause::SharedSignal),
        (FakeSignal::hand_made(1), Cause::ForeignSignal),
    ] {
        let bench = Bench::new();
        bench.launch(signal.address());
        settle(
            &bench.timer,
            runtime().alive(),
            signal.address(),
            Occasion::Changed,
        );
        signal.complete([10, 20]);
        bench.gpu.set_indices(1, 1);
        bench.harvest();
        assert_eq!(bench.endings(), [WorkEnding::Untimed(cause)]);
    }
}
