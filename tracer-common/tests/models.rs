//! The interleavings of the ring and of the cell protocol, by loom. The two modules are compiled
//! here a second time, against loom's atomics.

#[expect(dead_code, reason = "only the protocol is modelled")]
#[path = "../src/cell.rs"]
mod cell;
#[path = "../src/coded.rs"]
mod coded;
#[expect(dead_code, reason = "only the protocol is modelled")]
#[path = "../src/ring.rs"]
mod ring;

mod sync {
    pub use loom::sync::atomic::{AtomicU64, Ordering};
}

use loom::sync::Arc;
use loom::thread;

use self::cell::{AmdSignal, Cause, CellState, Phase, TimingCell, Work, WorkEnding};
use self::ring::{RecordRing, RingCursors, RingReader, Writers};
use self::sync::{AtomicU64, Ordering::*};

fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(test);
}

#[derive(Default)]
struct Memory {
    cursors: RingCursors,
    words: [AtomicU64; 4],
}

impl Memory {
    fn ring(&self) -> RecordRing<'_> {
        RecordRing::new(&self.cursors, &self.words)
    }

    fn read(&self, reader: &mut RingReader, records: &mut Vec<(u8, u64)>) {
        let take = |tag, words: &[u64]| records.push((tag, words[0]));
        let read = reader.read(&self.ring(), Writers::Alive, &mut [0], take);
        assert_eq!(read, Ok(()));
    }
}

#[test]
fn each_record_that_the_ring_accepts_is_read_once_and_whole() {
    model(|| {
        let memory = Arc::new(Memory::default());
        let mut reader = RingReader::resume(&memory.ring()).unwrap();
        // With room for two, a third record needs this one's to have been freed.
        assert!(memory.ring().push(9, &[90]));
        let writers = [1, 2].map(|tag| {
            let memory = memory.clone();
            let record = (tag, u64::from(tag) * 10);
            thread::spawn(move || memory.ring().push(tag, &[record.1]).then_some(record))
        });
        let mut records = Vec::new();
        memory.read(&mut reader, &mut records);
        let mut accepted: Vec<_> = writers
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect();
        memory.read(&mut reader, &mut records);
        assert!(!accepted.is_empty());
        accepted.push((9, 90));
        records.sort_unstable();
        assert_eq!(records, accepted);
    });
}

/// What a GPU does at the end of a packet, having acquired what was written before it.
fn complete(signal: &AmdSignal, [start, end]: [u64; 2]) {
    signal.start.store(start, Release);
    signal.end.store(end, Release);
    signal.value.fetch_sub(1, Release);
}

/// Closes the cell if `ending` has an answer, and gives what was reported.
fn harvest(
    cell: &TimingCell,
    ending: impl FnOnce() -> Option<WorkEnding>,
) -> Option<(u64, WorkEnding)> {
    let state = Some(cell.state()).filter(|state| state.is_in_flight())?;
    let (ending, mut report) = (ending()?, None);
    cell.close(state, |work| report = Some((work.submit, ending)));
    report
}

fn publish(cell: &TimingCell, index: u64, phase: Phase) {
    let work = Work {
        submit: index,
        ..Work::default()
    };
    cell.publish(CellState::new(index, 0, phase), &work, 0);
}

#[test]
fn a_lent_cell_is_reported_once_and_timed_only_if_the_gpu_took_it() {
    const ADDRESS: u64 = 0x1000;
    model(|| {
        let shared = Arc::new((TimingCell::default(), AtomicU64::new(0)));
        let (for_gpu, for_collector) = (shared.clone(), shared.clone());
        let gpu = thread::spawn(move || {
            let took_it = for_gpu.1.load(Acquire) == ADDRESS;
            took_it.then(|| complete(&for_gpu.0.signal, [5, 6]))
        });
        let collector = thread::spawn(move || {
            let cell = &for_collector.0;
            harvest(cell, || cell.signal.lent_ending())
        });
        let (cell, field) = &*shared;
        assert!(cell.claim(cell.state(), 1) && cell.signal.lend(ADDRESS, field, 0));
        publish(cell, 1, Phase::Lent);

        // Two laps later the hook needs the cell again.
        let truth = gpu.join().unwrap().map(|()| WorkEnding::Stamped([5, 6]));
        let by_hook = harvest(cell, || {
            cell.signal
                .lent_ending()
                .or(Some(WorkEnding::Untimed(Cause::Overtaken)))
        });
        if cell.claim(cell.state(), 2) {
            cell.signal.lend(ADDRESS, &AtomicU64::new(0), 0);
            publish(cell, 2, Phase::Lent);
        }
        let reports: Vec<_> = by_hook
            .into_iter()
            .chain(collector.join().unwrap())
            .collect();
        assert_eq!(
            reports,
            [(1, truth.unwrap_or(WorkEnding::Untimed(Cause::Overtaken)))]
        );
    });
}

#[test]
fn borrowed_stamps_are_never_those_of_the_signal_s_next_packet() {
    model(|| {
        let shared = Arc::new((TimingCell::default(), AmdSignal::default()));
        let (cell, signal) = &*shared;
        signal.value.store(1, Relaxed);
        assert!(cell.claim(cell.state(), 1));
        publish(cell, 1, Phase::Borrowed);
        let for_collector = shared.clone();
        let collector = thread::spawn(move || {
            let (cell, signal) = &*for_collector;
            harvest(cell, || signal.borrowed_ending(cell.old_end()))
        });

        complete(signal, [5, 6]);
        // The application resets its signal, through our hook, and uses it again.
        let by_hook = harvest(cell, || {
            signal
                .borrowed_ending(0)
                .or(Some(WorkEnding::Untimed(Cause::Overtaken)))
        });
        signal.value.store(1, Release);
        complete(signal, [7, 8]);

        let reports: Vec<_> = by_hook
            .into_iter()
            .chain(collector.join().unwrap())
            .collect();
        assert_eq!(reports, [(1, WorkEnding::Stamped([5, 6]))]);
    });
}
