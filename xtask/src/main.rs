//! Sets up, builds, tests, benchmarks and packages hsatop.

mod dist;
mod guest;
mod old_kernel;
mod rig;
mod screenshot;
mod service;
mod setup;
mod soak;
mod test;

use std::path::Path;

use anyhow::Result;
use clap::Parser;
use xshell::{Shell, cmd};

/// Each task first installs what it needs, and says so.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install all that building and testing need
    Setup,
    /// Install only what building needs
    Tools,
    /// Build target/release/hsatop
    Build,
    /// Watch four jobs on two simulated GPUs, or with --shell get a shell there; needs root or sudo
    Demo(rig::Args),
    /// Measure what hsatop costs, beside its peers; needs root or sudo
    Bench(rig::Args),
    /// Check formatting, lints and licences
    Lint,
    /// Lint, then run every test; needs root or sudo
    Test(test::Args),
    /// Test hsatop on llama.cpp and OpenMP offload, which take 7 GB; needs root or sudo
    LargePrograms,
    /// Attach 1,000 times to a busy workload, and kill hsatop 200 times
    Soak(soak::Args),
    /// Watch, attach and record on Linux 6.1, in qemu; needs root or sudo
    OldKernel(old_kernel::Args),
    /// Build a tarball, a .deb and an .rpm in target/dist
    Dist(dist::Args),
    /// Install the .deb under systemd, in qemu, and test its service
    Service(service::Args),
    /// Make docs/screenshot.svg from the demo
    Screenshot(screenshot::Args),
}

fn main() -> Result<()> {
    let task = Task::parse();
    let sh = Shell::new()?;
    sh.change_dir(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("..")
            .canonicalize()?,
    );
    match task {
        Task::Setup => setup::for_tests(&sh),
        Task::Tools => setup::for_build(&sh),
        Task::Build => build(&sh),
        Task::Demo(args) => rig::demo(&sh, &args),
        Task::Bench(args) => rig::bench(&sh, &args),
        Task::Lint => setup::for_build(&sh).and_then(|()| test::lint(&sh)),
        Task::Test(args) => test::run(&sh, &args),
        Task::LargePrograms => test::large_programs(&sh),
        Task::Soak(args) => soak::run(&sh, &args),
        Task::OldKernel(args) => old_kernel::run(&sh, &args),
        Task::Dist(args) => dist::run(&sh, &args),
        Task::Service(args) => service::run(&sh, &args),
        Task::Screenshot(args) => screenshot::run(&sh, &args),
    }
}

fn build(sh: &Shell) -> Result<()> {
    setup::for_build(sh)?;
    Ok(cmd!(sh, "cargo build --release --package hsatop").run()?)
}
