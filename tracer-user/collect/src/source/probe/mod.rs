//! The probes: calls, waits, allocations and faults, through uprobes on the runtime.
//!
//! The work is done by the [`watcher`], a thread that Linux wakes when a process maps the runtime.
//! It must place the probes before it does anything else, so it is also what finds those
//! processes, and it tells the session of them. [`ProbeSource`] only exchanges messages with it.

mod bpf;
mod checks;
mod counts;
mod estimate;
mod faults;
mod files;
mod functions;
mod governor;
mod handover;
mod health;
mod memory;
mod placement;
mod probes;
mod process;
mod records;
mod sampling;
mod sites;
mod watcher;

use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use rustc_hash::FxHashMap;
use rustix::event::{EventfdFlags, eventfd};

pub use self::checks::{FeatureCheck, checks};
use self::watcher::Watcher;
use super::launch::CommandRuntimes;
use super::{Handover, Message, PacketTotal, Round, Source, SourceOutput, wait_while};
use crate::CallFilter;
use hsatop_event::{Event, GpuInfo, Kind, Loss, Notice, Pid};

const FINISH_LIMIT: Duration = Duration::from_secs(5);
const UNFINISHED: &str = "the probes did not answer before hsatop ended, so the last calls, allocations and exits may be missing";

#[derive(Clone, Debug, Default)]
pub(crate) struct WatchConfig {
    /// These and their descendants; with none, the whole machine.
    pub(crate) pids: Vec<Pid>,
    pub(crate) calls: CallFilter,
    /// The share of a process's time that probes on functions not named by `calls` may take.
    pub(crate) budget: f64,
    pub(crate) gpus: Vec<GpuInfo>,
    /// Of a command that is held until the probes are ready.
    pub(crate) command: Option<CommandRuntimes>,
    /// Every process loads inject-lib as it starts, which then counts its calls.
    pub(crate) preloaded: bool,
    /// These processes are being attached already, so inject-lib counts their calls too.
    pub(crate) attached: Vec<Pid>,
    /// The time for those processes' start events, which must precede those of their attach.
    pub(crate) began_ns: u64,
}

enum Request {
    Report,
    Handover(Handover),
    Select(CallFilter),
    Finish,
}

/// What the source and the watcher exchange. Neither holds its lock for more than a move.
#[derive(Default)]
struct Exchange {
    output: SourceOutput,
    /// The counts of packets that the watcher has not yet taken.
    packets: FxHashMap<Pid, PacketTotal>,
    /// How many [`Request::Report`]s have been served.
    reports: u64,
    /// The processes that ran at the start all have their probes.
    is_ready: bool,
    /// The last counts are in `output`. The probes may still be in place.
    has_reported_all: bool,
    has_finished: bool,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Exchange>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Exchange> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The watcher's end of the requests.
struct Inbox {
    requests: Receiver<Request>,
    /// An eventfd, signalled with each request.
    wakeup: OwnedFd,
}

pub(crate) struct ProbeSource {
    shared: Shared,
    requests: Sender<Request>,
    wakeup: OwnedFd,
    thread: JoinHandle<()>,
    requested_reports: u64,
}

impl ProbeSource {
    /// Returns once the processes that run have been listed. Their probes are placed afterwards;
    /// without the privilege for that, a notice says so.
    pub(crate) fn start(config: WatchConfig, out: &mut SourceOutput) -> Result<Self> {
        let wakeup = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (requests, received) = mpsc::channel();
        let inbox = Inbox {
            requests: received,
            wakeup: wakeup.try_clone()?,
        };
        let shared = Shared::default();
        let (watcher, loading) = Watcher::start(config, shared.clone())?;
        out.append(&mut shared.lock().output);
        let thread = thread::Builder::new().name("watch".into());
        Ok(Self {
            shared,
            requests,
            wakeup,
            thread: thread.spawn(move || watcher.run(loading, &inbox))?,
            requested_reports: 0,
        })
    }

    /// For before the first round: waits until the processes that run have their probes.
    pub(crate) fn await_probes(&self, out: &mut SourceOutput) {
        self.await_watcher(Duration::MAX, |it| it.is_ready, out);
    }

    fn await_watcher(
        &self,
        limit: Duration,
        is_done: impl Fn(&Exchange) -> bool,
        out: &mut SourceOutput,
    ) {
        let is_working = || !self.thread.is_finished() && !is_done(&self.shared.lock());
        wait_while(limit, is_working);
        out.append(&mut self.shared.lock().output);
    }

    fn send(&self, request: Request) {
        // Either fails only once the watcher has ended, which it has said in a notice.
        let _ = self.requests.send(request);
        let _ = rustix::io::write(&self.wakeup, &1_u64.to_ne_bytes());
    }
}

impl Source for ProbeSource {
    fn receive(&mut self, message: &Message) {
        match message {
            Message::Packets(pid, packets) => {
                self.shared.lock().packets.insert(*pid, packets.clone());
            }
            Message::Handover(handover) => self.send(Request::Handover(*handover)),
            Message::SelectCalls(calls) => self.send(Request::Select(calls.clone())),
            _ => {}
        }
    }

    fn poll(&mut self, _: &Round, out: &mut SourceOutput) {
        out.append(&mut self.shared.lock().output);
    }

    fn request_report(&mut self, _: &Round) {
        self.requested_reports += 1;
        self.send(Request::Report);
    }

    fn is_reporting(&mut self) -> bool {
        self.shared.lock().reports < self.requested_reports && !self.thread.is_finished()
    }

    fn finish(&mut self, round: &Round, out: &mut SourceOutput) {
        self.send(Request::Finish);
        self.await_watcher(FINISH_LIMIT, |it| it.has_finished, out);
        let mut exchange = self.shared.lock();
        out.append(&mut exchange.output);
        if !exchange.has_reported_all {
            let kinds = [
                Kind::Loss(Loss::new("probe_outages", 1)),
                Kind::Notice(Notice::new("outage", UNFINISHED)),
            ];
            (out.events).extend(kinds.map(|kind| Event::of_machine(round.now_ns, kind)));
        }
    }
}
