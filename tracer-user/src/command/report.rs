//! `hsatop report`: the verdict on one or more recordings, then their totals.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::options::{SelectionArgs, WindowArgs};
use hsatop_model::fleet::RecordedHost;
use hsatop_model::selection::ReportScope;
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
    selection: SelectionArgs,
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
    /// Print every row and whole names, and also agents, code objects and all calls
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

/// A choice that matches nothing is a mistake, and no result of zero.
pub fn ensure_selected(hosts: &[RecordedHost], selection: &ReportScope) -> Result<()> {
    let mut processes = hosts
        .iter()
        .flat_map(|host| &host.snapshot.processes)
        .peekable();
    ensure!(
        selection.is_everything() || processes.peek().is_some(),
        "no process here is among those of -p and uses a GPU of --gpu: leave them out to see all"
    );
    ensure!(
        selection.kernels.is_none()
            || processes.any(|it| !it.kernels.is_empty() || !it.sampled_kernels.is_empty()),
        "no kernel here matches --kernels: leave it out to see all their names"
    );
    Ok(())
}

pub fn run(args: ReportArgs) -> Result<()> {
    let recordings = args
        .files
        .iter()
        .map(|path| Recording::open(path))
        .collect::<Result<Vec<_>>>()?;
    let windows = args.window.range().across(&recordings)?;
    let selection = args.selection.into();
    let report = Report::of(&recordings, &windows, &selection);
    let hosts = &report.fleet.hosts;
    ensure_selected(hosts, &selection)?;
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
