//! A process's memory: what was traced, beside what the driver says.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Listed;
use crate::tally::add;
use hsatop_event::{FromSite, GpuIndex, RefusedAllocation, VramHolder};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Memory {
    pub live_allocations: Option<u64>,
    pub peak_bytes: Option<u64>,
    /// Of the virtual-memory calls.
    pub reserved_bytes: Option<u64>,
    pub mapped_bytes: Option<u64>,
    /// VRAM and GTT, by the driver's account.
    pub driver_bytes: Option<u64>,
    /// What the driver counts beyond `live_bytes`: older than observation, the runtime's own,
    /// or not yet given back.
    pub untraced_bytes: Option<u64>,
    /// The trend over the last minute of `live_bytes`, or else of `driver_bytes`.
    pub growth_bytes_per_minute: Option<i64>,
    /// Live allocations of one pool, size and caller; the largest totals first.
    pub groups: Listed<AllocationGroup>,
    /// Those that are too small to be listed.
    pub more_groups: u64,
}

impl Memory {
    /// For each caller, one of its groups that have grown since `since_ns`, and the bytes of them all.
    pub fn by_caller(&self, since_ns: u64) -> impl Iterator<Item = (&AllocationGroup, u64)> {
        let mut callers = FxHashMap::default();
        for group in (self.groups.all().iter()).filter(|it| it.newest_ns >= since_ns) {
            let caller = callers.entry(group.from.site.ok_or(&group.stack));
            add(&mut caller.or_insert((group, 0)).1, group.total_bytes());
        }
        callers.into_values()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct AllocationGroup {
    pub pool: Option<Arc<str>>,
    pub gpu: Option<GpuIndex>,
    pub each_bytes: u64,
    pub count: u64,
    pub oldest_ns: u64,
    pub newest_ns: u64,
    pub stack: Arc<[String]>,
    #[serde(flatten)]
    pub from: FromSite,
}

impl AllocationGroup {
    pub fn total_bytes(&self) -> u64 {
        self.each_bytes.saturating_mul(self.count)
    }
}

/// An allocation that was refused, and who held its GPU's memory then.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct OutOfMemory {
    pub time_ns: u64,
    #[serde(flatten)]
    pub refused: RefusedAllocation,
    /// Refusals so far.
    pub count: u64,
    pub held_bytes: Option<u64>,
    pub vram_total_bytes: Option<u64>,
    pub others: Vec<VramHolder>,
    pub vram_unowned_bytes: Option<u64>,
    /// It has since been given as much, as after a framework has emptied its cache. If HIP alone
    /// refused, any allocation counts.
    pub recovered: bool,
}
