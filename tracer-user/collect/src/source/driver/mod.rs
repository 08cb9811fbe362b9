//! What the amdgpu driver says: its topology, its files and its stream of events.
//!
//! Files are read on a worker, once an interval: a sensor can take milliseconds,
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
use std::time::Duration;

use self::evictions::Evictions;
pub use self::files::Roots;
use self::owners::Owners;
use self::reader::{DriverReading, PidAndStart, Reader};
pub use self::topology::{Node, absence_of_gpus, nodes, topology};
use super::cpu_budget::CpuBudget;
use super::{Message, Round, Source, SourceOutput};
use hsatop_event::{
    DriverEventKind, Event, GpuInfo, GpuSample, GpuUse, GpuUses, Kind, Notice, Pid,
};
use hsatop_system::clock;
use hsatop_target::{Service, Worker};

/// After this long without an answer, the last figures are withdrawn.
const STUCK_AFTER: Duration = Duration::from_secs(5);
/// The share of one core that reading the files may take.
const CPU_SHARE: f64 = 0.003;
/// A reading is paid for within 2 s, whatever it cost, lest old figures pass for present ones.
/// Linux spins while it waits for a GPU's firmware, for seconds if that hangs.
const MOST_CHARGED_NS: u64 = (CPU_SHARE * 2e9) as u64;

pub(crate) struct DriverSource {
    gpus: Vec<GpuInfo>,
    streams: Vec<smi::EventStream>,
    /// It answers `None` if the budget could not pay for a reading.
    reader: Worker<Vec<PidAndStart>, Option<DriverReading>>,
    /// Taken from the reader, for the next poll.
    reading: Option<DriverReading>,
    has_requested: bool,
    owners: Owners,
    evictions: Evictions,
    uses: HashMap<Pid, Vec<GpuUse>>,
    /// The text last given for each topic.
    caveats: HashMap<&'static str, String>,
}

impl Source for DriverSource {
    fn receive(&mut self, _: &Message) {}

    fn poll(&mut self, round: &Round, out: &mut SourceOutput) {
        if !self.has_requested {
            self.request_report(round);
        }
        self.read_events(&mut out.events);
        if self.is_reporting() && self.reader.busy_for() > STUCK_AFTER {
            self.withdraw(round, &mut out.events);
        }
        if let Some(reading) = self.reading.take() {
            self.report(reading, round, &mut out.events);
            out.messages.extend([self.users(), self.listed_queues()]);
        }
    }

    fn request_report(&mut self, round: &Round) {
        self.has_requested = true;
        if !self.gpus.is_empty() && !self.is_reporting() {
            let targets = round.targets.iter();
            (self.reader).send(targets.map(|it| (it.pid, it.start_ticks)).collect());
        }
    }

    fn is_reporting(&mut self) -> bool {
        if let Some(Some(reading)) = self.reader.try_answer() {
            self.reading = Some(reading);
        }
        self.reader.pending() > 0
    }
}

impl DriverSource {
    /// Describes the GPUs, and says who has the driver open.
    pub(crate) fn start(roots: &Roots, out: &mut SourceOutput) -> Self {
        let gpus = topology(roots);
        let reader = Reader::new(roots, &gpus);
        let mut owners = Owners::default();
        owners.update(reader.unambiguous_pids());
        let (streams, notice) = subscribe(roots, &gpus);
        let described = gpus.iter().map(|gpu| Kind::Gpu(Box::new(gpu.clone())));
        let (kinds, now_ns) = (described.chain(notice.map(Kind::Notice)), clock::now_ns());
        (out.events).extend(kinds.map(|kind| Event::of_machine(now_ns, kind)));
        let budget = CpuBudget::default();
        let source = Self {
            gpus,
            streams,
            reader: Worker::start("driver", BudgetedReader { reader, budget }),
            reading: None,
            has_requested: false,
            owners,
            evictions: Evictions::default(),
            uses: HashMap::new(),
            caveats: HashMap::new(),
        };
        out.messages.push(source.users());
        source
    }

    pub(crate) fn gpus(&self) -> &[GpuInfo] {
        &self.gpus
    }

    fn users(&self) -> Message {
        let pids = self.owners.pids();
        Message::DriverUsers(pids.filter(|&pid| pid != std::process::id()).collect())
    }

    fn listed_queues(&self) -> Message {
        let counts = self.uses.iter().filter_map(|(&pid, uses)| {
            let count = uses.iter().map(|on_gpu| on_gpu.compute_queues);
            Some((pid, count.sum::<Option<u32>>()?))
        });
        Message::ListedQueues(counts.collect())
    }

    fn read_events(&mut self, events: &mut Vec<Event>) {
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
    }

    fn report(&mut self, reading: DriverReading, round: &Round, events: &mut Vec<Event>) {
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
            let is_worth_saying =
                !uses.is_empty() || earlier.get(&pid).is_some_and(|uses| !uses.is_empty());
            if is_worth_saying && round.targets.iter().any(|target| target.pid == pid) {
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

    /// Marks the figures as unknown, as old ones would pass for present ones.
    fn withdraw(&mut self, round: &Round, events: &mut Vec<Event>) {
        if self.set_caveat("driver", STUCK, round, events) {
            events.extend(self.gpus.iter().map(|gpu| {
                let unknown = GpuSample {
                    gpu: gpu.index,
                    ..GpuSample::default()
                };
                Event::of_machine(round.now_ns, Kind::GpuSample(Box::new(unknown)))
            }));
            for target in round.targets {
                let known = self.uses.get(&target.pid).into_iter().flatten();
                let uses = Vec::from_iter(known.map(|it| GpuUse {
                    gpu: it.gpu,
                    ..GpuUse::default()
                }));
                if !uses.is_empty() {
                    let unknown = Kind::GpuUse(GpuUses { uses });
                    events.push(Event::of_process(round.now_ns, target.pid, unknown));
                }
            }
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

fn subscribe(roots: &Roots, gpus: &[GpuInfo]) -> (Vec<smi::EventStream>, Option<Notice>) {
    if gpus.is_empty() {
        let text = format!(
            "The driver's figures are absent, as {}.",
            absence_of_gpus(roots)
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

struct BudgetedReader {
    reader: Reader,
    budget: CpuBudget,
}

impl Service for BudgetedReader {
    type Job = Vec<PidAndStart>;
    type Answer = Option<DriverReading>;

    fn serve(&mut self, watched: Vec<PidAndStart>) -> Option<DriverReading> {
        (self.budget)
            .run_charging_at_most(CPU_SHARE, MOST_CHARGED_NS, || self.reader.read(&watched))
    }
}
