//! The watcher's thread: its loop, the requests that it serves, and its reports.

mod arrivals;
mod children;
pub(super) mod copies;
mod coverage;
mod handovers;
mod hip;
mod outages;
mod ring;
mod start;
mod unfinished;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::AsFd;
use std::sync::mpsc::TryRecvError;
use std::time::Duration;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{Timespec, epoll};

use self::children::Children;
use self::coverage::Start;
use self::hip::HipFiles;
use super::bpf::Outage;
use super::faults::Faults;
use super::memory::Allocations;
use super::probes::{LoadedPrograms, Probes};
use super::{Inbox, Request, Shared, WatchConfig};
use crate::source::{Message, PacketTotal};
use hsatop_event::{
    Event, Exit, HipWaits, Kind, Loss, Notice, Pid, SECOND_NS, Wait, Waits, is_hip,
};
use hsatop_system::clock::now_ns;
use hsatop_target::Task;
use hsatop_target::discovery::{ProcessList, Recogniser};

/// Records that do not wake the thread wait no longer than this.
const LONG_SLEEP: Duration = Duration::from_millis(50);
/// The same while windows fall due or a handover is under way.
const SHORT_SLEEP: Duration = Duration::from_millis(20);
/// The same while allocations are being described.
const SHORTEST_SLEEP: Duration = Duration::from_millis(5);
/// Woken late, the thread would lose the race with a starting process, and let a busy one
/// overspend. It has little to do.
pub(super) const NICENESS: i32 = -20;

pub(super) struct Watcher {
    config: WatchConfig,
    listed: ProcessList,
    recogniser: Recogniser,
    /// With `-p`: every process in scope, with a runtime or not.
    followed: FxHashSet<Pid>,
    children: Children,
    /// Those that were listed at the start, and are waiting their turn to be probed.
    unprobed: BTreeSet<Pid>,
    /// Those whose probes are still the ones for an earlier `--calls`.
    outdated: BTreeSet<Pid>,

    /// `None` without the privilege, or on too old a Linux.
    probes: Option<Probes>,
    allocations: Allocations,
    faults: Faults,
    hip: HipFiles,
    starts: FxHashMap<Pid, Start>,
    /// As last reported.
    waits: BTreeMap<Pid, Vec<Wait>>,
    /// How many each process has written to its queues.
    packets: FxHashMap<Pid, PacketTotal>,

    shared: Shared,
    /// For the next [`Self::publish`].
    events: Vec<Event>,
    messages: Vec<Message>,
    list_changed: bool,

    next_scan_ns: u64,
    next_audit_ns: u64,
    next_check_in_ns: u64,
    /// The last outage that concerned every process, and when it ended.
    outage: Option<(Outage, u64)>,
    lost_process_records: u64,
    /// The text of the notice about a slow file, while there is one.
    stall_notice: Option<String>,
    have_roots_ended: bool,
}

impl Watcher {
    fn new(config: WatchConfig, shared: Shared) -> Result<Self> {
        Ok(Self {
            listed: ProcessList::new(&config.pids)?,
            recogniser: Recogniser::default(),
            followed: FxHashSet::default(),
            children: Children::default(),
            unprobed: BTreeSet::new(),
            outdated: BTreeSet::new(),
            probes: None,
            allocations: Allocations::start(config.gpus.clone()),
            faults: Faults::default(),
            hip: HipFiles::default(),
            starts: FxHashMap::default(),
            waits: BTreeMap::new(),
            packets: FxHashMap::default(),
            shared,
            events: Vec::new(),
            messages: Vec::new(),
            list_changed: true,
            next_scan_ns: 0,
            next_audit_ns: 0,
            next_check_in_ns: 0,
            outage: None,
            lost_process_records: 0,
            stall_notice: None,
            have_roots_ended: false,
            config,
        })
    }

    pub(super) fn run(mut self, loading: Task<Result<LoadedPrograms>>, inbox: &Inbox) {
        self.set_up_probes(loading);
        if let Err(error) = self.serve(inbox) {
            self.notice(None, "probes", format!("watching has stopped: {error}"));
        }
        while self.drain() {}
        if self.probes.is_none() {
            // No record has told of the latest exits.
            self.audit();
        }
        self.report_lost_records();
        self.take_packets();
        self.allocations.finish(&mut self.events);
        self.report();
        self.publish();
        self.shared.lock().has_reported_all = true;
        if let Some(probes) = self.probes.take() {
            probes.unload();
        }
        self.shared.lock().has_finished = true;
    }

