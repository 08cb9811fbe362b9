//! `hsatop report`.

use std::path::PathBuf;

use crate::model::Model;
use crate::source::file::Playback;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The recording
    file: PathBuf,
    /// Print the snapshot as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut playback = Playback::open(&args.file)?;
    let mut model = Model::default();
    while playback.next_chunk(|event| model.fold(event)) {}
    playback.reader().warn();
    println!("{}", serde_json::to_string(&model.snapshot())?);
    Ok(())
}
