//! What a pool is, read from the runtime's own object, which its handle points to.
//!
//! `core::MemoryRegion` and `core::Agent` each begin with a vtable and a word that identifies the
//! class. If either is not as expected, the pool is left without a description.

use crate::target::Memory;

const REGION_CODE: u64 = 0x9c96_1f19_ee17_5bb3;
const AGENT_CODE: u64 = 0xf6bc_25eb_17e6_f917;
const GPU: u64 = 0;
const CPU: u64 = 1;

#[derive(Clone, Copy)]
pub(super) struct Pool {
    pub(super) label: &'static str,
    /// In the driver's topology; `None` for host memory.
    pub(super) gpu_node: Option<u32>,
}

pub(super) fn describe(memory: &Memory, handle: u64) -> Option<Pool> {
    let [_, check, flags, owner] = memory.words(handle).ok()?;
    let agent: [u64; 8] = memory.words(owner).ok()?;
    let is_valid = |object: u64, check: u64, code: u64| check == object.wrapping_add(8) ^ code;
    if !is_valid(handle, check, REGION_CODE) || !is_valid(owner, agent[1], AGENT_CODE) {
        return None;
    }
    // They follow the agent's public handle, whose place depends on the release.
    let node_and_type = *agent.iter().skip_while(|&&word| word != owner).nth(1)?;
    let [fine_grained, kernarg, ..] = flags.to_le_bytes();
    let device = node_and_type >> 32;
    let label = match (device, fine_grained, kernarg) {
        (GPU, 0, 0) => "device",
        (GPU, 1, 0) => "device fine-grained",
        (CPU, 0, 0) => "host coarse-grained",
        (CPU, 1, 0) => "host fine-grained",
        (CPU, _, 1) => "host kernarg",
        _ => return None,
    };
    let gpu_node = (device == GPU).then_some(node_and_type as u32);
    Some(Pool { label, gpu_node })
}
