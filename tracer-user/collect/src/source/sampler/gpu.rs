//! Which GPU a queue is on.

use tracer_common::hsa::signal::ROCR_MARK;

use hsatop_event::{GpuIndex, GpuInfo};
use hsatop_target::rocr::GpuAgent;
use hsatop_target::{Mapping, ProcessMemory};

/// The offset at which the driver has doorbells mapped holds the GPU's id from this bit on.
const GPU_ID_SHIFT: u32 = 46;

/// The offset in ROCr's signal of a pointer to the C++ object behind it. For a doorbell that is
/// part of its queue's object, which has the agent among the members that follow.
const OWNER: u64 = ROCR_MARK as u64 - 8;
const OWNER_WORDS: usize = 32;

/// `doorbells` is the mapping that holds the register of the signal `doorbell`.
pub(super) fn gpu_of(
    memory: &ProcessMemory,
    doorbell: u64,
    doorbells: &Mapping,
    gpus: &[GpuInfo],
) -> Option<GpuIndex> {
    let gpu_id = u32::from((doorbells.offset >> GPU_ID_SHIFT) as u16);
    if let Some(gpu) = gpus.iter().find(|gpu| gpu.gpu_id == gpu_id) {
        return Some(gpu.index);
    }
    agent_of(memory, doorbell)?.index(gpus)
}

fn agent_of(memory: &ProcessMemory, doorbell: u64) -> Option<GpuAgent> {
    let owner = memory.u64(doorbell.wrapping_add(OWNER)).ok()?;
    let mut members = memory.words::<OWNER_WORDS>(owner).ok()?.into_iter();
    members.find_map(|word| GpuAgent::at(memory, word))
}
