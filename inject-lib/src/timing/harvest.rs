//! Closing the cells whose work has ended.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::*;

use tracer_common::cell::{Cause, Ending, Phase, State, flags};
use tracer_common::hsa::packet::SIGNAL_WORD;
use tracer_common::record::Closed;
use tracer_common::shared::CHUNK_CELLS;

use super::borrowed;
use super::cells::{Cells, Place};
use crate::process::Process;
use crate::queue::Queue;
use crate::sys;

/// The read index moves when a packet has ended. If its signal has not followed after this long,
/// the GPU had fetched the packet before we lent it one.
const PATIENCE_NS: u64 = 1_000_000_000;
/// The read index may also lag, so a pass looks this far beyond it.
const LOOK_AHEAD: u64 = 16;

#[inline]
pub fn report(process: &Process, closed: &Closed) {
    if !process.emit(Closed::TAG, &closed.words()) {
        let totals = &process.header.totals;
        let lost = match closed.state.has(flags::DISPATCH) {
            true => &totals.lost_dispatches,
            false => &totals.lost_records,
        };
        lost.fetch_add(1, Relaxed);
    }
}

/// Does nothing, and says so, unless the cell is in flight and still in `state`.
#[inline]
pub fn close(process: &Process, place: Place, state: State, ending: Ending) -> bool {
    place.cell.close(state, |work| {
        if state.phase() == Phase::Borrowed {
            process.borrowed.remove(work.signal, place);
        }
        let queue = place.queue_id(process);
        report(
            process,
            &Closed {
                queue,
                state,
                work,
                ending,
            },
        );
    })
}

/// For a packet that the GPU has passed without completing its signal.
fn close_passed(process: &Process, place: Place, state: State) {
    let cause = match state.phase() {
        Phase::Lent => Cause::TakenEarly,
        Phase::Watched => state.cause(),
        _ if state.has(flags::UNCONFIRMED) => Cause::MovedByTool,
        _ => Cause::SharedSignal,
    };
    close(process, place, state, Ending::Untimed(cause));
}

/// A lent cell's ending. Its stamps may be a later packet's if its slot has been through another
/// lap with the cell's address still in it.
#[inline]
fn lent_ending(process: &Process, queue: &Queue, place: Place, state: State) -> Option<Ending> {
    let lent = place.signal(process)?;
    let ending = lent.signal.lent_ending()?;
    let resubmitted = queue.read_index() > state.index() + queue.slots()
        && queue.ring.slot(state.index())[SIGNAL_WORD].load(Acquire) == lent.address;
    Some(match resubmitted {
        true => Ending::Untimed(Cause::Overtaken),
        false => ending,
    })
}

/// For a hook that needs a cell which the collector has not come to. False if the GPU may yet
/// write to it.
pub fn close_before_reuse(process: &Process, queue: &Queue, place: Place) -> bool {
    let state = place.cell.state();
    let ending = match state.phase() {
        Phase::Lent => lent_ending(process, queue, place, state),
        Phase::Borrowed => {
            let read = |_: &mut _| borrowed::ending_under_lock(process, place, state);
            process.with_runtime(read).flatten()
        }
        Phase::Watched => Some(Ending::Untimed(state.cause())),
        _ => None,
    };
    close(
        process,
        place,
        state,
        ending.unwrap_or(Ending::Untimed(Cause::Overtaken)),
    );
    ending.is_some() || state.phase() != Phase::Lent
}

/// The cells of a queue or of the copies, as one pass finds them.
#[derive(Clone, Copy)]
struct Scan<'a> {
    process: &'a Process,
    queue: Option<&'a Queue>,
    cells: &'a Cells,
    /// The GPU is done with the packets before this one.
    passed: u64,
}

impl<'a> Scan<'a> {
    fn of_copies(process: &'a Process, begun: u64) -> Self {
        Self {
            process,
            queue: None,
            cells: &process.copies.cells,
            passed: begun,
        }
    }

    fn of_queue(process: &'a Process, queue: &'a Queue) -> Self {
        let passed = queue.passed_index();
        if let Some(behind) = queue.behind() {
            borrowed::confirm(process, behind);
        }
        Self {
            process,
            queue: Some(queue),
            cells: &queue.cells,
            passed,
        }
    }

    /// Closes the cell if its work has ended, and says whether it is still in flight.
    #[inline]
    fn try_close(self, place: Place, state: State) -> bool {
        let process = self.process;
        let ending = match (state.phase(), self.queue) {
            (Phase::Lent, Some(queue)) => lent_ending(process, queue, place, state),
            (Phase::Borrowed, _) => borrowed::ending_under_lock(process, place, state),
            (Phase::Watched, Some(_)) if self.passed <= state.index() => None,
            (Phase::Watched, _) => Some(Ending::Untimed(state.cause())),
            (Phase::Arming, _) => None,
            _ => return false,
        };
        let Some(ending) = ending else { return true };
        if state.has(flags::UNCONFIRMED)
            && let Some(behind) = self.queue.and_then(Queue::behind)
        {
            // The packet may have been passed on, and run, since this pass began.
            borrowed::confirm(process, behind);
        }
        !close(process, place, state, ending) && place.cell.state().is_in_flight()
    }

    /// The cell of this index, if it is still in flight after a try at closing it.
    #[inline]
    fn visit(self, index: u64) -> Option<(Place, State)> {
        let place = self.cells.get(self.process, index)?;
        let state = place.cell.state();
        (state.index() == index && self.try_close(place, state)).then_some((place, state))
    }
}

