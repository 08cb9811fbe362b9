//! A process's live allocations.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::tally::{MAX_GPUS_USED, add};
use crate::snapshot::{AllocationGroup, HistoryPoint, Listed, Memory, OutOfMemory};
use hsatop_event::{
    FromSite, GpuIndex, GpuSample, MemoryChange, MemoryOp, MemorySpace, Pid, RefusedAllocation,
    SECOND_NS, VramHolder,
};

const MAX_ALLOCATIONS: usize = 1 << 20;
/// Of distinct addresses and sizes, the latest of which are kept to explain a use after free.
const MAX_FREED: usize = 4096;
const MAX_GROUPS_SHOWN: usize = 100;
const TREND_NS: u64 = 60 * SECOND_NS;

#[derive(Clone, Debug, Default)]
pub struct LiveAllocations {
    /// Whether allocations are, or ever were, traced.
    pub traced: bool,
    live: FxHashMap<(MemorySpace, u64), Allocation>,
    /// By space, address and size.
    freed: FxHashMap<(MemorySpace, u64, Option<u64>), Freed>,
    /// [`Self::changes`] lacks some.
    pub has_forgotten_some: bool,
    live_bytes: u64,
    live_bytes_by_gpu: FxHashMap<Option<GpuIndex>, u64>,
    pub out_of_memory: Option<OutOfMemory>,
    peak_bytes: u64,
    lowest_bytes_this_interval: u64,
    releases: u64,
    untraced_releases: u64,
    reserved_bytes: u64,
    mapped_bytes: u64,
}

#[derive(Clone, Debug)]
struct Allocation {
    time_ns: u64,
    bytes: Option<u64>,
    pool: Option<Arc<str>>,
    gpu: Option<GpuIndex>,
    stack: Arc<[String]>,
    from: FromSite,
    /// A hash of the five fields above.
    group: u64,
}

impl Allocation {
    fn acquisition(&self, (space, address): (MemorySpace, u64)) -> (u64, MemoryChange) {
        let change = MemoryChange {
            op: MemoryOp::Acquire,
            space,
            address,
            bytes: self.bytes,
            pool: self.pool.clone(),
            gpu: self.gpu,
            tid: 0,
            stack: self.stack.clone(),
            from: self.from,
        };
        (self.time_ns, change)
    }
}

#[derive(Clone, Debug)]
struct Freed {
    /// `None` if it is older than observation.
    allocation: Option<Allocation>,
    time_ns: u64,
    release: MemoryChange,
}

/// Whether a space holds memory, rather than addresses.
fn holds_memory(space: MemorySpace) -> bool {
    matches!(space, MemorySpace::Allocated | MemorySpace::Handle)
}

impl LiveAllocations {
    /// False if there was no room to follow it.
    pub fn fold(&mut self, time_ns: u64, change: MemoryChange) -> bool {
        self.traced = true;
        let key = (change.space, change.address);
        // An address that is acquired again was released, even if that was missed.
        let earlier = self.live.remove(&key);
        let total = self.total_of(change.space);
        *total = total.saturating_sub(earlier.as_ref().and_then(|it| it.bytes).unwrap_or(0));
        if let Some(earlier) = earlier.as_ref().filter(|_| holds_memory(change.space)) {
            let total = self.live_bytes_by_gpu.entry(earlier.gpu).or_default();
            *total = total.saturating_sub(earlier.bytes.unwrap_or(0));
        }
        self.lowest_bytes_this_interval = self.lowest_bytes_this_interval.min(self.live_bytes);
        if change.op == MemoryOp::Release {
            self.releases += 1;
            self.untraced_releases += u64::from(earlier.is_none());
            self.remember(Freed {
                allocation: earlier,
                time_ns,
                release: change,
            });
            return true;
        }
        if self.live.len() >= MAX_ALLOCATIONS {
            self.has_forgotten_some = true;
            return false;
        }
        let bytes = change.bytes.unwrap_or(0);
        add(self.total_of(change.space), bytes);
        if holds_memory(change.space) && self.live_bytes_by_gpu.len() <= MAX_GPUS_USED {
            add(self.live_bytes_by_gpu.entry(change.gpu).or_default(), bytes);
            if let Some(OutOfMemory {
                refused, recovered, ..
            }) = &mut self.out_of_memory
            {
                *recovered |= change.gpu == refused.gpu && bytes >= refused.bytes;
            }
        }
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
        // One line can reach the runtime by several ways.
        let caller = change.from.site.ok_or(&change.stack);
        let allocation = Allocation {
            time_ns,
            bytes: change.bytes,
            group: FxBuildHasher.hash_one((bytes, &change.pool, change.gpu, caller)),
            pool: change.pool,
            gpu: change.gpu,
            stack: change.stack,
            from: change.from,
        };
        self.live.insert(key, allocation);
        true
    }

    /// `sample` is the latest of its GPU, and `driver_bytes` the driver's account of the process there.
    pub fn refuse(
        &mut self,
        (time_ns, pid): (u64, Pid),
        refused: RefusedAllocation,
        sample: Option<&GpuSample>,
        driver_bytes: Option<u64>,
    ) {
        let holders = sample.iter().flat_map(|sample| &sample.vram_holders);
        // The driver's account is read less often, and the trace may have begun late.
        let traced_bytes = self.live_bytes_by_gpu.get(&refused.gpu).copied();
        let is_own = |it: &&VramHolder| {
            it.pid
                .map_or(Some(it.bytes) == driver_bytes, |holder| holder == pid)
        };
        self.out_of_memory = Some(OutOfMemory {
            time_ns,
            refused,
            count: self.out_of_memory.as_ref().map_or(0, |it| it.count) + 1,
            held_bytes: traced_bytes.max(driver_bytes),
            vram_total_bytes: sample.and_then(|sample| sample.vram_total_bytes),
            others: holders.filter(|it| !is_own(it)).cloned().collect(),
            vram_unowned_bytes: sample.and_then(|sample| sample.vram_unowned_bytes),
            recovered: false,
        });
    }

