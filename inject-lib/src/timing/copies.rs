//! Asynchronous copies. Each has the application's signal, which is borrowed as a packet's is.

use std::sync::atomic::{AtomicU64, Ordering::*};

use tracer_common::cell::{Cause, CellState, Phase, Work, WorkEnding, flags};
use tracer_common::record::{Closed, NONE};

use super::borrowed::{self, Occasion};
use super::timer::Timer;
use crate::cells::{CellRef, QueueCells};
use crate::ffi::linux;
use crate::ffi::rocr::Alive;
use crate::ffi::shims::Transfer;
use crate::{api_trace, origin, sites};

/// Half as many as may be in flight with their times intact.
const SLOTS: u32 = 4096;

/// Copies take cells in turn, as if they were one queue.
pub struct Copies {
    pub cells: QueueCells,
    next: AtomicU64,
}

impl Default for Copies {
    fn default() -> Self {
        let (cells, next) = (QueueCells::default(), AtomicU64::new(0));
        cells.assign(NONE, SLOTS);
        Self { cells, next }
    }
}

/// A copy that has a cell.
pub struct BegunCopy(CellRef, CellState);

impl Copies {
    pub fn count(&self) -> u64 {
        self.next.load(Relaxed)
    }

    pub fn begin(&self, timer: &Timer, alive: Alive, transfer: &Transfer) -> Option<BegunCopy> {
        let contested = borrowed::settle(timer, alive, transfer.signal, Occasion::Reused);
        if !timer.output.is_capturing() {
            return None;
        }
        let work = Work {
            submit: timer.output.now(),
            correlation: api_trace::correlation(),
            kernel: 0,
            tid: linux::thread_id(),
            detail: [transfer.bytes, transfer.source, transfer.destination, 0],
            signal: transfer.signal,
        };
        let origin = origin::of_copy(sites::of_launch(&timer.output, 0));
        let index = self.next.fetch_add(1, Relaxed);
        let flags = flags::COPY | if contested { flags::CONTESTED } else { 0 };
        let cell = self
            .cells
            .get_or_prepare(&timer.pool, alive, index)
            .filter(|&cell| {
                timer.close(
                    cell,
                    cell.cell.state(),
                    WorkEnding::Untimed(Cause::Overtaken),
                );
                cell.cell.claim(cell.cell.state(), index)
            });
        let Some(cell) = cell else {
            let closed = Closed {
                queue: NONE,
                state: CellState::new(index, flags, Phase::Free),
                work,
                ending: WorkEnding::Untimed(Cause::NoMemory),
                origin,
            };
            timer.report(&closed);
            return None;
        };
        cell.origin.store(&origin);
        borrowed::borrow(timer, alive, cell, index, flags, &work);
        Some(BegunCopy(cell, cell.cell.state()))
    }
}

impl BegunCopy {
    /// The runtime refused the copy.
    pub fn cancel(self, timer: &Timer) {
        let Self(cell, state) = self;
        (cell.cell).close(state, |work| {
            timer.borrowers.remove(work.signal, cell.number)
        });
    }
}
