//! Following a process's counting to inject-lib and back.

use super::Worker;
use crate::source::probe::handover::Counter;
use crate::source::probe::probes::Probes;
use hsatop_event::Pid;
use hsatop_system::clock::now_ns;

impl Worker {
    pub(super) fn counter(&self, pid: Pid) -> Option<Counter> {
        Some(self.probes.as_ref()?.subjects.get(&pid)?.counter)
    }

    pub(super) fn set_counted_inside(&mut self, pid: Pid, inside: bool) {
        let (Some(counter), Some(probes)) = (self.counter(pid), &mut self.probes) else {
            return;
        };
        match (counter, inside, probes.sentinel(pid)) {
            (Counter::Probes, false, _) | (Counter::Leaving(_) | Counter::Inside, true, _) => {}
            (Counter::Probes, true, Some(sentinel)) => {
                probes.amend_counter(pid, Counter::Leaving(sentinel))
            }
            (Counter::Leaving(_) | Counter::Returning(_), false, _) => {
                probes.amend_counter(pid, Counter::Probes)
            }
            (_, true, _) => self.set_counter(pid, Counter::Inside),
            (_, false, _) => self.set_counter(pid, Counter::Probes),
        }
    }

    /// Puts the probes back, to count from the moment that the hooks come out.
    pub(super) fn expect_detach(&mut self, pid: Pid) {
        if self.counter(pid) == Some(Counter::Inside)
            && let Some(sentinel) = self.probes.as_ref().and_then(|probes| probes.sentinel(pid))
        {
            self.set_counter(pid, Counter::Returning(sentinel));
        }
    }

    /// Takes the probes off a process once inject-lib's hooks are in.
    pub(super) fn follow_handovers(&mut self) {
        let hooked = self.probes.as_ref().map(Probes::newly_hooked);
        for pid in hooked.into_iter().flatten() {
            self.set_counter(pid, Counter::Inside);
        }
    }

    pub(super) fn set_counter(&mut self, pid: Pid, counter: Counter) {
        self.report_counts(pid, now_ns());
        self.with_probes(Some(pid), |probes| probes.set_counter(pid, counter));
    }
}
