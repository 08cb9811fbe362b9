//! The tarball, the .deb and the .rpm.

mod debian;
pub mod formats;
mod from_git;
mod notices;
mod portable;
mod tree;

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::Shell;

use crate::{setup, test};

/// In the name of the test of that build.
const FROM_GIT: &str = "from_git";

#[derive(clap::Args)]
pub struct Args {
    /// Then install each package on RHEL 8's glibc, watch, attach and record with it, and remove
    /// it; needs root or sudo
    #[arg(long)]
    check: bool,
    /// Also install the last commit with `cargo install --git`, and time a running job with that
    #[arg(long, requires = "check")]
    git: bool,
    #[command(flatten)]
    binary: Binary,
}

#[derive(clap::Args)]
pub struct Binary {
    /// Package this binary, rather than a fresh release build
    #[arg(long)]
    hsatop: Option<PathBuf>,
}

impl Binary {
    pub fn get(&self, sh: &Shell) -> Result<PathBuf> {
        match &self.hsatop {
            Some(path) => path.canonicalize().context("--hsatop names no file"),
            None => portable::build(sh),
        }
    }
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    setup::for_build(sh)?;
    setup::apt_install(sh, &["binutils", "lintian", "rpm"])?;
    let binary = args.binary.get(sh)?;
    portable::check(sh, &binary)?;
    let dist = sh.current_dir().join("target/dist");
    sh.remove_path(&dist)?;
    sh.create_dir(&dist)?;
    let deb = formats::deb(sh, &binary, &dist)?;
    debian::lint(sh, &deb)?;
    println!("{}", deb.display());
    for pack in [formats::tarball, formats::rpm] {
        println!("{}", pack(sh, &binary, &dist)?.display());
    }
    if args.check {
        setup::for_workloads(sh)?;
        setup::busybox(sh)?;
        let _reader = sh.push_env("HSATOP_BIN", &binary);
        test::end_to_end(sh, &["packages"], &["--ignored", "--skip", FROM_GIT])?;
    }
    if args.git {
        let root = sh.create_temp_dir()?;
        let _installed = sh.push_env("HSATOP_BIN", from_git::install(sh, root.path())?);
        test::end_to_end(sh, &["packages"], &["--ignored", FROM_GIT])?;
    }
    Ok(())
}
