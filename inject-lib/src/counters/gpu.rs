//! A GPU as the runtime and the driver describe it.

#![expect(unsafe_code, reason = "asks the runtime")]

use std::fs::{self, File};

use tracer_common::counters::Gpu;
use tracer_common::hsa::attribute::agent::*;

use super::driver;
use crate::agents::Agent;

const KFD: &str = "/sys/devices/virtual/kfd/kfd";

/// Zero if this runtime does not know the attribute.
fn attribute(agent: u64, attribute: u32) -> u32 {
    // SAFETY: the agent is live, and each attribute asked for here is a 32-bit integer.
    unsafe { crate::hsa::info(id!(hsa_agent_get_info), agent, attribute) }.unwrap_or(0)
}

/// Its domain, and its bus, device and function.
pub fn pci_address(agent: u64) -> [u32; 2] {
    [DOMAIN, BDFID].map(|which| attribute(agent, which))
}

/// The same for all partitions of one card, which the driver numbers as functions of its device.
pub fn card(agent: u64) -> [u32; 2] {
    let [domain, location] = pci_address(agent);
    [domain, location >> 3]
}

/// Whether its card is divided into several GPUs.
pub fn is_partition(agent: u64) -> bool {
    let [domain, slot] = card(agent);
    let (bus, device) = (slot >> 5, slot & 0x1f);
    let card = format!("/sys/bus/pci/devices/{domain:04x}:{bus:02x}:{device:02x}.0");
    driver::read(&format!("{card}/current_compute_partition"))
        .is_some_and(|mode| mode.trim() != "SPX")
}

pub fn open_render_node(agent: u64) -> Option<File> {
    let minor = property(agent, "drm_render_minor")?;
    driver::open(&format!("/dev/dri/renderD{minor}"))
}

pub fn describe(agent: &Agent) -> Gpu {
    // aqlprofile divides by most of these.
    let count = |which| attribute(agent.handle, which).max(1).into();

    Gpu {
        agent: agent.handle,
        name: agent.name.as_str().into(),
        xccs: count(NUM_XCC),
        shader_engines: shader_engines(agent.handle).unwrap_or_else(|| count(NUM_SHADER_ENGINES)),
        arrays_per_engine: count(NUM_SHADER_ARRAYS_PER_SE),
        compute_units: count(COMPUTE_UNIT_COUNT),
        simds_per_cu: count(NUM_SIMDS_PER_CU),
        waves_per_cu: count(MAX_WAVES_PER_CU),
        wave_lanes: count(WAVEFRONT_SIZE),
    }
}

/// The driver's name for it.
pub fn gpu_id(agent: u64) -> Option<u32> {
    let known = Some(attribute(agent, DRIVER_UID)).filter(|&id| id != 0);
    known.or_else(|| topology(agent, "gpu_id")?.trim().parse().ok())
}

/// Before ROCm 5.5 the runtime gives the number of arrays as that of engines.
fn shader_engines(agent: u64) -> Option<u64> {
    property(agent, "array_count")?
        .checked_div(property(agent, "simd_arrays_per_engine")?)
        .filter(|&engines| engines > 0)
}

fn property(agent: u64, name: &str) -> Option<u64> {
    let value = |line: &str| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok();
    topology(agent, "properties")?.lines().find_map(value)
}

/// A file of the agent's node.
fn topology(agent: u64, name: &str) -> Option<String> {
    let node = attribute(agent, DRIVER_NODE_ID);
    driver::read(&format!("{KFD}/topology/nodes/{node}/{name}"))
}

/// Whether two or more processes have queues on the GPU.
pub fn is_shared(agent: u64) -> bool {
    let list = |directory: String| {
        let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        entries.map(move |entry| format!("{directory}/{}", entry.file_name().display()))
    };
    let Some(wanted) = gpu_id(agent) else {
        return false;
    };
    let is_on_it = |queue: String| {
        driver::read(&format!("{queue}/gpuid")).is_some_and(|id| id.trim().parse() == Ok(wanted))
    };
    let mut users = list(format!("{KFD}/proc"))
        .filter(|process| list(format!("{process}/queues")).any(is_on_it));
    users.nth(1).is_some()
}

/// Whether the process has ever made a queue on the GPU, even one that no hook has seen: the
/// runtime then maps two pages of doorbells, at an offset that holds the GPU's id.
pub fn has_doorbells(agent: u64) -> bool {
    const DOORBELL_BYTES: u64 = 8192;
    let wanted = gpu_id(agent).map(|id| id as u16);
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let tag = |line: &str| {
        let mut fields = line.split(' ');
        let (start, end) = fields.next()?.split_once('-')?;
        (hex(end)? - hex(start)? == DOORBELL_BYTES).then_some((hex(fields.nth(1)?)? >> 46) as u16)
    };
    let maps = fs::read("/proc/thread-self/maps").unwrap_or_default();
    String::from_utf8_lossy(&maps)
        .lines()
        .filter(|line| line.contains("/dev/kfd"))
        .filter_map(tag)
        .any(|tag| Some(tag) == wanted)
}
