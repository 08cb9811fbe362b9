//! `hsatop report`: the verdict on one or more recordings, then their totals.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;

use crate::options::WindowArgs;
use hsatop_store::Recording;
use hsatop_system::warn;
use hsatop_view::report::{Report, write_json, write_text};
use hsatop_view::text::Extent;

#[derive(Debug, clap::Args)]
pub struct ReportArgs {
    /// Recordings; several, also from different machines, are merged on wall-clock time
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    window: WindowArgs,
    #[command(flatten)]
    style: Style,
}

#[derive(Debug, clap::Args)]
pub struct Style {
    /// Print JSON, which leaves nothing out
    #[arg(long)]
    pub json: bool,
    /// The rows of each table
    #[arg(long, value_name = "ROWS", default_value_t = 20)]
    top: usize,
    /// Print every row, and whole names
    #[arg(long, conflicts_with = "top")]
    all: bool,
}

impl Style {
    pub fn extent(&self) -> Extent {
        if self.all {
            Extent::WHOLE
        } else {
            Extent::top(self.top)
        }
    }
}

pub fn run(args: ReportArgs) -> Result<()> {
    let recordings = args
        .files
        .iter()
        .map(|path| Recording::open(path))
        .collect::<Result<Vec<_>>>()?;
    let windows = args.window.range().across(&recordings)?;
    let report = Report::of(&recordings, &windows);
    let hosts = &report.fleet.hosts;
    for host in hosts
        .iter()
        .filter(|it| hosts.len() > 1 && !it.clock.is_known())
    {
        let path = &host.path;
        warn!("warning: {path} has no wall-clock times, so its place among the others is unknown");
    }

    let mut out = BufWriter::new(io::stdout().lock());
    if args.style.json {
        write_json(&mut out, &report)?;
    } else {
        write_text(&mut out, &report.fleet, args.style.extent())?;
    }
    Ok(out.flush()?)
}
