//! The allocations at and beside a faulting address.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tracer_common::PAGE_BYTES;

use crate::snapshot::{Neighbour, Relation};
use hsatop_event::{MemoryChange, MemoryOp, MemorySpace, text};

/// Anything further from the fault says nothing about it.
pub const NEARBY_BYTES: u64 = 64 << 20;
const MAX_FREED: usize = 1024;

impl Neighbour {
    /// Where the fault lies, in terms of an allocation.
    pub fn place_of_fault(&self, fault_ns: u64) -> String {
        let distance = text::bytes(self.distance_bytes);
        let relation = match self.relation {
            Relation::Inside => format!("{distance} into"),
            Relation::PastEnd if self.distance_bytes == 0 => "just past the end of".to_owned(),
            Relation::PastEnd => format!("{distance} past the end of"),
            Relation::BeforeStart => format!("{distance} before"),
            Relation::AfterStart => format!("{distance} after the start of"),
        };
        let noun = match self.space {
            MemorySpace::Reserved => "address reservation",
            MemorySpace::Mapped => "mapping",
            MemorySpace::Allocated | MemorySpace::Handle => "allocation",
        };
        let size = self.bytes.map_or("unknown size".to_owned(), text::bytes);
        let address = self.address;
        match self
            .freed_ns
            .map(|freed_ns| text::duration(fault_ns.saturating_sub(freed_ns)))
        {
            Some(ago) => {
                format!(
                    "{relation} the {noun} of {size} at {address:#x} that was freed {ago} earlier"
                )
            }
            None => format!("{relation} the live {noun} of {size} at {address:#x}"),
        }
    }

    fn new(change: &MemoryChange, fault: u64) -> Option<Self> {
        let (relation, distance_bytes) = match (fault.checked_sub(change.address), change.bytes) {
            // The GPU reports the page of a fault, not its byte.
            (None, _) if change.address / PAGE_BYTES == fault / PAGE_BYTES => (Relation::Inside, 0),
            (None, _) => (Relation::BeforeStart, change.address - fault),
            (Some(offset), Some(bytes)) if offset < bytes => (Relation::Inside, offset),
            (Some(offset), Some(bytes)) => (Relation::PastEnd, offset - bytes),
            (Some(offset), None) => (Relation::AfterStart, offset),
        };
        let is_near = relation == Relation::Inside || distance_bytes <= NEARBY_BYTES;
        (is_near && change.space != MemorySpace::Handle).then(|| Self {
            relation,
            distance_bytes,
            address: change.address,
            bytes: change.bytes,
            space: change.space,
            pool: change.pool.clone(),
            gpu: change.gpu,
            allocated_ns: None,
            freed_ns: None,
            allocated_by: Arc::default(),
            freed_by: Arc::default(),
            allocated_at: None,
            freed_at: None,
            sites: Default::default(),
        })
    }

    /// Sorts the most telling first.
    fn rank(&self) -> impl Ord + use<> {
        let is_outside = self.relation != Relation::Inside;
        let distance = if is_outside { self.distance_bytes } else { 0 };
        let is_bare = self.space == MemorySpace::Reserved;
        (
            distance,
            is_bare,
            is_outside,
            self.freed_ns.map(std::cmp::Reverse),
        )
    }
}

#[derive(Clone, Debug)]
pub struct Neighbourhood {
    fault: u64,
    live: BTreeMap<(MemorySpace, u64), Neighbour>,
    freed: VecDeque<Neighbour>,
}

impl Neighbourhood {
    pub fn of(fault: u64) -> Self {
        Self {
            fault,
            live: BTreeMap::new(),
            freed: VecDeque::new(),
        }
    }

    pub fn observe(&mut self, time_ns: u64, change: &MemoryChange) {
        let key = (change.space, change.address);
        match change.op {
            MemoryOp::Acquire => {
                if let Some(mut new) = Neighbour::new(change, self.fault) {
                    (new.allocated_ns, new.allocated_by) = (Some(time_ns), change.stack.clone());
                    new.sites[0] = change.from;
                    self.live.insert(key, new);
                }
            }
            MemoryOp::Release => {
                if let Some(mut old) = self
                    .live
                    .remove(&key)
                    .or_else(|| Neighbour::new(change, self.fault))
                {
                    (old.freed_ns, old.freed_by) = (Some(time_ns), change.stack.clone());
                    old.sites[1] = change.from;
                    self.freed.push_back(old);
                }
                if self.freed.len() > MAX_FREED {
                    self.freed.make_contiguous().sort_by_key(Neighbour::rank);
                    self.freed.truncate(MAX_FREED / 2);
                }
            }
        }
    }

    /// The most telling first: the nearest live one on each side, and the nearest freed one.
    pub fn nearest(&self) -> Vec<Neighbour> {
        let live = |relation| {
            let on_side = self.live.values().filter(|it| it.relation == relation);
            on_side.min_by_key(|it| it.rank()).cloned()
        };
        let mut nearest: Vec<_> = [Relation::Inside, Relation::PastEnd, Relation::BeforeStart]
            .into_iter()
            .filter_map(live)
            .chain(self.freed.iter().min_by_key(|it| it.rank()).cloned())
            .collect();
        nearest.sort_by_key(Neighbour::rank);
        // In a long run, most addresses have belonged to some block that was freed.
        let freed_ns = nearest.first().and_then(|it| it.freed_ns);
        let is_overrun = |it: &Neighbour| {
            let is_adjacent = it.relation == Relation::PastEnd && it.distance_bytes < PAGE_BYTES;
            is_adjacent && it.freed_ns.is_none() && freed_ns.is_some() && it.allocated_ns > freed_ns
        };
        nearest.sort_by_key(|it| !is_overrun(it));
        nearest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_off_a_block_is_no_use_of_an_older_one_that_was_there() {
        const BASE: u64 = 1 << 40;
        let place_of = |offset_mib: u64| {
            let mut near = Neighbourhood::of(BASE + (offset_mib << 20));
            let changes = [
                (MemoryOp::Acquire, 64),
                (MemoryOp::Release, 64),
                (MemoryOp::Acquire, 2),
            ];
            for (time_ns, (op, mib)) in (0..).zip(changes) {
                let change = MemoryChange {
                    op,
                    address: BASE,
                    bytes: Some(mib << 20),
                    ..MemoryChange::default()
                };
                near.observe(time_ns, &change);
            }
            near.nearest()[0].place_of_fault(9)
        };
        assert!(place_of(2).starts_with("just past the end of the live allocation of 2.0 MiB"));
        assert!(place_of(40).starts_with("40.0 MiB into the allocation of 64.0 MiB"));
    }
}
