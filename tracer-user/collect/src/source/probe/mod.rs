//! Watching: finds the processes that use the runtime, and follows their calls with uprobes.
//!
//! The work is done on a thread of its own, which the kernel wakes when a process needs probes.
//! [`Watcher`] is the handle to it.

mod checks;
mod counts;
mod estimate;
mod faults;
mod functions;
mod governor;
mod handover;
mod health;
mod kernel;
mod memory;
mod placement;
mod probes;
mod records;
mod sampling;
mod sites;
mod stack;
mod subject;
mod worker;

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sys::eventfd::{EfdFlags, EventFd};
use rustc_hash::FxHashMap;

pub use self::checks::checks;
pub(super) use self::stack::Unwinder;
use self::worker::Worker;
use super::Round;
use crate::CallFilter;
use hsatop_event::{Event, GpuIndex, GpuInfo, Pid};
use hsatop_target::discovery::GpuProcess;
use hsatop_target::rocr::GpuAgent;

/// A report that takes longer arrives with a later round.
const REPORT_WAIT: Duration = Duration::from_millis(50);
const CHANGE_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct WatchConfig {
    /// These and their descendants; with none, the whole machine.
    pub pids: Vec<Pid>,
    pub calls: CallFilter,
    /// The share of a process's time that probes on functions not named by `calls` may take.
    pub budget: f64,
    /// Copies of the runtime to probe before they are loaded, beside the installed ones.
    pub expected_runtimes: Vec<PathBuf>,
    /// Every process loads inject-lib as it starts, and so begins as counted inside.
    pub preloaded: bool,
    /// These begin as counted inside too.
    pub attached: Vec<Pid>,
    /// Those are announced as of then, ahead of any other event of theirs.
    pub began_ns: u64,
}

impl Default for WatchConfig {
    fn default() -> Self {
        Self {
            pids: Vec::new(),
            calls: CallFilter::default(),
            budget: 0.01,
            expected_runtimes: Vec::new(),
            preloaded: false,
            attached: Vec::new(),
            began_ns: hsatop_system::clock::now_ns(),
        }
    }
}

enum Request {
    Report,
    CountInside(Pid, bool),
    ExpectDetach(Pid),
    Select(CallFilter),
    Finish,
}

/// What the handle and the worker exchange at every round.
#[derive(Default)]
struct Exchange {
    events: Vec<Event>,
    /// Set when they have changed.
    targets: Option<Vec<GpuProcess>>,
    over: bool,
    packets: FxHashMap<Pid, u64>,
    /// The driver's, once a round has said.
    gpus: Option<Vec<GpuInfo>>,
}

impl Exchange {
    fn index_of(&self, agent: &GpuAgent) -> Option<GpuIndex> {
        agent.index(self.gpus.as_ref()?)
    }
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Exchange>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Exchange> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The worker's end. It drops a request's sender once that is served.
struct Inbox {
    requests: Receiver<(Request, Sender<()>)>,
    bell: Arc<EventFd>,
}

pub struct Watcher {
    shared: Shared,
    requests: Sender<(Request, Sender<()>)>,
    bell: Arc<EventFd>,
    targets: Vec<GpuProcess>,
    over: bool,
}

impl Watcher {
    /// Returns once the processes that exist have been found and probed. Without the privilege
    /// to probe, it only finds them, and a notice says so.
    pub fn start(config: WatchConfig) -> Result<Self> {
        let bell = Arc::new(EventFd::from_flags(
            EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK,
        )?);
        let (requests, received) = mpsc::channel();
        let inbox = Inbox {
            requests: received,
            bell: bell.clone(),
        };
        let shared = Shared::default();
        let worker = Worker::start(&config, shared.clone())?;
        thread::Builder::new()
            .name("watch".into())
            .spawn(move || worker.run(&inbox))?;
        let targets = shared.lock().targets.take().unwrap_or_default();
        Ok(Self {
            shared,
            requests,
            bell,
            targets,
            over: false,
        })
    }

    pub fn poll(&mut self, round: &Round, events: &mut Vec<Event>) {
        {
            let mut exchange = self.shared.lock();
            let packets = round
                .targets
                .iter()
                .filter_map(|t| Some((t.pid, t.packets?)));
            exchange.packets.extend(packets);
            exchange.gpus.get_or_insert_with(|| round.gpus.to_vec());
        }
        if round.ends_interval {
            self.ask(Request::Report, REPORT_WAIT);
        }
        self.collect(events);
    }

    /// The live processes in scope that have a runtime, as of the last poll.
    pub fn targets(&self) -> &[GpuProcess] {
        &self.targets
    }

    /// False once the given processes, and their descendants with a runtime, have all ended.
    pub fn roots_alive(&self) -> bool {
        !self.over
    }

    /// Leaves to inject-lib the calls that it can count, or takes them back. So that none is
    /// counted twice, call this before its hooks go in and after they have come out.
    pub fn set_counted_inside(&mut self, pid: Pid, inside: bool) {
        self.ask(Request::CountInside(pid, inside), CHANGE_WAIT);
    }

    /// Call this before inject-lib's hooks come out, so that no call is missed when they do.
    pub fn expect_detach(&mut self, pid: Pid) {
        self.ask(Request::ExpectDetach(pid), CHANGE_WAIT);
    }

    pub fn set_calls(&mut self, calls: CallFilter) {
        self.ask(Request::Select(calls), Duration::ZERO);
    }

    /// Yields the last counts, and removes the probes.
    pub fn finish(mut self, events: &mut Vec<Event>) {
        self.ask(Request::Finish, CHANGE_WAIT);
        self.collect(events);
    }

    fn ask(&self, request: Request, patience: Duration) {
        let (served, done) = mpsc::channel();
        if self.requests.send((request, served)).is_ok() && self.bell.write(1).is_ok() {
            // It ends by disconnection or by timeout, and neither needs handling.
            let _ = done.recv_timeout(patience);
        }
    }

    /// Yields what has been found, without a round.
    pub fn collect(&mut self, events: &mut Vec<Event>) {
        let mut exchange = self.shared.lock();
        events.append(&mut exchange.events);
        if let Some(targets) = exchange.targets.take() {
            self.targets = targets;
        }
        self.over = exchange.over;
    }
}
