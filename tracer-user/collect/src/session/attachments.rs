//! The injected library as a source: which processes are attached, and which are about to be.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::attach_state::{AfterDetach, AttachState as State, Attempt, Handovers, detach};
use super::latecomers::Latecomers;
use crate::source::inject::{AttachConfig, Attachment, Preload};
use crate::source::{HandoverStep, Message, Round, Source, SourceOutput};
use hsatop_event::{Event, Kind, Notice, Pid, SECOND_NS};
use hsatop_target::{Target, Task};

/// A process that has only just started, or is in an exec, may be ready a moment later.
const TRIES_FOR_A_NEWCOMER: u32 = 3;
const RETRY_AFTER_NS: u64 = SECOND_NS / 2;
/// How long the first attaches have the processors to themselves.
const HEAD_START: Duration = Duration::from_millis(50);
const TOPIC: &str = "attach_refused";

pub(super) struct InjectedSource {
    config: AttachConfig,
    /// Counters chosen for one process, in place of the configured ones.
    counters: BTreeMap<Pid, Vec<String>>,
    takes_newcomers: bool,
    preload: Option<Preload>,
    latecomers: Latecomers,
    states: BTreeMap<Pid, State>,
    /// The detaches of programs that have exec'd, and whose process is attached anew.
    superseded: Vec<Task<Vec<Event>>>,
    handovers: Handovers,
    pub(super) ever_attached: bool,
    /// Of an attach that the command line asked for.
    pub(super) first_refusal: Option<anyhow::Error>,
}

impl Source for InjectedSource {
    fn receive(&mut self, message: &Message) {
        match *message {
            Message::HandedOver(serial) => self.handovers.answered_serial = serial,
            Message::Attach(pid) => self.request(pid),
            Message::Detach(pid) => self.release(pid),
            Message::PauseCapture(pid, paused) => {
                if let Some(State::Attached(attachment)) = self.states.get_mut(&pid) {
                    attachment.set_paused(paused);
                }
            }
            Message::Counters(pid, ref names) => {
                if !names.is_empty() {
                    self.request(pid);
                }
                self.counters.insert(pid, names.clone());
                self.reconfigure(pid);
            }
            Message::SelectCalls(ref calls) => {
                self.config.calls = calls.clone();
                for pid in Vec::from_iter(self.states.keys().copied()) {
                    self.reconfigure(pid);
                }
            }
            _ => {}
        }
    }

    fn poll(&mut self, round: &Round, out: &mut SourceOutput) {
        let events = &mut out.events;
        let expects_arrivals = self.preload.as_ref().is_some_and(Preload::has_callers);
        self.take_arrivals(round, events);
        if self.takes_newcomers {
            self.latecomers.observe(&events[out.round_start..]);
        }
        if self.takes_newcomers && !expects_arrivals {
            self.take_newcomers(round);
        }
        for (pid, state) in std::mem::take(&mut self.states) {
            if let Some(next) = self.advance(pid, state, round, events) {
                self.states.insert(pid, next);
            }
        }
        self.superseded.retain_mut(|task| {
            events.extend(without_the_detach(task.try_answer()));
            task.pending() > 0
        });
        if !expects_arrivals {
            self.latecomers.report_ended(events);
        }
        self.counters.retain(|pid, _| self.states.contains_key(pid));
        out.messages.append(&mut self.handovers.unsent);
    }

