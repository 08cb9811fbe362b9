//! What the kernel driver says: its topology, its files and its stream of events.
//!
//! Files are read on a thread of their own, once an interval: a sensor can take milliseconds,
//! and blocks for as long as a GPU is being reset.

mod accounts;
mod attributes;
mod device;
mod evictions;
mod fdinfo;
mod files;
mod metrics;
mod owners;
mod reader;
mod smi;
mod topology;

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use self::evictions::Evictions;
pub use self::files::Roots;
use self::owners::Owners;
use self::reader::{Reader, Reading, Watched};
pub use self::topology::{Node, nodes, topology};
use super::Round;
use super::pace::Pace;
use hsatop_event::SECOND_NS;
use hsatop_event::{
    DriverEventKind, Event, GpuInfo, GpuSample, GpuUse, GpuUses, Kind, Notice, Pid,
};
use hsatop_system::clock;

/// How long the end of an interval waits for its reading. A later one joins the next interval.
const READING_WAIT: Duration = Duration::from_millis(15);
/// After this long without an answer, the last figures are withdrawn.
const STUCK_AFTER_NS: u64 = 5 * SECOND_NS;
/// The share of one core that reading the files may take.
const CPU_SHARE: f64 = 0.003;

pub struct Driver {
    gpus: Vec<GpuInfo>,
    streams: Vec<smi::Stream>,
    requests: Sender<Vec<Watched>>,
    /// `None` for a request that the budget could not pay for.
    readings: Receiver<Option<Reading>>,
    /// When the request that is still unanswered was made.
    asked_ns: Option<u64>,
    started: bool,
    owners: Owners,
    evictions: Evictions,
    uses: HashMap<Pid, Vec<GpuUse>>,
    /// The notices that now stand, by topic.
    caveats: HashMap<&'static str, String>,
    /// For the first poll.
    introduction: Vec<Kind>,
}

impl Driver {
    pub fn new(roots: &Roots) -> Self {
        let gpus = topology(roots);
        let reader = Reader::new(roots, &gpus);
        let mut owners = Owners::default();
        owners.update(reader.plain_pids());
        let (streams, notice) = subscribe(roots, &gpus);
        let described = gpus.iter().map(|gpu| Kind::Gpu(Box::new(gpu.clone())));
        let introduction = described.chain(notice.map(Kind::Notice)).collect();
        let (requests, requested) = mpsc::channel();
        let (answers, readings) = mpsc::channel();
        thread::spawn(move || serve(reader, &requested, &answers));
        Self {
            gpus,
            streams,
            requests,
            readings,
            asked_ns: None,
            started: false,
            owners,
            evictions: Evictions::default(),
            uses: HashMap::new(),
            caveats: HashMap::new(),
            introduction,
        }
    }

    pub fn gpus(&self) -> &[GpuInfo] {
        &self.gpus
    }

    /// The live processes that have the compute driver open, but hsatop itself.
    pub fn pids(&self) -> Vec<Pid> {
        let pids = self.owners.pids();
        pids.filter(|&pid| pid != std::process::id()).collect()
    }

    /// How many compute queues the driver lists for a process.
    pub fn compute_queues(&self, pid: Pid) -> Option<u32> {
        self.uses
            .get(&pid)?
            .iter()
            .map(|on_gpu| on_gpu.compute_queues)
            .sum()
    }

    /// Describes the GPUs, the first time.
    pub fn introduce(&mut self, now_ns: u64, events: &mut Vec<Event>) {
        let of_machine = |kind| Event::of_machine(now_ns, kind);
        events.extend(self.introduction.drain(..).map(of_machine));
    }

    pub fn poll(&mut self, round: &Round, events: &mut Vec<Event>) {
        self.introduce(round.now_ns, events);
        if self.gpus.is_empty() {
            return;
        }
        for (event, number) in smi::drain(&mut self.streams) {
            // The round may have begun before the event did.
            let time_ns = clock::now_ns();
            let event = match number {
                Some(number) if event.event != DriverEventKind::VmFault => {
                    self.evictions.add(time_ns, event, number)
                }
                _ => Some(Event {
                    time_ns,
                    pid: number.and_then(|thread| self.owners.of(thread)),
                    kind: Kind::Driver(event),
                }),
            };
            events.extend(event.map(|event| self.in_view(event)));
        }
        self.collect(Duration::ZERO, round, events);
        if self.asked_ns.is_none() && (round.ends_interval || !self.started) {
            let watched = round
                .targets
                .iter()
                .map(|target| (target.pid, target.start_ticks));
            self.asked_ns = self
                .requests
                .send(watched.collect())
                .ok()
                .map(|()| round.now_ns);
            self.started = true;
            self.collect(READING_WAIT, round, events);
        }
        if self
            .asked_ns
            .is_some_and(|asked_ns| round.now_ns > asked_ns + STUCK_AFTER_NS)
        {
            self.withdraw(round, events);
        }
    }

