//! What a process was doing at the moment of a failure.

use std::sync::Arc;

use serde::Serialize;

use hsatop_event::{Dispatch, Fault, GpuIndex, MemorySpace, Origin, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FlightState {
    /// It never ended.
    Unfinished,
    /// It had started, and ended later.
    Running,
    /// It started and ended later.
    Queued,
    /// It was in the queue when hsatop last looked from outside.
    Sampled,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct InFlight {
    pub state: FlightState,
    /// Nothing in flight was ahead of it in its queue.
    pub at_head: bool,
    pub kernel: Arc<str>,
    pub gpu: Option<GpuIndex>,
    pub queue: u64,
    pub index: u64,
    #[serde(flatten)]
    pub shape: Option<Shape>,
    pub submit_ns: Option<u64>,
    /// When it could start, its queue's previous kernel having ended; or when it was sampled.
    pub since_ns: u64,
    #[serde(flatten)]
    pub origin: Origin,
}

impl InFlight {
    /// Whether it is on the fault's GPU, or may be.
    pub fn is_near(&self, fault: &Fault) -> bool {
        fault
            .gpu
            .zip(self.gpu)
            .is_none_or(|(one, other)| one == other)
    }

    pub fn is_named_by(&self, fault: &Fault) -> bool {
        fault.kernel.as_deref() == Some(&*self.kernel)
            && fault.queue.is_none_or(|queue| queue == self.queue)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evidence {
    /// `None` if the process's queues were not seen.
    pub in_flight: Option<Vec<InFlight>>,
    /// In flight too, behind those listed.
    pub more_in_flight: u64,
    pub last_dispatches: Vec<Dispatch>,
    /// Those at and beside the address of its fault, the most telling first.
    pub allocations: Vec<Neighbour>,
    /// Some that were freed long before were forgotten, and may have been nearer.
    pub lacks_old_allocations: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    Inside,
    PastEnd,
    BeforeStart,
    /// The allocation is older than the recording, so its end is unknown.
    AfterStart,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Neighbour {
    /// Where the faulting address lies.
    pub relation: Relation,
    /// From the allocation's end if the fault is past that, else from its start.
    pub distance_bytes: u64,
    pub address: u64,
    pub bytes: Option<u64>,
    pub space: MemorySpace,
    pub pool: Option<Arc<str>>,
    pub gpu: Option<GpuIndex>,
    pub allocated_ns: Option<u64>,
    /// `None` if it was live at the fault.
    pub freed_ns: Option<u64>,
    pub allocated_by: Arc<[String]>,
    pub freed_by: Arc<[String]>,
    /// The user's lines that allocated and freed it, once a [`FaultStory`](crate::postmortem::FaultStory) has named them.
    pub allocated_at: Option<String>,
    pub freed_at: Option<String>,
    #[serde(skip)]
    pub sites: [hsatop_event::FromSite; 2],
}
