//! How each process ended, and what failed first.

use std::sync::Arc;

use serde::Serialize;

use super::fault_story::{FaultStory, first_fault};
use super::subject::Subject;
use super::{replay, wording};
use crate::findings;
use crate::fleet::RecordedHost;
use crate::selection::ReportScope;
use crate::snapshot::{CollectiveVerdict, HangCause, InFlight, OutOfMemory, Process};
use hsatop_event::{Dispatch, DriverEventKind, Event, Exit, GpuIndex, Pid};

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub text: String,
    /// The next thing to try.
    pub next: Option<String>,
    /// The places of the host and of the process that the two above are about.
    #[serde(skip)]
    pub subject: Option<(usize, usize)>,
    pub collectives: Arc<[CollectiveVerdict]>,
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
    /// The refusal that it did not get over.
    pub out_of_memory: Option<OutOfMemory>,
    /// What the next three refer to: its own fault, else the first failure that it lived to see,
    /// else its own end.
    pub moment_ns: Option<u64>,
    pub in_flight: Option<Vec<InFlight>>,
    pub more_in_flight: u64,
    pub last_dispatches: Vec<Dispatch>,
}

impl Verdict {
    /// Also gives each process its evidence, and draws the findings again with that.
    pub(crate) fn of(
        hosts: &mut [RecordedHost],
        selection: &ReportScope,
        replay: impl Fn(usize, u64, &mut dyn FnMut(Event)),
    ) -> Self {
        let numbered = || hosts.iter().enumerate();
        let of_processes = numbered().flat_map(|(number, host)| {
            host.snapshot
                .processes
                .iter()
                .filter(|process| selection.has(process))
                .filter_map(move |process| Failure::of_process(number, host, process))
        });
        let of_gpus = numbered().flat_map(|(number, host)| Failure::of_gpus(number, host));
        let first_failure = of_processes
            .chain(of_gpus)
            .min_by_key(|failure| failure.wall_ns);

        let mut all_moments = Vec::new();
        for (number, host) in hosts.iter_mut().enumerate() {
            let first_ns = first_failure
                .as_ref()
                .map(|first| host.clock.boottime_ns(first.wall_ns));
            let moment = |process| moment_of(process, first_ns, host.snapshot.time_ns);
            let moments: Vec<_> = host.snapshot.processes.iter().map(moment).collect();
            replay::gather(host, &moments, |from_ns, each| {
                replay(number, from_ns, each)
            });
            findings::assess(&mut host.snapshot, findings::Period::Whole);
            all_moments.push(moments);
        }
        let names_hosts = hosts.len() > 1;
        let mut snapshots = Vec::from_iter(hosts.iter_mut().map(|host| &mut host.snapshot));
        findings::assess_together(&mut snapshots, names_hosts);

        let mut processes = Vec::new();
        for (number, (host, moments)) in hosts.iter().zip(all_moments).enumerate() {
            for (process, moment_ns) in host.snapshot.processes.iter().zip(moments) {
                if selection.has(process) {
                    processes.push(Ending::new(number, host, process, moment_ns));
                }
            }
        }
        let collectives = hosts[0].snapshot.verdict.collectives.clone();
        hosts
            .iter_mut()
            .for_each(|host| selection.narrow_to_processes_and_gpus(&mut host.snapshot));
        processes.sort_by_key(|ending| {
            ending
                .failure
                .as_ref()
                .map_or(i128::MAX, |failure| failure.wall_ns)
        });
        let subject = Subject::among(hosts, &processes);
        let hang = collectives.first();
        // A rank's end is explained by its own story, which the others' wait only follows.
        let explaining = hang.filter(|it| it.cause != HangCause::Ended || first_failure.is_none());
        let advice = explaining.map(|it| findings::advice::for_hang(it.cause).to_owned());
        let verdict = Self {
            text: wording::headline(
                hosts,
                hang,
                first_failure.as_ref(),
                &processes,
                subject.as_ref(),
            ),
            next: advice.or_else(|| subject.as_ref()?.next()),
            collectives,
            subject: subject.map(|it| it.places),
            first_failure,
            processes,
        };
        (hosts.iter_mut()).for_each(|host| selection.narrow_to_kernels(&mut host.snapshot));
        verdict
    }
}

impl Failure {
    fn at(recording: usize, host: &RecordedHost, time_ns: u64) -> Self {
        Self {
            recording,
            host: host.snapshot.host.hostname.clone(),
            pid: None,
            gpu: None,
            driver_event: None,
            time_ns,
            time: host.clock.timestamp(time_ns).map(|time| time.to_string()),
            wall_ns: host.clock.at(time_ns),
        }
    }

    fn of_process(recording: usize, host: &RecordedHost, process: &Process) -> Option<Self> {
        let fault = first_fault(process);
        let time_ns = fault
            .as_ref()
            .map(|fault| fault.0)
            .or(bad_end_ns(process))?;
        Some(Self {
            pid: Some(process.pid),
            gpu: fault.and_then(|fault| fault.1.gpu),
            ..Self::at(recording, host, time_ns)
        })
    }

    /// Resets. The driver also reports the faults of processes that were not being recorded.
    fn of_gpus(recording: usize, host: &RecordedHost) -> impl Iterator<Item = Self> {
        host.snapshot.gpus.iter().filter_map(move |gpu| {
            Some(Self {
                gpu: Some(gpu.info.index),
                driver_event: Some(DriverEventKind::Reset),
                ..Self::at(
                    recording,
                    host,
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
        host: &RecordedHost,
        process: &Process,
        moment_ns: Option<u64>,
    ) -> Self {
        let (fault, evidence) = (FaultStory::of(process), process.evidence.clone());
        let mut ending = Self {
            recording,
            host: host.snapshot.host.hostname.clone(),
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
            failure: Failure::of_process(recording, host, process),
            fault,
            out_of_memory: (process.out_of_memory.clone())
                .filter(|_| findings::is_cause_of_end(process)),
            moment_ns,
            in_flight: evidence.in_flight,
            more_in_flight: evidence.more_in_flight,
            last_dispatches: evidence.last_dispatches,
        };
        ending.text = wording::ending(host, &ending);
        if ending.fault.is_none() && ending.failure.is_some() {
            ending.text.extend(wording::left_running(process));
        }
        ending
    }
}
