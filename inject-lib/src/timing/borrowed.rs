//! The application's own completion signals, whose stamps we read before it spoils them. We never
//! write to one, so nothing that the application waits for depends on us.

#![expect(unsafe_code, reason = "reads the application's signals")]

use std::sync::atomic::{AtomicU64, Ordering::*};

use tracer_common::cell::{Cause, Ending, Phase, Signal, State, Work, flags};
use tracer_common::hsa::signal::{ROCR_MAGIC, ROCR_MARK, SDMA_END_TICK};

use super::cells::Place;
use super::{copies, harvest};
use crate::process::Process;
use crate::queue::Behind;
use crate::sys::{self, PAGE_BYTES};
use crate::table::tools;

const BUCKET_BITS: u32 = 14;
/// One cache line.
const BUCKET_ENTRIES: usize = 8;
const CELL_BITS: u32 = 22;
const PAGE_BITS: u32 = 11;
/// Marks a page whose signals are hand-made. One may vanish without a call, or be in memory that
/// only a GPU can read.
const FOREIGN_PAGE: u64 = 1;

const _: () = {
    use tracer_common::shared::{CHUNK_CELLS, MAX_CHUNKS};
    assert!(MAX_CHUNKS * CHUNK_CELLS <= 1 << CELL_BITS);
};

pub struct Borrowed {
    /// Each entry is a signal's address and the number of the cell that borrows it, or zero.
    entries: Box<[AtomicU64]>,
    /// Pages that have been probed for ROCr's signals.
    pages: Box<[AtomicU64]>,
    /// The signal that the holder of our lock is reading. Its destruction waits for that.
    being_read: AtomicU64,
}

/// Why a signal is looked at.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// It may have completed.
    Seen,
    /// Its value is about to be changed.
    Changed,
    /// Another packet or copy carries it.
    Reused,
    Destroyed,
}

impl Borrowed {
    pub fn new() -> Self {
        Self {
            entries: sys::zeroed_words::<{ (BUCKET_ENTRIES << BUCKET_BITS) + BUCKET_ENTRIES }>(),
            pages: sys::zeroed_words::<{ 1 << PAGE_BITS }>(),
            being_read: AtomicU64::new(0),
        }
    }

    pub fn forget_all(&self) {
        let all = self.entries.iter().chain(&self.pages);
        for word in all.filter(|word| word.load(Relaxed) != 0) {
            word.store(0, Relaxed);
        }
    }

    #[inline]
    fn bucket(&self, signal: u64) -> &[AtomicU64] {
        let aligned = self.entries.as_ptr().align_offset(64) % BUCKET_ENTRIES;
        &self.entries[aligned + sys::spread(signal, BUCKET_BITS) * BUCKET_ENTRIES..]
            [..BUCKET_ENTRIES]
    }

    /// There can be two, while whoever is closing the earlier has yet to remove its entry.
    #[inline]
    fn cell_numbers(&self, signal: u64) -> impl Iterator<Item = u32> {
        let entries = self.bucket(signal).iter().map(|entry| entry.load(Acquire));
        entries
            .filter(move |&entry| entry >> CELL_BITS == signal >> 6 && entry != 0)
            .map(|entry| entry as u32 & ((1 << CELL_BITS) - 1))
    }

    #[inline]
    pub fn has(&self, signal: u64) -> bool {
        self.cell_numbers(signal).next().is_some()
    }

    /// False if the bucket has no such place.
    #[inline]
    fn replace(&self, signal: u64, old: u64, new: u64) -> bool {
        self.bucket(signal).iter().any(|entry| {
            entry.load(Relaxed) == old && entry.compare_exchange(old, new, SeqCst, Relaxed).is_ok()
        })
    }

    #[inline]
    pub fn remove(&self, signal: u64, place: Place) {
        self.replace(signal, entry(signal, place), 0);
    }

    #[inline]
    fn page(&self, signal: u64) -> (&AtomicU64, u64) {
        let page = signal & !(PAGE_BYTES - 1);
        (&self.pages[sys::spread(page, PAGE_BITS)], page)
    }

