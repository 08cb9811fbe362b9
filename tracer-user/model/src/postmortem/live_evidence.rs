//! The evidence on a process's own fault, gathered as events arrive. A live model cannot read its
//! stream again, so it keeps the little that a fault will ask about.

use std::collections::VecDeque;

use super::evidence::Gatherer;
use crate::memory::LiveAllocations;
use crate::snapshot::{Evidence, Recent};
use crate::tally::keep_latest;
use hsatop_event::{Attach, Dispatch, Kind, Payload, Queues, Timing};

const MAX_ATTACH_CHANGES: usize = 4;
const MAX_UNFINISHED: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct LiveEvidence {
    attach_changes: VecDeque<(u64, Attach)>,
    /// The last look that saw any queue.
    queues: Option<(u64, Queues)>,
    /// Each with when it was given up, which can be just before its fault is reported.
    unfinished: VecDeque<(u64, Dispatch)>,
    /// The time and address of the fault that `gatherer` is about.
    fault: Option<(u64, Option<u64>)>,
    gatherer: Option<Gatherer>,
    lacks_old_allocations: bool,
}

impl LiveEvidence {
    /// `now_ns` is the latest time in the stream so far.
    pub fn observe(&mut self, time_ns: u64, kind: &Kind, now_ns: u64) {
        if let Some(gatherer) = &mut self.gatherer {
            gatherer.observe(time_ns, kind, now_ns);
        }
        if let Some(dispatch) = Dispatch::of(kind).filter(|it| it.timing == Timing::Unfinished) {
            keep_latest(
                &mut self.unfinished,
                MAX_UNFINISHED,
                (now_ns, dispatch.clone()),
            );
        } else if let Some(&attach) = Attach::of(kind) {
            keep_latest(
                &mut self.attach_changes,
                MAX_ATTACH_CHANGES,
                (time_ns, attach),
            );
        } else if let Some(queues) = Queues::of(kind).filter(|it| !it.queues.is_empty()) {
            self.queues = Some((time_ns, queues.clone()));
        }
    }

    /// Starts gathering for a fault, or starts again if its time or its address is now known better.
    pub fn note_fault(
        &mut self,
        (time_ns, address): (u64, Option<u64>),
        recent: &Recent,
        allocations: &LiveAllocations,
    ) {
        if self.fault.replace((time_ns, address)) == Some((time_ns, address)) {
            return;
        }
        let gatherer = self.gatherer.insert(Gatherer::new(time_ns, address));
        for (changed_ns, attach) in &self.attach_changes {
            gatherer.attach(*changed_ns, attach);
        }
        if let Some((seen_ns, queues)) = &self.queues {
            gatherer.queues(*seen_ns, queues);
        }
        for dispatch in recent.of::<Dispatch>() {
            if dispatch.timing != Timing::Unfinished {
                gatherer.dispatch(dispatch, time_ns);
            }
        }
        for (given_up_ns, dispatch) in &self.unfinished {
            gatherer.dispatch(dispatch, *given_up_ns);
        }
        for (changed_ns, change) in allocations.changes() {
            gatherer.memory(changed_ns, &change);
        }
        self.lacks_old_allocations = allocations.has_forgotten_some;
    }

    pub fn evidence(&self) -> Evidence {
        let gathered = self.gatherer.as_ref().map(Gatherer::conclude);
        Evidence {
            lacks_old_allocations: self.lacks_old_allocations,
            ..gathered.unwrap_or_default()
        }
    }
}
