//! What is in flight, or was when the target died, read from its cells.

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use tracer_common::cell::{Cause, CellState, Phase, TimingCell, Work, WorkEnding, flags};
use tracer_common::record::{Closed, NONE};

use super::memfd::MappedWhole;

/// Those in [`Phase::Closing`] may have been reported already.
pub fn sweep(memory: &MappedWhole) -> Vec<Closed> {
    let mut left = Vec::new();
    // For each queue, the latest packet that is known to have ended.
    let mut ended = FxHashMap::<u64, u64>::default();
    for (chunk, queue) in memory.chunks().iter().zip(&memory.header().chunk_queues) {
        let queue = queue.load(Relaxed);
        for (cell, origin) in chunk.cells.iter().zip(&chunk.origins) {
            let state = cell.state();
            let ending = ending(cell);
            if state.phase() == Phase::Free || ending.is_some_and(|it| it != WorkEnding::Unfinished)
            {
                let latest = ended.entry(queue).or_default();
                *latest = state.index().max(*latest);
            }
            let work = cell.work();
            left.extend(ending.map(|ending| Closed {
                queue,
                state,
                work,
                ending,
                origin: origin.load(),
            }));
        }
    }
    for closed in &mut left {
        let is_passed = ended.get(&closed.queue) > Some(&closed.state.index());
        if closed.ending == WorkEnding::Unfinished && is_passed && !closed.state.has(flags::COPY) {
            closed.ending = untimed(closed.state);
        }
    }

    left
}

pub fn copies_in_flight(memory: &MappedWhole) -> impl Iterator<Item = Work> {
    let chunks = memory.chunks().iter().zip(&memory.header().chunk_queues);
    let of_copies = chunks.filter(|(_, queue)| queue.load(Relaxed) == NONE);
    of_copies
        .flat_map(|(chunk, _)| &chunk.cells)
        .filter_map(|cell| {
            let state = cell.state();
            // A cell that is only watched may belong to a copy that has ended.
            let work =
                (state.phase() == Phase::Borrowed && state.has(flags::COPY)).then(|| cell.work());
            work.filter(|_| cell.state() == state)
        })
}

/// Of work that is known to have ended.
fn untimed(state: CellState) -> WorkEnding {
    WorkEnding::Untimed(match state.phase() {
        Phase::Watched => state.cause(),
        Phase::Lent if !state.has(flags::ELSEWHERE) => Cause::TakenEarly,
        _ => Cause::ProcessEnded,
    })
}

/// The stamps of any signal but the cell's own died with the process.
fn ending(cell: &TimingCell) -> Option<WorkEnding> {
    let state = cell.state();
    let is_own = cell.application_signal() == 0 && !state.has(flags::ELSEWHERE);
    let own = is_own.then(|| cell.signal.lent_ending()).flatten();
    match state.phase() {
        Phase::New | Phase::Free | Phase::Arming => None,
        Phase::Lent => Some(own.unwrap_or(WorkEnding::Unfinished)),
        Phase::Borrowed | Phase::Watched => Some(WorkEnding::Unfinished),
        // The cell of a packet that was lent nothing still has an earlier packet's stamps.
        Phase::Closing if state.cause() != Cause::NotStamped => {
            Some(WorkEnding::Untimed(state.cause()))
        }
        Phase::Closing => Some(own.unwrap_or(untimed(state))),
    }
}
