//! Cells: one for each packet or copy in flight, in memory that outlives the target.
//!
//! A cell is a signal that can be lent to a packet, followed by all that the packet's record will
//! need. Its state word is the only lock, and nobody waits for it:
//!
//! ```text
//! Free --claim--> Arming --publish--> Lent | Borrowed | Watched --close--> Closing --> Free
//! ```
//!
//! Whoever closes a cell reads the stamps first and swaps the state second. Whoever is about to
//! spoil the stamps closes the cell first. So the one that wins the swap has read good stamps.

use crate::coded::coded;
use crate::sync::{AtomicU64, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Never used, so its index means nothing.
    New,
    Free,
    Arming,
    /// The packet carries this cell's signal.
    Lent,
    /// The packet carries the application's signal, whose stamps we will read.
    Borrowed,
    /// No stamps will come. The cell only shows that the packet is in flight.
    Watched,
    /// Its record is being written.
    Closing,
}

/// Bits that say what a cell's record stands for.
pub mod flags {
    /// To be reported as a dispatch.
    pub const DISPATCH: u16 = 1 << 4;
    /// A whole submit by itself.
    pub const ALONE: u16 = 1 << 5;
    /// Part of a submit that has a record of its own.
    pub const MEMBER: u16 = 1 << 6;
    /// The first or last packet of its submit that can be timed.
    pub const BOUND: u16 = 1 << 7;
    pub const COPY: u16 = 1 << 8;
    /// Another packet in flight has the same signal, so the stamps may be either's.
    pub const CONTESTED: u16 = 1 << 9;
    /// The packet passes through another tool, and has not been seen to keep its signal.
    pub const UNCONFIRMED: u16 = 1 << 14;
    /// The lent signal is not the cell's own, but in memory that ends with the target.
    pub const ELSEWHERE: u16 = 1 << 15;
}

coded! {
    /// Why work that ran has no stamps. A state has four bits for it.
    pub enum Cause {
        /// The GPU completed the signal and wrote none.
        NotStamped,
        /// The packet had no signal, and could not be lent one.
        NoSignal,
        /// The GPU fetched the packet before the hook came to it.
        TakenEarly,
        /// Other work in flight had the same signal.
        SharedSignal,
        /// ROCr did not make the signal, so it cannot be read safely.
        ForeignSignal,
        /// The signal was changed or destroyed before the work was seen to end.
        SignalReused,
        /// Another tool moved the signal to a packet of its own.
        MovedByTool,
        /// Its slot or its cell went to a later packet first.
        Overtaken,
        NoMemory,
        /// The stamps were in memory that ended with the target.
        ProcessEnded,
    }
}

const CAUSE_SHIFT: u32 = 10;

/// The low 48 bits of a packet's index, its [`flags`], and a phase.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CellState(pub u64);

impl CellState {
    #[inline]
    pub const fn new(index: u64, flags: u16, phase: Phase) -> Self {
        Self(index << 16 | flags as u64 | phase as u64)
    }

    /// The state of a packet that will get no stamps.
    #[inline]
    pub const fn watched(index: u64, flags: u16, cause: Cause) -> Self {
        Self::new(index, flags | (cause as u16) << CAUSE_SHIFT, Phase::Watched)
    }

    /// Of a [`watched`](Self::watched) packet.
    pub fn cause(self) -> Cause {
        Cause::from_code(self.0 >> CAUSE_SHIFT & 0xf).unwrap_or(Cause::NotStamped)
    }

    #[inline]
    pub const fn index(self) -> u64 {
        self.0 >> 16
    }

    #[inline]
    pub const fn has(self, flags: u16) -> bool {
        self.0 as u16 & flags != 0
    }

    #[inline]
    pub const fn phase(self) -> Phase {
        match self.0 & 0xf {
            1 => Phase::Free,
            2 => Phase::Arming,
            3 => Phase::Lent,
            4 => Phase::Borrowed,
            5 => Phase::Watched,
            6 => Phase::Closing,
            _ => Phase::New,
        }
    }

    #[inline]
    pub const fn is_in_flight(self) -> bool {
        matches!(self.phase(), Phase::Lent | Phase::Borrowed | Phase::Watched)
    }

    /// Whether the cell is, or was last, for this packet or a later one.
    #[inline]
    pub const fn has_reached(self, index: u64) -> bool {
        !matches!(self.phase(), Phase::New) && self.index() >= index & u64::MAX >> 16
    }

    /// Whether the cell can be claimed for this packet at once: it is unused, or its last packet
    /// was an earlier one and has been reported.
    #[inline]
    pub const fn is_free_for(self, index: u64) -> bool {
        match self.0 & 0xf == Phase::Free as u64 {
            true => !self.has_reached(index),
            false => self.0 == 0,
        }
    }

    #[inline]
    const fn with(self, phase: Phase) -> Self {
        Self(self.0 & !0xf | phase as u64)
    }
}

/// What is known of a packet or a copy when it is submitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    /// In host ticks.
    pub submit: u64,
    pub correlation: u64,
    pub kernel: u32,
    pub tid: u32,
    /// A packet's first four words; or a copy's bytes, source agent, destination agent, and the
    /// DMA engine's end stamp that its signal had.
    pub detail: [u64; 4],
    /// The application's completion signal, or zero.
    pub signal: u64,
}

/// `amd_signal_t`. A cell's own has no mailbox, so completing it raises no interrupt.
#[derive(Default)]
#[repr(C, align(64))]
pub struct AmdSignal {
    pub kind: AtomicU64,
    pub value: AtomicU64,
    mailbox: [AtomicU64; 2],
    pub start: AtomicU64,
    pub end: AtomicU64,
    /// The GPU reads these two words only in a doorbell, so a cell keeps its own things here.
    application_signal: AtomicU64,
    old_end: AtomicU64,
}

