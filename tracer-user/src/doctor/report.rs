//! The file for a bug report: each check, and the releases and models that it ran on.
//!
//! Only what is named here is read of the machine, and every text passes through [`Mask`].

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use serde::Serialize;

use super::privacy::Mask;
use super::{Check, Summary};
use hsatop_collect::source::driver::{self, Roots};
use hsatop_event::{GpuIndex, GpuInfo};
use hsatop_target::discovery;

const MAX_FILE_BYTES: u64 = 4096;
/// Those that every card of a model shares, given the same firmware and partitions.
const PROPERTIES: [&str; 6] = [
    "capability",
    "device_id",
    "fw_version",
    "num_xcc",
    "sdma_fw_version",
    "simd_count",
];
/// amdgpu's parameters that change how queues are scheduled, saved and faulted.
const PARAMETERS: [&str; 4] = ["cwsr_enable", "mes", "noretry", "sched_policy"];

#[derive(Serialize)]
struct Report {
    distribution: Option<String>,
    /// `None` if amdgpu is not loaded.
    driver: Option<Driver>,
    runtimes: Vec<Runtime>,
    gpus: Vec<Gpu>,
    #[serde(flatten)]
    summary: Summary,
}

#[derive(Serialize)]
struct Driver {
    /// Only AMD's own driver has one, and not the one in Linux.
    version: Option<String>,
    parameters: BTreeMap<&'static str, i64>,
}

#[derive(Serialize)]
struct Runtime {
    path: String,
    /// Only AMD's own packages say.
    rocm: Option<String>,
}

#[derive(Serialize)]
struct Gpu {
    index: GpuIndex,
    gfx: String,
    name: Option<String>,
    properties: BTreeMap<String, u64>,
}

pub fn write(mut file: File, summary: &Summary, roots: &Roots) -> io::Result<()> {
    let runtimes = discovery::installed_runtimes();
    let places = runtimes.iter().filter_map(|runtime| runtime.parent());
    let mask = Mask::new(places.chain([&*roots.sysfs_root, &*roots.dev_root]));
    let runtime = |path: &Path| Runtime {
        path: mask.text(&path.to_string_lossy()),
        rocm: read(&path.with_file_name("../.info/version")).map(|it| mask.release(&it)),
    };
    let check = |check: &Check| Check {
        detail: mask.text(&check.detail),
        ..check.clone()
    };
    let report = Report {
        distribution: distribution().map(|it| mask.release(&it)),
        driver: amdgpu(roots, &mask),
        runtimes: runtimes.iter().map(|path| runtime(path)).collect(),
        gpus: Vec::from_iter(driver::topology(roots).into_iter().map(|it| gpu(it, &mask))),
        summary: Summary {
            kernel_release: mask.release(&summary.kernel_release),
            checks: summary.checks.iter().map(check).collect(),
            ..*summary
        },
    };
    writeln!(file, "{}", serde_json::to_string_pretty(&report)?)
}

fn distribution() -> Option<String> {
    let fields = read("/etc/os-release".as_ref())?;
    let name = fields
        .lines()
        .find_map(|it| it.strip_prefix("PRETTY_NAME="))?;
    Some(name.trim_matches('"').to_owned())
}

fn amdgpu(roots: &Roots, mask: &Mask) -> Option<Driver> {
    let module = roots.sysfs_root.join("module/amdgpu");
    let parameter = |name| {
        let value = read(&module.join("parameters").join(name))?;
        Some((name, value.parse().ok()?))
    };
    module.exists().then(|| Driver {
        version: read(&module.join("version")).map(|it| mask.release(&it)),
        parameters: PARAMETERS.into_iter().filter_map(parameter).collect(),
    })
}

fn gpu(mut gpu: GpuInfo, mask: &Mask) -> Gpu {
    gpu.properties
        .retain(|name, _| PROPERTIES.contains(&&**name));
    Gpu {
        index: gpu.index,
        gfx: gpu.gfx,
        name: gpu.name.map(|name| mask.text(&name)),
        properties: gpu.properties,
    }
}

fn read(path: &Path) -> Option<String> {
    let text = io::read_to_string(File::open(path).ok()?.take(MAX_FILE_BYTES)).ok()?;
    Some(text.trim().to_owned())
}