    fn serve(&mut self, inbox: &Inbox) -> io::Result<()> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let wakeups = self.probes.iter().flat_map(|probes| probes.bpf.wakeups());
        for wakeup in wakeups.chain([inbox.wakeup.as_fd()]) {
            // Edge-triggered, or every record would wake the thread, urgent or not.
            let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
            epoll::add(&epoll, wakeup, epoll::EventData::new_u64(0), flags)?;
        }
        let mut ready = Vec::with_capacity(16);
        loop {
            self.check_in();
            self.follow_rewrites();
            let has_more_records = self.drain();
            self.do_timed_work();
            loop {
                match inbox.requests.try_recv() {
                    Ok(Request::Finish) | Err(TryRecvError::Disconnected) => return Ok(()),
                    Ok(request) => self.answer(request),
                    Err(TryRecvError::Empty) => break,
                }
            }
            // One process at a time, so that a starting or busy one never waits for all the rest.
            let has_more_placing = self.place_next();
            self.publish();
            if !has_more_placing && !self.awaits_hip() {
                self.shared.lock().is_ready = true;
            }
            if !has_more_records && !has_more_placing {
                let timeout = Timespec::try_from(self.sleep()).ok();
                ready.clear();
                let ready = rustix::buffer::spare_capacity(&mut ready);
                // A signal only makes the sleep shorter.
                let _ = epoll::wait(&epoll, ready, timeout.as_ref());
            }
        }
    }

    fn sleep(&self) -> Duration {
        if !self.allocations.is_empty() {
            SHORTEST_SLEEP
        } else if self.hip.is_busy() || self.probes.as_ref().is_some_and(Probes::needs_attention) {
            SHORT_SLEEP
        } else {
            LONG_SLEEP
        }
    }

    fn answer(&mut self, request: Request) {
        match request {
            Request::Report | Request::Finish => {
                self.take_packets();
                self.report();
                self.publish();
                self.shared.lock().reports += 1;
            }
            Request::Handover(handover) => {
                self.hand_over(handover);
                self.messages.push(Message::HandedOver(handover.serial));
                self.publish();
            }
            Request::Select(filter) => {
                if let Some(probes) = &mut self.probes {
                    probes.placement.set_filter(filter);
                    self.outdated.extend(probes.processes.keys());
                }
            }
        }
    }

    /// False if no process was waiting for probes.
    fn place_next(&mut self) -> bool {
        // The ranks of a job overspend together.
        let overspent = (self.probes.as_mut()).and_then(|probes| probes.overspent.pop_front());
        if let Some((pid, account)) = overspent {
            self.with_probes(Some(pid), |probes| probes.reduce_cost(pid, account));
        } else if let Some(&pid) = self.unprobed.first() {
            self.probe_running(pid);
        } else if let Some(pid) = self.outdated.pop_first() {
            self.report_counts(pid, now_ns());
            self.with_probes(Some(pid), |probes| probes.apply_filter(pid));
            self.state_coverage(pid, now_ns());
        } else {
            return self.probe_next_hip();
        }
        true
    }

    fn do_timed_work(&mut self) {
        self.with_probes(None, Probes::open_due_window);
        self.follow_handovers();
        self.list_settled_children();
        self.take_packets();
        self.allocations.release(&mut self.events);
        for (tid, chain) in std::mem::take(&mut self.allocations.new_frame_chains) {
            (self.probes.iter_mut()).for_each(|it| it.bpf.maps.set_frame_chain(tid, chain));
        }
        if now_ns() >= self.next_scan_ns {
            self.scan();
        }
        if now_ns() >= self.next_audit_ns {
            self.audit();
        }
        self.check_for_the_end();
    }

    fn take_packets(&mut self) {
        let packets = std::mem::take(&mut self.shared.lock().packets);
        for (pid, total) in packets {
            if !self.listed.members().contains_key(&pid) {
                continue;
            }
            let has_worked = total.written > 0;
            self.packets.insert(pid, total);
            if has_worked {
                self.probe_if_passed_over(pid);
            }
        }
        // Also if they are unchanged, because sampling may have started afresh.
        for (pid, total) in &self.packets {
            if let Some(probes) = &mut self.probes
                && let Some(probed) = probes.processes.get_mut(pid)
            {
                (probed.sampling).note_packets(total, &probes.bpf.maps);
            }
        }
    }

    /// Finds what no record has told of, for lack of the programs or of room in their ring.
    fn audit(&mut self) {
        self.next_audit_ns = now_ns()
            + if self.probes.is_some() {
                SECOND_NS
            } else {
                SECOND_NS / 10
            };
        self.follow_stalled_reads();
        self.check_health();
        let ended = self.listed.ended();
        // An exit is in the ring before the process counts as ended.
        while !ended.is_empty() && self.drain() {}
        for (pid, status) in ended {
            self.depart(pid, status, now_ns());
        }
        let Some(probes) = &mut self.probes else {
            return;
        };
        let diagnostic = probes.bpf.diagnostic();
        probes.expire_files();
        if let Some(text) = diagnostic {
            self.notice(None, "ebpf", text);
        }
        if self.report_lost_records() {
            self.next_scan_ns = 0;
            self.probes.iter_mut().for_each(Probes::review_all);
        }
    }

    /// True if any has been lost since the last call.
    fn report_lost_records(&mut self) -> bool {
        let lost = (self.probes.as_ref()).map_or(0, |it| it.bpf.lost_process_records());
        let more @ 1.. = lost.saturating_sub(self.lost_process_records) else {
            return false;
        };
        self.lost_process_records = lost;
        let loss = Kind::Loss(Loss::new("process_records", more));
        self.events.push(Event::of_machine(now_ns(), loss));
        true
    }

    fn report(&mut self) {
        let pids: Vec<Pid> = self.listed.members().keys().copied().collect();
        for &pid in &pids {
            self.report_counts(pid, now_ns());
            self.report_copies(pid);
        }
        self.allocations.release(&mut self.events);
        self.allocations.report_losses(now_ns(), &mut self.events);
        let waits = self.sweep_frames();
        let earlier = std::mem::replace(&mut self.waits, waits.clone());
        for pid in pids {
            let [before, now] = [&earlier, &waits].map(|it| it.get(&pid).cloned());
            self.report_waits(pid, before, now, now_ns());
        }
    }

    /// HSA's and HIP's apart, and each only if it has changed: inject-lib may report the other.
    fn report_waits(
        &mut self,
        pid: Pid,
        before: Option<Vec<Wait>>,
        now: Option<Vec<Wait>>,
        time_ns: u64,
    ) {
        let [(hip_before, hsa_before), (hip, hsa)]: [(Vec<_>, Vec<_>); 2] =
            [before, now].map(|it| {
                it.into_iter()
                    .flatten()
                    .partition(|it| is_hip(&it.function))
            });
        let changes = [
            (hsa != hsa_before).then_some(Kind::Waits(Waits { waits: hsa })),
            (hip != hip_before).then_some(Kind::HipWaits(HipWaits { waits: hip })),
        ];
        let changes = changes.into_iter().flatten();
        (self.events).extend(changes.map(|kind| Event::of_process(time_ns, pid, kind)));
    }

    fn report_counts(&mut self, pid: Pid, time_ns: u64) {
        self.check_in();
        self.note_calls(pid, time_ns);
        let packets = self.packets.get(&pid);
        let kinds = self
            .probes
            .as_mut()
            .map(|probes| probes.report(pid, packets));
        self.events.extend(
            kinds
                .into_iter()
                .flatten()
                .map(|kind| Event::of_process(time_ns, pid, kind)),
        );
    }

    fn depart(&mut self, pid: Pid, status: Option<Exit>, time_ns: u64) {
        if let Some(exit) = self.listed.remove(pid, status, time_ns) {
            self.end_coverage(pid, time_ns);
            self.report_counts(pid, time_ns);
            let waits = self.waits.remove(&pid);
            self.report_waits(pid, waits, None, time_ns);
            self.list_changed = true;
            self.packets.remove(&pid);
            self.unprobed.remove(&pid);
            self.allocations.add_exit(pid, exit);
        }
        if let Some(probes) = &mut self.probes {
            probes.remove(pid);
        }
    }

    /// A failure becomes a notice, on the process if it concerns one.
    fn with_probes(&mut self, pid: Option<Pid>, work: impl FnOnce(&mut Probes) -> Result<()>) {
        if let Some(Err(error)) = self.probes.as_mut().map(work) {
            let pid = pid.filter(|pid| self.listed.members().contains_key(pid));
            self.notice(
                pid,
                "placement",
                format!("calls are missed: a probe could not be placed: {error:#}"),
            );
        }
    }

    fn notice(&mut self, pid: Option<Pid>, topic: &str, text: impl Into<String>) {
        let kind = Kind::Notice(Notice::new(topic, text));
        self.events.push(Event {
            time_ns: now_ns(),
            pid,
            kind,
        });
    }

    fn publish(&mut self) {
        if std::mem::take(&mut self.list_changed) {
            self.messages.push(Message::Found(self.listed.targets()));
        }
        let output = &mut self.shared.lock().output;
        output.events.append(&mut self.events);
        output.messages.append(&mut self.messages);
    }
}
