//! The workloads that are written in Python.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use crate::{Machine, repository};

/// The environment in which RCCL runs on the simulated driver.
pub const RCCL_SETTINGS: [(&str, &str); 5] = [
    // RCCL refuses to start without it.
    ("HSA_NO_SCRATCH_RECLAIM", "1"),
    ("NCCL_P2P_DISABLE", "1"),
    ("NCCL_IB_DISABLE", "1"),
    ("NCCL_SOCKET_IFNAME", "lo"),
    // Most of its start is spent on page faults.
    ("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"),
];

fn kept() -> PathBuf {
    repository().join("target/workloads/python")
}

impl Machine {
    /// Runs `tests/workloads/python/NAME`. What it compiles is kept for the next test.
    pub fn script(&self, interpreter: impl AsRef<OsStr>, name: &str) -> Command {
        let kept = kept();
        let mut python = self.command(interpreter);
        python
            .arg(repository().join("tests/workloads/python").join(name))
            .env("PYTHONPYCACHEPREFIX", kept.join("bytecode"))
            .env("CUPY_CACHE_DIR", kept.join("cupy"))
            .env("XDG_CACHE_HOME", kept);
        python
    }

    /// With the interpreter of the runtime's root.
    pub fn python(&self, name: &str) -> Command {
        self.script("/usr/bin/python3", name)
    }

    /// The same, with CuPy and tinygrad installed.
    pub fn framework(&self, name: &str) -> Command {
        let packages = repository().join(".cache/python-programs");
        assert!(packages.exists(), "run `cargo xtask setup`");
        // Under the name that pip usually gives their folder. Another test may have made the link.
        let (kept, mut python) = (kept(), self.python(name));
        fs::create_dir_all(&kept).expect("the target directory is writable");
        symlink(packages, kept.join("site-packages")).ok();
        python.env("PYTHONPATH", kept.join("site-packages"));
        python
    }

    /// A rank of `collectives_job.py`, for a launcher to number.
    pub fn rccl(&self) -> Command {
        let mut rank = self.python("collectives_job.py");
        rank.arg(self.file("")).envs(RCCL_SETTINGS);
        rank
    }

    /// One of `size` that are all on this machine.
    pub fn rccl_rank(&self, rank: u32, size: u32) -> Command {
        let mut command = self.rccl();
        let numbers = [
            ("SLURM_PROCID", rank),
            ("SLURM_LOCALID", rank),
            ("SLURM_NTASKS", size),
        ];
        command.envs(numbers.map(|(name, number)| (name, number.to_string())));
        command
    }

    pub fn cupy(&self, name: &str) -> Command {
        let roctracer = self.root().join("lib/libroctracer64.so.4");
        if !roctracer.exists() {
            fs::copy(self.program("roctracer_stub"), roctracer).expect("it was just built");
        }
        let mut cupy = self.framework(name);
        cupy.env("ROCM_HOME", "/usr").env_remove("ROCM_PATH");
        cupy
    }
}

/// `NAME:LINE` of the one line of `tests/workloads/PATH` that has this text.
#[track_caller]
pub fn line_with(path: &str, text: &str) -> String {
    let source = fs::read_to_string(repository().join("tests/workloads").join(path));
    let source = source.expect("it is a workload");
    let found: Vec<_> = (source.lines().zip(1..))
        .filter(|it| it.0.contains(text))
        .collect();
    let [(_, number)] = found[..] else {
        panic!("{} lines of {path} have {text:?}", found.len())
    };
    format!("{}:{number}", path.rsplit('/').next().unwrap_or(path))
}
