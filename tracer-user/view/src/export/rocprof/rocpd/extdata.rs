//! An agent as rocprofiler-sdk describes one. AMD's converters take its name and node from this,
//! and refuse one that lacks any field, so what is not known is 0.

use serde_json::{Map, Value, json};

use crate::export::rocprof::AgentInfo;

/// Those that the driver's topology has under the same name.
const PROPERTIES: &str = "cpu_cores_count simd_count cpu_core_id_base simd_id_base max_waves_per_simd \
    lds_size_in_kb gds_size_in_kb num_gws wave_front_size num_xcc array_count simd_arrays_per_engine \
    cu_per_simd_array simd_per_cu max_slots_scratch_cu gfx_target_version vendor_id device_id \
    location_id domain drm_render_minor num_sdma_engines num_sdma_xgmi_engines \
    num_sdma_queues_per_engine num_cp_queues max_engine_clk_ccompute max_engine_clk_fcompute \
    local_mem_size hive_id";
const UNKNOWN: &str =
    "size mem_banks_count caches_count io_links_count family_id workgroup_max_size grid_max_size";

/// The fields of the topology's `capability`, from its lowest bit, each with its width.
const CAPABILITIES: [(&str, u32); 23] = [
    ("HotPluggable", 1),
    ("HSAMMUPresent", 1),
    ("SharedWithGraphics", 1),
    ("QueueSizePowerOfTwo", 1),
    ("QueueSize32bit", 1),
    ("QueueIdleEvent", 1),
    ("VALimit", 1),
    ("WatchPointsSupported", 1),
    ("WatchPointsTotalBits", 4),
    ("DoorbellType", 2),
    ("AQLQueueDoubleMap", 1),
    ("DebugTrapSupported", 1),
    ("WaveLaunchTrapOverrideSupported", 1),
    ("WaveLaunchModeSupported", 1),
    ("PreciseMemoryOperationsSupported", 1),
    ("DEPRECATED_SRAM_EDCSupport", 1),
    ("Mem_EDCSupport", 1),
    ("RASEventNotify", 1),
    ("ASICRevision", 4),
    ("SRAM_EDCSupport", 1),
    ("SVMAPISupported", 1),
    ("CoherentHostAccess", 1),
    ("DebugSupportedFirmware", 1),
];

pub fn of_agent(agent: &AgentInfo) -> Value {
    let known = |name: &str| agent.gpu.and_then(|gpu| gpu.properties.get(name).copied());
    let property = |name: &str| known(name).unwrap_or(0);
    let ratio = |count: u64, by: u64| count.checked_div(by).unwrap_or(0);
    let compute_units = ratio(property("simd_count"), property("simd_per_cu"));
    let engines = ratio(property("array_count"), property("simd_arrays_per_engine"));
    let version = property("gfx_target_version");
    let no_size = json!({"x": 0, "y": 0, "z": 0});
    // These are unsigned, and the unknown GPU's id is not.
    let (handle, node) = (agent.id.cast_unsigned(), agent.id as u32);
    let mut fields = json!({
        "id": {"handle": handle},
        "type": if agent.kind == "CPU" { 1 } else { 2 },
        "node_id": node,
        "logical_node_id": agent.id,
        "logical_node_type_id": agent.index.map_or(-1, i64::from),
        "gpu_index": agent.index.filter(|_| agent.kind != "CPU").map_or(-1, i64::from),
        "gpu_id": agent.gpu.map_or(0, |gpu| gpu.gpu_id),
        "name": agent.name,
        "product_name": agent.product,
        "vendor_name": if agent.kind == "CPU" { "CPU" } else { "AMD" },
        "model_name": "",
        "cu_count": compute_units,
        "num_shader_banks": engines,
        "cu_per_engine": ratio(compute_units, engines),
        "max_waves_per_cu": property("simd_per_cu").saturating_mul(property("max_waves_per_simd")),
        "fw_version": {
            "uCode": property("fw_version"),
            "Major": version / 10_000,
            "Minor": version / 100 % 100,
            "Stepping": version % 100,
        },
        "sdma_fw_version": {"uCodeSDMA": property("sdma_fw_version"), "uCodeRes": 0},
        "capability": capabilities(property("capability")),
        "workgroup_max_dim": no_size,
        "grid_max_dim": no_size,
        "mem_banks": [],
        "caches": [],
        "io_links": [],
    });
    for name in PROPERTIES.split(' ') {
        fields[name] = property(name).into();
    }
    for name in UNKNOWN.split(' ') {
        fields[name] = 0.into();
    }
    fields
}

fn capabilities(mut bits: u64) -> Map<String, Value> {
    let take = |(name, width): (&str, u32)| {
        let value = bits & ((1 << width) - 1);
        bits >>= width;
        (name.to_owned(), value.into())
    };
    CAPABILITIES.into_iter().map(take).collect()
}
