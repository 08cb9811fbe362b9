//! A simulated machine: GPUs, the driver's files, and a runtime of its own.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{env, io, thread};

use gpusim_machine::gpu::Gpu;
use gpusim_machine::log::{self, Kind, Packet};
use gpusim_machine::status::Status;
use gpusim_machine::{DIRECTORY_VARIABLE, now_ns, smi, sysfs};
use tempfile::TempDir;

use crate::kernel_files::KernelFiles;
use crate::{Launch, Process, Rocm};

const RUNTIME: &str = "libhsa-runtime64.so.1";
const REFRESH_INTERVAL: Duration = Duration::from_millis(100);

pub struct Machine {
    pub rocm: Rocm,
    pub gpus: Vec<Gpu>,
    files: Arc<Mutex<KernelFiles>>,
    directory: TempDir,
}

/// Making the machine, and running programs on it.
impl Machine {
    /// With one GPU for each name, such as `gfx90a`.
    pub fn new(rocm: Rocm, gfx: &[&str]) -> Self {
        Self::create(rocm, gfx).unwrap_or_else(|error| panic!("cannot make a machine: {error}"))
    }

    fn create(rocm: Rocm, gfx: &[&str]) -> io::Result<Self> {
        let directory = TempDir::with_prefix("gpusim-")?;
        let (root, gpus) = (directory.path(), Gpu::list(gfx)?);
        fs::set_permissions(root, Permissions::from_mode(0o755))?;
        sysfs::create(root, &gpus)?;
        for shared in ["out", "tmp"].map(|name| root.join(name)) {
            fs::create_dir(&shared)?;
            fs::set_permissions(shared, Permissions::from_mode(0o777))?;
        }
        install_libraries(rocm, &root.join("lib"))?;

        let files = Arc::new(Mutex::new(KernelFiles::new(root, &gpus)));
        let watched = Arc::downgrade(&files);
        thread::spawn(move || {
            while watched
                .upgrade()
                .is_some_and(|files| lock(&files).refresh().is_ok())
            {
                thread::sleep(REFRESH_INTERVAL);
            }
        });
        Ok(Self {
            rocm,
            gpus,
            files,
            directory,
        })
    }

    /// Holds `sys`, `dev` and `lib`.
    pub fn root(&self) -> &Path {
        self.directory.path()
    }

    /// A path for a recording or the like, which any user may create.
    pub fn file(&self, name: &str) -> String {
        self.root().join("out").join(name).display().to_string()
    }

    /// The machine's own copy of ROCr. Placing a probe visits all who map its file.
    pub fn runtime(&self) -> PathBuf {
        self.root().join("lib").join(RUNTIME)
    }

    /// The library to preload.
    pub fn simulator(&self) -> PathBuf {
        self.root().join("lib/libgpusim.so")
    }

    /// Builds `tests/workloads/NAME.*` for this machine.
    pub fn program(&self, name: &str) -> PathBuf {
        let gfx: Vec<_> = self.gpus.iter().map(|gpu| gpu.model.gfx).collect();
        self.rocm.program(name, &gfx)
    }

    /// Any program, on the simulated driver and in the runtime's root. AMD's `rocminfo` is on
    /// its path.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let root = self.rocm.root();
        let mut path = vec![crate::repository().join("tests/workloads/bin").into()];
        if root.is_none() {
            path.push(Rocm::V5.prefix().join("bin").into());
        }
        path.push(env::var_os("PATH").unwrap_or_default());
        let mut command = Command::new(program);
        command
            .in_root(root.as_deref())
            .env("PATH", path.join(OsStr::new(":")))
            .env(DIRECTORY_VARIABLE, self.root())
            // A program that is killed while HIP unpacks RCCL's kernels leaves 360 MB behind.
            .env("TMPDIR", self.root().join("tmp"))
            .env("LD_PRELOAD", self.simulator())
            .env("LD_LIBRARY_PATH", self.root().join("lib"));
        command
    }

    pub fn workload(&self, name: &str) -> Command {
        self.command(self.program(name))
    }

    /// Starts a workload, and waits until it is ready for steps.
    #[track_caller]
    pub fn start(&self, name: &str) -> Process {
        self.workload(name).ready()
    }

    /// hsatop, reading this machine's driver files. It runs on the simulated driver too, which
    /// gives it SMI events and lets it start a workload. It stays outside the runtime's root, as on
    /// a host that runs containers, unless it is to start a command or load the runtime itself.
    pub fn hsatop(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = self.command(crate::hsatop_path());
        command.args(arguments).envs(self.roots());
        let needs_root = |word| {
            ["--", "agents", "counters", "doctor"]
                .map(OsStr::new)
                .contains(&word)
        };
        if !command.get_args().any(needs_root) {
            command.in_root(None);
        }
        command
    }

    /// The environment that points hsatop at this machine's driver files.
    pub fn roots(&self) -> [(&'static str, PathBuf); 2] {
        [
            ("HSATOP_SYSFS_ROOT", self.root().join("sys")),
            ("HSATOP_DEV_ROOT", self.root().join("dev")),
        ]
    }
}

