//! Keeps the driver's files in step with the machine's processes, as the kernel would.
//!
//! It is done from outside them because the kernel names a process by its pid on the host, and
//! removes its files however it ends.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::{fs, io};

use gpusim_machine::gpu::Gpu;
use gpusim_machine::now_ns;
use gpusim_machine::status::{GpuStatus, StatusFile};
use gpusim_machine::sysfs::{KFD, device_directory, hwmon_directory};

const BUSY_WINDOW_NS: u64 = 500_000_000;

/// Contents by path below `sys`.
type Files = BTreeMap<PathBuf, Vec<u8>>;

pub struct KernelFiles {
    machine: PathBuf,
    gpus: Vec<Gpu>,
    /// Every process that has opened the driver, by its directory, and so by age.
    pub processes: BTreeMap<PathBuf, StatusFile>,
    /// What tests have put in place of the true contents; `None` for no file.
    pub overrides: BTreeMap<PathBuf, Option<Vec<u8>>>,
    /// The machine is a pid namespace, whose pids are not the test's.
    pub has_own_pids: bool,
    written: Files,
    busy: Vec<Busy>,
}

#[derive(Clone, Default)]
struct Busy {
    since_ns: u64,
    total_ns: u64,
    percent: u64,
}

impl KernelFiles {
    pub fn new(machine: &Path, gpus: &[Gpu]) -> Self {
        Self {
            machine: machine.to_owned(),
            gpus: gpus.to_vec(),
            processes: BTreeMap::new(),
            overrides: BTreeMap::new(),
            has_own_pids: false,
            written: Files::new(),
            busy: vec![Busy::default(); gpus.len()],
        }
    }

    pub fn refresh(&mut self) -> io::Result<()> {
        for entry in fs::read_dir(self.machine.join("processes"))? {
            let directory = entry?.path();
            if !self.processes.contains_key(&directory)
                && let Ok(status) = StatusFile::open(&directory)
            {
                self.processes.insert(directory, status);
            }
        }
        let mut files = Files::new();
        let mut live = Vec::new();
        for status in self.processes.values() {
            if let Some(pid) = status.holder() {
                let pid = if self.has_own_pids {
                    status.pid.load(Relaxed)
                } else {
                    pid
                };
                status.host_pid.store(pid, Relaxed);
                process_files(pid, status, &self.gpus, &mut files);
                live.push(status);
            }
        }
        for (gpu, busy) in self.gpus.iter().zip(&mut self.busy) {
            let of_live: Vec<_> = live.iter().map(|status| &status.gpus[gpu.index]).collect();
            let total_ns = self
                .processes
                .values()
                .map(|status| status.gpus[gpu.index].busy_ns.load(Relaxed));
            busy.update(
                total_ns.sum(),
                of_live
                    .iter()
                    .any(|status| status.running_kernels.load(Relaxed) > 0),
            );
            device_files(gpu, &of_live, busy.percent, &mut files);
        }
        for (path, contents) in &self.overrides {
            match contents {
                Some(contents) => files.insert(path.clone(), contents.clone()),
                None => files.remove(path),
            };
        }
        self.replace(files)
    }

    fn replace(&mut self, files: Files) -> io::Result<()> {
        let sys = self.machine.join("sys");
        for (path, contents) in files
            .iter()
            .filter(|(path, contents)| self.written.get(*path) != Some(contents))
        {
            overwrite(&sys.join(path), contents, &self.machine.join("incoming"))?;
        }
        let gone: BTreeSet<_> = self
            .written
            .keys()
            .chain(self.overrides.keys())
            .filter(|path| !files.contains_key(*path))
            .collect();
        for path in gone
            .into_iter()
            .map(|path| sys.join(path))
            .filter(|path| path.exists())
        {
            fs::remove_file(&path)?;
            let within_process = |directory: &&Path| !directory.ends_with("proc");
            // It stops at the first directory that is not empty.
            path.ancestors()
                .skip(1)
                .take_while(within_process)
                .try_for_each(fs::remove_dir)
                .ok();
        }
        self.written = files;
        Ok(())
    }
}

