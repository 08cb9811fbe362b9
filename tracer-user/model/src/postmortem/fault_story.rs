//! A process's first fault, with its kernel and the memory beside it. The live finding and a
//! report's verdict are both worded from this.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Serialize;

use crate::snapshot::{FlightState, InFlight, Neighbour, Process};
use hsatop_event::{DriverEventKind, Fault, FaultKind, FromSite};

#[derive(Debug, Serialize)]
pub struct FaultStory {
    pub time_ns: u64,
    #[serde(flatten)]
    pub fault: Fault,
    /// How `kernel` is known.
    pub kernel_basis: Option<Basis>,
    /// Of that kernel.
    #[serde(flatten)]
    pub from: FromSite,
    /// The same in words, such as `launched at train.py:88 in step`.
    #[serde(skip)]
    pub launch: Option<String>,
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

impl FaultStory {
    pub fn of(process: &Process) -> Option<Self> {
        let (time_ns, fault) = first_fault(process)?;
        let evidence = &process.evidence;
        let is_traced = process.coverage.allocations || !evidence.allocations.is_empty();
        let allocations =
            (is_traced && fault.address.is_some()).then(|| evidence.allocations.clone());
        let in_flight = evidence.in_flight.as_deref().unwrap_or_default();
        let mut story = Self::new(time_ns, fault, in_flight, allocations);
        story.launch = crate::lines::launched_at(process, story.from);
        for it in story.allocations.iter_mut().flatten() {
            [it.allocated_at, it.freed_at] = it
                .sites
                .map(|from| crate::lines::line_and_caller(process, from));
        }
        Some(story)
    }

    /// "in" or, for a guess, "probably in", to go before the kernel's name.
    pub fn in_or_probably_in(&self) -> &'static str {
        match self.kernel_basis {
            Some(Basis::BeganLast) => "probably in",
            Some(Basis::Reported | Basis::OnlyHead) | None => "in",
        }
    }

    /// Where the address lies, in terms of the allocation that tells most.
    pub fn place(&self) -> Option<String> {
        let nearest = self.allocations.as_ref()?.first()?;
        Some(nearest.place_of_fault(self.time_ns))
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
            it.state == FlightState::Unfinished && fault.queue.is_none_or(|queue| queue == it.queue)
        };
        let suspects: Vec<_> = heads.iter().filter(is_suspect).collect();

        let kernel_basis = match suspects[..] {
            _ if fault.kernel.is_some() => Some(Basis::Reported),
            // A reset strikes whatever happens to be running.
            _ if fault.fault == FaultKind::HardwareException => None,
            [] => None,
            [_] if heads.iter().all(|it| it.state != FlightState::Sampled)
                || fault.queue.is_some() =>
            {
                Some(Basis::OnlyHead)
            }
            // What was only seen from outside may have begun at any time.
            _ if heads.iter().any(|it| it.state == FlightState::Sampled) => None,
            _ => Some(Basis::BeganLast),
        };
        if let (Some(Basis::OnlyHead | Basis::BeganLast), Some(suspect)) =
            (kernel_basis, suspects.first())
        {
            (fault.kernel, fault.queue) = (Some(suspect.kernel.to_string()), Some(suspect.queue));
        }
        let culprit = heads.iter().find(|it| it.is_named_by(&fault));
        Self {
            time_ns,
            kernel_basis,
            from: culprit.map(|it| (&it.origin).into()).unwrap_or_default(),
            launch: None,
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

/// Gives the first of its `faults` the site of the kernel that is blamed for it.
pub fn note_site_of_fault(process: &mut Process) {
    let from = FaultStory::of(process).map(|story| story.from);
    if let Some((first, from)) = (process.faults.iter_mut().min_by_key(|it| it.time_ns)).zip(from) {
        first.from = from;
    }
}

/// When the first sign of a fault came, and what all sources say of that fault.
pub fn first_fault(process: &Process) -> Option<(u64, Fault)> {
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
