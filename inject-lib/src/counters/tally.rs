//! What counters need to know of the dispatches behind one doorbell.

use tracer_common::counters::{Head, KERNEL};
use tracer_common::hsa::packet::{Packet, PacketKind};

use super::are_on;
use crate::process::Process;
use crate::queue::Queue;
use crate::timing::Batch;

/// It is on the stack of every launch, so it is kept small.
#[derive(Default)]
pub struct Tally {
    first_index: u64,
    max_waves: u64,
    min_waves: u64,
    first_kernel: u32,
    has_first: bool,
    is_mixed: bool,
    /// One of them has no barrier bit, so it may run beside the kernels ahead of it.
    pub is_unordered: bool,
}

impl Tally {
    #[inline(always)]
    pub fn add(&mut self, index: u64, packet: &Packet, kernel: u32) {
        if are_on() {
            self.count(index, packet, kernel);
        }
    }

    #[inline(never)]
    fn count(&mut self, index: u64, packet: &Packet, kernel: u32) {
        if !self.has_first {
            (self.has_first, self.first_index, self.first_kernel) = (true, index, kernel);
        }
        self.is_mixed |= kernel != self.first_kernel;
        self.is_unordered |= !packet.has_barrier_bit();
        let [min, max] = waves(packet);
        self.min_waves = self.min_waves.saturating_add(min);
        self.max_waves = self.max_waves.saturating_add(max);
    }
}

/// The fewest and the most waves that a dispatch can launch: a wave has 64 or 32 lanes.
fn waves(packet: &Packet) -> [u64; 2] {
    let grid = match packet.kind() {
        PacketKind::Dispatch => packet.grid(),
        PacketKind::ExtendedDispatch => packet.clustered_grid(),
        // The GPU has taken it and cleared its header, which told how to read its grid.
        _ => return [0, u64::MAX],
    };
    let (grid, workgroup) = (grid.map(u64::from), packet.workgroup().map(u64::from));
    let items = grid.into_iter().fold(1, u64::saturating_mul);
    let groups = [0, 1, 2].map(|axis| grid[axis].div_ceil(workgroup[axis].max(1)));
    let in_group = workgroup.into_iter().product::<u64>().div_ceil(32);
    let max = groups.into_iter().fold(in_group, u64::saturating_mul);
    [items.div_ceil(64), max]
}

/// How a reading of the batch begins; `None` if it has no kernel that is wanted.
pub fn head(process: &Process, queue: &Queue, batch: &Batch) -> Option<Head> {
    let tally = &batch.tally;
    let is_wanted = tally.is_mixed || !process.header.settings.ignores(tally.first_kernel);
    (tally.has_first && batch.reserved && is_wanted).then_some(Head {
        kind: KERNEL,
        queue: queue.id(),
        first_dispatch: tally.first_index,
        dispatches: batch.dispatches.into(),
        kernel: if tally.is_mixed {
            u64::MAX
        } else {
            tally.first_kernel.into()
        },
        min_waves: tally.min_waves,
        max_waves: tally.max_waves,
        ..Head::default()
    })
}
