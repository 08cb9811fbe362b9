//! A GPU as the runtime and the driver describe it.

use std::fs;

use tracer_common::counters::GpuShape;
use tracer_common::hsa::attribute::agent::*;

use crate::ffi::driver::{self, RenderNode};
use crate::ffi::rocr::{KeptAgent, RocrAgent};

/// A PCI domain, and the bus and device within it.
pub type Card = [u32; 2];

const KFD: &str = "/sys/devices/virtual/kfd/kfd";

/// All that is asked of the runtime about one GPU, so that the rest needs only the driver's files.
#[derive(Clone, Copy)]
pub struct GpuNode {
    /// The agent's place in the runtime's list.
    pub number: usize,
    pub agent: KeptAgent,
    pub gpu: GpuShape,
    /// Its domain, and its bus, device and function.
    pub pci_address: [u32; 2],
    /// Its number in the driver's topology.
    node: u32,
    /// Zero if this runtime does not say.
    driver_uid: u32,
}

impl GpuNode {
    pub fn describe(number: usize, agent: &RocrAgent) -> Self {
        // Zero if this runtime does not know it.
        let attribute = |which| agent.attribute(which).unwrap_or(0) as u32;
        // aqlprofile divides by most of these.
        let count = |which| attribute(which).max(1).into();
        let mut node = Self {
            number,
            agent: agent.keep(),
            gpu: GpuShape {
                agent: agent.handle(),
                name: agent.name.as_str().into(),
                xccs: count(NUM_XCC),
                shader_engines: count(NUM_SHADER_ENGINES),
                arrays_per_engine: count(NUM_SHADER_ARRAYS_PER_SE),
                compute_units: count(COMPUTE_UNIT_COUNT),
                simds_per_cu: count(NUM_SIMDS_PER_CU),
                waves_per_cu: count(MAX_WAVES_PER_CU),
                wave_lanes: count(WAVEFRONT_SIZE),
            },
            pci_address: [DOMAIN, BDFID].map(attribute),
            node: attribute(DRIVER_NODE_ID),
            driver_uid: attribute(DRIVER_UID),
        };
        node.gpu.shader_engines = node.shader_engines().unwrap_or(node.gpu.shader_engines);
        node
    }

    /// What it has in common with every GPU of the same model.
    pub fn model(&self) -> GpuShape {
        GpuShape {
            agent: 0,
            ..self.gpu
        }
    }

    /// The same for all partitions of one card, which the driver numbers as functions of its
    /// device.
    pub fn card(&self) -> Card {
        let [domain, location] = self.pci_address;
        [domain, location >> 3]
    }

    /// Whether its card is divided into several GPUs.
    pub fn is_partition(&self) -> bool {
        let [domain, slot] = self.card();
        let (bus, device) = (slot >> 5, slot & 0x1f);
        let card = format!("/sys/bus/pci/devices/{domain:04x}:{bus:02x}:{device:02x}.0");
        driver::read(&format!("{card}/current_compute_partition"))
            .is_some_and(|mode| mode.trim() != "SPX")
    }

    pub fn open_render_node(&self) -> Option<RenderNode> {
        let minor = self.property("drm_render_minor")?;
        RenderNode::open(minor)
    }

    /// The driver's name for it.
    pub fn gpu_id(&self) -> Option<u32> {
        let known = Some(self.driver_uid).filter(|&id| id != 0);
        known.or_else(|| self.topology("gpu_id")?.trim().parse().ok())
    }

    /// Before ROCm 5.5 the runtime gives the number of arrays as that of engines.
    fn shader_engines(&self) -> Option<u64> {
        self.property("array_count")?
            .checked_div(self.property("simd_arrays_per_engine")?)
            .filter(|&engines| engines > 0)
    }

    fn property(&self, name: &str) -> Option<u64> {
        let value = |line: &str| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok();
        self.topology("properties")?.lines().find_map(value)
    }

    /// A file of the GPU's node.
    fn topology(&self, name: &str) -> Option<String> {
        let node = self.node;
        driver::read(&format!("{KFD}/topology/nodes/{node}/{name}"))
    }

    /// Whether two or more processes have queues on the GPU.
    pub fn is_shared(&self) -> bool {
        let list = |directory: String| {
            let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
            entries.map(move |entry| format!("{directory}/{}", entry.file_name().display()))
        };
        let Some(wanted) = self.gpu_id() else {
            return false;
        };
        let is_on_it = |queue: String| {
            driver::read(&format!("{queue}/gpuid"))
                .is_some_and(|id| id.trim().parse() == Ok(wanted))
        };
        let mut users = list(format!("{KFD}/proc"))
            .filter(|process| list(format!("{process}/queues")).any(is_on_it));
        users.nth(1).is_some()
    }

    /// Whether the process has ever made a queue on the GPU, even one that no hook has seen: the
    /// runtime then maps two pages of doorbells, at an offset that holds the GPU's id.
    pub fn has_doorbells(&self) -> bool {
        const DOORBELL_BYTES: u64 = 8192;
        let wanted = self.gpu_id().map(|id| id as u16);
        let hex = |text: &str| u64::from_str_radix(text, 16).ok();
        let tag = |line: &str| {
            let mut fields = line.split(' ');
            let (start, end) = fields.next()?.split_once('-')?;
            (hex(end)? - hex(start)? == DOORBELL_BYTES)
                .then_some((hex(fields.nth(1)?)? >> 46) as u16)
        };
        let maps = fs::read("/proc/thread-self/maps").unwrap_or_default();
        String::from_utf8_lossy(&maps)
            .lines()
            .filter(|line| line.contains("/dev/kfd"))
            .filter_map(tag)
            .any(|tag| Some(tag) == wanted)
    }
}