    fn finish(&mut self, round: &Round, out: &mut SourceOutput) {
        let (events, mut detaches) = (&mut out.events, std::mem::take(&mut self.superseded));
        let mut attached = Vec::new();
        for (pid, state) in std::mem::take(&mut self.states) {
            match state {
                State::Attached(attachment) | State::Leaving(attachment, _) => {
                    attached.push(attachment)
                }
                State::Joining { mut attempt, .. } => {
                    if let Some(Ok(attachment)) = attempt.take_outcome() {
                        self.latecomers.note_late_attach(round.now_ns, pid, events);
                        attached.push(attachment);
                    }
                }
                State::Cancelled(mut attempt) => {
                    attached.extend(attempt.take_outcome().into_iter().flatten())
                }
                State::Detaching(task, _) => detaches.push(task),
                State::Due { .. } | State::Announced { .. } | State::Left => {}
            }
        }
        for arrival in self.preload.take().into_iter().flat_map(Preload::close) {
            match arrival {
                Ok(attachment) => {
                    self.latecomers.excuse(attachment.pid());
                    attached.push(Box::new(attachment));
                }
                Err(error) => events.push(failed_arrival(round.now_ns, &error)),
            }
        }
        self.latecomers.finish(round.now_ns, events);
        self.ever_attached |= !attached.is_empty();
        detaches.extend(attached.into_iter().map(detach));
        for mut task in detaches {
            // The stream ends on what held while we were looking. A detach bounds its own waits.
            events.extend(without_the_detach(task.answer_within(Duration::MAX)));
        }
    }
}

impl InjectedSource {
    pub(super) fn new(
        config: AttachConfig,
        takes_newcomers: bool,
        preload: Option<Preload>,
    ) -> Self {
        Self {
            config,
            counters: BTreeMap::new(),
            takes_newcomers,
            latecomers: Latecomers::new(preload.is_some()),
            preload,
            states: BTreeMap::new(),
            superseded: Vec::new(),
            handovers: Handovers::default(),
            ever_attached: false,
            first_refusal: None,
        }
    }

    /// For before the first round. Loading the probes takes three times as long as an attach, so
    /// these do not wait for it. The probes must be told that the library counts their calls.
    pub(super) fn attach_before_probes(&mut self, pids: &[Pid]) {
        for &pid in pids {
            self.latecomers.excuse(pid);
            if !self.states.contains_key(&pid) {
                self.states.insert(pid, self.join(pid, 1));
            }
        }
        let deadline = Instant::now() + HEAD_START;
        for state in self.states.values_mut() {
            if let State::Joining { attempt, .. } = state {
                attempt.wait(deadline.saturating_duration_since(Instant::now()));
            }
        }
    }

    pub(super) fn is_joining(&self) -> bool {
        let mut states = self.states.values();
        states.any(|state| matches!(state, State::Announced { .. } | State::Joining { .. }))
    }

    /// Whether a ring may be filling quickly, or a step is under way.
    pub(super) fn is_active(&self) -> bool {
        let is_at_rest = |it: &State| match it {
            State::Attached(_) => self.config.args.is_sampled(),
            _ => matches!(it, State::Due { .. } | State::Cancelled(_) | State::Left),
        };
        self.preload.is_some() || !self.states.values().all(is_at_rest)
    }

    /// Whether every capture window has closed.
    pub(super) fn has_captured_all(&self) -> bool {
        let attached = self.states.values().filter_map(|state| match state {
            State::Attached(attachment) => Some(&**attachment),
            _ => None,
        });
        let mut attached = attached.peekable();
        attached.peek().is_some() && attached.all(Attachment::window_is_complete)
    }

    /// Reads a portion of each ring that holds much. False if none does.
    pub(super) fn catch_up(&mut self, events: &mut Vec<Event>) -> bool {
        let attachments = self.states.values_mut().filter_map(State::attachment);
        let have_read = attachments.map(|attachment| attachment.catch_up(events));
        have_read.filter(|&has_read| has_read).count() > 0
    }

    fn request(&mut self, pid: Pid) {
        self.latecomers.excuse(pid);
        let state = match self.states.remove(&pid) {
            None | Some(State::Left) => State::Due { at_ns: 0, tries: 1 },
            Some(State::Cancelled(attempt)) => State::Joining { attempt, tries: 1 },
            Some(State::Leaving(attachment, _)) => {
                self.handovers.send(pid, HandoverStep::ToLibrary);
                State::Attached(attachment)
            }
            Some(State::Detaching(task, _)) => State::Detaching(task, AfterDetach::Attach),
            Some(unchanged) => unchanged,
        };
        self.states.insert(pid, state);
    }

