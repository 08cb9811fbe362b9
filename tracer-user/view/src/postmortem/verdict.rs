//! How each process ended, and what failed first.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Serialize;

use super::allocations::Neighbour;
use super::evidence::{self, Evidence, InFlight, State};
use super::{Folded, wording};
use hsatop_event::{Dispatch, DriverEventKind, Exit, Fault, FaultKind, GpuIndex, Pid};
use hsatop_model::snapshot::{FindingKind, Process};

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub text: String,
    pub first_failure: Option<Failure>,
    /// Those that failed first, in the order in which they did.
    pub processes: Vec<Ending>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    /// The file's place among those given.
    pub recording: usize,
    pub host: String,
    /// `None` if the driver reported on a GPU before any process showed a sign.
    pub pid: Option<Pid>,
    pub gpu: Option<GpuIndex>,
    pub driver_event: Option<DriverEventKind>,
    /// On the clock of its own recording.
    pub time_ns: u64,
    /// As RFC 3339.
    pub time: Option<String>,
    #[serde(skip)]
    pub wall_ns: i128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Faulted,
    Killed,
    Failed,
    Succeeded,
    /// Gone, with a status that could not be had.
    Ended,
    Running,
}

#[derive(Debug, Serialize)]
pub struct Ending {
    pub recording: usize,
    pub host: String,
    pub pid: Pid,
    pub comm: String,
    pub rank: Option<u32>,
    pub outcome: Outcome,
    pub text: String,
    pub exit: Option<Exit>,
    pub ended_ns: Option<u64>,
    pub failure: Option<Failure>,
    pub fault: Option<FaultStory>,
    /// What the next three refer to: its own fault, else the first failure that it lived to see,
    /// else its own end.
    pub moment_ns: Option<u64>,
    pub in_flight: Option<Vec<InFlight>>,
    pub more_in_flight: u64,
    pub last_dispatches: Vec<Dispatch>,
}

#[derive(Debug, Serialize)]
pub struct FaultStory {
    pub time_ns: u64,
    #[serde(flatten)]
    pub fault: Fault,
    /// How `kernel` is known.
    pub kernel_basis: Option<Basis>,
    /// The other kernels that may have been running on that GPU.
    pub candidates: Vec<Arc<str>>,
    /// `None` if allocations were not traced, or the address is unknown.
    pub allocations: Option<Vec<Neighbour>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// It came with the fault.
    Reported,
    /// No other unfinished kernel was at the head of a queue on that GPU.
    OnlyHead,
    /// Of several such kernels, it began last. This is a guess.
    BeganLast,
}

impl Verdict {
    pub fn of(files: &[Folded]) -> Self {
        let numbered = || files.iter().enumerate();
        let of_processes = numbered().flat_map(|(number, file)| {
            file.snapshot
                .processes
                .iter()
                .filter_map(move |process| Failure::of_process(number, file, process))
        });
        let of_gpus = numbered().flat_map(|(number, file)| Failure::of_gpus(number, file));
        let first_failure = of_processes
            .chain(of_gpus)
            .min_by_key(|failure| failure.wall_ns);

        let mut processes = Vec::new();
        for (number, file) in numbered() {
            let first_ns = first_failure
                .as_ref()
                .map(|first| file.clock.boottime_ns(first.wall_ns));
            let moment = |process| moment_of(process, first_ns, file.snapshot.time_ns);
            let moments: Vec<_> = file.snapshot.processes.iter().map(moment).collect();
            let gathered = moments.iter().zip(evidence::gather(file, &moments));
            for (process, (&moment_ns, evidence)) in file.snapshot.processes.iter().zip(gathered) {
                processes.push(Ending::new(number, file, process, moment_ns, evidence));
            }
        }
        processes.sort_by_key(|ending| {
            ending
                .failure
                .as_ref()
                .map_or(i128::MAX, |failure| failure.wall_ns)
        });
        Self {
            text: wording::headline(files, first_failure.as_ref(), &processes),
            first_failure,
            processes,
        }
    }

