//! Lays out a new machine, with the driver's files as Linux 6.12 has them for idle GPUs.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::gpu::Gpu;
use crate::smi;

/// Below `sys`, as are the other paths here.
pub const KFD: &str = "devices/virtual/kfd/kfd";
const GTT_BYTES: u64 = 64 << 30;
const CARVE_OUT_BYTES: u64 = 512 << 20;

pub fn device_directory(gpu: &Gpu) -> String {
    format!("devices/pci0000:00/0000:{:02x}:00.0", gpu.pci_bus())
}

pub fn hwmon_directory(gpu: &Gpu) -> String {
    format!("{}/hwmon/hwmon{}", device_directory(gpu), gpu.index + 2)
}

pub fn create(machine: &Path, gpus: &[Gpu]) -> io::Result<()> {
    let names: String = gpus
        .iter()
        .map(|gpu| format!("{}\n", gpu.model.gfx))
        .collect();
    write(&machine.join("gpus"), &names)?;
    write(&machine.join("dev/kfd"), "")?;
    // Workloads may run as any user.
    fs::create_dir(machine.join("processes"))?;
    fs::set_permissions(machine.join("processes"), Permissions::from_mode(0o777))?;

    let sys = machine.join("sys");
    let topology = sys.join(KFD).join("topology");
    write(&topology.join("generation_id"), "1\n")?;
    write(
        &topology.join("system_properties"),
        "platform_oem 0\nplatform_id 0\nplatform_rev 0\n",
    )?;
    fs::create_dir(sys.join(KFD).join("proc"))?;
    link(&format!("../../{KFD}"), &sys.join("class/kfd/kfd"))?;
    cpu_node(&topology.join("nodes/0"), gpus)?;
    for gpu in gpus {
        gpu_node(&topology.join(format!("nodes/{}", gpu.node())), gpu)?;
        drm_device(&sys, gpu)?;
        write(
            &machine.join(format!("dev/dri/renderD{}", gpu.render_minor())),
            "",
        )?;
        let events = smi::path(machine, gpu.id());
        write(&events, "")?;
        fs::set_permissions(events, Permissions::from_mode(0o666))?;
    }
    Ok(())
}

fn cpu_node(node: &Path, gpus: &[Gpu]) -> io::Result<()> {
    write(&node.join("gpu_id"), "0\n")?;
    write(&node.join("name"), "\n")?;
    let cores = std::thread::available_parallelism()?.get() as u64;
    properties(
        node,
        &[
            ("cpu_cores_count", cores),
            ("simd_count", 0),
            ("mem_banks_count", 1),
            ("caches_count", 0),
            ("io_links_count", gpus.len() as u64),
            ("cpu_core_id_base", 0),
            ("gfx_target_version", 0),
            ("drm_render_minor", 0),
            ("max_engine_clk_ccompute", 3000),
        ],
    )?;
    properties(
        &node.join("mem_banks/0"),
        &[("heap_type", 0), ("size_in_bytes", 2 * GTT_BYTES)],
    )?;
    gpus.iter()
        .try_for_each(|gpu| io_link(node, gpu.index, 0, gpu.node()))
}

