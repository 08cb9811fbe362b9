//! `hsatop report`: the verdict on one or more recordings, then their totals.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;

use crate::options::WindowArgs;
use hsatop_store::Recording;
use hsatop_view::json;
use hsatop_view::postmortem::{Folded, Verdict, render};
use hsatop_view::text::Extent;

#[derive(Debug, clap::Args)]
pub struct Args {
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

pub fn run(args: Args) -> Result<()> {
    let recordings = args
        .files
        .iter()
        .map(|path| Recording::open(path))
        .collect::<Result<Vec<_>>>()?;
    let windows = args.window.range().across(&recordings)?;
    let fold = |(recording, window)| Folded::new(recording, window);
    let mut files: Vec<_> = recordings.iter().zip(windows).map(fold).collect();
    for file in &files {
        file.reader.warn();
        if files.len() > 1 && !file.clock.is_known() {
            let path = file.recording.path().display();
            hsatop_system::warn!(
                "warning: {path} has no wall-clock times, so its place among the others is unknown"
            );
        }
    }

    let verdict = Verdict::of(&files);
    verdict.complete_findings(&mut files);
    let mut out = BufWriter::new(io::stdout().lock());
    if args.style.json {
        json::write(&mut out, &render::json(&files, &verdict)?)?;
    } else {
        render::write(&mut out, &files, &verdict, args.style.extent())?;
    }
    Ok(out.flush()?)
}