/// How far one queue has been harvested.
#[derive(Default)]
struct Progress {
    cursor: u64,
    /// Indices behind the cursor that are still in flight, and since when.
    stragglers: Vec<(u64, u64)>,
    unseen: Gap,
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
    pub fn pass(&mut self, process: &Process) {
        let now = sys::boottime_ns();
        let mut live = 0;
        for queue in process.queues.live() {
            let progress = self.progress(queue);
            let scan = Scan::of_queue(process, queue);
            progress.advance(scan, now);
            let cursor = progress.cursor;
            for index in cursor..queue.write_index().min(cursor + LOOK_AHEAD) {
                scan.visit(index);
            }
            progress.unseen.observe(process, queue, now);
            live += 1;
        }
        if self.queues.len() > live {
            let is_live = |serial| process.queues.live().any(|it| it.serial() == serial);
            self.queues.retain(|&serial, _| is_live(serial));
        }
        let counted = std::mem::replace(&mut self.copies_counted, process.copies.count());
        self.copies.advance(Scan::of_copies(process, counted), now);
    }

    fn progress(&mut self, queue: &Queue) -> &mut Progress {
        self.queues
            .entry(queue.serial())
            .or_insert_with(|| Progress {
                cursor: queue.first_index().saturating_sub(queue.slots()),
                ..Progress::default()
            })
    }

    /// Closes all of a queue's cells but those of packets that have yet to end.
    pub fn drain(&mut self, process: &Process, queue: &Queue) {
        let scan = Scan::of_queue(process, queue);
        for place in queue.cells.all(process) {
            let state = place.cell.state();
            // A cell that has just been confirmed needs a second try.
            if scan.try_close(place, state)
                && scan.try_close(place, place.cell.state())
                && state.index() < scan.passed
            {
                close_passed(process, place, state);
            }
        }
        self.progress(queue).unseen.conclude(process, queue);
    }

    pub fn drain_copies(&mut self, process: &Process) {
        for place in process.copies.cells.all(process) {
            Scan::of_copies(process, 0).try_close(place, place.cell.state());
        }
    }

    /// Closes the cell of all work that has ended, down to the latest copy.
    pub fn catch_up(&mut self, process: &Process) {
        self.copies_counted = process.copies.count();
        self.pass(process);
    }
}

impl Progress {
    fn advance(&mut self, scan: Scan, now: u64) {
        // ROCr may hold the last packets of an intercept queue back for as long as the GPU is busy.
        let is_patient = scan.queue.is_none_or(|queue| queue.behind().is_some());
        self.stragglers.retain(|&(index, since)| {
            let Some((place, state)) = scan.visit(index) else {
                return false;
            };
            if !is_patient && now - since >= PATIENCE_NS {
                close_passed(scan.process, place, state);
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
        let taken = scan.queue.map_or(0, Queue::read_index);
        while self.cursor < taken && is_patient && scan.visit(self.cursor).is_none() {
            self.cursor += 1;
        }
    }
}

/// Packets that the GPU has run and no hook has seen, as when a doorbell is written directly.
/// A hook that comes second opens a gap for a moment, so only one that lasts is counted.
#[derive(Default)]
struct Gap {
    reported: u64,
    /// The least that it has been, and since when.
    least: Option<(u64, u64)>,
}

impl Gap {
    fn observe(&mut self, process: &Process, queue: &Queue, now: u64) {
        let present = Self::of(queue);
        let (least, since) = self.least.get_or_insert((present, now));
        *least = present.min(*least);
        if now - *since >= PATIENCE_NS {
            let least = *least;
            self.least = None;
            self.report(process, least);
        }
    }

    /// More than a ring's worth cannot be the doing of slow hooks.
    fn conclude(&mut self, process: &Process, queue: &Queue) {
        if Self::of(queue) > queue.slots() || queue.packets() == 0 || self.reported > 0 {
            self.report(process, Self::of(queue));
        }
    }

    fn of(queue: &Queue) -> u64 {
        let run = queue.read_index().saturating_sub(queue.first_index());
        run.saturating_sub(queue.packets())
    }

    fn report(&mut self, process: &Process, gap: u64) {
        let more = gap.saturating_sub(self.reported);
        process
            .header
            .totals
            .unseen_packets
            .fetch_add(more, Relaxed);
        self.reported += more;
    }
}

/// Reports whatever is still in flight as unfinished. It reads nothing of the runtime's.
pub fn give_up_on(process: &Process, cells: &Cells) {
    for place in cells.all(process) {
        close(process, place, place.cell.state(), Ending::Unfinished);
    }
}

pub fn give_up_on_all(process: &Process) {
    for place in every_cell(process) {
        close(process, place, place.cell.state(), Ending::Unfinished);
    }
}

/// At the start of an attach: hooks that outlasted the last one may have left cells, whose
/// signals could since have been destroyed unseen.
pub fn discard_all(process: &Process) {
    for place in every_cell(process) {
        place.cell.close(place.cell.state(), drop);
    }
    process.borrowed.forget_all();
}

fn every_cell(process: &Process) -> impl Iterator<Item = Place> {
    let count = (process.memory.chunks() * CHUNK_CELLS) as u32;
    (0..count).map(|number| Place::numbered(process, number))
}
