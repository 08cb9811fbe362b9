//! The watching thread: its loop, the requests that it serves, and its reports.

mod arrivals;
mod coverage;
mod handovers;
mod outages;
mod unfinished;

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{Sender, TryRecvError};

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use rustc_hash::{FxHashMap, FxHashSet};
use tracer_common::probe::{CallRecord, Cookie, FaultRecord, Header, StackRecord};

use self::coverage::Start;
use super::faults::{self, Faults};
use super::functions::INIT;
use super::handover::Counter;
use super::kernel::{Outage, Record};
use super::memory::Allocations;
use super::probes::Probes;
use super::{Inbox, Request, Shared, WatchConfig, records};
use hsatop_event::SECOND_NS;
use hsatop_event::{Event, Exit, Fault, Kind, Loss, Notice, Pid, Wait, Waits, mask_secrets};
use hsatop_system::clock::now_ns;
use hsatop_target::Task;
use hsatop_target::discovery::{Recogniser, Roster};

/// Records that do not wake the thread wait no longer than this.
const LONG_SLEEP_MS: u8 = 50;
const SHORT_SLEEP_MS: u8 = 20;
const RECORDS_AT_A_TIME: usize = 2048;
/// Woken late, the thread would lose the race with a starting process, and let a busy one
/// overspend. It has little to do.
pub(super) const NICENESS: i32 = -20;

pub(super) struct Worker {
    roster: Roster,
    recogniser: Recogniser,
    /// With `-p`: every process in scope, with a runtime or not.
    followed: FxHashSet<Pid>,

    /// `None` without the privilege, or on too old a kernel.
    probes: Option<Probes>,
    allocations: Allocations,
    faults: Faults,
    shared: Shared,
    events: Vec<Event>,
    roster_changed: bool,
    starts: FxHashMap<Pid, Start>,
    /// As last reported.
    waits: BTreeMap<Pid, Vec<Wait>>,
    /// Children that have their parent's runtime, and when to look whether they still do.
    forks: VecDeque<(u64, Pid)>,
    /// Rations the probing of children that may never load a runtime.
    anticipated_until_ns: u64,
    next_scan_ns: u64,
    next_audit_ns: u64,
    next_check_in_ns: u64,
    /// The last that concerned every process, and when it ended.
    outage: Option<(Outage, u64)>,
    lost_news: u64,
    /// The one that now stands.
    stall_notice: Option<String>,
    is_over: bool,
}

impl Worker {
    pub(super) fn start(config: &WatchConfig, shared: Shared) -> Result<Self> {
        let mut worker = Self {
            roster: Roster::new(&config.pids)?,
            recogniser: Recogniser::default(),
            followed: FxHashSet::default(),
            probes: None,
            allocations: Allocations::start(shared.clone())?,
            faults: Faults::default(),
            shared,
            events: Vec::new(),
            roster_changed: true,
            starts: FxHashMap::default(),
            waits: BTreeMap::new(),
            forks: VecDeque::new(),
            anticipated_until_ns: 0,
            next_scan_ns: 0,
            next_audit_ns: 0,
            next_check_in_ns: 0,
            outage: None,
            lost_news: 0,
            stall_notice: None,
            is_over: false,
        };
        // Its patterns are compiled on first use, which must not be while probes go ungoverned.
        let mut masking = Task::spawn(|| mask_secrets(&["--token=x".into(), "x".into()]));
        let loaded = Probes::load(config);
        masking.answer_within(std::time::Duration::MAX);
        match loaded {
            Ok(probes) => worker.probes = Some(probes),
            Err(error) => worker.notice(None, "probes", coverage::why_no_probes(&error)),
        }
        worker.state_reductions();
        worker.expect_runtimes(config);
        worker.scan(|pid| config.attached.contains(&pid).then_some(config.began_ns));
        worker.anticipate_roots();
        worker.check_health();
        worker.publish();
        Ok(worker)
    }

    pub(super) fn run(mut self, inbox: &Inbox) {
        // Without CAP_SYS_NICE it stays as it is.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        let served = self.serve(inbox);
        if let Err(error) = &served {
            self.notice(None, "probes", format!("watching has stopped: {error}"));
        }
        while self.drain() {}
        self.report();
        self.publish();
        self.allocations.finish();
        if let Some(probes) = self.probes {
            probes.unload();
        }
    }

