//! The GPUs that a machine can have.

use std::path::Path;
use std::{fs, io};

pub const MAX_GPUS: usize = 16;
const GIB: u64 = 1 << 30;

#[derive(Debug, PartialEq, Eq)]
pub struct Model {
    pub gfx: &'static str,
    pub product: &'static str,
    /// Major × 10000 + minor × 100 + stepping.
    pub target_version: u32,
    pub device_id: u32,
    /// libdrm's `AMDGPU_FAMILY_*`.
    pub family: u32,
    pub xccs: u32,
    /// Over all XCCs, as is `compute_units`.
    pub shader_engines: u32,
    pub compute_units: u32,
    pub vram_bytes: u64,
}

#[rustfmt::skip]
const MODELS: &[Model] = &[
    Model { gfx: "gfx908", product: "AMD Instinct MI100", target_version: 90008, device_id: 0x738c, family: 141, xccs: 1, shader_engines: 8, compute_units: 120, vram_bytes: 32 * GIB },
    Model { gfx: "gfx90a", product: "AMD Instinct MI210", target_version: 90010, device_id: 0x740f, family: 141, xccs: 1, shader_engines: 8, compute_units: 104, vram_bytes: 64 * GIB },
    Model { gfx: "gfx942", product: "AMD Instinct MI300X", target_version: 90402, device_id: 0x74a1, family: 141, xccs: 8, shader_engines: 32, compute_units: 304, vram_bytes: 192 * GIB },
    Model { gfx: "gfx950", product: "AMD Instinct MI355X", target_version: 90500, device_id: 0x75a3, family: 141, xccs: 8, shader_engines: 32, compute_units: 256, vram_bytes: 288 * GIB },
    Model { gfx: "gfx1030", product: "AMD Radeon RX 6900 XT", target_version: 100300, device_id: 0x73bf, family: 143, xccs: 1, shader_engines: 4, compute_units: 80, vram_bytes: 16 * GIB },
    Model { gfx: "gfx1100", product: "AMD Radeon RX 7900 XTX", target_version: 110000, device_id: 0x744c, family: 145, xccs: 1, shader_engines: 6, compute_units: 96, vram_bytes: 24 * GIB },
    Model { gfx: "gfx1101", product: "AMD Radeon PRO W7700", target_version: 110001, device_id: 0x7470, family: 145, xccs: 1, shader_engines: 3, compute_units: 48, vram_bytes: 16 * GIB },
    Model { gfx: "gfx1151", product: "AMD Radeon 8060S", target_version: 110501, device_id: 0x1586, family: 150, xccs: 1, shader_engines: 2, compute_units: 40, vram_bytes: 32 * GIB },
    Model { gfx: "gfx1201", product: "AMD Radeon RX 9070 XT", target_version: 120001, device_id: 0x7550, family: 152, xccs: 1, shader_engines: 4, compute_units: 64, vram_bytes: 16 * GIB },
];

impl Model {
    /// gfx10 and later, with two SIMDs a compute unit, two arrays an engine and 32-lane waves.
    pub fn is_rdna(&self) -> bool {
        self.target_version >= 100_000
    }

    /// 9 to 12.
    pub fn generation(&self) -> u32 {
        self.target_version / 10_000
    }

    /// It has no memory of its own but a small carve-out, so the driver takes its VRAM from GTT.
    pub fn is_apu(&self) -> bool {
        self.gfx == "gfx1151"
    }

    /// Whether it keeps host memory in its cache, unless that was allocated as uncached.
    pub fn caches_host_memory(&self) -> bool {
        matches!(self.gfx, "gfx950" | "gfx1201")
    }

    pub fn arrays_per_engine(&self) -> u32 {
        if self.is_rdna() { 2 } else { 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    pub index: usize,
    pub model: &'static Model,
}

impl Gpu {
    /// One GPU for each name, such as `gfx90a`.
    pub fn list(names: &[&str]) -> io::Result<Vec<Self>> {
        if names.len() > MAX_GPUS {
            return Err(io::Error::other(format!(
                "a machine has at most {MAX_GPUS} GPUs"
            )));
        }
        let gpu = |(index, name): (usize, &&str)| {
            let model = MODELS.iter().find(|model| model.gfx == *name);
            model.map(|model| Self { index, model }).ok_or_else(|| {
                let known: Vec<_> = MODELS.iter().map(|model| model.gfx).collect();
                io::Error::other(format!(
                    "no model of {name}: choose from {}",
                    known.join(", ")
                ))
            })
        };
        names.iter().enumerate().map(gpu).collect()
    }

    /// The GPUs of an existing machine.
    pub fn load(machine: &Path) -> io::Result<Vec<Self>> {
        let names = fs::read_to_string(machine.join("gpus"))?;
        Self::list(&names.lines().collect::<Vec<_>>())
    }

    /// KFD's `gpu_id`. It is a 16-bit hash there, so these are in no order either.
    pub fn id(&self) -> u32 {
        (53_458 + 40_503 * self.index as u32) % 65_521
    }

    /// Its node in the topology; node 0 is the CPU.
    pub fn node(&self) -> usize {
        self.index + 1
    }

    pub fn render_minor(&self) -> usize {
        128 + self.index
    }

    pub fn pci_bus(&self) -> usize {
        3 + 8 * self.index
    }
}
