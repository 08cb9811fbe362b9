//! Where events come from. A source knows no view, and no other source: what it has to tell one
//! is a [`Message`].

pub mod code_objects;
mod cpu_budget;
pub mod driver;
pub mod inject;
pub mod launch;
mod outside_sites;
mod packets;
pub mod probe;
pub(crate) mod sampler;

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

pub use self::packets::PacketTotal;
use crate::CallFilter;
use hsatop_event::{Event, GpuInfo, Pid};
use hsatop_target::discovery::GpuProcess;

/// How long the end of an interval waits for the sources' reports. A later one joins the next.
pub(crate) const REPORT_LIMIT: Duration = Duration::from_millis(100);
/// How often a condition that another thread brings about is looked at.
pub(crate) const LOOK_PERIOD: Duration = Duration::from_millis(1);

/// One pass over the sources, some tens of times a second.
#[derive(Clone, Copy, Debug)]
pub struct Round<'a> {
    pub now_ns: u64,
    /// An interval ends with this round: report all that is otherwise only accumulated.
    pub ends_interval: bool,
    pub targets: &'a [GpuProcess],
    pub gpus: &'a [GpuInfo],
}

/// A live source of events.
///
/// All sources are called from the thread that drains the injected library's rings, so only
/// [`Self::finish`] may wait. Whatever can block, which includes any read of a target's memory
/// or files, belongs on a [`hsatop_target::Worker`].
pub(crate) trait Source {
    /// Every source gets every message, and acts on those that concern it.
    fn receive(&mut self, message: &Message);

    /// Yields what is ready.
    fn poll(&mut self, round: &Round, out: &mut SourceOutput);

    /// An interval is about to end: starts on the readings that are made once in each.
    fn request_report(&mut self, _round: &Round) {}

    /// Whether those readings are still under way.
    fn is_reporting(&mut self) -> bool {
        false
    }

    /// Leaves its targets, and yields its last events. There are no more rounds.
    fn finish(&mut self, round: &Round, out: &mut SourceOutput) {
        self.request_report(round);
        wait_while(REPORT_LIMIT, || self.is_reporting());
        self.poll(round, out);
    }
}

#[derive(Default)]
pub(crate) struct SourceOutput {
    /// Those of the sources that were polled earlier in the round are here too.
    pub(crate) events: Vec<Event>,
    /// They are delivered before the next source is polled.
    pub(crate) messages: Vec<Message>,
    /// Where in `events` this round's begin.
    pub(crate) round_start: usize,
}

impl SourceOutput {
    fn append(&mut self, other: &mut Self) {
        self.events.append(&mut other.events);
        self.messages.append(&mut other.messages);
    }
}

/// What the sources and the session tell each other. None of it is recorded.
pub(crate) enum Message {
    /// From the probes: these are now the live processes in scope that have a runtime.
    Found(Vec<GpuProcess>),
    /// From the probes: the processes that were named, and their descendants with a runtime, have
    /// all ended.
    RootsEnded,
    /// From the driver: these processes have it open.
    DriverUsers(Vec<Pid>),
    /// From the driver: how many compute queues each target has.
    ListedQueues(HashMap<Pid, u32>),
    /// From the sampler: the process has written this many packets so far.
    Packets(Pid, PacketTotal),
    /// From the injected source.
    Handover(Handover),
    /// From the probes: the handovers up to this serial number have been carried out.
    HandedOver(u64),
    /// This and the rest are from the user.
    Attach(Pid),
    Detach(Pid),
    PauseCapture(Pid, bool),
    Counters(Pid, Vec<String>),
    SelectCalls(CallFilter),
}

/// A change in who counts a process's calls. So that none is counted twice or missed, the
/// library's hooks go in or come out only once the probes have answered.
#[derive(Clone, Copy)]
pub(crate) struct Handover {
    pub(crate) pid: Pid,
    pub(crate) step: HandoverStep,
    pub(crate) serial: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum HandoverStep {
    /// The hooks are about to go in.
    ToLibrary,
    /// The hooks are about to come out.
    PrepareToTakeBack,
    /// The hooks are out, or never went in.
    ToProbes,
}

/// For a session's start and end, when no ring is being drained.
pub(crate) fn wait_while(limit: Duration, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while holds() && start.elapsed() < limit {
        thread::sleep(LOOK_PERIOD);
    }
}