    /// Gives the sender to drop once the last events are out, if anyone waits for them.
    fn serve(&mut self, inbox: &Inbox) -> nix::Result<Option<Sender<()>>> {
        // Edge-triggered, or every record would wake the thread, urgent or not.
        let wake = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0);
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(&*inbox.bell, wake)?;
        for bell in self.probes.iter().flat_map(|probes| probes.kernel.bells()) {
            epoll.add(bell, wake)?;
        }
        loop {
            self.check_in();
            self.follow_rewrites();
            let has_more = self.drain();
            self.keep_house();
            loop {
                match inbox.requests.try_recv() {
                    Ok((Request::Finish, served)) => return Ok(Some(served)),
                    Ok((request, _served)) => self.answer(request),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return Ok(None),
                }
            }
            self.publish();
            if !has_more {
                let is_busy = self.probes.as_ref().is_some_and(Probes::needs_attention);
                let timeout = if is_busy {
                    SHORT_SLEEP_MS
                } else {
                    LONG_SLEEP_MS
                };
                // A signal only makes the sleep shorter.
                let _ = epoll.wait(&mut [wake; 3], timeout);
            }
        }
    }

    fn answer(&mut self, request: Request) {
        match request {
            Request::Report | Request::Finish => self.report(),
            Request::CountInside(pid, inside) => self.set_counted_inside(pid, inside),
            Request::ExpectDetach(pid) => self.expect_detach(pid),
            Request::Select(filter) => {
                self.report();
                self.with_probes(None, |probes| probes.set_filter(filter));
                self.restate_coverage();
            }
        }
        self.publish();
    }

    /// True if there are more records.
    fn drain(&mut self) -> bool {
        for _ in 0..RECORDS_AT_A_TIME {
            match self
                .probes
                .as_mut()
                .and_then(|probes| probes.kernel.next_record())
            {
                None => return false,
                Some(Record::News(header)) => self.on_news(header),
                Some(Record::Exit(record)) => self.on_exit(&record),
                Some(Record::Mapped(record)) => self.on_mapped(&record),
                Some(Record::Call(call)) => self.on_call(&call, None),
                Some(Record::CallWithStack(record)) => self.on_call(&{ record.call }, Some(record)),
                Some(Record::Fault(record)) => self.on_fault(&record),
            }
        }
        true
    }

    fn on_news(
        &mut self,
        Header {
            time_ns,
            kind,
            pid,
            detail,
            ..
        }: Header,
    ) {
        match kind {
            _ if pid == std::process::id() => {}
            Header::FORK => self.on_fork(pid, detail, time_ns),
            Header::EXEC => self.on_exec(pid, time_ns),

            Header::ACTIVE => self.on_active(pid, detail == 1, time_ns),
            Header::LIMIT => {
                self.with_probes(Some(pid), |probes| probes.review(pid, detail as usize))
            }
            _ => {}
        }
    }

    fn on_call(&mut self, record: &CallRecord, stack: Option<Box<StackRecord>>) {
        let (
            Header {
                time_ns,
                pid,
                detail,
                ..
            },
            flags,
        ) = (record.header, record.frame.flags);
        if detail == u32::from(INIT) {
            self.on_initialised(pid, time_ns);
        }
        if let Some(probes) = self.probes.as_ref().filter(|_| flags & Cookie::REPORT != 0) {
            let call = records::call(record, &probes.placement.functions);
            self.events
                .push(Event::of_process(time_ns, pid, Kind::Call(call.into())));
        }
        if let Some(fault) = faults::queue_error(record) {
            self.report_fault(record.header, fault);
        }
        if flags & Cookie::MEMORY != 0 {
            // The process's announcement goes first.
            self.publish();
            self.allocations.add(record, stack);
        }
    }

    fn on_fault(&mut self, record: &FaultRecord) {
        if let Some(fault) = self.faults.event(record, &self.shared) {
            self.report_fault(record.header, fault);
        }
    }

    /// The injected library reports those of its own process.
    fn report_fault(&mut self, Header { time_ns, pid, .. }: Header, fault: Fault) {
        if !self.counter(pid).is_some_and(Counter::is_inside) {
            let kind = Kind::Fault(Box::new(fault));
            self.events.push(Event::of_process(time_ns, pid, kind));
        }
    }

    fn keep_house(&mut self) {
        self.with_probes(None, Probes::open_due_window);
        self.with_probes(None, Probes::review_unseen);
        self.follow_handovers();
        self.look_at_forks();
        if let Some(probes) = &mut self.probes {
            for (pid, &written) in &self.shared.lock().packets {
                if let Some(subject) = probes.subjects.get_mut(pid) {
                    subject
                        .sampling
                        .note_packets(written, &probes.kernel.maps, now_ns());
                }
            }
        }
        if now_ns() >= self.next_scan_ns {
            self.scan(|_| None);
        }
        if now_ns() >= self.next_audit_ns {
            self.audit();
        }
        self.check_for_the_end();
    }

    /// Makes up for news that there are no programs to send, or that the ring had no room for.
    fn audit(&mut self) {
        self.next_audit_ns = now_ns()
            + if self.probes.is_some() {
                SECOND_NS
            } else {
                SECOND_NS / 10
            };
        self.follow_stalled_reads();
        self.allocations.bypass_if_stuck();
        self.check_health();
        let ended = self.roster.ended();
        // An exit is in the ring before the process counts as ended.
        while !ended.is_empty() && self.drain() {}
        for (pid, status) in ended {
            self.depart(pid, status, now_ns());
        }
        let Some(probes) = &mut self.probes else {
            return;
        };
        let (lost_news, diagnostic) = (probes.kernel.lost_news(), probes.kernel.diagnostic());
        self.with_probes(None, |probes| {
            probes.placement.tidy(&probes.subjects, now_ns())
        });
        if let Some(text) = diagnostic {
            self.notice(None, "ebpf", text);
        }
        if lost_news > self.lost_news {
            let loss = Loss::new("process_records", lost_news - self.lost_news);
            self.events
                .push(Event::of_machine(now_ns(), Kind::Loss(loss)));
            self.lost_news = lost_news;
            self.next_scan_ns = 0;
            self.with_probes(None, Probes::review_all);
        }
    }

    fn report(&mut self) {
        let pids: Vec<Pid> = self.roster.members().keys().copied().collect();
        for &pid in &pids {
            self.report_counts(pid, now_ns());
        }
        self.events.extend(self.allocations.take_losses(now_ns()));
        let waits = self.sweep_frames();
        for pid in pids
            .into_iter()
            .filter(|pid| waits.get(pid) != self.waits.get(pid))
        {
            let waits = waits.get(&pid).cloned().unwrap_or_default();
            self.events.push(Event::of_process(
                now_ns(),
                pid,
                Kind::Waits(Waits { waits }),
            ));
        }
        self.waits = waits;
    }

    fn report_counts(&mut self, pid: Pid, time_ns: u64) {
        self.check_in();
        self.note_calls(pid, time_ns);
        let packets = self.shared.lock().packets.get(&pid).copied();
        let news = self
            .probes
            .as_mut()
            .map(|probes| probes.report(pid, packets));
        self.events.extend(
            news.into_iter()
                .flatten()
                .map(|kind| Event::of_process(time_ns, pid, kind)),
        );
    }

    fn depart(&mut self, pid: Pid, status: Option<Exit>, time_ns: u64) {
        if let Some(exit) = self.roster.remove(pid, status, time_ns) {
            self.end_coverage(pid, time_ns);
            self.report_counts(pid, time_ns);
            self.events.extend(self.allocations.take_losses(time_ns));
            if self.waits.remove(&pid).is_some() {
                self.events.push(Event::of_process(
                    time_ns,
                    pid,
                    Kind::Waits(Waits::default()),
                ));
            }
            self.roster_changed = true;
            self.publish();
            self.shared.lock().packets.remove(&pid);
            self.allocations.then_exit(exit);
        }
        if let Some(probes) = &mut self.probes {
            probes.remove(pid);
        }
    }

    /// A failure becomes a notice, on the process if it concerns one.
    fn with_probes(&mut self, pid: Option<Pid>, work: impl FnOnce(&mut Probes) -> Result<()>) {
        if let Some(Err(error)) = self.probes.as_mut().map(work) {
            let pid = pid.filter(|pid| self.roster.members().contains_key(pid));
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
        let targets = std::mem::take(&mut self.roster_changed).then(|| self.roster.targets());
        let mut exchange = self.shared.lock();
        exchange.events.append(&mut self.events);
        if targets.is_some() {
            exchange.targets = targets;
        }
    }
}
