//! The driver's list of CPUs and GPUs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::files::{self, Roots};
use hsatop_event::{GpuIndex, GpuInfo};

/// A CPU's NUMA node, a GPU, or one partition of a GPU.
#[derive(Clone, Debug)]
pub struct Node {
    pub number: u32,
    pub properties: BTreeMap<String, u64>,
    /// `None` for a CPU.
    pub gpu: Option<GpuInfo>,
    path: PathBuf,
}

impl Node {
    /// The properties of each of its memory banks.
    pub fn banks(&self) -> Vec<BTreeMap<String, u64>> {
        banks(&self.path)
    }
}

fn banks(node: &Path) -> Vec<BTreeMap<String, u64>> {
    let banks = files::numbered(&node.join("mem_banks"), "").into_iter();
    let properties = |(_, bank): (u32, PathBuf)| files::properties(&bank.join("properties"));
    banks.filter_map(properties).collect()
}

/// What the driver offers the runtime as the GPU's own memory; 0 if it does not say.
pub(super) fn memory_bytes(roots: &Roots, gpu: &GpuInfo) -> u64 {
    let banks = banks(&roots.kfd("topology").join(format!("nodes/{}", gpu.node)));
    let sizes = banks.iter().filter_map(|bank| bank.get("size_in_bytes"));
    sizes.fold(0, |sum, &bytes| sum.saturating_add(bytes))
}

/// The nodes that we may read.
pub fn nodes(roots: &Roots) -> Vec<Node> {
    let mut nodes = Vec::new();
    let mut next_index = 0;
    for (number, path) in files::numbered(&roots.kfd("topology").join("nodes"), "") {
        let gpu_id = files::number::<u32>(&path.join("gpu_id"));
        let properties = files::properties(&path.join("properties")).unwrap_or_default();
        let mut node = Node {
            number,
            properties,
            gpu: None,
            path,
        };
        if gpu_id == Some(0) || (gpu_id.is_none() && node.properties.get("simd_count") == Some(&0))
        {
            nodes.push(node);
            continue;
        }
        // A device control group makes the files of other containers' GPUs unreadable. They
        // keep their places, so that an index names the same GPU inside and outside.
        if let Some(gpu_id) = gpu_id {
            node.gpu = Some(describe(roots, &node, next_index, gpu_id));
            nodes.push(node);
        }
        next_index += 1;
    }
    nodes
}

pub fn topology(roots: &Roots) -> Vec<GpuInfo> {
    nodes(roots)
        .into_iter()
        .filter_map(|node| node.gpu)
        .collect()
}

/// Why [`topology`] is empty, and the cure.
pub fn absence_of_gpus(roots: &Roots) -> String {
    let listed = files::numbered(&roots.kfd("topology").join("nodes"), "");
    if listed.len() > nodes(roots).len() {
        return "hsatop's control group may not use any GPU; run it outside the container or job \
                step, or allow it /dev/dri"
            .to_owned();
    }
    format!(
        "no AMD GPU is listed under {}; load the amdgpu module, or name the host's sysfs with \
         --sysfs-root",
        roots.sysfs_root.display()
    )
}

fn describe(roots: &Roots, node: &Node, index: GpuIndex, gpu_id: u32) -> GpuInfo {
    let property = |name| node.properties.get(name).copied();
    let narrow = |name| property(name).and_then(|value| value.try_into().ok());
    let device = property("drm_render_minor").map(|minor| roots.render_device(minor));
    let product = device.and_then(|device| files::text(&device.join("product_name")));
    // What the driver calls every GPU that describes itself.
    let chip = || files::text(&node.path.join("name")).filter(|name| name != "ip discovery");
    GpuInfo {
        index,
        gfx: gfx_name(property("gfx_target_version")),
        name: product.or_else(chip),
        node: node.number,
        gpu_id,
        pci_domain: narrow("domain").unwrap_or(0),
        location_id: narrow("location_id").unwrap_or(0),
        properties: node.properties.clone(),
    }
}

/// The version has two decimal digits for each of minor and stepping; the name has one in hex.
fn gfx_name(version: Option<u64>) -> String {
    match version {
        Some(version @ 60_000..1_000_000) => {
            let (major, minor, stepping) = (version / 10_000, version / 100 % 100, version % 100);
            format!("gfx{major}{minor:x}{stepping:x}")
        }
        _ => "unknown".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_those_of_the_compiler() {
        let names = [90_010, 90_402, 100_300, 110_501, 0].map(|version| gfx_name(Some(version)));
        assert_eq!(names, ["gfx90a", "gfx942", "gfx1030", "gfx1151", "unknown"]);
    }

    #[test]
    fn a_hidden_gpu_keeps_its_place_and_nodes_sort_as_numbers() {
        let root = files::tree(&[
            ("class/kfd/kfd/topology/nodes/0/gpu_id", "0\n"),
            ("class/kfd/kfd/topology/nodes/2/name", "hidden\n"),
            ("class/kfd/kfd/topology/nodes/10/gpu_id", "77\r\n"),
            (
                "class/kfd/kfd/topology/nodes/10/properties",
                "\u{feff}gfx_target_version 90402\r\n\r\nnum_xcc -1\r\n",
            ),
        ]);
        let roots = Roots {
            sysfs_root: root.path().into(),
            ..Roots::default()
        };
        let [gpu] = &topology(&roots)[..] else {
            panic!("one GPU is readable")
        };
        assert_eq!((gpu.index, gpu.node, gpu.gpu_id), (1, 10, 77));
        assert_eq!((&*gpu.gfx, gpu.properties.len()), ("gfx942", 1));
    }

    #[test]
    fn gpus_that_are_all_hidden_are_told_from_none() {
        let cause = |other| {
            let root = files::tree(&[("class/kfd/kfd/topology/nodes/0/gpu_id", "0\n"), other]);
            absence_of_gpus(&Roots {
                sysfs_root: root.path().into(),
                ..Roots::default()
            })
        };
        assert!(cause(("class/kfd/kfd/topology/nodes/1/name", "")).contains("control group"));
        assert!(cause(("class/kfd/kfd/topology/generation_id", "1")).contains("--sysfs-root"));
    }
}
