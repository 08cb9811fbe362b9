//! Closing the cells whose work has ended.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::*;

use tracer_common::cell::{Ending, Phase, State, flags};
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

/// Does nothing unless the cell is in flight, and still in `state`.
#[inline]
pub fn close(process: &Process, place: Place, state: State, ending: Ending) {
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
    });
}

/// A lent cell's ending. Its stamps may be a later packet's if its slot has been through another
/// lap with the cell's address still in it.
#[inline]
fn lent_ending(process: &Process, queue: &Queue, place: Place, state: State) -> Option<Ending> {
    let (signal, address) = place.signal(process)?;
    let ending = signal.lent_ending()?;
    let resubmitted = queue.read_index() > state.index() + queue.slots()
        && queue.slot(state.index())[SIGNAL_WORD].load(Acquire) == address;
    Some(if resubmitted { Ending::Untimed } else { ending })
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
        _ => None,
    };
    close(process, place, state, ending.unwrap_or(Ending::Untimed));
    ending.is_some() || state.phase() != Phase::Lent
}

/// Closes the cell if its work has ended, and says whether it is still in flight.
#[inline]
fn try_close(process: &Process, queue: Option<&Queue>, place: Place, state: State) -> bool {
    let ending = match (state.phase(), queue) {
        (Phase::Lent, Some(queue)) => lent_ending(process, queue, place, state),
        (Phase::Borrowed, _) => borrowed::ending_under_lock(process, place, state),
        (Phase::Watched, Some(queue)) if queue.read_index() <= state.index() => None,
        (Phase::Watched, _) => Some(Ending::Untimed),
        (Phase::Arming, _) => None,
        _ => return false,
    };
    ending
        .inspect(|&ending| close(process, place, state, ending))
        .is_none()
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
            let passed = queue.read_index();
            progress.advance(process, Some(queue), &queue.cells, passed, now);
            for index in passed..queue.write_index().min(passed + LOOK_AHEAD) {
                visit(process, Some(queue), &queue.cells, index);
            }
            progress.unseen.observe(process, queue, now);
            live += 1;
        }
        if self.queues.len() > live {
            let is_live = |serial| process.queues.live().any(|it| it.serial() == serial);
            self.queues.retain(|&serial, _| is_live(serial));
        }
        let counted = std::mem::replace(&mut self.copies_counted, process.copies.count());
        (self.copies).advance(process, None, &process.copies.cells, counted, now);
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
        let passed = queue.read_index();
        for place in queue.cells.all(process) {
            let state = place.cell.state();
            if try_close(process, Some(queue), place, state) && state.index() < passed {
                close(process, place, state, Ending::Untimed);
            }
        }
        self.progress(queue).unseen.conclude(process, queue);
    }

    pub fn drain_copies(&mut self, process: &Process) {
        for place in process.copies.cells.all(process) {
            try_close(process, None, place, place.cell.state());
        }
    }
}

/// The cell of this index, if it is still in flight after a try at closing it.
#[inline]
fn visit(
    process: &Process,
    queue: Option<&Queue>,
    cells: &Cells,
    index: u64,
) -> Option<(Place, State)> {
    let place = cells.get(process, index)?;
    let state = place.cell.state();
    (state.index() == index && try_close(process, queue, place, state)).then_some((place, state))
}

impl Progress {
    fn advance(
        &mut self,
        process: &Process,
        queue: Option<&Queue>,
        cells: &Cells,
        to: u64,
        now: u64,
    ) {
        self.stragglers.retain(|&(index, since)| {
            let Some((place, state)) = visit(process, queue, cells, index) else {
                return false;
            };
            if queue.is_some() && now - since >= PATIENCE_NS {
                close(process, place, state, Ending::Untimed);
            }
            true
        });
        for index in self.cursor.max(to.saturating_sub(cells.count()))..to {
            if visit(process, queue, cells, index).is_some() {
                self.stragglers.push((index, now));
            }
        }
        self.cursor = self.cursor.max(to);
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
