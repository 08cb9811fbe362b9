//! Following a process's counting to inject-lib and back.

use super::Watcher;
use crate::source::probe::handover::CountedBy;
use crate::source::probe::probes::Probes;
use crate::source::{Handover, HandoverStep};
use hsatop_event::Pid;
use hsatop_system::clock::now_ns;

impl Watcher {
    pub(super) fn counter(&self, pid: Pid) -> Option<CountedBy> {
        Some(self.probes.as_ref()?.processes.get(&pid)?.counter)
    }

    pub(super) fn hand_over(&mut self, Handover { pid, step, .. }: Handover) {
        self.probe_running(pid);
        match step {
            HandoverStep::ToLibrary => self.set_counted_inside(pid, true),
            HandoverStep::PrepareToTakeBack => self.expect_detach(pid),
            HandoverStep::ToProbes => self.set_counted_inside(pid, false),
        }
    }

    fn set_counted_inside(&mut self, pid: Pid, inside: bool) {
        let (Some(counter), Some(probes)) = (self.counter(pid), &mut self.probes) else {
            return;
        };
        match (counter, inside, probes.sentinel(pid)) {
            (CountedBy::Probes, false, _)
            | (CountedBy::Leaving(_) | CountedBy::Inside, true, _) => {}
            (CountedBy::Probes, true, Some(sentinel)) => {
                probes.amend_counter(pid, CountedBy::Leaving(sentinel))
            }
            (CountedBy::Leaving(_) | CountedBy::Returning(_), false, _) => {
                probes.amend_counter(pid, CountedBy::Probes)
            }
            (_, true, _) => self.set_counter(pid, CountedBy::Inside),
            (_, false, _) => self.set_counter(pid, CountedBy::Probes),
        }
    }

    /// Puts the probes back, to count from the moment that the hooks come out.
    fn expect_detach(&mut self, pid: Pid) {
        if self.counter(pid) == Some(CountedBy::Inside)
            && let Some(sentinel) = self.probes.as_ref().and_then(|probes| probes.sentinel(pid))
        {
            self.set_counter(pid, CountedBy::Returning(sentinel));
        }
    }

    /// Takes the probes off a process once inject-lib's hooks are in.
    pub(super) fn follow_handovers(&mut self) {
        let hooked = self.probes.as_ref().map(Probes::newly_hooked);
        for pid in hooked.into_iter().flatten() {
            self.set_counter(pid, CountedBy::Inside);
        }
    }

    pub(super) fn set_counter(&mut self, pid: Pid, counter: CountedBy) {
        self.report_counts(pid, now_ns());
        self.with_probes(Some(pid), |probes| probes.set_counter(pid, counter));
    }
}
