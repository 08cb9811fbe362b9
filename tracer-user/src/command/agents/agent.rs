//! Descriptions of the machine's CPUs and GPUs.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use tracer_common::hsa::attribute;

use crate::runtime::{self, Hsa};
use hsatop_collect::source::driver::Node;
use hsatop_event::GpuIndex;
use hsatop_event::text::pci_address;

pub const GPU: &str = "gpu";
const CPU: &str = "cpu";

/// What is unknown, or does not apply, is `None`.
#[derive(Debug, Default, Serialize)]
pub struct AgentReport {
    pub kind: &'static str,
    pub node: u32,
    pub index: Option<GpuIndex>,
    pub gfx: Option<String>,
    pub family: Option<&'static str>,
    pub name: Option<String>,
    pub pci_address: Option<String>,
    /// Of a CPU, its hardware threads.
    pub compute_units: Option<u32>,
    pub max_clock_mhz: Option<u32>,
    /// Of all XCCs together.
    pub shader_engines: Option<u32>,
    pub arrays_per_engine: Option<u32>,
    pub xccs: Option<u32>,
    pub simds_per_cu: Option<u32>,
    pub wave_size: Option<u32>,
    pub max_waves_per_cu: Option<u32>,
    /// What the runtime allows a process, and what the GPU runs without taking turns.
    pub max_queues: Option<u32>,
    pub hardware_queues: Option<u32>,
    pub min_queue_packets: Option<u32>,
    pub max_queue_packets: Option<u32>,
    pub pools: Vec<PoolReport>,
}

#[derive(Debug, Serialize)]
pub struct PoolReport {
    pub segment: &'static str,
    pub flags: Vec<&'static str>,
    pub bytes: Option<u64>,
}

/// The driver's `nodes` add a GPU's physical index and what the runtime does not tell.
pub fn of_runtime(hsa: Hsa, nodes: &[Node]) -> Result<Vec<AgentReport>> {
    let mut agents = hsa
        .agents()?
        .into_iter()
        .map(|agent| ask(hsa, agent))
        .collect::<Result<Vec<_>>>()?;
    let cpus = agents.iter().filter(|agent| agent.kind == CPU).count() as u32;
    let known: Vec<_> = nodes
        .iter()
        .map(of_node)
        .filter(|node| node.kind == GPU)
        .collect();
    for agent in agents.iter_mut().filter(|agent| agent.kind == GPU) {
        // In a container the runtime numbers only the nodes that it may use.
        let mut same_device = known
            .iter()
            .filter(|known| known.pci_address == agent.pci_address);
        let first = same_device.clone().next();
        match same_device.find(|known| known.node == agent.node).or(first) {
            Some(known) => {
                (agent.index, agent.hardware_queues) = (known.index, known.hardware_queues);
                agent.xccs = agent.xccs.or(known.xccs);
                agent.shader_engines = agent.shader_engines.or(known.shader_engines);
            }
            None => agent.index = agent.node.checked_sub(cpus),
        }
    }
    Ok(agents)
}

fn ask(hsa: Hsa, agent: runtime::HsaAgent) -> Result<AgentReport> {
    use attribute::agent::*;
    let number = |attribute| hsa.agent_info::<u32>(agent, attribute).ok();
    let count = |attribute| number(attribute).filter(|&count| count != 0);
    let text = |attribute| {
        hsa.agent_text(agent, attribute)
            .ok()
            .filter(|text| !text.is_empty())
    };
    let pools = hsa.pools(agent).unwrap_or_default();
    let any = AgentReport {
        kind: [CPU, GPU]
            .get(hsa.agent_info::<u32>(agent, DEVICE)? as usize)
            .unwrap_or(&"accelerator"),
        node: hsa.agent_info(agent, NODE)?,
        name: text(PRODUCT_NAME),
        compute_units: count(COMPUTE_UNIT_COUNT),
        max_clock_mhz: count(MAX_CLOCK_FREQUENCY),
        pools: pools.into_iter().map(|pool| ask_pool(hsa, pool)).collect(),
        ..AgentReport::default()
    };
    if any.kind != GPU {
        return Ok(any);
    }
    let gfx = text(NAME);
    // ROCm 5.2, which knows no XCCs either, gives the number of arrays for that of engines.
    let counts_engines = count(NUM_XCC).is_some() || count(NUM_SHADER_ARRAYS_PER_SE) == Some(1);
    Ok(AgentReport {
        family: gfx.as_deref().and_then(family),
        gfx,
        pci_address: number(BDFID)
            .map(|location| pci_address(number(DOMAIN).unwrap_or(0), location)),
        shader_engines: count(NUM_SHADER_ENGINES).filter(|_| counts_engines),
        arrays_per_engine: count(NUM_SHADER_ARRAYS_PER_SE),
        xccs: count(NUM_XCC),
        simds_per_cu: count(NUM_SIMDS_PER_CU),
        wave_size: count(WAVEFRONT_SIZE),
        max_waves_per_cu: count(MAX_WAVES_PER_CU),
        max_queues: count(QUEUES_MAX),
        min_queue_packets: count(QUEUE_MIN_SIZE),
        max_queue_packets: count(QUEUE_MAX_SIZE),
        ..any
    })
}

