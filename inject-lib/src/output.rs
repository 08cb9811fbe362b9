//! The way out to hsatop: the rings, the shared header, and the clock that records are stamped by.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tracer_common::record::{Limit, LimitRecord, RecordKind, Route};
use tracer_common::ring::{RecordRing, text_words};
use tracer_common::shared::{SharedHeader, mode};

use crate::ffi::rocr::StopRequest;
use crate::ffi::shared_memory::SharedMemory;
use crate::ffi::{cpu, linux};

#[derive(Clone, Copy)]
pub struct Output {
    pub header: &'static SharedHeader,
    pub memory: &'static SharedMemory,
    ring: RecordRing<'static>,
}

/// Where a capture stands, for what measures a whole GPU, which lags the host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CapturePhase {
    /// `--skip` or `--range` has let no dispatch through yet.
    Ahead,
    Open,
    /// It is paused, or the dispatches of `--count` have run.
    Closed,
}

impl Output {
    pub fn new(memory: &'static SharedMemory) -> Self {
        Self {
            header: memory.header(),
            ring: memory.ring(),
            memory,
        }
    }

    /// False if there was no room for it.
    #[inline(always)]
    pub fn send(&self, kind: RecordKind, words: &[u64]) -> bool {
        let tag = kind as u8;
        match kind.route() {
            Route::Ordinary => self.ring.push(tag, words),
            Route::Vital => self.ring.push_to_the_end(tag, words),
            Route::Bulk => {
                (self.memory.bulk_ring()).is_some_and(|it| it.push_to_the_end(tag, words))
            }
        }
    }

    /// For a record whose tail is text. It allocates.
    pub fn send_with_text(&self, kind: RecordKind, fields: &[u64], text: &[u8]) -> bool {
        let words: Vec<u64> = fields.iter().copied().chain(text_words(text)).collect();
        self.send(kind, &words)
    }

    /// For a thread of our own, which may wait for hsatop to make room.
    pub fn send_patiently(&self, kind: RecordKind, words: &[u64], stop: &StopRequest) -> bool {
        const PAUSE: Duration = Duration::from_millis(2);
        const ATTEMPTS: usize = 1000;
        let mut may_try = (0..ATTEMPTS).take_while(|&it| it == 0 || !stop.comes_within(PAUSE));
        may_try.any(|_| self.send(kind, words))
    }

    /// Sends a record of GPU work, or counts it as lost.
    #[inline(always)]
    pub fn report(&self, kind: RecordKind, words: &[u64]) {
        if !self.send(kind, words) {
            self.header.totals.lost_records.fetch_add(1, Relaxed);
        }
    }

    pub fn report_limit(&self, limit: Limit, queue: u64) {
        let limit = limit as u64;
        self.send(RecordKind::Limit, &LimitRecord { limit, queue }.words());
    }

    #[inline]
    pub fn mode(&self) -> u32 {
        self.header.settings.mode.load(Relaxed)
    }

    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.mode() & mode::PAUSED == 0
    }

    pub fn phase(&self) -> CapturePhase {
        let mode = self.mode();
        if mode & (mode::PAUSED | mode::WINDOW_ENDING) == mode::PAUSED {
            CapturePhase::Closed
        } else if mode & mode::WINDOW_AHEAD != 0 {
            CapturePhase::Ahead
        } else {
            CapturePhase::Open
        }
    }

    /// Host ticks, which hsatop converts.
    #[inline]
    pub fn now(&self) -> u64 {
        match self.mode() & mode::TSC {
            0 => linux::boottime_ns(),
            _ => cpu::tsc(),
        }
    }
}

#[cfg(test)]
mod tests {
    use tracer_common::ring::{MAX_PAYLOAD_WORDS, RingReader, Writers};

    use super::*;

    impl Output {
        pub fn for_test() -> &'static Self {
            Box::leak(Box::new(Self::new(SharedMemory::create().unwrap())))
        }

        /// Empties the main ring, and gives its records of one kind.
        pub fn take_records(&self, kind: RecordKind) -> Vec<Vec<u64>> {
            let mut records = Vec::new();
            let take =
                |tag, words: &[u64]| records.extend((tag == kind as u8).then(|| words.into()));
            let mut reader = RingReader::resume(&self.ring).unwrap();
            (reader.read(&self.ring, Writers::Alive, &mut [0; 128], take)).unwrap();
            records
        }
    }

    #[test]
    fn a_flood_of_bulk_data_takes_no_room_from_other_records() {
        let (output, reading) = (Output::for_test(), vec![1; MAX_PAYLOAD_WORDS]);
        for length in [MAX_PAYLOAD_WORDS, 64, 0] {
            while output.send(RecordKind::CounterReading, &reading[..length]) {}
        }
        assert_eq!(output.header.ring.head(), 0);
        for kind in [RecordKind::Closed, RecordKind::Fault, RecordKind::Call] {
            assert!(output.send(kind, &[7]));
            assert_eq!(output.take_records(kind), [[7]]);
        }
    }

    #[test]
    fn a_full_ring_counts_what_it_drops_and_still_takes_a_fault() {
        let (output, words) = (Output::for_test(), vec![1; MAX_PAYLOAD_WORDS]);
        while output.send(RecordKind::CodePart, &words) {}
        output.report(RecordKind::Barrier, &words);
        assert_eq!(output.header.totals.lost_records.load(Relaxed), 1);
        assert!(output.send(RecordKind::Fault, &words));
    }
}
