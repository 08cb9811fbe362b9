//! What was in flight when the target died, read from its cells.

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use tracer_common::cell::{Cell, Ending, Phase, flags};
use tracer_common::record::Closed;

use super::link::Link;

/// Those in [`Phase::Closing`] may have been reported already.
pub fn sweep(link: &Link) -> Vec<Closed> {
    let mut left = Vec::new();
    // For each queue, the latest packet that is known to have ended.
    let mut ended = FxHashMap::<u64, u64>::default();
    for (chunk, queue) in link.chunks().iter().zip(&link.header().chunk_queues) {
        let queue = queue.load(Relaxed);
        for cell in chunk {
            let state = cell.state();
            let ending = ending(cell);
            if state.phase() == Phase::Free || ending.is_some_and(|it| it != Ending::Unfinished) {
                let latest = ended.entry(queue).or_default();
                *latest = state.index().max(*latest);
            }
            let work = cell.work();
            left.extend(ending.map(|ending| Closed {
                queue,
                state,
                work,
                ending,
            }));
        }
    }
    for closed in &mut left {
        let is_passed = ended.get(&closed.queue) > Some(&closed.state.index());
        if closed.ending == Ending::Unfinished && is_passed && !closed.state.has(flags::COPY) {
            closed.ending = Ending::Untimed;
        }
    }

    left
}

/// A borrowed signal's stamps died with the process.
fn ending(cell: &Cell) -> Option<Ending> {
    match cell.state().phase() {
        Phase::New | Phase::Free | Phase::Arming => None,
        Phase::Lent => Some(cell.signal.lent_ending().unwrap_or(Ending::Unfinished)),
        Phase::Borrowed | Phase::Watched => Some(Ending::Unfinished),
        Phase::Closing if cell.application_signal() == 0 => {
            Some(cell.signal.lent_ending().unwrap_or(Ending::Untimed))
        }
        Phase::Closing => Some(Ending::Untimed),
    }
}
