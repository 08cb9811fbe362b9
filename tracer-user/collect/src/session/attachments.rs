//! Which processes are attached, and which are about to be.

use std::collections::BTreeMap;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::latecomers::Latecomers;
use crate::CallFilter;
use crate::source::Round;
use crate::source::inject::{AttachConfig, Attachment, Preload};
use crate::source::probe::Watcher;
use hsatop_event::SECOND_NS;
use hsatop_event::{Event, Kind, Notice, Pid};
use hsatop_system::clock::now_ns;
use hsatop_target::Target;

/// A process that has only just started, or is in an exec, may be ready a moment later.
const TRIES_FOR_A_NEWCOMER: u32 = 3;
const RETRY_AFTER_NS: u64 = SECOND_NS / 2;
const HEAD_START: Duration = Duration::from_millis(50);
const TOPIC: &str = "attach_refused";

enum State {
    Due {
        at_ns: u64,
        tries: u32,
    },
    Joining {
        thread: JoinHandle<Result<Attachment>>,
        tries: u32,
    },
    /// A detach was asked for while it was joining, which can take seconds.
    Cancelled(JoinHandle<Result<Attachment>>),
    Attached(Box<Attachment>),
    /// Refused, or detached on request: not tried again unasked.
    Left,
}

pub struct Attachments {
    config: AttachConfig,
    /// Counters chosen for one process, in place of the configured ones.
    counters: BTreeMap<Pid, Vec<String>>,
    takes_newcomers: bool,
    preload: Option<Preload>,
    latecomers: Latecomers,
    states: BTreeMap<Pid, State>,
    pub ever_attached: bool,
    /// Of an attach that the command line asked for.
    pub first_refusal: Option<anyhow::Error>,
}

impl Attachments {
    pub fn new(config: AttachConfig, takes_newcomers: bool, preload: Option<Preload>) -> Self {
        Self {
            config,
            counters: BTreeMap::new(),
            takes_newcomers,
            latecomers: Latecomers::new(preload.is_some()),
            preload,
            states: BTreeMap::new(),
            ever_attached: false,
            first_refusal: None,
        }
    }

    pub fn request(&mut self, pid: Pid) {
        self.latecomers.excuse(pid);
        let state = match self.states.remove(&pid) {
            None | Some(State::Left) => State::Due { at_ns: 0, tries: 1 },
            Some(State::Cancelled(thread)) => State::Joining { thread, tries: 1 },
            Some(unchanged) => unchanged,
        };
        self.states.insert(pid, state);
    }

    /// Attaches before there are probes, which take three times as long. The [`Watcher`] must then
    /// take these as counted inside.
    pub fn start_ahead(&mut self, pids: &[Pid]) {
        for &pid in pids {
            self.latecomers.excuse(pid);
            if !self.states.contains_key(&pid) {
                self.states.insert(pid, self.join(pid, 1));
            }
        }
        let is_busy =
            |state: &State| matches!(state, State::Joining { thread, .. } if !thread.is_finished());
        let deadline = Instant::now() + HEAD_START;
        while self.states.values().any(is_busy) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn join(&self, pid: Pid, tries: u32) -> State {
        let config = self.config_of(pid);
        let thread = thread::spawn(move || Attachment::attach(pid, &config));
        State::Joining { thread, tries }
    }

    pub fn release(&mut self, pid: Pid, watcher: &mut Watcher, events: &mut Vec<Event>) {
        self.latecomers.excuse(pid);
        self.counters.remove(&pid);
        let state = match self.states.remove(&pid) {
            Some(State::Joining { thread, .. } | State::Cancelled(thread)) => {
                State::Cancelled(thread)
            }
            state => leave(pid, state.and_then(State::into_attachment), watcher, events),
        };
        self.states.insert(pid, state);
    }

    pub fn set_paused(&mut self, pid: Pid, paused: bool) {
        if let Some(State::Attached(attachment)) = self.states.get_mut(&pid) {
            attachment.set_paused(paused);
        }
    }

    pub fn set_counters(&mut self, pid: Pid, names: Vec<String>) {
        if !names.is_empty() {
            self.request(pid);
        }
        self.counters.insert(pid, names);
        self.reconfigure(pid);
    }

    pub fn set_calls(&mut self, calls: CallFilter) {
        self.config.calls = calls;
        for pid in self.states.keys().copied().collect::<Vec<_>>() {
            self.reconfigure(pid);
        }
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
        }
        config
    }

