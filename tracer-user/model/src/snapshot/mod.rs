//! What every view renders. The serde form is a `--json` frame and `report --json`.
//!
//! Counts run from the start of observation, and what is unknown is `None`. Text that came from
//! a target is raw here: pass it through [`hsatop_event::text::printable`] before it meets a terminal.

mod communication;
mod counters;
mod evidence;
mod finding;
mod hip;
mod inside;
mod listed;
mod memory;
mod process;
mod recent;
mod sites;
mod time;
mod work;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

pub use self::{
    communication::*, counters::*, evidence::*, finding::*, hip::*, inside::*, listed::*,
    memory::*, process::*, recent::*, sites::*, time::*, work::*,
};
use hsatop_event::{
    ClockOffset, Clocks, DriverEventKind, GpuInfo, GpuSample, Host, Notice, Tick, WallClock,
};

/// One host at one time.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Snapshot {
    pub time_ns: u64,
    /// When observation began.
    pub start_ns: u64,
    pub host: Host,
    pub clocks: Option<Clocks>,
    /// Of a host whose stream another machine received.
    pub clock_offset: Option<ClockOffset>,
    pub gpus: Vec<Gpu>,
    /// In the order in which they came into view, the ended ones too.
    pub processes: Vec<Process>,
    /// These two are about all the hosts in view.
    pub jobs: Arc<[Job]>,
    pub verdict: CollectiveVerdicts,
    /// Those about the machine or a GPU; a process has its own.
    pub findings: Vec<Finding>,
    pub notices: Vec<Notice>,
    /// Those that belong to no one process.
    pub losses: BTreeMap<String, u64>,
    #[serde(flatten)]
    pub own_cost: Tick,
}

impl Snapshot {
    pub fn wall_clock(&self) -> WallClock {
        WallClock::of(self.clocks.as_ref(), self.clock_offset.as_ref())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Gpu {
    #[serde(flatten)]
    pub info: GpuInfo,
    #[serde(flatten)]
    pub sample: GpuSample,
    pub events: BTreeMap<DriverEventKind, Occurrences>,
    /// Those for which the driver named no process in view.
    #[serde(skip)]
    pub unascribed_faults: Option<Occurrences>,
    pub counters: DeviceCounterSummary,
    /// The latest, oldest first.
    pub counter_streams: Vec<StreamSummary>,
    /// One an interval, oldest first.
    #[serde(skip)]
    pub history: Vec<GpuHistoryPoint>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GpuHistoryPoint {
    pub time_ns: u64,
    pub busy_percent: Option<u32>,
    pub vram_used_bytes: Option<u64>,
    pub power_watts: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Occurrences {
    pub count: u64,
    pub first_ns: u64,
    pub last_ns: u64,
}

/// A distribution of times. Percentiles are within 4%; the rest is exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Spread {
    pub min_ns: u64,
    pub mean_ns: u64,
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
}