    fn release(&mut self, pid: Pid) {
        self.latecomers.excuse(pid);
        self.counters.remove(&pid);
        let state = match self.states.remove(&pid) {
            Some(State::Joining { attempt, .. }) => State::Cancelled(attempt),
            Some(State::Attached(attachment)) => self.leave(pid, Some(attachment)),
            Some(State::Detaching(task, _)) => State::Detaching(task, AfterDetach::Stay),
            Some(unchanged @ (State::Cancelled(_) | State::Leaving(..))) => unchanged,
            None | Some(State::Due { .. } | State::Announced { .. } | State::Left) => {
                self.leave(pid, None)
            }
        };
        self.states.insert(pid, state);
    }

    fn join(&self, pid: Pid, tries: u32) -> State {
        let attempt = Attempt::start(pid, self.config_of(pid));
        State::Joining { attempt, tries }
    }

    /// Starts to give the counting of calls back to the probes.
    fn leave(&mut self, pid: Pid, attachment: Option<Box<Attachment>>) -> State {
        let Some(attachment) = attachment else {
            self.handovers.send(pid, HandoverStep::ToProbes);
            return State::Left;
        };
        let ticket = self.handovers.send(pid, HandoverStep::PrepareToTakeBack);
        State::Leaving(attachment, ticket)
    }

    fn reconfigure(&mut self, pid: Pid) {
        let config = self.config_of(pid);
        if let Some(State::Attached(attachment)) = self.states.get_mut(&pid) {
            attachment.reconfigure(&config);
        }
    }

    fn config_of(&self, pid: Pid) -> AttachConfig {
        let mut config = self.config.clone();
        if let Some(names) = self.counters.get(&pid) {
            config.args.counters.counters.clone_from(names);
            // Only one of these can use a GPU at a time.
            config.args.counters.inside = None;
        }
        config
    }

    fn take_arrivals(&mut self, round: &Round, events: &mut Vec<Event>) {
        for arrival in self.preload.iter_mut().flat_map(Preload::accept) {
            match arrival {
                Ok(attachment) => {
                    self.ever_attached = true;
                    let (pid, state) = (attachment.pid(), State::Attached(Box::new(attachment)));
                    self.latecomers.excuse(pid);
                    // After an exec, the same pid arrives again.
                    match self.states.insert(pid, state) {
                        Some(State::Attached(earlier) | State::Leaving(earlier, _)) => {
                            self.superseded.push(detach(earlier));
                        }
                        Some(State::Detaching(task, _)) => self.superseded.push(task),
                        _ => {}
                    }
                }
                Err(error) => events.push(failed_arrival(round.now_ns, &error)),
            }
        }
    }

    fn take_newcomers(&mut self, round: &Round) {
        for target in round.targets.iter().filter(|t| !t.runtimes.is_empty()) {
            let has_work = target.packets > Some(0);
            if has_work {
                self.latecomers.note_use(target.pid);
            }
            // A preloaded library calls from within `hsa_init`, so before there is any work.
            if self.preload.is_some() && !has_work {
                continue;
            }
            let (at_ns, tries) = (round.now_ns, TRIES_FOR_A_NEWCOMER);
            let due = State::Due { at_ns, tries };
            self.states.entry(target.pid).or_insert(due);
        }
    }

    /// The next state, or `None` once the process is gone.
    fn advance(
        &mut self,
        pid: Pid,
        state: State,
        round: &Round,
        events: &mut Vec<Event>,
    ) -> Option<State> {
        let is_there = || round.targets.iter().any(|target| target.pid == pid);
        Some(match state {
            State::Due { .. } | State::Left if !is_there() => return None,
            State::Due { at_ns, tries } if at_ns <= round.now_ns => {
                let ticket = self.handovers.send(pid, HandoverStep::ToLibrary);
                State::Announced { ticket, tries }
            }
            State::Announced { ticket, tries } if self.handovers.is_done(ticket, round.now_ns) => {
                self.join(pid, tries)
            }
            State::Joining { mut attempt, tries } => match attempt.take_outcome() {
                None => State::Joining { attempt, tries },
                Some(Ok(attachment)) => self.on_attached(attachment, round, events),
                Some(Err(error)) => self.on_refused(pid, error, tries, round, events),
            },
            State::Cancelled(mut attempt) => match attempt.take_outcome() {
                None => State::Cancelled(attempt),
                Some(outcome) => self.leave(pid, outcome.ok()),
            },
            State::Attached(attachment) if attachment.is_over() => {
                State::Detaching(detach(attachment), AfterDetach::TreatAsNew)
            }
            State::Attached(mut attachment) => {
                let before = events.len();
                attachment.poll(round, events);
                self.latecomers.follow_attach(pid, &events[before..]);
                State::Attached(attachment)
            }
            State::Leaving(attachment, ticket) if self.handovers.is_done(ticket, round.now_ns) => {
                State::Detaching(detach(attachment), AfterDetach::Stay)
            }
            State::Leaving(mut attachment, ticket) => {
                attachment.poll(round, events);
                State::Leaving(attachment, ticket)
            }
            State::Detaching(mut task, after) => {
                events.extend(task.try_answer().into_iter().flatten());
                match task.pending() {
                    0 => return self.on_detached(pid, after, round),
                    _ => State::Detaching(task, after),
                }
            }
            unchanged => unchanged,
        })
    }

