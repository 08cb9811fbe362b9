//! Asynchronous copies. Each has the application's signal, which is borrowed as a packet's is.

#![expect(unsafe_code, reason = "reads the application's signals")]

use std::sync::atomic::{AtomicU64, Ordering::*};

use tracer_common::cell::{Cause, Ending, Phase, State, Work, flags};
use tracer_common::hsa::signal::SDMA_END_TICK;
use tracer_common::record::{Closed, NONE};

use super::borrowed::{self, Occasion};
use super::cells::{Cells, Place};
use super::harvest;
use crate::hsa::SUCCESS;
use crate::process::Process;
use crate::{api_trace, sys, thread};

/// Half as many as may be in flight with their times intact.
const SLOTS: u32 = 4096;

/// Copies take cells in turn, as if they were one queue.
pub struct Copies {
    pub cells: Cells,
    next: AtomicU64,
}

impl Default for Copies {
    fn default() -> Self {
        let (cells, next) = (Cells::default(), AtomicU64::new(0));
        cells.assign(NONE, SLOTS);
        Self { cells, next }
    }
}

/// A copy that is about to be submitted.
pub struct Transfer {
    pub bytes: u64,
    /// Agents' handles. Zero stands for the host.
    pub source: u64,
    pub destination: u64,
    pub signal: u64,
}

/// A copy that has a cell.
pub struct Begun(Place, State);

impl Copies {
    pub fn count(&self) -> u64 {
        self.next.load(Relaxed)
    }

    pub fn begin(&self, process: &Process, transfer: &Transfer) -> Option<Begun> {
        let contested = borrowed::settle(process, transfer.signal, Occasion::Reused);
        if !process.capturing() {
            return None;
        }
        let work = Work {
            submit: process.now(),
            correlation: api_trace::correlation(),
            kernel: 0,
            tid: thread::id(),
            detail: [transfer.bytes, transfer.source, transfer.destination, 0],
            signal: transfer.signal,
        };
        let index = self.next.fetch_add(1, Relaxed);
        let flags = flags::COPY | if contested { flags::CONTESTED } else { 0 };
        let place = self.cells.get_or_prepare(process, index).filter(|&place| {
            harvest::close(
                process,
                place,
                place.cell.state(),
                Ending::Untimed(Cause::Overtaken),
            );
            place.cell.claim(place.cell.state(), index)
        });
        let Some(place) = place else {
            let closed = Closed {
                queue: NONE,
                state: State::new(index, flags, Phase::Free),
                work,
                ending: Ending::Untimed(Cause::NoMemory),
            };
            harvest::report(process, &closed);
            return None;
        };
        borrowed::borrow(process, place, index, flags, &work);
        Some(Begun(place, place.cell.state()))
    }
}

impl Begun {
    /// The runtime refused the copy.
    pub fn cancel(self, process: &Process) {
        let Self(place, state) = self;
        (place.cell).close(state, |work| process.borrowed.remove(work.signal, place));
    }
}

/// The end stamp that a DMA engine wrote. The runtime clears it before each copy.
///
/// # Safety
/// The signal must be live, and ROCr's own.
pub unsafe fn dma_end(signal: u64) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { sys::word(signal + SDMA_END_TICK as u64) }.load(Acquire)
}

/// `None` unless the copy has written stamps: a DMA engine's or, if a kernel did it, the `ordinary`
/// ones. Only the runtime knows which agent's clock they are on, and it converts stamps that were
/// never written just as readily.
///
/// # Safety
/// The signal must be live, and ROCr's own.
pub unsafe fn ending(signal: u64, ordinary: Ending, place: Place) -> Option<Ending> {
    let mut stamps = [0_u64; 2];
    // SAFETY: the caller's promise, and the result is two words.
    let is_timed = unsafe {
        let by_dma = ![0, place.cell.work().detail[3]].contains(&dma_end(signal));
        (by_dma || borrowed::is_whole(&ordinary))
            && hsa!(hsa_amd_profiling_get_async_copy_time(
                signal,
                &raw mut stamps
            )) == SUCCESS
    };
    is_timed.then_some(Ending::Stamped(stamps))
}
