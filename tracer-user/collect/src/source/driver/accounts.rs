//! The compute driver's account of each process: `/sys/class/kfd/kfd/proc/PID`.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use super::files;
use hsatop_event::{GpuIndex, GpuInfo, GpuSample, GpuUse};

/// Of `enum kfd_queue_type`. A process's other queues are all SDMA's, whose numbers differ from
/// one version of Linux to the next.
const COMPUTE_QUEUE: u32 = 0;

/// Ten years: a longer time has wrapped below zero.
const MAX_EVICTED_MS: u64 = 10 * 365 * 24 * 3600 * 1000;

#[derive(Clone, Copy)]
struct DriverQueue {
    gpu_id: u32,
    is_compute: bool,
}

/// One process's directory.
pub(super) struct DriverAccount {
    directory: PathBuf,
    /// By inode, which unlike a queue's number is not used again.
    queues: HashMap<u64, DriverQueue>,
    /// Its process's pid in its own namespace, where that is known.
    pub(super) inner_pid: Option<u32>,
    /// For each GPU that has a file; `None` if its figure is absurd.
    pub(super) vram: BTreeMap<GpuIndex, Option<u64>>,
}

impl DriverAccount {
    pub(super) fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            queues: HashMap::new(),
            inner_pid: None,
            vram: BTreeMap::new(),
        }
    }

    /// The id of its address space. Drivers since Linux 6.15 give 0 for all.
    pub(super) fn pasid(&self) -> Option<u32> {
        files::number(&self.directory.join("pasid")).filter(|&pasid| pasid != 0)
    }

    pub(super) fn read_vram(&mut self, gpus: &[GpuInfo]) {
        let figure = |(gpu_id, path): (u32, PathBuf)| {
            let gpu = gpus.iter().find(|gpu| gpu.gpu_id == gpu_id)?;
            Some((gpu.index, files::memory(&path, None)))
        };
        let files = files::numbered(&self.directory, "vram_").into_iter();
        self.vram = files.filter_map(figure).collect();
    }

    /// A process has files for each GPU that it may use; these are the ones that it does use.
    pub(super) fn uses(&mut self, gpus: &[GpuInfo]) -> Vec<GpuUse> {
        let lists_queues = self.list_queues().is_some();
        let describe = |gpu: &GpuInfo| {
            let here = self
                .queues
                .values()
                .filter(|queue| queue.gpu_id == gpu.gpu_id);
            let count = |is_compute| {
                let of_kind = here.clone().filter(|queue| queue.is_compute == is_compute);
                lists_queues.then_some(of_kind.count() as u32)
            };
            let (compute_queues, sdma_queues) = (count(true), count(false));
            let vram = self.vram.get(&gpu.index).copied();
            let in_use = vram.is_some_and(|bytes| bytes != Some(0)) || here.clone().count() != 0;
            in_use.then(|| GpuUse {
                vram_bytes: vram.flatten(),
                compute_queues,
                sdma_queues,
                ..self.statistics(gpu, compute_queues != Some(0))
            })
        };
        gpus.iter().filter_map(describe).collect()
    }

    pub(super) fn evicted_ms(&self, gpu: &GpuInfo) -> Option<u64> {
        let name = format!("stats_{}/evicted_ms", gpu.gpu_id);
        files::number(&self.directory.join(name)).filter(|&ms| ms < MAX_EVICTED_MS)
    }

    fn statistics(&self, gpu: &GpuInfo, may_run: bool) -> GpuUse {
        let path = |group, name| {
            self.directory
                .join(format!("{group}_{}/{name}", gpu.gpu_id))
        };
        // Occupancy is read from the GPU's registers, and only a queue keeps the GPU awake.
        let occupancy = may_run.then(|| files::number(&path("stats", "cu_occupancy")));
        let simds = gpu
            .properties
            .get("simd_count")
            .copied()
            .unwrap_or(u16::MAX.into());
        GpuUse {
            gpu: gpu.index,
            evicted_ms: self.evicted_ms(gpu),
            cu_occupancy: occupancy
                .flatten()
                .filter(|&units| u64::from(units) <= simds),
            page_faults: files::number(&path("counters", "faults")),
            ..GpuUse::default()
        }
    }

    fn list_queues(&mut self) -> Option<()> {
        let known = std::mem::take(&mut self.queues);
        for entry in fs::read_dir(self.directory.join("queues")).ok()?.flatten() {
            let queue = known.get(&entry.ino()).copied();
            let queue = queue.or_else(|| read_queue(&entry.path()));
            self.queues.extend(queue.map(|queue| (entry.ino(), queue)));
        }
        Some(())
    }
}

fn read_queue(directory: &Path) -> Option<DriverQueue> {
    Some(DriverQueue {
        gpu_id: files::number(&directory.join("gpuid"))?,
        is_compute: files::number::<u32>(&directory.join("type"))? == COMPUTE_QUEUE,
    })
}

/// What is in use on the GPU beyond all accounts. Unknown if any account is absurd.
pub(super) fn unowned_vram<'a>(
    sample: &GpuSample,
    accounts: impl Iterator<Item = &'a DriverAccount>,
) -> Option<u64> {
    let mut figures = accounts.filter_map(|account| account.vram.get(&sample.gpu));
    figures.try_fold(sample.vram_used_bytes?, |rest, &owned| {
        Some(rest.saturating_sub(owned?))
    })
}