    /// Puts what the second pass learnt of each fault into the finding, which a live view words
    /// from the fault's event alone.
    pub fn complete_findings(&self, files: &mut [Folded]) {
        for ending in &self.processes {
            let Some(story) = &ending.fault else { continue };
            let file = &mut files[ending.recording];
            let text = format!("The process {}.", wording::fault(file, story));
            let is_it = |it: &&mut Process| (it.pid, it.ended_ns) == (ending.pid, ending.ended_ns);
            let processes = file.snapshot.processes.iter_mut().filter(is_it);
            let mut findings = processes.flat_map(|process| &mut process.findings);
            if let Some(finding) = findings.find(|finding| finding.kind == FindingKind::Fault)
                && story.adds_to_its_event()
            {
                finding.text = text;
            }
        }
    }
}

impl Failure {
    fn at(recording: usize, file: &Folded, time_ns: u64) -> Self {
        Self {
            recording,
            host: file.snapshot.host.hostname.clone(),
            pid: None,
            gpu: None,
            driver_event: None,
            time_ns,
            time: file.clock.timestamp(time_ns).map(|time| time.to_string()),
            wall_ns: file.clock.at(time_ns),
        }
    }

    fn of_process(recording: usize, file: &Folded, process: &Process) -> Option<Self> {
        let fault = first_fault(process);
        let time_ns = fault
            .as_ref()
            .map(|fault| fault.0)
            .or(bad_end_ns(process))?;
        Some(Self {
            pid: Some(process.pid),
            gpu: fault.and_then(|fault| fault.1.gpu),
            ..Self::at(recording, file, time_ns)
        })
    }

    /// Resets. The driver also reports the faults of processes that were not being recorded.
    fn of_gpus(recording: usize, file: &Folded) -> impl Iterator<Item = Self> {
        file.snapshot.gpus.iter().filter_map(move |gpu| {
            Some(Self {
                gpu: Some(gpu.info.index),
                driver_event: Some(DriverEventKind::Reset),
                ..Self::at(
                    recording,
                    file,
                    gpu.events.get(&DriverEventKind::Reset)?.first_ns,
                )
            })
        })
    }
}

fn bad_end_ns(process: &Process) -> Option<u64> {
    process
        .exit
        .filter(|&exit| exit != Exit::Code(0))
        .and(process.ended_ns)
}

/// When the first sign of a fault came, and what all sources say of that fault.
fn first_fault(process: &Process) -> Option<(u64, Fault)> {
    let of_driver = process
        .driver_events
        .get(&DriverEventKind::VmFault)
        .map(|seen| seen.first_ns);
    let Some(first) = process.faults.iter().min_by_key(|timed| timed.time_ns) else {
        let gpu = process
            .gpus
            .first()
            .copied()
            .filter(|_| process.gpus.len() == 1);
        return Some((
            of_driver?,
            Fault {
                gpu,
                ..Fault::default()
            },
        ));
    };
    let mut fault = first.fault.clone();
    for timed in &process.faults {
        let other = timed.fault.clone();
        if fault
            .gpu
            .zip(other.gpu)
            .is_some_and(|(one, other)| one != other)
        {
            continue;
        }
        // A bad access can raise both an error on its queue and a memory fault.
        if fault.address.is_none() && other.address.is_some() {
            (fault.fault, fault.address) = (FaultKind::Memory, other.address);
            fault.reason = other.reason.clone().or(fault.reason);
        }
        fault.gpu = fault.gpu.or(other.gpu);
        fault.reason = fault.reason.or(other.reason);
        if fault.kernel.is_none() {
            (fault.kernel, fault.queue) = (other.kernel, other.queue.or(fault.queue));
        }
    }
    // The driver's event has no time of its own, so the runtime's is the truer one.
    Some((first.time_ns, fault))
}

