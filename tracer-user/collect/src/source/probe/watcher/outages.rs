//! Times in which the probes were off or could not fire: repairing them, and saying so.

use super::Watcher;
use super::arrivals::Arrival;
use crate::source::probe::bpf::Outage;
use crate::source::probe::functions::follows_memory;
use crate::source::probe::handover::CountedBy;
use hsatop_event::{Event, Kind, Loss, Pid, SECOND_NS};
use hsatop_system::clock::now_ns;

/// Shorter than the keeper waits before it takes probes off, so that a report always knows of it.
const CHECK_IN_NS: u64 = SECOND_NS / 5;

const STOPPED: &str = "hsatop was stopped for a time and took its probes off, so calls and waits of that time are missing or estimated; allocations and faults were still followed";
const RESTORED: &str = "its probes were lost for a time and have been put back, so calls and allocations of that time are missing";
const UNPLACEABLE: &str = "Linux does not put the probes in its copy of the runtime, so its calls and allocations are unknown; attach to count its calls";
const NO_MAIN_THREAD: &str = "its main thread has ended, and Linux then puts no new probe in it, so its calls and allocations are unknown; attach to count its calls";
const BYPASSED: &str = "its queues got work while no call reached the probes, so its calls of that time are unknown; it may ring its doorbells itself, or call the runtime by a private way";

impl Watcher {
    pub(super) fn check_in(&mut self) {
        if now_ns() < self.next_check_in_ns {
            return;
        }
        self.next_check_in_ns = now_ns() + CHECK_IN_NS;
        let mut outage = None;
        self.with_probes(None, |probes| {
            outage = probes.placement.uprobes.check_in()?;
            Ok(())
        });
        if let Some(outage) = outage {
            for pid in self.processes() {
                self.with_probes(Some(pid), |probes| probes.renew(pid));
                self.note_keeper_outage(pid, outage);
            }
            self.outage = Some((outage, now_ns()));
        }
    }

    pub(super) fn note_keeper_outage(&mut self, pid: Pid, outage: Outage) {
        self.note_outage(
            pid,
            outage,
            if outage.is_total { RESTORED } else { STOPPED },
        );
    }

    /// Starts afresh on a runtime whose file has been written to.
    pub(super) fn follow_rewrites(&mut self) {
        let Some(probes) = &mut self.probes else {
            return;
        };
        let (files, mut users) = (probes.placement.parsed.drop_rewritten(), Vec::new());
        for probed in probes.processes.values_mut().filter(|_| !files.is_empty()) {
            probed.links.retain(|id, _| !files.contains(id));
            let had_hip = probed.hip.take_if(|id| files.contains(id)).is_some();
            if had_hip || probed.runtimes.iter().any(|it| files.contains(&it.file.id)) {
                users.push(probed.pid);
            }
        }
        for pid in users {
            self.note_outage(pid, total_since(now_ns()), RESTORED);
            self.inspect(pid, Arrival::Running, now_ns());
        }
    }

    /// A breakpoint can vanish unannounced: with its page, if the process drops or replaces that.
    pub(super) fn check_health(&mut self) {
        self.check_in();
        for pid in self.processes() {
            self.check_health_of(pid);
        }
    }

    /// The first call after an outage shows that the probes fire, and that the process runs.
    pub(super) fn note_calls(&mut self, pid: Pid, time_ns: u64) {
        if let Some(probes) = &mut self.probes
            && let Some(probed) = probes.processes.get_mut(&pid)
            && !probed.health.sees_calls()
            && let Some(usage) = probes.bpf.maps.usage(pid)
            && probed.health.note_calls(usage.calls)
        {
            self.state_coverage(pid, time_ns);
        }
    }

    pub(super) fn check_health_of(&mut self, pid: Pid) -> Option<()> {
        let packets = self.packets.get(&pid).map(|total| total.written);
        let probes = self.probes.as_mut()?;
        let probed = probes.processes.get_mut(&pid)?;
        let process = probed
            .target
            .clone()
            .filter(|_| !probed.runtimes.is_empty() && !probed.has_inherited_driver)?;
        let was_blind = probed.health.is_blind();
        let outage = total_since(std::mem::replace(&mut probed.health.checked_ns, now_ns()));
        let symptoms = probes.symptoms(pid, packets)?;
        let lacks = symptoms.is_suspect && probes.lacks_breakpoints(pid)?;
        // A process whose probes could not be put back is tried again at each routine check.
        if !(lacks || symptoms.is_bypassed || was_blind && symptoms.is_suspect) {
            return None;
        }
        let has_main_thread = process.live_thread().ok()? == pid;
        // Without a main thread, new links would only displace those that still work.
        if has_main_thread {
            self.with_probes(Some(pid), |probes| probes.renew(pid));
        }
        let probes = self.probes.as_mut()?;
        let is_blind = !has_main_thread || probes.lacks_breakpoints(pid).unwrap_or(was_blind);
        if !(was_blind && is_blind) {
            probes.processes.get_mut(&pid)?.health.set_blind(is_blind);
            let text = match (is_blind, lacks || was_blind) {
                (true, _) if has_main_thread => UNPLACEABLE,
                (true, _) => NO_MAIN_THREAD,
                (false, true) => RESTORED,
                (false, false) => BYPASSED,
            };
            let is_total = text != BYPASSED;
            self.note_outage(pid, Outage { is_total, ..outage }, text);
        }
        None
    }

    fn note_outage(&mut self, pid: Pid, outage: Outage, text: &str) {
        let is_inside = self.counter(pid).is_some_and(CountedBy::is_inside);
        let Some(probes) = self
            .probes
            .as_mut()
            .filter(|it| !it.placement.filter.is_none())
        else {
            return;
        };
        if (probes.processes.get(&pid)).is_some_and(|it| it.has_inherited_driver) {
            return;
        }
        probes.note_outage(pid, outage);
        // A process that has just ended is no longer in `starts`, but has a last report to come.
        let has_run = probes
            .processes
            .get(&pid)
            .is_some_and(|it| !it.runtimes.is_empty());
        let start = self.starts.get(&pid).copied();
        if start.is_none() && !has_run || is_inside && !outage.is_total {
            return;
        }
        let lost_memory = outage.is_total && follows_memory(&probes.placement.filter);
        let losses = ["probe_outages"].into_iter();
        for what in losses.chain(lost_memory.then_some("memory_records")) {
            let loss = Kind::Loss(Loss::new(what, 1));
            self.events.push(Event::of_process(now_ns(), pid, loss));
        }
        self.notice(Some(pid), "outage", text);
        self.state_coverage(pid, now_ns());
    }

    fn processes(&self) -> Vec<Pid> {
        let processes = self
            .probes
            .iter()
            .flat_map(|probes| probes.processes.keys());
        processes.copied().collect()
    }
}

fn total_since(since_ns: u64) -> Outage {
    Outage {
        since_ns,
        is_total: true,
    }
}
