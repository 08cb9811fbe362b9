//! Saying what the probes see of each process, and what they miss.

use super::Worker;
use crate::source::probe::checks::is_unprivileged;
use crate::source::probe::functions::follows_memory;
use crate::source::probe::probes::Probes;
use hsatop_event::{Coverage, Event, Kind, Loss, Notice, Pid};
use hsatop_system::clock::now_ns;

const WITHOUT_ROOT: &str = "not root: only your own processes are listed, without their calls, allocations or exit status; run hsatop with sudo";
const OLD_KERNEL: &str = "this kernel lacks the multi-uprobe links of Linux 6.10, so only lifecycle and memory calls are counted; name others with --calls, or attach";
const NO_MAPPING_NEWS: &str = "perf events are refused, so libraries are not seen being loaded and a short-lived process may be missed";
const LATE: &str = "it loaded the runtime before its probes were in place, so its first calls and allocations may be missing";
const NO_ENDS: &str = "the functions behind this runtime's API table were not found, so its calls have no latency or status and its allocations are not traced; attach to time its calls";

/// Whether a process's probes came before its first call.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Start {
    Seen,
    /// It was running before hsatop.
    Earlier,
    /// It has loaded the runtime, and may or may not have called it yet.
    Racing,
    Missed,
}

pub(super) fn why_no_probes(error: &anyhow::Error) -> String {
    if is_unprivileged() {
        return WITHOUT_ROOT.to_owned();
    }
    let cause = format!("{error:#}");
    let cause = cause.lines().next().unwrap_or_default();
    format!("no calls or allocations are traced: {cause}; `hsatop doctor` says more")
}

impl Worker {
    pub(super) fn state_reductions(&mut self) {
        let Some(probes) = &self.probes else {
            return;
        };
        let (is_sparing, is_told) = (
            probes.placement.is_sparing(),
            probes.kernel.reports_mappings(),
        );
        if is_sparing && probes.placement.filter.has_default() {
            self.notice(None, "old_kernel", OLD_KERNEL);
        }
        if !is_told {
            self.notice(None, "discovery", NO_MAPPING_NEWS);
        }
    }

    pub(super) fn begin_coverage(&mut self, pid: Pid, appeared_ns: Option<u64>, time_ns: u64) {
        let start = match appeared_ns {
            Some(appeared_ns) if self.was_probed_by(pid, appeared_ns) => Start::Seen,
            Some(_) => Start::Racing,
            None => Start::Earlier,
        };
        self.set_start(pid, start, time_ns);
        if let Some((outage, _)) = self.outage.filter(|&(_, end_ns)| time_ns < end_ns) {
            self.note_keeper_outage(pid, outage);
        }
        let Some(probes) = self
            .probes
            .as_ref()
            .filter(|probes| !probes.placement.filter.is_none())
        else {
            return;
        };
        if probes
            .subjects
            .get(&pid)
            .is_some_and(|it| !probes.placement.sees_ends(it))
        {
            self.notice(Some(pid), "call_ends", NO_ENDS);
        }
    }

    /// No other call is valid until `hsa_init` has returned.
    pub(super) fn on_initialised(&mut self, pid: Pid, end_ns: u64) {
        if self.starts.get(&pid) == Some(&Start::Racing) {
            let start = if self.was_probed_by(pid, end_ns) {
                Start::Seen
            } else {
                Start::Missed
            };
            self.set_start(pid, start, end_ns);
        }
    }

    pub(super) fn on_call_before_init(&mut self, pid: Pid, time_ns: u64) {
        if self.starts.get(&pid) == Some(&Start::Racing) {
            self.set_start(pid, Start::Missed, time_ns);
        }
    }

    pub(super) fn end_coverage(&mut self, pid: Pid, time_ns: u64) {
        self.on_call_before_init(pid, time_ns);
        self.starts.remove(&pid);
    }

    pub(super) fn restate_coverage(&mut self) {
        for (pid, start) in self.starts.clone() {
            self.state_coverage(pid, start, now_ns());
        }
    }

    fn was_probed_by(&self, pid: Pid, time_ns: u64) -> bool {
        let placed_ns = |probes: &Probes| probes.placement.placed_ns(probes.subjects.get(&pid)?);
        self.probes
            .as_ref()
            .and_then(placed_ns)
            .is_some_and(|placed_ns| placed_ns <= time_ns)
    }

    fn set_start(&mut self, pid: Pid, start: Start, time_ns: u64) {
        self.starts.insert(pid, start);
        self.state_coverage(pid, start, time_ns);
        let Some(probes) = self
            .probes
            .as_mut()
            .filter(|probes| !probes.placement.filter.is_none())
        else {
            return;
        };
        if let Some(subject) = probes
            .subjects
            .get_mut(&pid)
            .filter(|_| start == Start::Seen)
        {
            subject.sampling.note_start();
        }
        if start == Start::Missed {
            let said = [
                Kind::Loss(Loss::new("process_starts", 1)),
                Kind::Notice(Notice::new("start", LATE)),
            ];
            self.events
                .extend(said.map(|kind| Event::of_process(time_ns, pid, kind)));
        }
    }

    pub(super) fn state_coverage(&mut self, pid: Pid, start: Start, time_ns: u64) {
        let coverage = |probes: &Probes| {
            let (subject, placement) = (probes.subjects.get(&pid)?, &probes.placement);
            let calls = !placement.filter.is_none() && placement.placed_ns(subject).is_some();
            Some(Coverage {
                calls: calls && subject.health.sees_calls(),
                allocations: calls
                    && !subject.health.is_blind()
                    && follows_memory(&placement.filter)
                    && placement.sees_ends(subject),
                from_start: calls && !subject.health.is_blind() && start == Start::Seen,
            })
        };
        let coverage = self.probes.as_ref().and_then(coverage).unwrap_or_default();
        self.events
            .push(Event::of_process(time_ns, pid, Kind::Coverage(coverage)));
    }
}
