//! `hsatop export`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::event::Pid;
use crate::export::{Format, Request, export};
use crate::store::{Recording, WindowArgs};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The recording
    file: PathBuf,
    /// What to write
    #[arg(long, ignore_case = true)]
    format: Format,
    /// The file to write (a directory for rocprofv3-csv), or - for standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Replace existing files
    #[arg(long)]
    force: bool,
    /// Only this process; may be repeated
    #[arg(short = 'p', long = "pid", value_name = "PID")]
    pids: Vec<Pid>,
    #[command(flatten)]
    window: WindowArgs,
}

pub fn run(args: Args) -> Result<()> {
    let recording = Recording::open(&args.file)?;
    let inode = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    ensure!(
        inode(&args.file) != inode(&args.output),
        "{} is the recording itself: give -o another name",
        args.output.display()
    );
    let request = Request {
        format: args.format,
        output: &args.output,
        overwrite: args.force,
        window: args.window.of(&recording)?,
        pids: &args.pids,
    };
    export(&recording, &request)
}
