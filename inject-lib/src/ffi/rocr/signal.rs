//! The application's signals. Nothing here writes to one.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::*};

use tracer_common::PAGE_BYTES;
use tracer_common::cell::{AmdSignal, WorkEnding};
use tracer_common::hsa::signal::{KIND, QUEUE, ROCR_MAGIC, ROCR_MARK, SDMA_END_TICK, is_doorbell};

use super::call::{SUCCESS, hsa};
use super::life::Alive;
use super::queue::QueueHandle;
use super::runtime::Rocr;
use crate::ffi::atomics::word_at;
use crate::ffi::linux::{holds, is_readable};
use crate::hash::spread;

const PAGE_BITS: u32 = 11;
/// Marks a page whose signals are hand-made. One may vanish without a call, or be in memory that
/// only a GPU can read.
const FOREIGN_PAGE: u64 = 1;

/// By a hash of their addresses, the pages that have been tested for ROCr's signals.
static PAGES: [AtomicU64; 1 << PAGE_BITS] = [const { AtomicU64::new(0) }; _];
/// The signal that the holder of our lock is reading. Its destruction waits for that.
static BEING_READ: AtomicU64 = AtomicU64::new(0);

/// A signal of any kind, or zero, that a call has named and the runtime is about to use.
#[derive(Clone, Copy)]
pub struct SignalHandle<'a> {
    address: u64,
    pub alive: Alive<'a>,
}

impl<'a> SignalHandle<'a> {
    /// # Safety
    /// Unless it is zero, the signal must exist for as long as the result is used.
    #[inline(always)]
    pub unsafe fn named(alive: Alive<'a>, address: u64) -> Self {
        Self { address, alive }
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.address
    }

    /// The queue, if this is a doorbell. That of an intercept queue need not be marked as one.
    #[inline(always)]
    pub fn doorbell_queue(self) -> Option<QueueHandle<'a>> {
        // SAFETY: the signal exists, and has both fields.
        let field = |offset| unsafe { word_at(self.address.wrapping_add(offset as u64)) };
        // SAFETY: a doorbell is part of its queue.
        (self.address != 0 && is_doorbell(field(KIND).load(Relaxed) as i64))
            .then(|| unsafe { QueueHandle::named(self.alive, field(QUEUE).load(Relaxed)) })
    }
}

/// A signal in a page in which ROCr makes its own. Such a page stays mapped while the runtime runs,
/// unless it is an IPC signal's, which goes with `hsa_signal_destroy`.
#[derive(Clone, Copy)]
pub struct RocrSignal<'a>(u64, PhantomData<Alive<'a>>);

impl<'a> RocrSignal<'a> {
    /// For a signal that a call or a packet has just named. The first in a page costs a system
    /// call.
    #[inline]
    pub fn at(_: Alive<'a>, address: u64) -> Option<Self> {
        let (known, page) = page_of(address);
        if !is_well_placed(address) {
            return None;
        }
        if known.load(Relaxed) & !FOREIGN_PAGE != page {
            let mark = if has_mark(address) { 0 } else { FOREIGN_PAGE };
            known.store(page | mark, Relaxed);
        }
        Self::is_in_known_page(address).then_some(Self(address, PhantomData))
    }

    /// Whether [`Self::at`] has found a signal of ROCr's in the same page.
    #[inline]
    pub fn is_in_known_page(address: u64) -> bool {
        let (known, page) = page_of(address);
        page != 0 && known.load(Relaxed) == page
    }

    /// Reads a signal that no call of this thread's keeps alive. `is_in_use` is asked once a
    /// destruction would wait for us, and must be false if one may have begun before that.
    pub fn read_unnamed<T>(
        _: &Rocr,
        address: u64,
        is_in_use: impl FnOnce() -> bool,
        read: impl FnOnce(RocrSignal) -> T,
    ) -> Option<T> {
        struct Reading;
        impl Drop for Reading {
            fn drop(&mut self) {
                BEING_READ.store(0, Release);
            }
        }
        BEING_READ.store(address, SeqCst);
        let _reading = Reading;
        // Another producer's doorbell can complete a packet before its own hook has seen the
        // signal, so an IPC signal may have gone without our knowing.
        let is_there = is_in_use()
            && is_well_placed(address)
            && (Self::is_in_known_page(address) || has_mark(address))
            && (!may_be_ipc(address) || is_readable(address));
        is_there.then(|| read(RocrSignal(address, PhantomData)))
    }