    /// Whether it is in a page that ROCr has made signals in.
    #[inline]
    pub fn is_known_signal(&self, signal: u64) -> bool {
        let (known, page) = self.page(signal);
        page != 0 && known.load(Relaxed) == page
    }

    /// The signal, if ROCr made it: it then stays mapped until `hsa_signal_destroy`.
    #[inline]
    fn readable(&self, signal: u64) -> Option<&Signal> {
        let (known, page) = self.page(signal);
        if signal & !((1 << 48) - 64) != 0 || signal - page + SDMA_END_TICK as u64 >= PAGE_BYTES {
            return None;
        }
        if known.load(Relaxed) & !FOREIGN_PAGE != page {
            let is_rocr = sys::holds(signal + ROCR_MARK as u64, ROCR_MAGIC as u32) == Some(true);
            known.store(page | if is_rocr { 0 } else { FOREIGN_PAGE }, Relaxed);
        }
        // SAFETY: the page was readable, and is forgotten if a signal's destruction unmaps it.
        self.is_known_signal(signal)
            .then(|| unsafe { view(signal) })
    }
}

#[inline]
fn entry(signal: u64, place: Place) -> u64 {
    signal >> 6 << CELL_BITS | u64::from(place.number)
}

/// # Safety
/// The signal must be live.
#[inline]
unsafe fn view<'a>(signal: u64) -> &'a Signal {
    // SAFETY: the caller's promise.
    unsafe { &*(signal as *const Signal) }
}

/// Whether a signal with this value waits for one packet. With more it counts several, which
/// overwrite each other's stamps. But rocprofiler-sdk adds one, and takes it away once it has read
/// the stamps itself.
#[inline]
fn is_armed(value: i64) -> bool {
    value == 1 || (value == 2 && tools::are_present())
}

/// Publishes a claimed cell for work that carries the application's signal.
#[inline]
pub fn borrow(process: &Process, place: Place, index: u64, flags: u16, work: &Work) {
    let (borrowed, mut work) = (&process.borrowed, *work);
    let watched = |cause| (State::watched(index, flags, cause), 0);
    let (state, old_end) = match borrowed.readable(work.signal) {
        None => watched(Cause::ForeignSignal),
        Some(signal) => {
            let [_, old_end] = signal.stamps();
            if flags & flags::COPY != 0 {
                // SAFETY: it is readable.
                work.detail[3] = unsafe { copies::dma_end(work.signal) };
            }
            match signal.value() {
                ..=0 => watched(Cause::TakenEarly),
                value if !is_armed(value) => watched(Cause::SharedSignal),
                // The entry comes first, so that whoever closes the cell finds it to remove.
                _ if borrowed.replace(work.signal, 0, entry(work.signal, place)) => {
                    (State::new(index, flags, Phase::Borrowed), old_end)
                }
                _ => watched(Cause::NoMemory),
            }
        }
    };
    place.cell.publish(state, &work, old_end);
}

/// The stamps of a live signal that has been completed once.
pub fn completed(process: &Process, signal: u64) -> Option<Ending> {
    let signal = process.borrowed.readable(signal)?;
    (signal.value() == 0)
        .then(|| Ending::Stamped(signal.stamps()))
        .filter(is_whole)
}

/// Looks at what a tool has passed on from an intercept queue. While rocprofiler-sdk profiles, it
/// moves a kernel's signal to a barrier of its own, whose stamps would pass for the kernel's.
pub fn confirm(process: &Process, behind: &Behind) {
    behind.new_packets(|packet| {
        for number in process.borrowed.cell_numbers(packet.completion_signal()) {
            let cell = Place::numbered(process, number).cell;
            let state = cell.state();
            // The GPU may have cleared the header, and a tool may set the barrier bit.
            let is_same = cell.work().detail[1..] == packet.shape()[1..];
            if state.phase() == Phase::Borrowed && state.has(flags::UNCONFIRMED) && is_same {
                cell.confirm(state);
            }
        }
    });
}

