//! Hardware counters.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{GpuIndex, Kernel, counter_text};
use crate::description::{Described, Description, Gauges, Lasts, Shown};

/// Counters over one dispatch, or over all the dispatches of one doorbell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelCounters {
    pub gpu: Option<GpuIndex>,
    pub queue: u64,
    /// The first dispatch's index in its queue.
    pub index: u64,
    /// `None` for a submit of different kernels.
    #[serde(flatten)]
    pub kernel: Option<Arc<Kernel>>,
    pub dispatches: u32,
    pub scope: CounterScope,
    /// Other work was on the GPU, or may have been, and is counted in.
    pub overlapped: bool,
    #[serde(flatten)]
    pub reading: CounterReading,
}

impl KernelCounters {
    fn line(&self) -> String {
        let kernel = self.kernel.as_ref().map_or("", |kernel| &kernel.name);
        let values = counter_text::line(&self.reading);
        let overlap = if self.overlapped { " (overlapped)" } else { "" };
        format!(
            "queue={} index={} dispatches={} {values}{overlap} {kernel}",
            self.queue, self.index, self.dispatches
        )
    }
}

impl Described for KernelCounters {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::No,
        Shown::Gauges(|it| it.reading.gauges(&format!("queue {}", it.queue))),
    )
    .line(Self::line);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CounterScope {
    #[default]
    Dispatch,
    Submit,
}

/// Counters of a whole GPU, over the interval that ends at the event's time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceCounters {
    pub gpu: GpuIndex,
    pub duration_ns: u64,
    #[serde(flatten)]
    pub reading: CounterReading,
}

impl DeviceCounters {
    fn gauges(&self) -> Gauges {
        Gauges {
            of_machine: true,
            duration_ns: self.duration_ns,
            ..self.reading.gauges(&format!("GPU {}", self.gpu))
        }
    }
}

impl Described for DeviceCounters {
    const DESCRIPTION: Description<Self> =
        Description::<Self>::new(Lasts::No, Shown::Gauges(Self::gauges))
            .line(|it| format!("gpu={} {}", it.gpu, counter_text::line(&it.reading)));
}

/// One pass of a counter set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CounterReading {
    /// Each counter read, summed over its samples, and each metric that follows from them.
    pub counters: BTreeMap<Arc<str>, f64>,
    pub samples: BTreeMap<Arc<str>, Samples>,
    /// The set rotates if it has more passes than one.
    pub pass: u32,
    pub passes: u32,
    pub suspect: Option<Suspicion>,
    /// All that the set derives, so that a recording's sums can be derived from too.
    pub metrics: Arc<[Metric]>,
}

impl CounterReading {
    fn gauges(&self, prefix: &str) -> Gauges {
        let gauge = |(name, &value)| (format!("{prefix} {name}"), Some(value));
        self.counters.iter().map(gauge).collect()
    }
}

/// Why values may be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Suspicion {
    /// A kernel ran, and counters that every kernel advances stayed at zero.
    Zero,
    /// A 32-bit counter ran for long enough to overflow.
    Wrapped,
    /// Fewer waves were counted than the kernels launched.
    Short,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    pub name: Arc<str>,
    /// In terms of hardware counters and numbers only.
    pub formula: String,
    pub unit: String,
}

/// One counter's value in each copy of its hardware block.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub shape: Extents,
    /// Ordered by XCC, then SE, SA and WGP; the instance varies fastest.
    pub values: Vec<u64>,
}

/// How many values each coordinate of a sample takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extents {
    pub xcc: u16,
    pub se: u16,
    pub sa: u16,
    pub wgp: u16,
    pub instance: u16,
}

impl Extents {
    pub const NAMES: [&str; 5] = ["xcc", "se", "sa", "wgp", "instance"];
}

impl Default for Extents {
    fn default() -> Self {
        [1; 5].into()
    }
}

impl From<[u16; 5]> for Extents {
    fn from([xcc, se, sa, wgp, instance]: [u16; 5]) -> Self {
        Self {
            xcc,
            se,
            sa,
            wgp,
            instance,
        }
    }
}

impl From<Extents> for [u16; 5] {
    fn from(extents: Extents) -> Self {
        [
            extents.xcc,
            extents.se,
            extents.sa,
            extents.wgp,
            extents.instance,
        ]
    }
}
