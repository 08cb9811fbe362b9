//! Calls of the HSA API.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{GpuIndex, Pid};

/// The calls of one function since its last report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallCounts {
    pub function: Arc<str>,
    pub count: u64,
    /// `count` was scaled up from a sample, or is known to miss calls.
    pub estimated: bool,
    /// How many calls had their latency measured.
    pub timed: u64,
    /// The latency of those `timed` calls, unscaled.
    pub timed_ns: u64,
    /// Entry `i` counts timed calls that took from 2^i to 2^(i+1) ns.
    pub histogram: Vec<u64>,
    /// Failing statuses, each with its count.
    pub failures: Vec<(u32, u64)>,
}

/// One call. It is also in a [`CallCounts`], so it adds to no total.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    #[serde(with = "super::thread_id")]
    pub tid: Pid,
    pub function: Arc<str>,
    pub start_ns: u64,
    /// `None` where the return was not probed.
    pub end_ns: Option<u64>,
    /// `None` for a function that returns no status.
    pub status: Option<u32>,
    /// What a function that returns no status returned.
    pub result: Option<u64>,
    /// Raw, in order; the catalogue has their names and kinds.
    pub arguments: Vec<u64>,
    /// Shared with the dispatches and copies that the call caused.
    pub correlation: Option<u64>,
}

/// All waits now in progress in a process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waits {
    pub waits: Vec<Wait>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wait {
    #[serde(with = "super::thread_id")]
    pub tid: Pid,
    pub function: Arc<str>,
    pub since_ns: u64,
    pub signal: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryChange {
    pub op: MemoryOp,
    pub space: MemorySpace,
    /// The handle, in [`MemorySpace::Handle`].
    pub address: u64,
    /// `None` on a release that gives no size.
    pub bytes: Option<u64>,
    /// A label for the pool or region.
    pub pool: Option<Arc<str>>,
    pub gpu: Option<GpuIndex>,
    #[serde(with = "super::thread_id")]
    pub tid: Pid,
    /// Symbolised, the runtime's caller first.
    pub stack: Arc<[String]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryOp {
    #[default]
    Acquire,
    Release,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum MemorySpace {
    /// From a pool or a region: memory and its address at once.
    #[default]
    Allocated,
    /// Physical memory of the virtual-memory calls.
    Handle,
    /// Addresses with no memory behind them.
    Reserved,
    /// A handle's memory, mapped at reserved addresses.
    Mapped,
}