fn ask_pool(hsa: Hsa, pool: runtime::HsaPool) -> PoolReport {
    use attribute::pool::{GLOBAL_FLAGS, SEGMENT, SIZE};

    const SEGMENTS: [&str; 4] = ["global", "readonly", "private", "group"];
    const FLAGS: [&str; 4] = [
        "kernarg",
        "fine-grained",
        "coarse-grained",
        "extended fine-grained",
    ];
    let number = |attribute| hsa.pool_info::<u32>(pool, attribute).ok();
    let segment = number(SEGMENT).and_then(|segment| SEGMENTS.get(segment as usize));
    let flags = number(GLOBAL_FLAGS).unwrap_or(0);
    PoolReport {
        segment: segment.unwrap_or(&"unknown"),
        flags: (0..)
            .zip(FLAGS)
            .filter(|(bit, _)| flags >> bit & 1 == 1)
            .map(|(_, flag)| flag)
            .collect(),
        bytes: hsa.pool_info(pool, SIZE).ok(),
    }
}

/// From the driver alone, which knows no queue sizes and has banks for pools.
pub fn of_node(node: &Node) -> AgentReport {
    let count = |name| {
        u32::try_from(*node.properties.get(name)?)
            .ok()
            .filter(|&count| count != 0)
    };
    let ratio = |whole, part| Some(count(whole)? / count(part)?);
    let bank = |bank: BTreeMap<String, u64>| PoolReport {
        segment: "global",
        flags: Vec::new(),
        bytes: bank.get("size_in_bytes").copied(),
    };
    let any = AgentReport {
        node: node.number,
        pools: node.banks().into_iter().map(bank).collect(),
        ..AgentReport::default()
    };
    let Some(gpu) = &node.gpu else {
        return AgentReport {
            kind: CPU,
            compute_units: count("cpu_cores_count"),
            max_clock_mhz: count("max_engine_clk_ccompute"),
            ..any
        };
    };
    AgentReport {
        kind: GPU,
        index: Some(gpu.index),
        gfx: Some(gpu.gfx.clone()),
        family: family(&gpu.gfx),
        name: gpu.name.clone(),
        pci_address: Some(pci_address(gpu.pci_domain, gpu.location_id)),
        compute_units: ratio("simd_count", "simd_per_cu"),
        max_clock_mhz: count("max_engine_clk_fcompute"),
        shader_engines: ratio("array_count", "simd_arrays_per_engine"),
        arrays_per_engine: count("simd_arrays_per_engine"),
        xccs: count("num_xcc"),
        simds_per_cu: count("simd_per_cu"),
        wave_size: count("wave_front_size"),
        max_waves_per_cu: count("max_waves_per_simd")
            .zip(count("simd_per_cu"))
            .and_then(|(waves, simds)| waves.checked_mul(simds)),
        hardware_queues: count("num_cp_queues"),
        ..any
    }
}

fn family(gfx: &str) -> Option<&'static str> {
    const FAMILIES: [(&str, &str); 11] = [
        ("gfx8", "GCN 3/4"),
        ("gfx908", "CDNA 1"),
        ("gfx90a", "CDNA 2"),
        ("gfx90", "GCN 5"),
        ("gfx94", "CDNA 3"),
        ("gfx95", "CDNA 4"),
        ("gfx101", "RDNA 1"),
        ("gfx103", "RDNA 2"),
        ("gfx110", "RDNA 3"),
        ("gfx115", "RDNA 3.5"),
        ("gfx120", "RDNA 4"),
    ];
    let mut families = FAMILIES.into_iter();
    families.find_map(|(prefix, family)| gfx.starts_with(prefix).then_some(family))
}