    fn on_attached(
        &mut self,
        mut attachment: Box<Attachment>,
        round: &Round,
        events: &mut Vec<Event>,
    ) -> State {
        let pid = attachment.pid();
        events.push(refusal_notice(round.now_ns, pid, String::new()));
        // The choice may have changed while it was joining.
        attachment.reconfigure(&self.config_of(pid));
        self.ever_attached = true;
        let before = events.len();
        attachment.poll(round, events);
        self.latecomers
            .note_attach(round.now_ns, pid, events, before);
        self.latecomers.follow_attach(pid, &events[before..]);
        State::Attached(attachment)
    }

    fn on_refused(
        &mut self,
        pid: Pid,
        error: anyhow::Error,
        tries: u32,
        round: &Round,
        events: &mut Vec<Event>,
    ) -> State {
        self.handovers.send(pid, HandoverStep::ToProbes);
        events.push(refusal_notice(
            round.now_ns,
            pid,
            format!("not attached: {error:#}"),
        ));
        if tries > 1 {
            return retry(round, tries - 1);
        }
        if self.takes_newcomers {
            let refusal = error.context(format!("cannot attach to process {pid}"));
            self.first_refusal.get_or_insert(refusal);
        }
        State::Left
    }

    fn on_detached(&mut self, pid: Pid, after: AfterDetach, round: &Round) -> Option<State> {
        let is_new = after == AfterDetach::TreatAsNew;
        // A new program loads the library by itself, if the old one did.
        let step = match is_new && self.preload.is_some() {
            true => HandoverStep::ToLibrary,
            false => HandoverStep::ToProbes,
        };
        self.handovers.send(pid, step);
        if is_new && Target::open(pid).is_ok_and(|target| target.live_thread().is_ok()) {
            self.latecomers.forget(pid);
        }
        match after {
            AfterDetach::Stay => Some(State::Left),
            AfterDetach::Attach => Some(State::Due { at_ns: 0, tries: 1 }),
            AfterDetach::TreatAsNew => self
                .takes_newcomers
                .then(|| retry(round, TRIES_FOR_A_NEWCOMER)),
        }
    }
}

fn retry(round: &Round, tries: u32) -> State {
    let at_ns = round.now_ns + RETRY_AFTER_NS;
    State::Due { at_ns, tries }
}

/// A detach's events, less the one that says that the process is no longer attached.
fn without_the_detach(events: Option<Vec<Event>>) -> impl Iterator<Item = Event> {
    let is_detach = |it: &Event| matches!(it.kind, Kind::Attach(attach) if !attach.attached);
    events
        .into_iter()
        .flatten()
        .filter(move |it| !is_detach(it))
}

fn refusal_notice(now_ns: u64, pid: Pid, text: String) -> Event {
    Event::of_process(now_ns, pid, Kind::Notice(Notice::new(TOPIC, text)))
}

fn failed_arrival(now_ns: u64, error: &anyhow::Error) -> Event {
    let notice = Notice::new(TOPIC, format!("{error:#}"));
    Event::of_machine(now_ns, Kind::Notice(notice))
}
