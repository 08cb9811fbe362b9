//! What a pool is, read from the runtime's own object. If that is not as expected, the pool is
//! left without a description.

use crate::target::Memory;
use crate::target::rocr::{Agent, Region};

#[derive(Clone, Copy)]
pub(super) struct Pool {
    pub(super) label: &'static str,
    /// In the driver's topology; `None` for host memory.
    pub(super) gpu_node: Option<u32>,
}

pub(super) fn describe(memory: &Memory, handle: u64) -> Option<Pool> {
    let region = Region::at(memory, handle)?;
    let Agent { node, device } = region.owner;
    let label = match (device, region.is_fine_grained, region.is_kernarg) {
        (Agent::GPU, false, false) => "device",
        (Agent::GPU, true, false) => "device fine-grained",
        (Agent::CPU, false, false) => "host coarse-grained",
        (Agent::CPU, true, false) => "host fine-grained",
        (Agent::CPU, _, true) => "host kernarg",
        _ => return None,
    };
    let gpu_node = (device == Agent::GPU).then_some(node);
    Some(Pool { label, gpu_node })
}
