//! Runs `tests/e2e/tests/old_linux.rs` on Debian 12's Linux 6.1.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::Shell;

use crate::guest::Guest;
use crate::setup::{self, Linux};
use crate::test;

const TEST: &str = "old_linux";

#[derive(clap::Args)]
pub struct Args {
    /// Test this binary, rather than a fresh release build
    #[arg(long)]
    hsatop: Option<PathBuf>,
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    setup::for_workloads(sh)?;
    let hsatop = match &args.hsatop {
        Some(path) => path.canonicalize().context("--hsatop names no file")?,
        None => crate::build(sh).map(|()| sh.current_dir().join("target/release/hsatop"))?,
    };
    // This also builds the workloads, which would take long in the guest.
    let _binary = sh.push_env("HSATOP_BIN", &hsatop);
    test::end_to_end(sh, &[TEST], &[])?;
    let program = test::program(sh, TEST)?;
    Guest {
        name: "old-kernel",
        linux: Linux::V6_1,
        start: "exec /run-tests",
        tests: &format!("HSATOP_BIN='{}' '{program}'", hsatop.display()),
    }
    .run(sh)
}