    #[inline]
    fn fields(self) -> &'a AmdSignal {
        // SAFETY: it is aligned, and within a page that stays mapped.
        unsafe { &*(self.0 as *const AmdSignal) }
    }

    #[inline]
    pub fn value(self) -> i64 {
        self.fields().value()
    }

    #[inline]
    pub fn stamps(self) -> [u64; 2] {
        self.fields().stamps()
    }

    /// See [`AmdSignal::fresh_stamps`].
    #[inline]
    pub fn fresh_stamps(self, old_end: u64) -> WorkEnding {
        self.fields().fresh_stamps(old_end)
    }

    /// See [`AmdSignal::borrowed_ending`].
    #[inline]
    pub fn borrowed_ending(self, old_end: u64) -> Option<WorkEnding> {
        self.fields().borrowed_ending(old_end)
    }

    /// The end stamp that a DMA engine wrote. The runtime clears it before each copy.
    pub fn dma_end(self) -> u64 {
        // SAFETY: `is_well_placed` has found this word to be in the same page.
        unsafe { word_at(self.0 + SDMA_END_TICK as u64) }.load(Acquire)
    }

    /// A copy's start and end in the runtime's ticks. Only the runtime knows which agent's clock
    /// the stamps are on. It converts stamps that were never written just as readily.
    pub fn copy_times(self) -> Option<[u64; 2]> {
        let mut times = [0_u64; 2];
        let result = &raw mut times;
        // SAFETY: the runtime checks the signal's mark, and the result is two words.
        let status = unsafe { hsa!(hsa_amd_profiling_get_async_copy_time(self.0, result)) };
        (status == SUCCESS).then_some(times)
    }
}

#[inline]
fn page_of(address: u64) -> (&'static AtomicU64, u64) {
    let page = address & !(PAGE_BYTES - 1);
    (&PAGES[spread(page, PAGE_BITS)], page)
}

/// Aligned, and with all that is read of it in one page.
#[inline]
fn is_well_placed(address: u64) -> bool {
    address & !((1 << 48) - 64) == 0 && address % PAGE_BYTES + (SDMA_END_TICK as u64) < PAGE_BYTES
}

fn has_mark(address: u64) -> bool {
    holds(address + ROCR_MARK as u64, ROCR_MAGIC as u32) == Some(true)
}

/// An IPC signal has a page to itself, and is unmapped; the others go back to a pool.
#[inline]
fn may_be_ipc(address: u64) -> bool {
    address.is_multiple_of(PAGE_BYTES)
}

/// The last thing before `hsa_signal_destroy`.
#[inline]
pub fn before_destruction(address: u64) {
    if may_be_ipc(address) {
        page_of(address).0.store(0, Relaxed);
    }
    while BEING_READ.load(SeqCst) == address && address != 0 {
        std::thread::yield_now();
    }
}

pub(super) fn forget_pages() {
    for page in PAGES.iter().filter(|page| page.load(Relaxed) != 0) {
        page.store(0, Relaxed);
    }
}

pub(super) fn forget_in_forked_child() {
    BEING_READ.store(0, Relaxed);
    forget_pages();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ffi::rocr::fake::{FakeSignal, exclusively, runtime};

    #[test]
    fn only_a_signal_with_rocrs_mark_is_read() {
        let signal = FakeSignal::new(5);
        let value = |address| RocrSignal::at(runtime().alive(), address).map(RocrSignal::value);
        assert_eq!(value(signal.address()), Some(5));
        let hand_made = FakeSignal::hand_made(5).address();
        for address in [0, 64, 1 << 47, u64::MAX, signal.address() + 8, hand_made] {
            assert_eq!(value(address), None);
            let unnamed = |rocr: &Rocr| RocrSignal::read_unnamed(rocr, address, || true, |_| ());
            assert_eq!(exclusively(unnamed), None);
        }
    }
}
