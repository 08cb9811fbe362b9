//! What the graphics driver says of a process's render nodes, in `/proc/PID/fdinfo`.
//!
//! Its engine times leave out compute queues, so only memory is taken from it.

use std::collections::HashSet;

use hsatop_event::{GpuIndex, GpuInfo, SECOND_NS};
use hsatop_target::Target;

const RELIST_AFTER_NS: u64 = 10 * SECOND_NS;

/// One open render node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Client {
    pub(super) gpu: GpuIndex,
    /// Shared by the duplicates of a descriptor.
    id: Option<u64>,
    pub(super) pasid: Option<u32>,
    pub(super) vram_bytes: Option<u64>,
    pub(super) gtt_bytes: Option<u64>,
}

pub(super) struct RenderNodes {
    target: Target,
    descriptors: Vec<(u32, GpuIndex)>,
    first_ns: u64,
    relist_ns: u64,
}

impl RenderNodes {
    pub(super) fn new(target: Target, now_ns: u64) -> Self {
        Self {
            target,
            descriptors: Vec::new(),
            first_ns: now_ns,
            relist_ns: 0,
        }
    }

    pub(super) fn clients(&mut self, gpus: &[GpuInfo], now_ns: u64) -> Vec<Client> {
        if now_ns >= self.relist_ns {
            self.descriptors = self.list(gpus);
            // A runtime opens its GPUs soon after it is loaded, or else at any time.
            self.relist_ns = now_ns + (now_ns - self.first_ns).min(RELIST_AFTER_NS);
        }
        let read = |&(fd, gpu)| parse(&self.target.read_proc(&format!("fdinfo/{fd}")).ok()?, gpu);
        let mut seen = HashSet::new();
        let clients = self.descriptors.iter().filter_map(read);
        clients
            .filter(|client| seen.insert((client.gpu, client.id)))
            .collect()
    }

    fn list(&self, gpus: &[GpuInfo]) -> Vec<(u32, GpuIndex)> {
        // A data loader's worker has its parent's render nodes, whose memory is the parent's.
        if self.target.has_inherited_driver() {
            return Vec::new();
        }
        let of_gpu = |(fd, path): (u32, std::path::PathBuf)| {
            let minor: u64 = path
                .to_str()?
                .strip_prefix("/dev/dri/renderD")?
                .parse()
                .ok()?;
            let has_minor = |gpu: &&GpuInfo| gpu.properties.get("drm_render_minor") == Some(&minor);
            Some((fd, gpus.iter().find(has_minor)?.index))
        };
        let descriptors = self.target.descriptors().unwrap_or_default();
        descriptors.into_iter().filter_map(of_gpu).collect()
    }
}

fn parse(text: &str, gpu: GpuIndex) -> Option<Client> {
    let value = |key: &str| {
        let mut lines = text.lines();
        lines.find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
    };
    // The three spellings of Linux 6.13, 5.19 and 5.14.
    let memory = |region| {
        let keys = [
            format!("drm-resident-{region}"),
            format!("drm-memory-{region}"),
            format!("{region} mem"),
        ];
        keys.iter().find_map(|key| amount(value(key)?))
    };
    let client = Client {
        gpu,
        id: value("drm-client-id").and_then(|id| id.parse().ok()),
        pasid: value("pasid").and_then(|pasid| pasid.parse().ok()),
        vram_bytes: memory("vram"),
        gtt_bytes: memory("gtt"),
    };
    client.pasid.is_some().then_some(client)
}

fn amount(text: &str) -> Option<u64> {
    let (number, unit) = text.split_once(' ').unwrap_or((text, ""));
    let shift = match unit {
        "" => 0,
        "KiB" | "kB" => 10,
        "MiB" => 20,
        "GiB" => 30,
        _ => return None,
    };
    super::files::plausible_memory(number.parse::<u64>().ok()?.checked_mul(1 << shift)?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use test_support::seeded;

    #[test]
    fn reads_the_spellings_of_old_and_new_linux() {
        for text in [
            "pdev:\t0000:03:00.0\npasid:\t32771\nvram mem:\t2048 kB\ngtt mem:\t0 kB\n",
            "pasid:\t32771\ndrm-memory-vram:\t2048 KiB\ndrm-memory-gtt: \t0 KiB\n",
            "pasid:\t32771\ndrm-resident-vram:\t2 MiB\ndrm-resident-gtt:\t0\n",
        ] {
            let client = parse(text, 0).unwrap();
            assert_eq!(client.pasid, Some(32771));
            assert_eq!(
                (client.vram_bytes, client.gtt_bytes),
                (Some(2 << 20), Some(0))
            );
        }
        assert_eq!(parse("pos:\t0\nflags:\t02\n", 0), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_amount_is_possible_or_absent(text in "-?[0-9]{0,22}( KiB| GiB| .{0,3})?") {
            prop_assert!(amount(&text) <= Some(1 << 46));
        }
    }
}
