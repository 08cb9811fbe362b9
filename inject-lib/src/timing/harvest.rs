//! Closing the cells whose work has ended.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::*;

use tracer_common::cell::{Cause, CellState, Phase, WorkEnding, flags};

use super::borrowed;
use super::copies::Copies;
use super::lending::lent_ending;
use super::timer::Timer;
use crate::cells::{CellRef, QueueCells};
use crate::ffi::linux;
use crate::ffi::rocr::Rocr;
use crate::output::Output;
use crate::queues::{LiveQueue, QueueEntry, QueueTable};
use crate::windows;

/// The read index moves when a packet has ended. If its signal has not followed after this long,
/// the GPU had fetched the packet before we lent it one.
const PATIENCE_NS: u64 = 1_000_000_000;
/// The read index may also lag, so a pass looks this far beyond it.
const LOOK_AHEAD: u64 = 16;

/// For a packet that the GPU has passed without completing its signal.
fn close_passed(timer: &Timer, cell: CellRef, state: CellState) {
    let cause = match state.phase() {
        Phase::Lent => Cause::TakenEarly,
        Phase::Watched => state.cause(),
        _ if state.has(flags::UNCONFIRMED) => Cause::MovedByTool,
        _ => Cause::SharedSignal,
    };
    timer.close(cell, state, WorkEnding::Untimed(cause));
}

/// For a hook that needs a cell which the collector has not come to. False if the GPU may yet
/// write to it.
pub fn close_before_reuse(timer: &Timer, queue: &LiveQueue, cell: CellRef) -> bool {
    let state = cell.cell.state();
    let ending = match state.phase() {
        Phase::Lent => lent_ending(timer, queue, cell, state),
        Phase::Borrowed => {
            let read = |rocr: &Rocr| borrowed::ending_under_lock(rocr, cell, state);
            queue.ring.alive.locked(read).flatten()
        }
        Phase::Watched => Some(WorkEnding::Untimed(state.cause())),
        _ => None,
    };
    timer.close(
        cell,
        state,
        ending.unwrap_or(WorkEnding::Untimed(Cause::Overtaken)),
    );
    ending.is_some() || state.phase() != Phase::Lent
}

/// The cells of a queue or of the copies, as one pass finds them.
#[derive(Clone, Copy)]
struct Scan<'a> {
    timer: &'a Timer,
    rocr: &'a Rocr,
    queue: Option<&'a LiveQueue<'a>>,
    cells: &'a QueueCells,
    /// The GPU is done with the packets before this one.
    passed: u64,
}

impl<'a> Scan<'a> {
    fn of_copies(timer: &'a Timer, rocr: &'a Rocr, copies: &'a Copies, begun: u64) -> Self {
        Self {
            timer,
            rocr,
            queue: None,
            cells: &copies.cells,
            passed: begun,
        }
    }

    fn of_queue(timer: &'a Timer, rocr: &'a Rocr, queue: &'a LiveQueue<'a>) -> Self {
        let passed = queue.passed_index();
        borrowed::confirm(timer, queue);
        Self {
            timer,
            rocr,
            queue: Some(queue),
            cells: &queue.cells,
            passed,
        }
    }

    /// Closes the cell if its work has ended, and says whether it is still in flight.
    #[inline]
    fn try_close(self, cell: CellRef, state: CellState) -> bool {
        let ending = match (state.phase(), self.queue) {
            (Phase::Lent, Some(queue)) => lent_ending(self.timer, queue, cell, state),
            (Phase::Borrowed, _) => borrowed::ending_under_lock(self.rocr, cell, state),
            (Phase::Watched, Some(_)) if self.passed <= state.index() => None,
            (Phase::Watched, _) => Some(WorkEnding::Untimed(state.cause())),
            (Phase::Arming, _) => None,
            _ => return false,
        };
        let Some(ending) = ending else { return true };
        if let Some(queue) = self.queue.filter(|_| state.has(flags::UNCONFIRMED)) {
            // The packet may have been passed on, and run, since this pass began.
            borrowed::confirm(self.timer, queue);
        }
        !self.timer.close(cell, state, ending) && cell.cell.state().is_in_flight()
    }

    /// The cell of this index, if it is still in flight after a try at closing it.
    #[inline]
    fn visit(self, index: u64) -> Option<(CellRef, CellState)> {
        let cell = self.cells.get(&self.timer.pool, index)?;
        let state = cell.cell.state();
        (state.index() == index && self.try_close(cell, state)).then_some((cell, state))
    }
}

/// How far one queue has been harvested.
#[derive(Default)]
struct Progress {
    cursor: u64,
    /// Indices behind the cursor that are still in flight, and since when.
    stragglers: Vec<(u64, u64)>,
    unseen: Unseen,
}

/// The collector's progress through every queue.
#[derive(Default)]
pub struct Harvest {
    /// By the serial of the queue's entry.
    queues: BTreeMap<u64, Progress>,
    copies: Progress,
    /// A copy has its index a moment before its cell, so each pass stops at the last one's count.
    copies_counted: u64,
}

impl Harvest {
    pub fn pass(&mut self, timer: &Timer, rocr: &Rocr, queues: &QueueTable, copies: &Copies) {
        let now = linux::boottime_ns();
        let mut live = 0;
        queues.for_each_followed(rocr.alive(), |queue| {
            let progress = self.progress(&queue);
            let scan = Scan::of_queue(timer, rocr, &queue);
            progress.advance(scan, now);
            let cursor = progress.cursor;
            for index in cursor..queue.ring.write_index().min(cursor + LOOK_AHEAD) {
                scan.visit(index);
            }
            progress.unseen.observe(&timer.output, &queue, now);
            live += 1;
        });
        if self.queues.len() > live {
            let is_live = |serial| queues.followed().any(|it| it.serial() == serial);
            self.queues.retain(|&serial, _| is_live(serial));
        }
        let counted = std::mem::replace(&mut self.copies_counted, copies.count());
        (self.copies).advance(Scan::of_copies(timer, rocr, copies, counted), now);
    }

