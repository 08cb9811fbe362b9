//! How many packets a process has written to its queues.

use tracer_common::hsa::queue::WRITE_INDEX;

use hsatop_target::ProcessMemory;

/// More than a process writes between two readings. Such a leap is what a destroyed queue left.
const MAX_ADVANCE: u64 = 1 << 24;

#[derive(Clone, Debug, Default)]
pub struct PacketTotal {
    pub written: u64,
    /// The address of each queue, and the write index that `written` includes.
    pub write_indices: Vec<(u64, u64)>,
}

impl PacketTotal {
    /// The total arrives some tens of milliseconds late. This is what it has grown to.
    pub(crate) fn read_afresh(&self, memory: &ProcessMemory) -> u64 {
        let advance = |&(queue, index): &(u64, u64)| {
            let now = memory.u64(queue + WRITE_INDEX as u64).ok()?;
            now.checked_sub(index).filter(|&it| it < MAX_ADVANCE)
        };
        let advances = self.write_indices.iter().filter_map(advance);
        advances.fold(self.written, u64::saturating_add)
    }
}
