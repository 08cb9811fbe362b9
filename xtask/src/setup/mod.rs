//! Installs what the other tasks need: system tools through apt, the rest into `.cache`.

mod bookworm;
mod guest;
mod packages;
mod programs;
mod pythons;
mod readers;
mod root;
mod runtimes;
mod servers;
mod toolchain;

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

pub use self::guest::{Linux, busybox, linux};
pub use self::packages::{apt_install, as_root, conda_install};
pub use self::programs::install_large as large_programs;
pub use self::pythons::install as pythons;

pub fn for_build(sh: &Shell) -> Result<()> {
    apt_install(
        sh,
        &[
            "gcc",
            "libc6-dev",
            "libelf-dev",
            "make",
            "pkg-config",
            "zlib1g-dev",
        ],
    )?;
    toolchain::install(sh)
}

/// Enough to build and run workloads on the simulated driver.
pub fn for_workloads(sh: &Shell) -> Result<()> {
    for_build(sh)?;
    apt_install(sh, &["clang-19", "g++"])?;
    runtimes::install(sh)
}

pub fn for_tests(sh: &Shell) -> Result<()> {
    for_workloads(sh)?;
    programs::install(sh)?;
    pythons::install(sh)?;
    readers::install(sh)?;
    servers::install(sh)?;
    apt_install(
        sh,
        &[
            "bpftrace",
            "gdb",
            "libjemalloc2",
            "musl-tools",
            "tmux",
            "util-linux",
        ],
    )
}

/// `.cache/NAME`, which `fill` makes unless an earlier run finished doing so for this `version`.
pub fn cached(
    sh: &Shell,
    name: &str,
    version: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let directory = sh.create_dir(".cache")?.canonicalize()?.join(name);
    let stamp = directory.join(".installed");
    if sh.read_file(&stamp).ok().as_deref() != Some(version) {
        eprintln!("installing {version} into .cache/{name}");
        sh.remove_path(&directory)?;
        fill(&directory)?;
        sh.write_file(stamp, version)?;
    }
    Ok(directory)
}

fn is_on_path(sh: &Shell, program: &str) -> bool {
    cmd!(sh, "which {program}")
        .quiet()
        .ignore_stdout()
        .run()
        .is_ok()
}
