//! `hsatop dump`: every event of a recording, one a line.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;

use crate::options::WindowArgs;
use hsatop_store::Recording;
use hsatop_view::export::lines;
use hsatop_view::json;

#[derive(Debug, clap::Args)]
pub struct DumpArgs {
    /// The recording
    file: PathBuf,
    /// Print each event as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    window: WindowArgs,
}

pub fn run(args: DumpArgs) -> Result<()> {
    let recording = Recording::open(&args.file)?;
    let mut reader = recording.read(args.window.range().of(&recording)?);
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let start_ns = recording.span().0;
    let print = |event: &_| match args.json {
        true => json::write(&mut out, event),
        false => lines::write(&mut out, event, start_ns),
    };
    reader.drain(print, |_| {})?;
    out.flush()?;
    reader.warn();
    Ok(())
}