    fn collect(&mut self, wait: Duration, round: &Round, events: &mut Vec<Event>) {
        let Ok(answer) = self.readings.recv_timeout(wait) else {
            return;
        };
        self.asked_ns = None;
        let Some(reading) = answer else { return };
        let about_pids = if reading.foreign_pids {
            FOREIGN_PIDS
        } else {
            ""
        };
        let about_gpus = Vec::from_iter(reading.caveats).join(" ");
        self.set_caveat("driver", about_pids, round, events);
        self.set_caveat("gpu_figures", &about_gpus, round, events);
        let samples = reading
            .gpus
            .into_iter()
            .map(|gpu| Kind::GpuSample(Box::new(gpu)));
        events.extend(samples.map(|kind| Event::of_machine(round.now_ns, kind)));
        self.owners.update(reading.pids);
        for event in self.evictions.update(round.now_ns, reading.users) {
            events.push(self.in_view(event));
        }
        let earlier = std::mem::take(&mut self.uses);
        for (pid, uses) in reading.uses {
            let is_news =
                !uses.is_empty() || earlier.get(&pid).is_some_and(|uses| !uses.is_empty());
            if is_news && round.targets.iter().any(|target| target.pid == pid) {
                let kind = Kind::GpuUse(GpuUses { uses: uses.clone() });
                events.push(Event::of_process(round.now_ns, pid, kind));
            }
            self.uses.insert(pid, uses);
        }
    }

    /// An event of a process that is not watched is the GPU's alone.
    fn in_view(&self, mut event: Event) -> Event {
        event.pid = event.pid.filter(|pid| self.uses.contains_key(pid));
        event
    }

    /// Old figures would pass for present ones.
    fn withdraw(&mut self, round: &Round, events: &mut Vec<Event>) {
        if self.set_caveat("driver", STUCK, round, events) {
            events.extend(self.gpus.iter().map(|gpu| {
                let unknown = GpuSample {
                    gpu: gpu.index,
                    ..GpuSample::default()
                };
                Event::of_machine(round.now_ns, Kind::GpuSample(Box::new(unknown)))
            }));
        }
    }

    /// Returns whether that is a change.
    fn set_caveat(
        &mut self,
        topic: &'static str,
        text: &str,
        round: &Round,
        events: &mut Vec<Event>,
    ) -> bool {
        let changed = self.caveats.insert(topic, text.into()).unwrap_or_default() != text;
        if changed {
            let notice = Kind::Notice(Notice::new(topic, text));
            events.push(Event::of_machine(round.now_ns, notice));
        }
        changed
    }
}

const FOREIGN_PIDS: &str = "The driver's figures for each process are left out, as it uses the \
                            host's pids; run hsatop in the host's pid namespace to get them.";
const STUCK: &str = "The driver has stopped answering reads of its files; a GPU may be resetting.";

fn subscribe(roots: &Roots, gpus: &[GpuInfo]) -> (Vec<smi::Stream>, Option<Notice>) {
    if gpus.is_empty() {
        let text = format!(
            "No AMD GPU is listed under {}, so the driver's figures are absent; if the host's \
             sysfs is mounted elsewhere, name it with --sysfs-root.",
            roots.sysfs_root.display()
        );
        return (Vec::new(), Some(Notice::new("driver", text)));
    }
    let device = roots.dev_root.join("kfd");
    match smi::subscribe(&device, gpus) {
        Ok(streams) => (streams, None),
        Err(error) => {
            let text = format!(
                "The driver's resets, faults and evictions are not reported as they happen: {}: {error}.",
                device.display()
            );
            (Vec::new(), Some(Notice::new("driver_events", text)))
        }
    }
}

/// Answers requests until the [`Driver`] is dropped.
fn serve(mut reader: Reader, requests: &Receiver<Vec<Watched>>, answers: &Sender<Option<Reading>>) {
    let mut pace = Pace::default();
    for watched in requests {
        if answers
            .send(pace.run(CPU_SHARE, || reader.read(&watched)))
            .is_err()
        {
            return;
        }
    }
}
