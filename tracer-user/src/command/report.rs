//! `hsatop report`: the verdict on one or more recordings, then their totals.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::WrongUsage;
use crate::options::{SelectionArgs, WindowArgs, open_recordings};
use hsatop_model::fleet::RecordedHost;
use hsatop_model::groups::Grouping;
use hsatop_model::selection::ReportScope;
use hsatop_system::warn;
use hsatop_view::report::{Report, write_json, write_text};
use hsatop_view::text::Extent;

#[derive(Debug, clap::Args)]
pub struct ReportArgs {
    /// Recordings, or directories of them; those of several hosts are joined on one clock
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
    /// What a row of GPU time is
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    by: Rows,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Rows {
    #[default]
    Kernel,
    /// The line that launched the kernels
    #[value(alias = "line")]
    Site,
    /// The innermost roctx range
    Range,
    /// The HIP stream
    Stream,
}

impl Style {
    pub fn extent(&self) -> Extent {
        let extent = if self.all {
            Extent::WHOLE
        } else {
            Extent::top(self.top)
        };
        Extent {
            by: self.grouping(),
            ..extent
        }
    }

    pub fn grouping(&self) -> Option<Grouping> {
        match self.by {
            Rows::Kernel => None,
            Rows::Site => Some(Grouping::Site),
            Rows::Range => Some(Grouping::Range),
            Rows::Stream => Some(Grouping::Stream),
        }
    }

    /// Refuses a grouping that would leave the table empty, or would not heed `selection`.
    pub fn ensure_grouped(&self, hosts: &[RecordedHost], selection: &ReportScope) -> Result<()> {
        let Some(by) = self.grouping() else {
            return Ok(());
        };
        ensure!(
            selection.gpus.is_empty() && selection.kernels.is_none(),
            WrongUsage(
                "--by sums all of a process's kernels: leave out --gpu and --kernels".into()
            )
        );
        let mut processes = hosts.iter().flat_map(|host| &host.snapshot.processes);
        ensure!(
            processes.any(|process| by.applies_to(process)),
            match by {
                Grouping::Site =>
                    "no launch here has a stack: record with --attach, and without --stacks none",
                Grouping::Range =>
                    "there is no range here: record with --attach, a job that opens roctx ranges",
                Grouping::Stream =>
                    "no launch here has a stream: record with --attach, a job on HIP 6.1 or later",
            }
        );
        Ok(())
    }
}

pub const NO_SUCH_KERNEL: &str =
    "no kernel here matches --kernels: leave it out to see all their names";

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
        NO_SUCH_KERNEL
    );
    Ok(())
}

pub fn run(args: ReportArgs) -> Result<()> {
    let recordings = open_recordings(&args.files)?;
    let windows = args.window.range().across(&recordings)?;
    let selection = args.selection.into();
    let report = Report::of(&recordings, &windows, &selection);
    let hosts = &report.fleet.hosts;
    ensure_selected(hosts, &selection)?;
    args.style.ensure_grouped(hosts, &selection)?;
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
