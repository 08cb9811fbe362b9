//! Which GPU a queue is on.

use tracer_common::hsa::signal::ROCR_MARK;

use crate::event::{GpuIndex, GpuInfo};
use crate::target::rocr::Agent;
use crate::target::{Mapping, Memory};

/// The offset at which the driver has doorbells mapped holds the GPU's id from this bit on.
const GPU_ID_SHIFT: u32 = 46;

/// Of ROCr's signal: the address of the C++ object behind it. A doorbell's is its queue's, and
/// the queue's agent is among the members that follow.
const OWNER: u64 = ROCR_MARK as u64 - 8;
const OWNER_WORDS: usize = 32;

/// `doorbells` is the mapping that holds the register of the signal `doorbell`.
pub(super) fn gpu_of(
    memory: &Memory,
    doorbell: u64,
    doorbells: &Mapping,
    gpus: &[GpuInfo],
) -> Option<GpuIndex> {
    let gpu_id = u32::from((doorbells.offset >> GPU_ID_SHIFT) as u16);
    if let Some(gpu) = gpus.iter().find(|gpu| gpu.gpu_id == gpu_id) {
        return Some(gpu.index);
    }
    let node = node_of(memory, doorbell)?;
    if gpus.is_empty() {
        return node.checked_sub(numa_nodes());
    }
    Some(gpus.iter().find(|gpu| gpu.node == node)?.index)
}

/// The topology node of the queue's agent, by the runtime's own records.
fn node_of(memory: &Memory, doorbell: u64) -> Option<u32> {
    let owner = memory.u64(doorbell.wrapping_add(OWNER)).ok()?;
    let mut members = memory.words::<OWNER_WORDS>(owner).ok()?.into_iter();
    Some(members.find_map(|word| Agent::at(memory, word))?.node)
}

/// The topology has a node for each of these before its first GPU.
fn numa_nodes() -> u32 {
    let nodes = std::fs::read_dir("/sys/devices/system/node")
        .into_iter()
        .flatten()
        .flatten();
    let count = nodes
        .filter(|entry| entry.path().join("cpumap").exists())
        .count();
    count.max(1) as u32
}
