//! The target's agents, and which of the machine's GPUs each one is.

use tracer_common::record;

use super::clock_map::ClockMap;
use hsatop_event::{Agent, GpuIndex, GpuInfo, Kind, Pool};

const MAX_AGENTS: usize = 256;
const MAX_POOLS: usize = 32;

const KERNARG: u64 = 1;
const FINE_GRAINED: u64 = 2;
const EXTENDED_FINE_GRAINED: u64 = 8;

#[derive(Debug)]
pub struct AgentInfo {
    record: record::AgentRecord,
    pub name: String,
    pub gpu: Option<GpuIndex>,
    pub clock: ClockMap,
    pools: Vec<Pool>,
}

#[derive(Debug, Default)]
pub struct Agents {
    /// By number.
    list: Vec<AgentInfo>,
    /// The driver's. `None` until a round has said, and empty where it cannot be seen.
    pub topology: Option<Vec<GpuInfo>>,
}

impl Agents {
    #[inline]
    pub fn get(&self, number: u64) -> Option<&AgentInfo> {
        self.list.get(usize::try_from(number).ok()?)
    }

    pub fn gpu(&self, number: u64) -> Option<GpuIndex> {
        self.get(number)?.gpu
    }

    pub fn get_mut(&mut self, number: u64) -> Option<&mut AgentInfo> {
        self.list.get_mut(usize::try_from(number).ok()?)
    }

    pub fn with_handle(&self, handle: u64) -> Option<&AgentInfo> {
        self.list.iter().find(|it| it.record.handle == handle)
    }

    /// Whether a handle in a copy is a GPU's. Zero stands for the host.
    pub fn is_gpu(&self, handle: u64) -> Option<bool> {
        let agent = self.with_handle(handle).map(|it| it.record.is_gpu != 0);
        agent.or((handle == 0).then_some(false))
    }

    pub fn add(&mut self, record: record::AgentRecord, name: String) {
        self.list.truncate((record.number as usize).min(MAX_AGENTS));
        self.list.push(AgentInfo {
            record,
            name,
            gpu: None,
            clock: ClockMap::default(),
            pools: Vec::new(),
        });
    }

    pub fn add_pool(&mut self, pool: record::PoolRecord) {
        let label = match pool.flags {
            flags if flags & KERNARG != 0 => "kernarg",
            flags if flags & EXTENDED_FINE_GRAINED != 0 => "extended fine-grained",
            flags if flags & FINE_GRAINED != 0 => "fine-grained",
            _ => "coarse-grained",
        };
        if let Some(agent) = self.list.last_mut().filter(|it| it.pools.len() < MAX_POOLS) {
            agent.pools.push(Pool {
                handle: pool.handle,
                label: label.to_owned(),
                bytes: pool.bytes,
            });
        }
    }

    /// Once all have been added. Where the driver cannot be seen, this describes the GPUs too.
    pub fn describe(&mut self) -> Vec<Kind> {
        let cpus = self.list.iter().filter(|it| it.record.is_gpu == 0).count();
        let mut kinds = Vec::new();
        for agent in &mut self.list {
            if agent.record.is_gpu != 0 {
                let index = index_of(&agent.record, self.topology.as_deref(), cpus);
                agent.gpu = index;
                if self.topology.as_ref().is_some_and(Vec::is_empty) {
                    kinds.extend(index.map(|index| Kind::Gpu(agent.as_gpu(index).into())));
                }
            }
            kinds.push(Kind::Agent(Box::new(Agent {
                handle: agent.record.handle,
                gpu: agent.gpu,
                name: agent.name.clone(),
                pools: agent.pools.clone(),
            })));
        }
        kinds
    }
}

impl AgentInfo {
    fn as_gpu(&self, index: GpuIndex) -> GpuInfo {
        GpuInfo {
            index,
            gfx: self.name.clone(),
            node: self.record.node as u32,
            pci_domain: self.record.pci_domain as u32,
            location_id: self.record.location_id as u32,
            ..GpuInfo::default()
        }
    }
}

/// A process that may open only some GPUs numbers their nodes afresh, so the PCI address counts
/// for more. The partitions of one GPU can share that. Without a topology: CPU nodes come first.
fn index_of(
    agent: &record::AgentRecord,
    topology: Option<&[GpuInfo]>,
    cpus: usize,
) -> Option<GpuIndex> {
    let likeness = |gpu: &GpuInfo| {
        let address = (gpu.pci_domain.into(), gpu.location_id.into());
        (
            address == (agent.pci_domain, agent.location_id),
            u64::from(gpu.node) == agent.node,
        )
    };
    match topology.unwrap_or_default() {
        [] => agent.node.checked_sub(cpus as u64)?.try_into().ok(),
        gpus => (gpus.iter().max_by_key(|gpu| likeness(gpu)))
            .filter(|gpu| likeness(gpu) != (false, false))
            .map(|gpu| gpu.index),
    }
}
