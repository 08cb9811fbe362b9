//! What counters need to know of the dispatches behind one doorbell.

use tracer_common::hsa::packet::{Packet, PacketKind};

/// It is on the stack of every launch, so it is kept small.
#[derive(Default)]
pub struct DispatchSummary {
    pub first_index: u64,
    pub max_waves: u64,
    pub min_waves: u64,
    pub first_kernel: u32,
    pub has_first: bool,
    /// They are of different kernels.
    pub is_mixed: bool,
    /// One of them has no barrier bit, so it may run beside the kernels ahead of it.
    pub is_unordered: bool,
}

impl DispatchSummary {
    #[inline(never)]
    pub(super) fn add(&mut self, index: u64, packet: &Packet, kernel: u32) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_waves_of_a_batch_lie_between_those_of_64_and_of_32_lanes() {
        // 100 work-items in workgroups of 64.
        let packet = Packet([
            2 | 64 << 32 | 1 << 48,
            1 | 100 << 32,
            1 | 1 << 32,
            0,
            0,
            0,
            0,
            0,
        ]);
        let mut summary = DispatchSummary::default();
        summary.add(8, &packet, 1);
        summary.add(9, &packet, 2);
        assert_eq!((summary.min_waves, summary.max_waves), (4, 8));
        assert!(summary.first_index == 8 && summary.is_mixed && summary.is_unordered);
    }
}
