//! Saying what the probes see of each process, and what they miss.

use tracer_common::catalogue::is_failure;

use super::Watcher;
use super::arrivals::Arrival;
use crate::source::probe::checks::is_unprivileged;
use crate::source::probe::functions::{INIT, follows_memory};
use crate::source::probe::probes::Probes;
use hsatop_event::{CallCounts, Coverage, Event, Kind, Loss, Notice, Pid, SECOND_NS};

const WITHOUT_ROOT: &str = "not root: sudo would add other users' processes and brief ones, allocations, exit statuses, and calls with no attach";
const OLD_LINUX: &str = "this Linux lacks the multi-uprobe links of 6.10, so only lifecycle and memory calls are counted; name others with --calls, or attach";
const NO_MAPPING_RECORDS: &str = "perf events are refused, so libraries are not seen being loaded and a short-lived process may be missed";
const LATE: &str = "it loaded the runtime before its probes were in place, so its first calls and allocations may be missing";
const NO_ENDS: &str = "the functions behind this runtime's API table were not found, so its calls have no latency or status and its allocations are not traced; attach to time its calls";

/// A process that had not opened the driver when it got its probes, and then runs for this long with
/// no call, is taken not to use its runtime.
const UNUSED_AFTER_NS: u64 = SECOND_NS;

/// Whether a process's probes came in time for its first call, which is `hsa_init`. They did if
/// they were in place when that returned, because no other call is valid until then.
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

impl Watcher {
    pub(super) fn state_reductions(&mut self) {
        let Some(probes) = &self.probes else {
            return;
        };
        let (lacks_multi_links, reports_mappings) = (
            probes.placement.lacks_multi_links(),
            probes.bpf.reports_mappings(),
        );
        if lacks_multi_links && probes.placement.filter.has_default() {
            self.notice(None, "old_kernel", OLD_LINUX);
        }
        if !reports_mappings {
            self.notice(None, "discovery", NO_MAPPING_RECORDS);
        }
    }

    pub(super) fn begin_coverage(&mut self, pid: Pid, arrival: Arrival, time_ns: u64) {
        let start = match arrival {
            Arrival::Running => Start::Earlier,
            Arrival::Mapped(mapped_ns) if self.was_probed_by(pid, mapped_ns) => Start::Seen,
            Arrival::Mapped(_) | Arrival::Forked(_) => Start::Racing,
        };
        self.set_start(pid, start, time_ns);
        // It may have had probes, and lost them, before it was listed.
        if let Some((outage, end_ns)) = self.outage
            && time_ns < end_ns
            && self.was_probed_by(pid, outage.since_ns)
        {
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
            .processes
            .get(&pid)
            .is_some_and(|it| !probes.placement.sees_ends(it))
        {
            self.notice(Some(pid), "call_ends", NO_ENDS);
        }
    }

    pub(super) fn check_driver(&mut self, pid: Pid) {
        if let Some(probed) = self
            .probes
            .as_mut()
            .and_then(|it| it.processes.get_mut(&pid))
        {
            probed.check_driver();
        }
    }

    fn driver_check(&self, pid: Pid) -> Option<(u64, bool)> {
        self.probes.as_ref()?.processes.get(&pid)?.driver_check
    }

    /// Each library may call `hsa_init`. If the driver was open already, this call is not the
    /// first, whose return must then have been missed.
    pub(super) fn on_init_entry(&mut self, pid: Pid, time_ns: u64) {
        let check = self.driver_check(pid);
        if check.is_some_and(|(checked_ns, was_open)| was_open && checked_ns < time_ns) {
            self.on_call_before_init(pid, time_ns);
        }
    }

    /// Counts an `hsa_init` that began before the probes were in. Its latency is not known.
    pub(super) fn on_init_return_alone(&mut self, pid: Pid, status: u32, time_ns: u64) {
        let is_racing = self.starts.get(&pid) == Some(&Start::Racing);
        let Some(probes) = self.probes.as_ref().filter(|_| is_racing) else {
            return;
        };
        let function = probes.placement.parsed.functions.name(INIT);
        if probes.placement.filter.counts(&function) {
            let counts = CallCounts {
                function,
                count: 1,
                failures: Vec::from_iter(is_failure(status).then_some((status, 1))),
                ..CallCounts::default()
            };
            let counts = Kind::CallCounts(Box::new(counts));
            self.events.push(Event::of_process(time_ns, pid, counts));
        }
        self.on_initialised(pid, time_ns);
    }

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

    /// A process that ends with no call seen may have made them all before it had probes.
    pub(super) fn end_coverage(&mut self, pid: Pid, time_ns: u64) {
        let probed = self.probes.as_ref().and_then(|it| it.processes.get(&pid));
        let is_unused = |(checked_ns, was_open): (u64, bool)| {
            !was_open && time_ns > checked_ns + UNUSED_AFTER_NS
        };
        if !probed
            .is_some_and(|it| it.has_inherited_driver || it.driver_check.is_some_and(is_unused))
        {
            self.on_call_before_init(pid, time_ns);
        }
        self.starts.remove(&pid);
    }

    fn was_probed_by(&self, pid: Pid, time_ns: u64) -> bool {
        let probed = self.probes.as_ref().and_then(|it| it.processes.get(&pid));
        let placed_ns = probed.and_then(|probed| probed.placed_ns());
        placed_ns.is_some_and(|placed_ns| placed_ns <= time_ns)
    }

    fn set_start(&mut self, pid: Pid, start: Start, time_ns: u64) {
        self.starts.insert(pid, start);
        self.state_coverage(pid, time_ns);
        let Some(probes) = self
            .probes
            .as_mut()
            .filter(|probes| !probes.placement.filter.is_none())
        else {
            return;
        };
        if let Some(probed) = probes
            .processes
            .get_mut(&pid)
            .filter(|_| start == Start::Seen)
        {
            probed.sampling.note_start();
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

    pub(super) fn state_coverage(&mut self, pid: Pid, time_ns: u64) {
        let Some(&start) = self.starts.get(&pid) else {
            return;
        };
        let coverage = |probes: &Probes| {
            let (probed, placement) = (probes.processes.get(&pid)?, &probes.placement);
            let calls = !placement.filter.is_none() && probed.placed_ns().is_some();
            Some(Coverage {
                calls: calls && probed.health.sees_calls(),
                allocations: calls
                    && !probed.health.is_blind()
                    && follows_memory(&placement.filter)
                    && placement.sees_ends(probed),
                from_start: calls && !probed.health.is_blind() && start == Start::Seen,
                hip: calls && placement.probes_hip(probed),
                ..Coverage::default()
            })
        };
        let coverage = self.probes.as_ref().and_then(coverage).unwrap_or_default();
        self.events
            .push(Event::of_process(time_ns, pid, Kind::Coverage(coverage)));
    }
}