    fn progress(&mut self, queue: &QueueEntry) -> &mut Progress {
        let start = || Progress {
            cursor: (queue.first_index()).saturating_sub(queue.slots.load(Relaxed)),
            unseen: Unseen {
                // In an attach that samples, some may have been passed over already.
                openings: windows::openings().wrapping_sub(windows::are_used().into()),
                ..Unseen::default()
            },
            ..Progress::default()
        };
        self.queues.entry(queue.serial()).or_insert_with(start)
    }

    /// Whether a queue that is not HIP's may still have a packet whose signal is borrowed.
    pub fn has_unguarded_borrows(&self, queues: &QueueTable) -> bool {
        queues.followed().any(|queue| {
            let until = queue.borrowed_until.load(Relaxed);
            let is_done = |it: &Progress| it.cursor >= until && it.stragglers.is_empty();
            until > 0 && !self.queues.get(&queue.serial()).is_some_and(is_done)
        })
    }

    /// Closes all of a queue's cells but those of packets that have yet to end.
    pub fn drain(&mut self, timer: &Timer, rocr: &Rocr, queue: &LiveQueue) {
        let scan = Scan::of_queue(timer, rocr, queue);
        for cell in queue.cells.all(&timer.pool) {
            let state = cell.cell.state();
            // A cell that has just been confirmed needs a second try.
            if scan.try_close(cell, state)
                && scan.try_close(cell, cell.cell.state())
                && state.index() < scan.passed
            {
                close_passed(timer, cell, state);
            }
        }
        self.progress(queue).unseen.conclude(&timer.output, queue);
    }

    /// The same for every queue, and for the copies.
    pub fn drain_all(&mut self, timer: &Timer, rocr: &Rocr, queues: &QueueTable, copies: &Copies) {
        queues.for_each_followed(rocr.alive(), |queue| self.drain(timer, rocr, &queue));
        for cell in copies.cells.all(&timer.pool) {
            Scan::of_copies(timer, rocr, copies, 0).try_close(cell, cell.cell.state());
        }
    }

    /// A pass that goes on to the latest copy.
    pub fn catch_up(&mut self, timer: &Timer, rocr: &Rocr, queues: &QueueTable, copies: &Copies) {
        self.copies_counted = copies.count();
        self.pass(timer, rocr, queues, copies);
    }
}

impl Progress {
    fn advance(&mut self, scan: Scan, now: u64) {
        // ROCr may hold the last packets of an intercept queue back for as long as the GPU is busy.
        let is_patient = scan.queue.is_none_or(|queue| queue.is_intercepted());
        self.stragglers.retain(|&(index, since)| {
            let Some((cell, state)) = scan.visit(index) else {
                return false;
            };
            if !is_patient && now - since >= PATIENCE_NS {
                close_passed(scan.timer, cell, state);
            }
            true
        });
        let to = scan.passed;
        for index in self.cursor.max(to.saturating_sub(scan.cells.count()))..to {
            if scan.visit(index).is_some() {
                self.stragglers.push((index, now));
            }
        }
        self.cursor = self.cursor.max(to);
        // `passed` lags where a tool adds packets, so those of its queue are followed as they end.
        let taken = scan.queue.map_or(0, |queue| queue.ring.read_index());
        while self.cursor < taken && is_patient && scan.visit(self.cursor).is_none() {
            self.cursor += 1;
        }
    }
}

/// Packets that the GPU has run and no hook has seen, as when a doorbell is written directly.
/// The GPU may also run a packet a moment before its hook, so only a gap that lasts is counted.
#[derive(Default)]
struct Unseen {
    reported: u64,
    /// The least that the gap has been, and since when.
    least: Option<(u64, u64)>,
    openings: u32,
}

impl Unseen {
    /// Sampling leaves packets unseen on purpose.
    fn excuse_passed(&mut self, queue: &LiveQueue) {
        let is_open = windows::is_open();
        if std::mem::replace(&mut self.openings, windows::openings()) != self.openings || !is_open {
            (self.reported, self.least) = (Self::before(queue, queue.ring.write_index()), None);
        }
    }

    fn observe(&mut self, output: &Output, queue: &LiveQueue, now: u64) {
        self.excuse_passed(queue);
        let present = Self::of(queue);
        let (least, since) = self.least.get_or_insert((present, now));
        *least = present.min(*least);
        if now - *since >= PATIENCE_NS {
            let least = *least;
            self.least = None;
            self.report(output, least);
        }
    }

    /// More than a ring's worth cannot be the doing of slow hooks.
    fn conclude(&mut self, output: &Output, queue: &LiveQueue) {
        self.excuse_passed(queue);
        if Self::of(queue) > queue.ring.slots() || queue.packets() == 0 || self.reported > 0 {
            // The read index may lag behind the last packet that a hook has seen.
            let run = queue.ring.read_index().max(queue.rung_until.load(Relaxed));
            self.report(output, Self::before(queue, run));
        }
    }

    fn of(queue: &LiveQueue) -> u64 {
        Self::before(queue, queue.ring.read_index())
    }

    fn before(queue: &LiveQueue, index: u64) -> u64 {
        let run = index.saturating_sub(queue.first_index());
        run.saturating_sub(queue.packets())
    }

    fn report(&mut self, output: &Output, gap: u64) {
        let more = gap.saturating_sub(self.reported);
        output.header.totals.unseen_packets.fetch_add(more, Relaxed);
        self.reported += more;
    }
}
