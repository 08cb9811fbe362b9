//! What the amdgpu driver says. Any figure may be absent.

use serde::{Deserialize, Serialize};

use super::{GpuIndex, text};
use crate::description::{Described, Description, Gauges, LastingState, Lasts, Shown, StateRole};

/// What does not change about a GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuInfo {
    pub index: GpuIndex,
    /// Such as `gfx90a`.
    pub gfx: String,
    pub name: Option<String>,
    /// The topology's node number.
    pub node: u32,
    pub gpu_id: u32,
    pub pci_domain: u32,
    /// Bus, device and function.
    pub location_id: u32,
    /// The topology's properties, by their own names.
    pub properties: std::collections::BTreeMap<String, u64>,
}

impl Described for GpuInfo {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|it| {
            Some(LastingState::keyed(
                StateRole::Machine,
                [it.index.into(), 0],
            ))
        }),
        Shown::Nowhere,
    );
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuSample {
    pub gpu: GpuIndex,
    /// Runtime-suspended, so its sensors were left alone.
    pub suspended: bool,
    pub busy_percent: Option<u32>,
    pub vram_used_bytes: Option<u64>,
    pub vram_total_bytes: Option<u64>,
    /// Used, and in no process's account with the driver.
    pub vram_unowned_bytes: Option<u64>,
    /// The largest accounts, of processes in view or not.
    pub vram_holders: Vec<VramHolder>,
    pub gtt_used_bytes: Option<u64>,
    pub gtt_total_bytes: Option<u64>,
    pub shader_clock_mhz: Option<u32>,
    pub memory_clock_mhz: Option<u32>,
    pub power_watts: Option<f64>,
    pub power_cap_watts: Option<f64>,
    pub temperature_celsius: Option<f64>,
    pub throttled: Option<bool>,
    /// `None` also where the firmware does not say.
    pub throttle_cause: Option<ThrottleCause>,
    pub performance_level: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VramHolder {
    /// `None` where the driver numbers processes in another pid namespace.
    pub pid: Option<u32>,
    pub comm: Option<String>,
    pub bytes: u64,
}

impl GpuSample {
    fn gauges(&self) -> Gauges {
        let values = [
            ("busy (%)", self.busy_percent.map(f64::from)),
            ("VRAM (bytes)", self.vram_used_bytes.map(|it| it as f64)),
            ("clock (MHz)", self.shader_clock_mhz.map(f64::from)),
            ("power (W)", self.power_watts),
            ("temperature (°C)", self.temperature_celsius),
        ];
        let gauge = |(name, value)| (format!("GPU {} {name}", self.gpu), value);
        values.into_iter().map(gauge).collect()
    }
}

impl Described for GpuSample {
    const DESCRIPTION: Description<Self> =
        Description::<Self>::new(Lasts::No, Shown::Gauges(Self::gauges));
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThrottleCause {
    /// A limit on power or current: the usual state of a GPU under full load.
    Power,
    Thermal,
}

/// The driver's account of one process, on each GPU that it uses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuUses {
    pub uses: Vec<GpuUse>,
}

impl GpuUses {
    fn gauges(&self) -> Gauges {
        let gauges = |on: &GpuUse| {
            [("VRAM", on.vram_bytes), ("GTT", on.gtt_bytes)].map(|(name, bytes)| {
                let name = format!("GPU {} {name} (bytes)", on.gpu);
                (name, bytes.map(|bytes| bytes as f64))
            })
        };
        self.uses.iter().flat_map(gauges).collect()
    }
}

impl Described for GpuUses {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|_| Some(LastingState::single(StateRole::Live))),
        Shown::Gauges(Self::gauges),
    );
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuUse {
    pub gpu: GpuIndex,
    pub vram_bytes: Option<u64>,
    pub gtt_bytes: Option<u64>,
    /// Since the process began.
    pub evicted_ms: Option<u64>,
    pub cu_occupancy: Option<u32>,
    pub page_faults: Option<u64>,
    pub compute_queues: Option<u32>,
    pub sdma_queues: Option<u32>,
}

/// One line of the driver's event stream.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DriverEvent {
    pub gpu: GpuIndex,
    pub event: DriverEventKind,
    pub detail: String,
}

impl DriverEvent {
    fn state(&self) -> Option<LastingState> {
        use DriverEventKind::*;
        let role = match self.event {
            VmFault => StateRole::DriverFault,
            Reset => StateRole::Reset,
            ThermalThrottle | QueueEviction | QueueRestore | Other => return None,
        };
        Some(LastingState::keyed(role, [self.gpu.into(), 0]))
    }
}

impl Described for DriverEvent {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(Self::state),
        Shown::Incident(|it| text::in_words(it.event)),
    );
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum DriverEventKind {
    VmFault,
    ThermalThrottle,
    Reset,
    QueueEviction,
    QueueRestore,
    #[default]
    Other,
}