impl Busy {
    fn update(&mut self, total_ns: u64, is_running: bool) {
        let now = now_ns();
        if now - self.since_ns >= BUSY_WINDOW_NS {
            let percent = match total_ns - self.total_ns {
                0 if is_running => 100,
                busy_ns => (100 * busy_ns / (now - self.since_ns)).min(100),
            };
            *self = Self {
                since_ns: now,
                total_ns,
                percent,
            };
        }
    }
}

fn process_files(pid: u32, status: &StatusFile, gpus: &[Gpu], files: &mut Files) {
    let mut add = |name: String, text: String| {
        files.insert(format!("{KFD}/proc/{pid}/{name}").into(), text.into())
    };
    add("pasid".into(), format!("{}\n", 32768 + pid % 32768));
    for (gpu, status) in gpus
        .iter()
        .zip(&status.gpus)
        .filter(|(_, status)| status.is_open.load(Relaxed))
    {
        let id = gpu.id();
        add(
            format!("vram_{id}"),
            format!("{}\n", status.vram_bytes.load(Relaxed)),
        );
        add(
            format!("sdma_{id}"),
            format!("{}\n", status.sdma_ns.load(Relaxed) / 1000),
        );
        add(
            format!("stats_{id}/evicted_ms"),
            format!("{}\n", status.evicted_ns.load(Relaxed) / 1_000_000),
        );
        if !gpu.model.is_rdna() {
            let occupied =
                status.running_kernels.load(Relaxed).min(1) * u64::from(gpu.model.compute_units);
            add(format!("stats_{id}/cu_occupancy"), format!("{occupied}\n"));
        }
    }
    for (id, queue) in status
        .queues
        .iter()
        .enumerate()
        .filter(|(_, queue)| queue.gpu_id.load(Acquire) != 0)
    {
        for (name, value) in [
            ("gpuid", &queue.gpu_id),
            ("type", &queue.kind),
            ("size", &queue.ring_bytes),
        ] {
            add(
                format!("queues/{id}/{name}"),
                value.load(Relaxed).to_string(),
            );
        }
    }
}

fn device_files(gpu: &Gpu, processes: &[&GpuStatus], busy_percent: u64, files: &mut Files) {
    let (device, sensors) = (device_directory(gpu), hwmon_directory(gpu));
    let vram: u64 = processes.iter().map(|it| it.vram_bytes.load(Relaxed)).sum();
    let gtt: u64 = processes.iter().map(|it| it.gtt_bytes.load(Relaxed)).sum();
    // The processes' accounts still call it VRAM.
    let (vram, gtt) = match gpu.model.is_apu() {
        true => (0, vram + gtt),
        false => (vram, gtt),
    };
    let values = [
        (&device, "gpu_busy_percent", busy_percent),
        (&device, "mem_info_vram_used", vram),
        (&device, "mem_info_gtt_used", gtt),
        (
            &sensors,
            "power1_average",
            42_000_000 + 2_000_000 * busy_percent,
        ),
        (&sensors, "temp1_input", 40_000 + 250 * busy_percent),
        (&sensors, "temp2_input", 44_000 + 350 * busy_percent),
    ];
    files.extend(values.map(|(directory, name, value)| {
        (Path::new(directory).join(name), format!("{value}\n").into())
    }));
}

/// A reader of sysfs may keep a file open, and never sees half a value.
fn overwrite(path: &Path, contents: &[u8], spare: &Path) -> io::Result<()> {
    let Ok(file) = fs::File::options().write(true).open(path) else {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(spare, contents)?;
        return fs::rename(spare, path);
    };
    let mut padded = contents.to_vec();
    padded.resize(contents.len().max(file.metadata()?.len() as usize), b'\n');
    file.write_all_at(&padded, 0)?;
    file.set_len(contents.len() as u64)
}
