//! The runtime's agents and their memory pools.

use tracer_common::hsa::attribute::{agent, pool};
use tracer_common::record::PoolRecord;

use super::call::{SUCCESS, handles, hsa, id, info};
use super::life::{Alive, Life};

/// A CPU or a GPU. It can only be borrowed from the open runtime, so its handle is valid.
pub struct RocrAgent {
    handle: u64,
    life: Life,
    pub is_gpu: bool,
    pub name: String,
}

/// Any attribute has room in this.
type AttributeRoom = [u64; 32];

pub(super) fn list(_: Alive, life: Life) -> Vec<RocrAgent> {
    // SAFETY: `handles` gives a callback of the right type.
    let all = handles(|push, list| unsafe { hsa!(hsa_iterate_agents(push, list)) });
    let describe = |handle| {
        let mut agent = RocrAgent {
            handle,
            life,
            is_gpu: false,
            name: String::new(),
        };
        let name = agent.wide_attribute(agent::NAME).unwrap_or_default();
        let name = name[..8].iter().flat_map(|word| word.to_le_bytes());
        let name: Vec<u8> = name.take_while(|&byte| byte != 0).collect();
        agent.name = String::from_utf8_lossy(&name).into_owned();
        agent.is_gpu = agent.attribute(agent::DEVICE) == Some(agent::DEVICE_GPU);
        agent
    };
    all.into_iter().map(describe).collect()
}

/// The first pool of host memory with this flag, or zero.
pub(super) fn host_pool(agents: &[RocrAgent], flag: u64) -> u64 {
    let is_cpu = |agent: &&RocrAgent| agent.attribute(agent::DEVICE) == Some(agent::DEVICE_CPU);
    let mut pools = agents
        .iter()
        .filter(is_cpu)
        .flat_map(RocrAgent::global_pools);
    let found = pools.find(|pool| pool.flags & flag != 0 && pool.bytes > 0);
    found.map_or(0, |pool| pool.handle)
}

impl RocrAgent {
    pub fn handle(&self) -> u64 {
        self.handle
    }

    pub fn keep(&self) -> KeptAgent {
        KeptAgent {
            handle: self.handle,
            life: self.life,
        }
    }

    /// Its first word; `None` if this runtime does not know it.
    pub fn attribute(&self, name: u32) -> Option<u64> {
        self.wide_attribute(name).map(|words| words[0])
    }

    fn wide_attribute(&self, name: u32) -> Option<AttributeRoom> {
        // SAFETY: the agent is live, and the largest attribute is 128 bytes.
        unsafe { info(id!(hsa_agent_get_info), self.handle, name) }
    }

    pub fn global_pools(&self) -> impl Iterator<Item = PoolRecord> + '_ {
        // SAFETY: the agent is live, and `handles` gives a callback of the right type.
        let pools = handles(|push, list| unsafe {
            hsa!(hsa_amd_agent_iterate_memory_pools(self.handle, push, list))
        });
        pools.into_iter().filter_map(|handle| {
            // SAFETY: the pool is live, and none of these attributes is larger than a word.
            let attribute = |name| unsafe { info(id!(hsa_amd_memory_pool_get_info), handle, name) };
            attribute(pool::SEGMENT).filter(|&segment| segment == pool::SEGMENT_GLOBAL)?;
            Some(PoolRecord {
                handle,
                flags: attribute(pool::GLOBAL_FLAGS)?,
                bytes: attribute(pool::SIZE)?,
            })
        })
    }

    /// From this GPU's ticks to the runtime's. It takes a lock of the runtime's, and may call the
    /// driver.
    pub fn convert_tick(&self, tick: i64) -> Option<i64> {
        self.is_gpu.then_some(())?;
        let mut system = 0_i64;
        // SAFETY: the agent is a live GPU, and the result is a word.
        let status = unsafe {
            hsa!(hsa_amd_profiling_convert_tick_to_system_domain(
                self.handle,
                tick,
                &raw mut system
            ))
        };
        (status == SUCCESS).then_some(system)
    }
}

/// An agent, for use outside the lock.
#[derive(Clone, Copy)]
pub struct KeptAgent {
    handle: u64,
    pub(in crate::ffi) life: Life,
}

impl KeptAgent {
    /// `None` once its runtime has ended.
    pub fn handle(self, alive: Alive) -> Option<u64> {
        self.life.is_current(alive).then_some(self.handle)
    }

    /// Of a GPU, and without its name.
    fn revived(self, alive: Alive) -> Option<RocrAgent> {
        Some(RocrAgent {
            handle: self.handle(alive)?,
            life: self.life,
            is_gpu: true,
            name: String::new(),
        })
    }

    pub fn attribute(self, alive: Alive, name: u32) -> Option<u64> {
        self.revived(alive)?.attribute(name)
    }

    /// The pool of a GPU's own memory.
    pub(super) fn own_pool(self, alive: Alive) -> Option<u64> {
        let agent = self.revived(alive)?;
        let mut pools = agent.global_pools();
        let found = pools.find(|it| it.flags & pool::COARSE_GRAINED != 0);
        found.map(|it| it.handle)
    }

    /// Whether the CPU can read a GPU's memory, which takes a large BAR.
    pub fn is_memory_visible(self, alive: Alive) -> Option<bool> {
        const ACCESS: u32 = 0;
        const NEVER_ALLOWED: u32 = 0;
        let (cpu, pool) = (
            self.attribute(alive, agent::NEAREST_CPU)?,
            self.own_pool(alive)?,
        );
        let mut access = NEVER_ALLOWED;
        // SAFETY: both handles are the running runtime's, and the attribute is 32 bits.
        let status = unsafe {
            hsa!(hsa_amd_agent_memory_pool_get_info(
                cpu,
                pool,
                ACCESS,
                &raw mut access
            ))
        };
        (status == SUCCESS).then_some(access != NEVER_ALLOWED)
    }
}
