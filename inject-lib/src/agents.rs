//! The runtime's agents and their memory pools.

#![expect(unsafe_code, reason = "calls the runtime")]

use tracer_common::hsa::attribute::{agent, pool};
use tracer_common::{record, ring::text_words};

use crate::hsa::{handles, info};
use crate::process::Process;

pub struct Agent {
    pub handle: u64,
    pub is_gpu: bool,
    pub name: String,
}

pub fn list() -> Vec<Agent> {
    // SAFETY: `handles` gives a callback of the right type.
    let all = handles(|push, list| unsafe { hsa!(hsa_iterate_agents(push, list)) });
    let describe = |handle| {
        // SAFETY: the agent is live, and a name is 64 bytes.
        let name = unsafe { info::<[[u8; 32]; 2]>(id!(hsa_agent_get_info), handle, agent::NAME) };
        let name = name.unwrap_or_default();
        let name = name.as_flattened().split(|&byte| byte == 0).next();
        Agent {
            handle,
            is_gpu: attribute(handle, agent::DEVICE) == Some(agent::DEVICE_GPU),
            name: String::from_utf8_lossy(name.unwrap_or_default()).into_owned(),
        }
    };
    all.into_iter().map(describe).collect()
}

impl Agent {
    /// Whether it may keep pinned host memory in its cache, where the CPU would not see a signal
    /// change. It does so on MI300A, MI350 and RDNA4, and so may any GPU that is newer.
    pub fn caches_pinned_memory(&self) -> bool {
        let properties = || attribute(self.handle, agent::MEMORY_PROPERTIES);
        self.is_gpu
            && match self.name.as_bytes() {
                [b'g', b'f', b'x', b'9', b'4', _] => {
                    properties().is_none_or(|bits| bits & agent::IS_APU != 0)
                }
                [b'g', b'f', b'x', b'9', b'0', _] => false,
                [b'g', b'f', b'x', b'1', b'0' | b'1', _, _] => false,
                _ => true,
            }
    }
}

/// The first pool of host memory with this flag, or zero.
pub fn host_pool(agents: &[Agent], flag: u64) -> u64 {
    let is_cpu = |agent: &&Agent| attribute(agent.handle, agent::DEVICE) == Some(agent::DEVICE_CPU);
    let mut pools = agents.iter().filter(is_cpu).flat_map(global_pools);
    let found = pools.find(|pool| pool.flags & flag != 0 && pool.bytes > 0);
    found.map_or(0, |pool| pool.handle)
}

pub fn report(process: &Process, agents: &[Agent]) {
    for (number, agent) in (0..).zip(agents) {
        let known = |name| attribute(agent.handle, name).unwrap_or(0);
        let fields = record::Agent {
            number,
            handle: agent.handle,
            is_gpu: agent.is_gpu.into(),
            node: known(agent::DRIVER_NODE_ID),
            pci_domain: known(agent::DOMAIN),
            location_id: known(agent::BDFID),
        };
        let name = text_words(agent.name.as_bytes());
        let words: Vec<u64> = fields.words().into_iter().chain(name).collect();
        process.emit_vital(record::Agent::TAG, &words);
        for pool in global_pools(agent) {
            process.emit_vital(record::Pool::TAG, &pool.words());
        }
    }
}

pub fn global_pools(agent: &Agent) -> impl Iterator<Item = record::Pool> {
    // SAFETY: the agent is live, and `handles` gives a callback of the right type.
    let pools = handles(|push, list| unsafe {
        hsa!(hsa_amd_agent_iterate_memory_pools(agent.handle, push, list))
    });
    pools.into_iter().filter_map(|handle| {
        // SAFETY: the pool is live, and none of these attributes is larger than a word.
        let attribute = |name| unsafe { info(id!(hsa_amd_memory_pool_get_info), handle, name) };
        attribute(pool::SEGMENT).filter(|&segment| segment == pool::SEGMENT_GLOBAL)?;
        Some(record::Pool {
            handle,
            flags: attribute(pool::GLOBAL_FLAGS)?,
            bytes: attribute(pool::SIZE)?,
        })
    })
}

fn attribute(agent: u64, name: u32) -> Option<u64> {
    // SAFETY: the agent is live, and none of the attributes asked for is larger than a word.
    unsafe { info(id!(hsa_agent_get_info), agent, name) }
}
