//! `hsatop export`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::WrongUsage;
use crate::options::WindowArgs;
use hsatop_event::Pid;
use hsatop_store::Recording;
use hsatop_view::export::{self, ExportRequest, export};

#[derive(Debug, clap::Args)]
pub struct ExportArgs {
    /// The recording
    file: PathBuf,
    /// What to write; by default, what the end of OUT's name stands for
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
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

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    /// Protobuf for ui.perfetto.dev
    Perfetto,
    /// Chrome's trace-event JSON
    Chrome,
    /// A directory of rocprofv3's CSV files, a set for each process
    Rocprofv3Csv,
    /// rocprofv3's JSON
    Rocprofv3Json,
    /// rocprofv3's SQLite database
    Rocpd,
    /// One table of all events
    Parquet,
    /// One event a line
    Jsonl,
}

impl Format {
    /// The longer of two endings comes first.
    const BY_ENDING: [(&str, Self); 9] = [
        (".pftrace", Self::Perfetto),
        (".perfetto-trace", Self::Perfetto),
        ("_results.json", Self::Rocprofv3Json),
        (".json", Self::Chrome),
        (".db", Self::Rocpd),
        (".rocpd", Self::Rocpd),
        (".parquet", Self::Parquet),
        (".jsonl", Self::Jsonl),
        ("/", Self::Rocprofv3Csv),
    ];

    fn of_name(output: &Path) -> Result<Self, WrongUsage> {
        let name = output.to_string_lossy().to_lowercase();
        let known = Self::BY_ENDING.iter().find(|it| name.ends_with(it.0));
        known.map(|it| it.1).ok_or_else(|| {
            WrongUsage(format!(
                "the name {} does not say what to write: give --format, or end it in one of {}",
                output.display(),
                Self::BY_ENDING.map(|it| it.0).join(" "),
            ))
        })
    }
}

impl From<Format> for export::ExportFormat {
    fn from(format: Format) -> Self {
        match format {
            Format::Perfetto => Self::Perfetto,
            Format::Chrome => Self::Chrome,
            Format::Rocprofv3Csv => Self::Rocprofv3Csv,
            Format::Rocprofv3Json => Self::Rocprofv3Json,
            Format::Rocpd => Self::Rocpd,
            Format::Parquet => Self::Parquet,
            Format::Jsonl => Self::Jsonl,
        }
    }
}

pub fn run(args: ExportArgs) -> Result<()> {
    let format = args
        .format
        .map_or_else(|| Format::of_name(&args.output), Ok)?;
    let recording = Recording::open(&args.file)?;
    let inode = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    ensure!(
        inode(&args.file) != inode(&args.output),
        "{} is the recording itself: give -o another name",
        args.output.display()
    );
    let request = ExportRequest {
        format: format.into(),
        output: &args.output,
        overwrite: args.force,
        window: args.window.range().of(&recording)?,
        pids: &args.pids,
    };
    export(&recording, &request)
}