    pub fn is_joining(&self) -> bool {
        let mut states = self.states.values();
        states.any(|state| matches!(state, State::Joining { .. }))
    }

    /// Whether a ring may be filling.
    pub fn is_active(&self) -> bool {
        self.preload.is_some() || self.is_joining() || self.attached().next().is_some()
    }

    /// Whether every capture window has closed.
    pub fn has_captured_all(&self) -> bool {
        let mut attached = self.attached().peekable();
        attached.peek().is_some() && attached.all(Attachment::window_is_complete)
    }

    fn attached(&self) -> impl Iterator<Item = &Attachment> {
        self.states.values().filter_map(|state| match state {
            State::Attached(attachment) => Some(&**attachment),
            _ => None,
        })
    }

    /// The probes' events of this round are those from `probed_from` on.
    pub fn poll(
        &mut self,
        round: &Round,
        watcher: &mut Watcher,
        events: &mut Vec<Event>,
        probed_from: usize,
    ) {
        let expects_arrivals = self.preload.as_ref().is_some_and(Preload::has_callers);
        self.take_arrivals(round, events);
        if self.takes_newcomers {
            self.latecomers.observe(&events[probed_from..]);
        }
        if self.takes_newcomers && !expects_arrivals {
            self.take_newcomers(round);
        }
        for (pid, state) in std::mem::take(&mut self.states) {
            if let Some(next) = self.advance(pid, state, round, watcher, events) {
                self.states.insert(pid, next);
            }
        }
        if !expects_arrivals {
            self.latecomers.report_ended(events);
        }
        self.counters.retain(|pid, _| self.states.contains_key(pid));
    }

    /// Reads a portion of each ring that holds much. False if none does.
    pub fn catch_up(&mut self, events: &mut Vec<Event>) -> bool {
        self.states
            .values_mut()
            .fold(false, |any, state| match state {
                State::Attached(attachment) => attachment.catch_up(events) || any,
                _ => any,
            })
    }