/// Closes the cell that borrows `signal`, if there is one and the time has come. The application
/// has just named the signal, so it is live. True if its work may still be in flight.
#[inline]
pub fn settle(process: &Process, signal: u64, occasion: Occasion) -> bool {
    let borrowed = &process.borrowed;
    let mut in_flight = false;
    for cell in borrowed.cell_numbers(signal) {
        in_flight |= settle_cell(process, Place::numbered(process, cell), signal, occasion);
    }
    if occasion == Occasion::Destroyed {
        // An IPC signal has a page to itself, and is unmapped; the others go back to a pool.
        if signal.is_multiple_of(PAGE_BYTES) {
            borrowed.page(signal).0.store(0, Relaxed);
        }
        while borrowed.being_read.load(SeqCst) == signal && signal != 0 {
            std::thread::yield_now();
        }
    }
    in_flight
}

fn settle_cell(process: &Process, place: Place, signal: u64, occasion: Occasion) -> bool {
    let state = place.cell.state();
    if state.phase() != Phase::Borrowed || place.cell.application_signal() != signal {
        return state.phase() == Phase::Arming;
    }
    // SAFETY: the application has just named it.
    let ending = unsafe { ending(place, state, signal, occasion) };
    let cause = match occasion {
        // The collector may yet confirm it.
        Occasion::Seen if state.has(flags::UNCONFIRMED) => return ending.is_none(),
        Occasion::Seen => None,
        Occasion::Reused => Some(Cause::SharedSignal),
        Occasion::Changed | Occasion::Destroyed => Some(Cause::SignalReused),
    };
    if let Some(ending) = ending.or(cause.map(Ending::Untimed)) {
        let is_closed = harvest::close(process, place, state, ending);
        if !is_closed && state.has(flags::UNCONFIRMED) && place.cell.state() != state {
            return settle_cell(process, place, signal, occasion);
        }
    }
    ending.is_none()
}

/// How the work ended, or `None` if it has not been seen to.
///
/// # Safety
/// The signal must be live.
unsafe fn ending(place: Place, state: State, address: u64, occasion: Occasion) -> Option<Ending> {
    // SAFETY: the caller's promise.
    let signal = unsafe { view(address) };
    let (value, old_end) = (signal.value(), place.cell.old_end());
    // SAFETY: the caller's promise.
    let of_copy = || unsafe { copies::ending(address, signal.fresh_stamps(old_end), place) };
    let ending = match value {
        // The new packet may have run already, and the stamps be its own.
        ..=0 if occasion == Occasion::Reused => Ending::Untimed(Cause::SignalReused),
        ..=0 if state.has(flags::COPY) => of_copy().unwrap_or(Ending::Untimed(Cause::NotStamped)),
        ..=0 => signal.borrowed_ending(old_end)?,
        // Armed, with new stamps: it completed, and was reset through a pointer or is held by a tool.
        _ if !is_armed(value) => return None,
        _ if state.has(flags::COPY) => of_copy()?,
        _ => Some(signal.fresh_stamps(old_end)).filter(is_whole)?,
    };
    Some(match () {
        () if state.has(flags::CONTESTED) => Ending::Untimed(Cause::SharedSignal),
        () if state.has(flags::UNCONFIRMED) => Ending::Untimed(Cause::MovedByTool),
        () => ending,
    })
}

pub fn is_whole(ending: &Ending) -> bool {
    matches!(*ending, Ending::Stamped([start, end]) if 0 < start && start <= end)
}

/// The same for the holder of our lock, who has no call of the application's to keep the signal
/// alive. Whoever destroys it closes the cell first, and then waits for us.
pub fn ending_under_lock(process: &Process, place: Place, state: State) -> Option<Ending> {
    let (being_read, signal) = (
        &process.borrowed.being_read,
        place.cell.application_signal(),
    );
    being_read.store(signal, SeqCst);
    // Another producer's doorbell can complete a packet before its own hook has borrowed the
    // signal, so an IPC signal may have gone without our knowing.
    let is_live = place.cell.state() == state
        && (!signal.is_multiple_of(PAGE_BYTES) || sys::is_readable(signal));
    // SAFETY: it is live, and stays so while `being_read` names it.
    let ending = is_live.then(|| unsafe { ending(place, state, signal, Occasion::Seen) });
    being_read.store(0, Release);
    ending.flatten()
}
