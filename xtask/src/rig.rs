//! The demo and the benchmarks, which tests/rig runs.

use std::process::Command;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::setup::{self, as_root};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub fn demo(sh: &Shell, args: &Args) -> Result<()> {
    setup::for_workloads(sh)?;
    cmd!(sh, "cargo build --release --package hsatop").run()?;
    run(sh, "demo", args)
}

pub fn bench(sh: &Shell, args: &Args) -> Result<()> {
    setup::for_tests(sh)?;
    build_for_measuring(sh)?;
    run(sh, "bench", args)
}

/// The benchmarks and the soak share it, as a build without the examples compiles all anew.
pub fn build_for_measuring(sh: &Shell) -> Result<()> {
    let targets = ["--bins", "--examples"];
    Ok(cmd!(sh, "cargo build --locked --release -p hsatop {targets...}").run()?)
}

fn run(sh: &Shell, task: &str, args: &Args) -> Result<()> {
    cmd!(sh, "cargo build --release --package rig").run()?;
    let rig = as_root(sh, "env")?.args([
        "HSATOP_BIN=target/release/hsatop",
        "target/release/rig",
        task,
    ]);
    // xshell would give it no input, and the TUI needs the terminal's.
    let status = Command::from(rig.args(&args.arguments)).status()?;
    // The workloads were built by root, and `cargo clean` has to be able to remove them.
    if sh.path_exists("target/workloads") {
        as_root(sh, "chown")?
            .args(["-R", "--reference=target", "target/workloads"])
            .quiet()
            .run()?;
    }
    ensure!(status.success(), "the {task} ended with {status}");
    Ok(())
}