    fn take_arrivals(&mut self, round: &Round, events: &mut Vec<Event>) {
        for arrival in self.preload.iter_mut().flat_map(Preload::accept) {
            match arrival {
                Ok(attachment) => {
                    self.ever_attached = true;
                    let (pid, state) = (attachment.pid(), State::Attached(Box::new(attachment)));
                    self.latecomers.excuse(pid);
                    // After an exec, the same pid arrives again.
                    if let Some(State::Attached(earlier)) = self.states.insert(pid, state) {
                        earlier.detach(events);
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
            let at_ns = round.now_ns;
            let tries = TRIES_FOR_A_NEWCOMER;
            self.states
                .entry(target.pid)
                .or_insert(State::Due { at_ns, tries });
        }
    }

    /// The next state, or `None` once the process is gone.
    fn advance(
        &mut self,
        pid: Pid,
        state: State,
        round: &Round,
        watcher: &mut Watcher,
        events: &mut Vec<Event>,
    ) -> Option<State> {
        let is_there = || round.targets.iter().any(|target| target.pid == pid);
        let later = |tries| State::Due {
            at_ns: round.now_ns + RETRY_AFTER_NS,
            tries,
        };
        let mut post = |text| {
            let notice = Kind::Notice(Notice::new(TOPIC, text));
            events.push(Event::of_process(round.now_ns, pid, notice));
        };
        match state {
            State::Due { .. } | State::Left if !is_there() => None,
            State::Due { at_ns, tries } if at_ns <= round.now_ns => {
                watcher.set_counted_inside(pid, true);
                Some(self.join(pid, tries))
            }
            State::Joining { thread, tries } if thread.is_finished() => match outcome(thread) {
                Ok(mut attachment) => {
                    post(String::new());
                    // The choice may have changed while it was joining.
                    attachment.reconfigure(&self.config_of(pid));
                    self.ever_attached = true;
                    let before = events.len();
                    attachment.poll(round, events);
                    self.latecomers
                        .note_attach(round.now_ns, pid, events, before);
                    self.latecomers.follow_attach(pid, &events[before..]);
                    Some(State::Attached(Box::new(attachment)))
                }
                Err(error) => {
                    watcher.set_counted_inside(pid, false);
                    post(format!("not attached: {error:#}"));
                    if tries > 1 {
                        return Some(later(tries - 1));
                    }
                    if self.takes_newcomers {
                        let refusal = error.context(format!("cannot attach to process {pid}"));
                        self.first_refusal.get_or_insert(refusal);
                    }
                    Some(State::Left)
                }
            },
            State::Cancelled(thread) if thread.is_finished() => {
                Some(leave(pid, outcome(thread).ok(), watcher, events))
            }
            State::Attached(attachment) if attachment.is_over() => {
                attachment.detach(events);
                if Target::open(pid).is_ok_and(|target| target.live_thread().is_ok()) {
                    self.latecomers.forget(pid);
                }
                watcher.set_counted_inside(pid, self.preload.is_some());
                self.takes_newcomers.then(|| later(TRIES_FOR_A_NEWCOMER))
            }
            State::Attached(mut attachment) => {
                let before = events.len();
                attachment.poll(round, events);
                self.latecomers.follow_attach(pid, &events[before..]);
                Some(State::Attached(attachment))
            }
            unchanged => Some(unchanged),
        }
    }

    pub fn detach_all(&mut self, events: &mut Vec<Event>) {
        self.takes_newcomers = false;
        let mut attached = Vec::new();
        for (pid, state) in std::mem::take(&mut self.states) {
            let was_joining = matches!(state, State::Joining { .. });
            // One that is still joining is left to find that we have gone.
            let attachment = state.into_attachment();
            if was_joining && attachment.is_some() {
                self.latecomers.note_late_attach(now_ns(), pid, events);
            }
            attached.extend(attachment);
        }
        for arrival in self.preload.take().into_iter().flat_map(Preload::close) {
            match arrival {
                Ok(attachment) => {
                    self.latecomers.excuse(attachment.pid());
                    attached.push(attachment);
                }
                Err(error) => events.push(failed_arrival(now_ns(), &error)),
            }
        }
        self.latecomers.finish(now_ns(), events);
        self.ever_attached |= !attached.is_empty();
        attached.iter_mut().for_each(Attachment::begin_detach);
        for attachment in attached {
            attachment.detach(events);
        }
    }
}

impl Drop for Attachments {
    fn drop(&mut self) {
        self.detach_all(&mut Vec::new());
    }
}

impl State {
    /// Does not wait for an attempt that is under way.
    fn into_attachment(self) -> Option<Attachment> {
        match self {
            Self::Attached(attachment) => Some(*attachment),
            Self::Joining { thread, .. } | Self::Cancelled(thread) => {
                thread.is_finished().then(|| outcome(thread).ok())?
            }
            Self::Due { .. } | Self::Left => None,
        }
    }
}

fn failed_arrival(now_ns: u64, error: &anyhow::Error) -> Event {
    let notice = Notice::new(TOPIC, format!("{error:#}"));
    Event::of_machine(now_ns, Kind::Notice(notice))
}

/// Detaches, and gives the counting of calls back to the probes.
fn leave(
    pid: Pid,
    attachment: Option<Attachment>,
    watcher: &mut Watcher,
    events: &mut Vec<Event>,
) -> State {
    watcher.expect_detach(pid);
    if let Some(attachment) = attachment {
        attachment.detach(events);
    }
    watcher.set_counted_inside(pid, false);
    State::Left
}

fn outcome(thread: JoinHandle<Result<Attachment>>) -> Result<Attachment> {
    thread
        .join()
        .map_err(|_| anyhow!("hsatop failed while attaching"))?
}