/// What the driver saw. A pid may be the test's or the process's own.
impl Machine {
    fn files(&self) -> MutexGuard<'_, KernelFiles> {
        let mut files = lock(&self.files);
        files
            .refresh()
            .expect("the machine's directory is writable");
        files
    }

    pub(crate) fn name_processes_by_their_own_pids(&self) {
        lock(&self.files).has_own_pids = true;
    }

    /// Brings the driver's files up to date now, as happens anyway ten times a second.
    pub fn refresh(&self) {
        drop(self.files());
    }

    /// The processes that have opened the driver, living or not, oldest first.
    pub fn pids(&self) -> Vec<u32> {
        self.files()
            .processes
            .values()
            .map(|status| pid_of(status))
            .collect()
    }

    fn inspect<T>(&self, pid: u32, read: impl FnOnce(&Path, &Status) -> T) -> Option<T> {
        let files = self.files();
        let newest_first = || files.processes.iter().rev();
        let found = newest_first().find(|(_, status)| pid_of(status) == pid);
        let found =
            found.or_else(|| newest_first().find(|(_, status)| status.pid.load(Relaxed) == pid));
        found.map(|(directory, status)| read(directory, status))
    }

    /// Reads the driver's own figures for a process.
    #[track_caller]
    pub fn status<T>(&self, pid: u32, read: impl FnOnce(&Status) -> T) -> T {
        self.inspect(pid, |_, status| read(status))
            .expect("the process has opened the driver")
    }

    /// A file in which the simulator says what a process's GPUs did, such as `samples`.
    #[track_caller]
    pub fn truth(&self, pid: u32, name: &str) -> Option<Vec<u8>> {
        self.inspect(pid, |directory, _| fs::read(directory.join(name)).ok())
            .expect("the process has opened the driver")
    }

    /// Every packet that has finished, in that order.
    #[track_caller]
    pub fn packets(&self, pid: u32) -> Vec<Packet> {
        self.inspect(pid, log::read)
            .expect("the process has opened the driver")
            .expect("its log is readable")
    }

    /// The application's own kernels that have finished.
    #[track_caller]
    pub fn kernels(&self, pid: u32) -> Vec<Packet> {
        self.packets(pid)
            .into_iter()
            .filter(|packet| packet.kind == Kind::Kernel)
            .collect()
    }

    /// How many [`Self::kernels`] there are; zero before the process opens the driver.
    pub fn kernel_count(&self, pid: u32) -> u64 {
        self.inspect(pid, |_, status| status.kernels.load(Acquire))
            .unwrap_or(0)
    }

    /// The queues that exist now, the runtime's own and SDMA's included.
    #[track_caller]
    pub fn queue_count(&self, pid: u32) -> usize {
        self.status(pid, |status| {
            status
                .queues
                .iter()
                .filter(|queue| queue.gpu_id.load(Relaxed) != 0)
                .count()
        })
    }
}

/// Making things go wrong.
impl Machine {
    /// A file of the GPU's, such as `gpu_busy_percent`, as a path below `sys`.
    pub fn device_file(&self, gpu: usize, name: &str) -> PathBuf {
        Path::new(&sysfs::device_directory(&self.gpus[gpu])).join(name)
    }

    /// A sensor of the GPU's, such as `temp1_input`.
    pub fn sensor_file(&self, gpu: usize, name: &str) -> PathBuf {
        Path::new(&sysfs::hwmon_directory(&self.gpus[gpu])).join(name)
    }

