//! Hardware counters, summed.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use hsatop_event::Extents;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct KernelCounterSummary {
    /// Each counter summed over the measured dispatches, and each metric derived from the sums.
    /// A metric is absent while an input is missing or its divisor is zero.
    pub counters: BTreeMap<String, f64>,
    /// `None` if no dispatch was measured.
    pub counter_details: Option<CounterDetails>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CounterDetails {
    /// How many dispatches the values cover.
    pub dispatches: u64,
    /// Of those, how many shared the GPU with other work, which is counted in.
    pub overlapped: u64,
    /// Of those, how many were measured together with the rest of their submit.
    pub per_submit: u64,
    /// Some values were scaled up from a share of the dispatches.
    pub estimated: bool,
    /// Why the values may be wrong, and the cure.
    pub suspect: Option<String>,
    /// One sentence on what limits the kernel.
    pub limit: Option<String>,
    /// Metrics first, then hardware counters.
    pub values: Vec<CounterValue>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CounterValue {
    pub name: String,
    pub value: Option<f64>,
    pub unit: String,
    pub estimated: bool,
    /// A hardware counter's sums in each copy of its block, ordered as in an event.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<Extents>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct DeviceCounterSummary {
    /// How long the GPU has been sampled.
    pub sampled_ns: u64,
    pub suspect: Option<String>,
    /// Over all of that time, as for a kernel.
    pub counters: BTreeMap<String, f64>,
    pub values: Vec<CounterValue>,
    /// Oldest first.
    #[serde(skip)]
    pub history: Vec<CounterHistoryPoint>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CounterHistoryPoint {
    pub time_ns: u64,
    pub duration_ns: u64,
    pub counters: Arc<BTreeMap<String, f64>>,
}