fn moment_of(process: &Process, first_failure_ns: Option<u64>, last_ns: u64) -> Option<u64> {
    let life = process.first_seen_ns..=process.ended_ns.unwrap_or(last_ns);
    let witnessed_ns = first_failure_ns.filter(|time_ns| life.contains(time_ns));
    first_fault(process)
        .map(|fault| fault.0)
        .or(witnessed_ns)
        .or(bad_end_ns(process))
}

impl Ending {
    fn new(
        recording: usize,
        file: &Folded,
        process: &Process,
        moment_ns: Option<u64>,
        evidence: Evidence,
    ) -> Self {
        let in_flight = evidence.in_flight.as_deref().unwrap_or_default();
        let fault = first_fault(process).map(|(time_ns, fault)| {
            let is_traced = process.coverage.allocations || !evidence.allocations.is_empty();
            let allocations =
                (is_traced && fault.address.is_some()).then_some(evidence.allocations);
            FaultStory::new(time_ns, fault, in_flight, allocations)
        });
        let mut ending = Self {
            recording,
            host: file.snapshot.host.hostname.clone(),
            pid: process.pid,
            comm: process.identity.comm.clone(),
            rank: process.identity.rank,
            outcome: match (process.exit, process.ended_ns) {
                _ if fault.is_some() => Outcome::Faulted,
                (Some(Exit::Signal(_)), _) => Outcome::Killed,
                (Some(Exit::Code(0)), _) => Outcome::Succeeded,
                (Some(Exit::Code(_)), _) => Outcome::Failed,
                (None, Some(_)) => Outcome::Ended,
                (None, None) => Outcome::Running,
            },
            text: String::new(),
            exit: process.exit,
            ended_ns: process.ended_ns,
            failure: Failure::of_process(recording, file, process),
            fault,
            moment_ns,
            in_flight: evidence.in_flight,
            more_in_flight: evidence.more_in_flight,
            last_dispatches: evidence.last_dispatches,
        };
        ending.text = wording::ending(file, &ending);
        ending
    }
}

impl FaultStory {
    fn adds_to_its_event(&self) -> bool {
        matches!(self.kernel_basis, Some(Basis::OnlyHead | Basis::BeganLast))
            || self
                .allocations
                .as_ref()
                .is_some_and(|near| !near.is_empty())
    }

    fn new(
        time_ns: u64,
        mut fault: Fault,
        in_flight: &[InFlight],
        allocations: Option<Vec<Neighbour>>,
    ) -> Self {
        let mut heads: Vec<_> = in_flight
            .iter()
            .filter(|it| it.at_head && it.is_near(&fault))
            .collect();
        heads.sort_by_key(|it| Reverse(it.since_ns));
        let is_suspect = |it: &&&InFlight| {
            it.state == State::Unfinished && fault.queue.is_none_or(|queue| queue == it.queue)
        };
        let suspects: Vec<_> = heads.iter().filter(is_suspect).collect();

        let kernel_basis = match suspects[..] {
            _ if fault.kernel.is_some() => Some(Basis::Reported),
            // A reset strikes whatever happens to be running.
            _ if fault.fault == FaultKind::HardwareException => None,
            [] => None,
            [_] if heads.iter().all(|it| it.state != State::Sampled) || fault.queue.is_some() => {
                Some(Basis::OnlyHead)
            }
            // What was only seen from outside may have begun at any time.
            _ if heads.iter().any(|it| it.state == State::Sampled) => None,
            _ => Some(Basis::BeganLast),
        };
        if let (Some(Basis::OnlyHead | Basis::BeganLast), Some(suspect)) =
            (kernel_basis, suspects.first())
        {
            (fault.kernel, fault.queue) = (Some(suspect.kernel.to_string()), Some(suspect.queue));
        }
        Self {
            time_ns,
            kernel_basis,
            candidates: heads
                .iter()
                .filter(|it| !it.is_named_by(&fault))
                .map(|it| it.kernel.clone())
                .collect(),
            fault,
            allocations,
        }
    }
}
