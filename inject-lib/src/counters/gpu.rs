//! A GPU as the runtime and the driver describe it.

#![expect(unsafe_code, reason = "asks the runtime and the driver")]

use std::ffi::CString;
use std::fs;

use tracer_common::counters::Gpu;
use tracer_common::hsa::attribute::agent::*;

use crate::agents::Agent;

/// Zero if this runtime does not know the attribute.
fn attribute(agent: u64, attribute: u32) -> u32 {
    // SAFETY: the agent is live, and each attribute asked for here is a 32-bit integer.
    unsafe { crate::hsa::info(id!(hsa_agent_get_info), agent, attribute) }.unwrap_or(0)
}

/// Its domain, and its bus, device and function.
pub fn pci_address(agent: u64) -> [u32; 2] {
    [DOMAIN, BDFID].map(|which| attribute(agent, which))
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
    let properties = topology(agent, "properties")?;
    let property = |name: &str| {
        properties.lines().find_map(|line| {
            line.strip_prefix(name)?
                .strip_prefix(' ')?
                .parse::<u64>()
                .ok()
        })
    };
    property("array_count")?
        .checked_div(property("simd_arrays_per_engine")?)
        .filter(|&engines| engines > 0)
}

/// A file of the agent's node, opened as the runtime opens it, so that both see the same.
fn topology(agent: u64, name: &str) -> Option<String> {
    let node = attribute(agent, DRIVER_NODE_ID);
    let path = CString::new(format!(
        "/sys/devices/virtual/kfd/kfd/topology/nodes/{node}/{name}"
    ))
    .ok()?;
    let mut page = vec![0_u8; 4096];
    // SAFETY: the strings are C strings, and the page has room for what is read.
    unsafe {
        let file = libc::fopen(path.as_ptr(), c"re".as_ptr());
        (!file.is_null()).then_some(())?;
        let bytes = libc::fread(page.as_mut_ptr().cast(), 1, page.len(), file);
        page.truncate(bytes);
        libc::fclose(file);
    }
    String::from_utf8(page).ok()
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
        .filter_map(tag)
        .any(|tag| Some(tag) == wanted)
}