impl AmdSignal {
    /// Arms this signal, which the GPU knows as `address`, and swaps it into a packet's signal
    /// field if that still holds `expected`. The GPU may have fetched the packet already.
    #[inline]
    pub fn lend(&self, address: u64, field: &AtomicU64, expected: u64) -> bool {
        self.kind.store(1, Ordering::Relaxed);
        self.start.store(0, Ordering::Relaxed);
        self.end.store(0, Ordering::Relaxed);
        self.value.store(1, Ordering::Relaxed);
        field
            .compare_exchange(expected, address, Ordering::AcqRel, Ordering::Relaxed)
            .is_ok()
    }

    #[inline]
    pub fn value(&self) -> i64 {
        self.value.load(Ordering::Acquire) as i64
    }

    /// Start and end, in the GPU's ticks.
    #[inline]
    pub fn stamps(&self) -> [u64; 2] {
        [&self.start, &self.end].map(|stamp| stamp.load(Ordering::Acquire))
    }

    /// How a lent signal's packet ended, or `None` if it has not completed this signal.
    #[inline]
    pub fn lent_ending(&self) -> Option<WorkEnding> {
        match self.value() {
            1 => None,
            0 => Some(WorkEnding::Stamped(self.stamps())),
            // More than one packet completed it.
            _ => Some(WorkEnding::Untimed(Cause::SharedSignal)),
        }
    }

    /// The same for a borrowed signal, whose stamps are never cleared.
    #[inline]
    pub fn borrowed_ending(&self, old_end: u64) -> Option<WorkEnding> {
        match self.value() {
            1.. => None,
            0 => Some(self.fresh_stamps(old_end)),
            _ => Some(WorkEnding::Untimed(Cause::SharedSignal)),
        }
    }

    /// The stamps, if they were written since the end stamp was `old_end`.
    #[inline]
    pub fn fresh_stamps(&self, old_end: u64) -> WorkEnding {
        match self.stamps() {
            // An end of zero on a new signal is a bad stamp if the start was written.
            [start, end] if end != old_end || (end == 0 && start != 0) => {
                WorkEnding::Stamped([start, end])
            }
            _ => WorkEnding::Untimed(Cause::NotStamped),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkEnding {
    /// As the GPU wrote them, unchecked.
    Stamped([u64; 2]),
    Untimed(Cause),
    Unfinished,
}

#[derive(Default)]
#[repr(C, align(128))]
pub struct TimingCell {
    pub signal: AmdSignal,
    state: AtomicU64,
    work: [AtomicU64; 7],
}

impl TimingCell {
    #[inline]
    pub fn state(&self) -> CellState {
        CellState(self.state.load(Ordering::Acquire))
    }

    /// Takes a cell that was `seen` to be new or free.
    #[inline]
    pub fn claim(&self, seen: CellState, index: u64) -> bool {
        matches!(seen.phase(), Phase::New | Phase::Free)
            && self.swap(seen, CellState::new(index, 0, Phase::Arming))
    }

    /// Ends a claim. `old_end` is the end stamp that a borrowed signal had.
    #[inline]
    pub fn publish(&self, state: CellState, work: &Work, old_end: u64) {
        let who = u64::from(work.kernel) | u64::from(work.tid) << 32;
        let [a, b, c, d] = work.detail;
        let words = [work.submit, work.correlation, who, a, b, c, d];
        for (place, word) in self.work.iter().zip(words) {
            place.store(word, Ordering::Relaxed);
        }
        let signal = &self.signal;
        (signal.application_signal).store(work.signal, Ordering::Relaxed);
        signal.old_end.store(old_end, Ordering::Relaxed);
        self.state.store(state.0, Ordering::Release);
    }

    #[inline]
    pub fn application_signal(&self) -> u64 {
        self.signal.application_signal.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn old_end(&self) -> u64 {
        self.signal.old_end.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn work(&self) -> Work {
        let word = |index: usize| self.work[index].load(Ordering::Relaxed);
        Work {
            submit: word(0),
            correlation: word(1),
            kernel: word(2) as u32,
            tid: (word(2) >> 32) as u32,
            detail: [word(3), word(4), word(5), word(6)],
            signal: self.application_signal(),
        }
    }

    /// Calls `report` if the cell is still as it was `seen`, in flight. The cell is freed only
    /// afterwards, so a death at any step leaves the work in the cell, in the report, or in both.
    #[inline]
    pub fn close(&self, seen: CellState, report: impl FnOnce(Work)) -> bool {
        let won = seen.is_in_flight() && self.swap(seen, seen.with(Phase::Closing));
        if won {
            report(self.work());
            let free = seen.with(Phase::Free);
            self.state.store(free.0, Ordering::Release);
        }
        won
    }

    /// Clears [`flags::UNCONFIRMED`], if the cell is still as it was `seen`.
    pub fn confirm(&self, seen: CellState) {
        self.swap(seen, CellState(seen.0 & !u64::from(flags::UNCONFIRMED)));
    }

    /// For a cell that goes to another queue.
    pub fn renew(&self) {
        self.state.store(0, Ordering::Release);
    }

    #[inline]
    fn swap(&self, old: CellState, new: CellState) -> bool {
        self.state
            .compare_exchange(old.0, new.0, Ordering::SeqCst, Ordering::Acquire)
            .is_ok()
    }
}