    fn remember(&mut self, freed: Freed) {
        let release = &freed.release;
        let bytes = (freed.allocation.as_ref()).map_or(release.bytes, |it| it.bytes);
        self.freed
            .insert((release.space, release.address, bytes), freed);
        if self.freed.len() > MAX_FREED {
            let mut times: Vec<_> = self.freed.values().map(|it| it.time_ns).collect();
            let middle_ns = *times.select_nth_unstable(MAX_FREED / 2).1;
            self.freed.retain(|_, it| it.time_ns > middle_ns);
            self.has_forgotten_some = true;
        }
    }

    /// The acquisitions and releases that are still known; those of one address are in order.
    pub fn changes(&self) -> impl Iterator<Item = (u64, MemoryChange)> {
        let mut freed: Vec<_> = self.freed.values().collect();
        freed.sort_by_key(|it| it.time_ns);
        let freed = freed.into_iter().flat_map(|it| {
            let key = (it.release.space, it.release.address);
            let acquisition = it.allocation.as_ref().map(|it| it.acquisition(key));
            acquisition
                .into_iter()
                .chain([(it.time_ns, it.release.clone())])
        });
        freed.chain(self.live.iter().map(|(&key, it)| it.acquisition(key)))
    }

    fn total_of(&mut self, space: MemorySpace) -> &mut u64 {
        match space {
            MemorySpace::Allocated | MemorySpace::Handle => &mut self.live_bytes,
            MemorySpace::Reserved => &mut self.reserved_bytes,
            MemorySpace::Mapped => &mut self.mapped_bytes,
        }
    }

    pub fn live_bytes(&self) -> Option<u64> {
        self.traced.then_some(self.live_bytes)
    }

    /// A moment with only the traced memory filled in.
    pub fn end_interval(&mut self) -> HistoryPoint {
        let lowest = std::mem::replace(&mut self.lowest_bytes_this_interval, self.live_bytes);
        HistoryPoint {
            live_bytes: self.live_bytes(),
            lowest_live_bytes: self.traced.then_some(lowest),
            live_allocations: self.live.len() as u64,
            releases: self.releases,
            untraced_releases: self.untraced_releases,
            ..HistoryPoint::default()
        }
    }

    pub fn summary(&self, driver_bytes: Option<u64>, history: &VecDeque<HistoryPoint>) -> Memory {
        let groups = self.groups();
        let live_allocations = groups.iter().map(|group| group.count).sum();
        let traced = |value| self.traced.then_some(value);
        Memory {
            live_allocations: traced(live_allocations),
            peak_bytes: traced(self.peak_bytes),
            reserved_bytes: traced(self.reserved_bytes),
            mapped_bytes: traced(self.mapped_bytes),
            driver_bytes,
            untraced_bytes: driver_bytes
                .and_then(|all| traced(all.saturating_sub(self.live_bytes))),
            growth_bytes_per_minute: trend(history, |moment| moment.live_bytes)
                .or_else(|| trend(history, |moment| moment.driver_bytes)),
            more_groups: groups.len().saturating_sub(MAX_GROUPS_SHOWN) as u64,
            groups: Listed::first_of(groups, MAX_GROUPS_SHOWN),
        }
    }

    fn groups(&self) -> Vec<AllocationGroup> {
        let mut groups = FxHashMap::default();
        let with_memory = self
            .live
            .iter()
            .filter(|((space, _), _)| holds_memory(*space));
        for (_, allocation) in with_memory {
            let group = groups.entry(allocation.group);
            let group = group.or_insert_with(|| AllocationGroup {
                pool: allocation.pool.clone(),
                gpu: allocation.gpu,
                each_bytes: allocation.bytes.unwrap_or(0),
                count: 0,
                oldest_ns: u64::MAX,
                newest_ns: 0,
                stack: Arc::clone(&allocation.stack),
                from: allocation.from,
            });
            group.count += 1;
            group.oldest_ns = group.oldest_ns.min(allocation.time_ns);
            group.newest_ns = group.newest_ns.max(allocation.time_ns);
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|g| (Reverse(g.each_bytes.saturating_mul(g.count)), g.oldest_ns));
        groups
    }
}

/// The least-squares slope over the last minute, in bytes a minute.
fn trend(
    history: &VecDeque<HistoryPoint>,
    bytes: impl Fn(&HistoryPoint) -> Option<u64>,
) -> Option<i64> {
    let latest_ns = history.back()?.time_ns;
    let points: Vec<(f64, f64)> = history
        .iter()
        .filter_map(|moment| Some((latest_ns.checked_sub(moment.time_ns)?, bytes(moment)?)))
        .filter(|&(age_ns, _)| age_ns <= TREND_NS)
        .map(|(age_ns, bytes)| (-(age_ns as f64) / TREND_NS as f64, bytes as f64))
        .collect();
    let mean =
        |of: &dyn Fn(&(f64, f64)) -> f64| points.iter().map(of).sum::<f64>() / points.len() as f64;
    let (mean_x, mean_y) = (mean(&|p| p.0), mean(&|p| p.1));
    let slope = mean(&|p| (p.0 - mean_x) * (p.1 - mean_y)) / mean(&|p| (p.0 - mean_x).powi(2));
    slope.is_finite().then_some(slope.round() as i64)
}