    /// A file of KFD's, such as `proc/PID/pasid` or `topology/nodes/1/properties`.
    pub fn kfd_file(&self, name: &str) -> PathBuf {
        Path::new(sysfs::KFD).join(name)
    }

    /// Fixes the contents of a file below `sys`, whatever the truth.
    pub fn set_file(&self, path: PathBuf, contents: impl Into<Vec<u8>>) {
        lock(&self.files)
            .overrides
            .insert(path, Some(contents.into()));
        self.refresh();
    }

    /// Removes a file below `sys` for good.
    pub fn remove_file(&self, path: PathBuf) {
        lock(&self.files).overrides.insert(path, None);
        self.refresh();
    }

    /// Emits an SMI event, as the kernel prints it.
    pub fn emit_smi(&self, gpu: usize, line: &str) {
        smi::emit(self.root(), self.gpus[gpu].id(), line)
            .expect("the machine's directory is writable");
    }

    /// Resets a GPU after a hang: each process that has opened it gets a hardware exception, and
    /// its queues stop for good. ROCr 6 then aborts; ROCr 5 does not listen.
    pub fn reset_gpu(&self, gpu: usize) {
        self.emit_smi(gpu, "3 1 HWS hang");
        for status in self
            .files()
            .processes
            .values()
            .map(|status| &status.gpus[gpu])
        {
            status
                .reset_pending
                .store(status.is_open.load(Relaxed), Relaxed);
        }
        self.emit_smi(gpu, "4 1 HWS hang");
    }

    /// Takes a process's queues off a GPU for `duration`, as memory pressure does.
    pub fn evict(&self, pid: u32, gpu: usize, duration: Duration) {
        let id = self.gpus[gpu].id();
        // Linux 7.2 names the process by its pid in its own namespace.
        let inner = self.status(pid, |status| status.pid.load(Relaxed));
        self.emit_smi(gpu, &format!("9 {} -{inner} {id:x} 2", now_ns()));
        self.status(pid, |status| {
            status.gpus[gpu].is_evicted.store(true, Relaxed)
        });
        thread::sleep(duration);
        self.status(pid, |status| {
            status.gpus[gpu].is_evicted.store(false, Relaxed);
            status.gpus[gpu]
                .evicted_ns
                .fetch_add(duration.as_nanos() as u64, Relaxed);
        });
        self.emit_smi(gpu, &format!("a {} -{inner} {id:x}", now_ns()));
        self.refresh();
    }

    /// From now on, starts none of the process's packets sooner than this after its doorbell.
    pub fn set_delay(&self, pid: u32, delay: Duration) {
        self.status(pid, |status| {
            status.delay_ns.store(delay.as_nanos() as u64, Relaxed)
        });
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // A refresh that is under way would make the directory again.
        let _files = lock(&self.files);
        fs::remove_dir_all(self.root()).ok();
    }
}

fn lock(files: &Mutex<KernelFiles>) -> MutexGuard<'_, KernelFiles> {
    files.lock().unwrap_or_else(PoisonError::into_inner)
}

fn pid_of(status: &Status) -> u32 {
    match status.host_pid.load(Relaxed) {
        0 => status.pid.load(Relaxed),
        pid => pid,
    }
}

fn install_libraries(rocm: Rocm, lib: &Path) -> io::Result<()> {
    fs::create_dir(lib)?;
    for entry in fs::read_dir(rocm.prefix().join("lib"))? {
        let entry = entry?;
        let name = entry.file_name();
        if name == RUNTIME {
            fs::copy(entry.path(), lib.join(name))?;
        } else if name.to_string_lossy().starts_with("libhsa-runtime64.") {
            symlink(RUNTIME, lib.join(name))?;
        } else if rocm.root().is_none() {
            symlink(entry.path(), lib.join(name))?;
        }
    }
    // Cargo puts it beside a test, and below a program.
    let executable = env::current_exe()?;
    let mut built = ["libgpusim.so", "deps/libgpusim.so"]
        .iter()
        .map(|name| executable.with_file_name(name));
    let simulator = built
        .rfind(|path| path.exists())
        .ok_or(io::Error::other("libgpusim.so is not built"))?;
    fs::copy(simulator, lib.join("libgpusim.so")).map(drop)
}