fn gpu_node(node: &Path, gpu: &Gpu) -> io::Result<()> {
    let model = gpu.model;
    let by_family = |cdna: u64, rdna: u64| if model.is_rdna() { rdna } else { cdna };
    let arrays = model.shader_engines * model.arrays_per_engine();
    let simd_id_base = 0x8000_1000 + 0x1000 * gpu.index as u64;
    write(&node.join("gpu_id"), &format!("{}\n", gpu.id()))?;
    write(&node.join("name"), "ip discovery\n")?;
    properties(
        node,
        &[
            ("cpu_cores_count", 0),
            (
                "simd_count",
                u64::from(model.compute_units) * by_family(4, 2),
            ),
            ("mem_banks_count", 1),
            ("caches_count", 2),
            ("io_links_count", 1),
            ("simd_id_base", simd_id_base),
            ("max_waves_per_simd", by_family(8, 16)),
            ("lds_size_in_kb", 64),
            ("wave_front_size", by_family(64, 32)),
            ("array_count", arrays.into()),
            ("simd_arrays_per_engine", model.arrays_per_engine().into()),
            (
                "cu_per_simd_array",
                model.compute_units.div_ceil(arrays).into(),
            ),
            ("simd_per_cu", by_family(4, 2)),
            ("max_slots_scratch_cu", 32),
            ("gfx_target_version", model.target_version.into()),
            ("vendor_id", 0x1002),
            ("device_id", model.device_id.into()),
            ("location_id", (gpu.pci_bus() as u64) << 8),
            ("domain", 0),
            ("drm_render_minor", gpu.render_minor() as u64),
            ("hive_id", 0),
            ("num_sdma_engines", 2),
            ("num_sdma_xgmi_engines", 0),
            ("num_sdma_queues_per_engine", 8),
            ("num_cp_queues", by_family(24, 8)),
            ("max_engine_clk_fcompute", 1700),
            ("local_mem_size", 0),
            ("fw_version", 600),
            // Bits 12 and 13 select plain 64-bit doorbells.
            // Plain doorbells, and firmware that supports the debugger.
            ("capability", 0x2000_2280),
            ("sdma_fw_version", 600),
            ("unique_id", 0x51de_0000_0000_0000 + u64::from(gpu.id())),
            ("num_xcc", model.xccs.into()),
        ],
    )?;
    let vram = [
        ("heap_type", 1),
        ("size_in_bytes", model.vram_bytes),
        ("width", 4096),
        ("mem_clk_max", 1600),
    ];
    properties(&node.join("mem_banks/0"), &vram)?;
    for (level, size_kib) in [(1, 16), (2, 8192)] {
        let cache = [
            ("processor_id_low", simd_id_base),
            ("level", level),
            ("size", size_kib),
            ("type", 9),
        ];
        properties(&node.join(format!("caches/{}", level - 1)), &cache)?;
    }
    io_link(node, 0, gpu.node(), 0)
}

fn io_link(node: &Path, index: usize, from: usize, to: usize) -> io::Result<()> {
    let link = [
        ("type", 2),
        ("node_from", from as u64),
        ("node_to", to as u64),
        ("weight", 20),
        ("flags", 1),
    ];
    properties(&node.join(format!("io_links/{index}")), &link)
}

fn drm_device(sys: &Path, gpu: &Gpu) -> io::Result<()> {
    let device = device_directory(gpu);
    let [vram, gtt] = match gpu.model.is_apu() {
        true => [CARVE_OUT_BYTES, gpu.model.vram_bytes],
        false => [gpu.model.vram_bytes, GTT_BYTES],
    }
    .map(|bytes| bytes.to_string());
    let files = [
        ("vendor", "0x1002"),
        ("device", &format!("{:#06x}", gpu.model.device_id)),
        ("product_name", gpu.model.product),
        ("gpu_busy_percent", "0"),
        ("mem_busy_percent", "0"),
        ("mem_info_vram_total", &vram),
        ("mem_info_vram_used", "0"),
        ("mem_info_vis_vram_total", &vram),
        ("mem_info_gtt_total", &gtt),
        ("mem_info_gtt_used", "0"),
        ("power_dpm_force_performance_level", "auto"),
        ("pp_dpm_sclk", "0: 500Mhz \n1: 1700Mhz *"),
        ("pp_dpm_mclk", "0: 400Mhz \n1: 1600Mhz *"),
        ("power/runtime_status", "active"),
    ];
    let sensors = [
        ("name", "amdgpu"),
        ("temp1_label", "edge"),
        ("temp1_input", "40000"),
        ("temp2_label", "junction"),
        ("temp2_input", "44000"),
        ("power1_average", "42000000"),
        ("power1_cap", "300000000"),
        ("freq1_label", "sclk"),
        ("freq1_input", "1700000000"),
        ("freq2_label", "mclk"),
        ("freq2_input", "1600000000"),
    ];
    for (directory, files) in [(&device, &files[..]), (&hwmon_directory(gpu), &sensors[..])] {
        for (name, value) in files {
            write(&sys.join(directory).join(name), &format!("{value}\n"))?;
        }
    }
    let pci_name = device.rsplit('/').next().unwrap_or_default();
    link(
        &format!("../../../{device}"),
        &sys.join("bus/pci/devices").join(pci_name),
    )?;
    for name in [
        format!("card{}", gpu.index),
        format!("renderD{}", gpu.render_minor()),
    ] {
        let minor = format!("{device}/drm/{name}");
        link(
            &format!("../../../{pci_name}"),
            &sys.join(&minor).join("device"),
        )?;
        link(&format!("../../{minor}"), &sys.join("class/drm").join(name))?;
    }
    Ok(())
}

fn properties(directory: &Path, properties: &[(&str, u64)]) -> io::Result<()> {
    let lines: String = properties
        .iter()
        .map(|(name, value)| format!("{name} {value}\n"))
        .collect();
    write(&directory.join("properties"), &lines)
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)
}

fn link(target: &str, path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    symlink(target, path)
}
