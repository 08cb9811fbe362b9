//! Allocations and releases.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FromSite, GpuIndex, Pid};
use crate::description::{Described, Description, LastingState, Lasts, Shown, StateRole};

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
    #[serde(flatten)]
    pub from: FromSite,
}

impl Described for MemoryChange {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|it| {
            let state = LastingState::keyed(StateRole::Allocation, [it.space as u64, it.address]);
            Some(state.holding(it.op == MemoryOp::Acquire))
        }),
        Shown::Nowhere,
    );
}

/// An allocation for which the runtime had no room.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RefusedAllocation {
    pub bytes: u64,
    pub pool: Option<Arc<str>>,
    pub gpu: Option<GpuIndex>,
    pub stack: Arc<[String]>,
    #[serde(flatten)]
    pub from: FromSite,
}

impl Described for RefusedAllocation {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::No,
        Shown::Incident(|_| "allocation refused".to_owned()),
    );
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
