//! What all timing shares, and the closing of a cell.

use std::sync::atomic::Ordering::Relaxed;

use tracer_common::cell::{CellState, Phase, WorkEnding, flags};
use tracer_common::record::{Closed, RecordKind};

use super::borrowers::Borrowers;
use crate::cells::{CellPool, CellRef, QueueCells};
use crate::kernel_names::KernelNames;
use crate::output::Output;

pub struct Timer {
    pub output: Output,
    pub pool: CellPool,
    pub kernels: KernelNames,
    pub borrowers: Borrowers,
}

impl Timer {
    pub fn new(output: Output) -> Self {
        Self {
            output,
            pool: CellPool::new(output),
            kernels: KernelNames::new(),
            borrowers: Borrowers::new(),
        }
    }

    #[inline]
    pub(super) fn report(&self, closed: &Closed) {
        if !closed.with_words(|words| self.output.send(RecordKind::Closed, words)) {
            let totals = &self.output.header.totals;
            let lost = match closed.state.has(flags::DISPATCH) {
                true => &totals.lost_dispatches,
                false => &totals.lost_records,
            };
            lost.fetch_add(1, Relaxed);
        }
    }

    /// Does nothing, and says so, unless the cell is in flight and still in `state`.
    #[inline]
    pub(super) fn close(&self, cell: CellRef, state: CellState, ending: WorkEnding) -> bool {
        cell.cell.close(state, |work| {
            if state.phase() == Phase::Borrowed {
                self.borrowers.remove(work.signal, cell.number);
            }
            self.report(&Closed {
                queue: self.pool.queue_id(cell),
                state,
                work,
                ending,
                origin: cell.origin.load(),
            });
        })
    }

    /// Reports whatever is still in flight as unfinished. It reads nothing of the runtime's.
    pub fn give_up_on(&self, cells: &QueueCells) {
        for cell in cells.all(&self.pool) {
            self.close(cell, cell.cell.state(), WorkEnding::Unfinished);
        }
    }

    pub fn give_up_on_all(&self) {
        for cell in self.pool.all() {
            self.close(cell, cell.cell.state(), WorkEnding::Unfinished);
        }
    }

    /// At the start of an attach: hooks that outlasted the last one may have left cells, whose
    /// signals could since have been destroyed unseen.
    pub fn discard_all(&self) {
        for CellRef { cell, .. } in self.pool.all() {
            cell.close(cell.state(), drop);
        }
        self.borrowers.forget_all();
    }
}
