//! `hsatop export`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::WrongUsage;
use crate::options::{WindowArgs, open_recordings};
use hsatop_event::Pid;
use hsatop_model::profile::Weight;
use hsatop_view::export::{ExportFormat, ExportRequest, ProfileFormat, export};

#[derive(Debug, clap::Args)]
pub struct ExportArgs {
    /// Recordings, or directories of them; those of several hosts are joined on one clock
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What to write; by default, what the end of OUT's name stands for
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// The file to write (a directory for rocprofv3-csv and att), or - for standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// What a stack weighs, in the formats folded, flamegraph and pprof [default: gpu]
    #[arg(long, ignore_case = true)]
    weight: Option<StackWeight>,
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
    /// A directory of thread traces, for ROCprof Compute Viewer
    Att,
    /// One table of all events
    Parquet,
    /// One event a line
    Jsonl,
    /// One stack a line, with its weight
    Folded,
    /// An SVG that zooms and searches in a browser
    Flamegraph,
    /// A profile for pprof
    Pprof,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum StackWeight {
    /// The time of the kernels that it launched
    Gpu,
    /// Its long waits for the GPU
    Blocked,
    /// The time in which the GPU waited for its launches
    Idle,
    /// The memory that it allocated and did not free
    Memory,
}

impl Format {
    /// The longer of two endings comes first.
    const BY_ENDING: [(&str, Self); 13] = [
        (".folded", Self::Folded),
        (".svg", Self::Flamegraph),
        (".pprof", Self::Pprof),
        (".pb.gz", Self::Pprof),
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

    fn with(self, weight: Option<StackWeight>) -> Result<ExportFormat, WrongUsage> {
        let profile = |format| {
            let weight = match weight {
                None | Some(StackWeight::Gpu) => Weight::Gpu,
                Some(StackWeight::Blocked) => Weight::Blocked,
                Some(StackWeight::Idle) => Weight::Idle,
                Some(StackWeight::Memory) => Weight::Memory,
            };
            ExportFormat::Profile(format, weight)
        };
        Ok(match self {
            Self::Folded => profile(ProfileFormat::Folded),
            Self::Flamegraph => profile(ProfileFormat::Flamegraph),
            Self::Pprof => profile(ProfileFormat::Pprof),
            _ if weight.is_some() => {
                return Err(WrongUsage(
                    "--weight is only for the formats folded, flamegraph and pprof".into(),
                ));
            }
            Self::Perfetto => ExportFormat::Perfetto,
            Self::Chrome => ExportFormat::Chrome,
            Self::Rocprofv3Csv => ExportFormat::Rocprofv3Csv,
            Self::Rocprofv3Json => ExportFormat::Rocprofv3Json,
            Self::Rocpd => ExportFormat::Rocpd,
            Self::Att => ExportFormat::Att,
            Self::Parquet => ExportFormat::Parquet,
            Self::Jsonl => ExportFormat::Jsonl,
        })
    }
}

pub fn run(args: ExportArgs) -> Result<()> {
    let format = args
        .format
        .map_or_else(|| Format::of_name(&args.output), Ok)?;
    let recordings = open_recordings(&args.files)?;
    let inode = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    ensure!(
        (recordings.iter()).all(|it| inode(it.path()) != inode(&args.output)),
        "{} is the recording itself: give -o another name",
        args.output.display()
    );
    let request = ExportRequest {
        format: format.with(args.weight)?,
        output: &args.output,
        overwrite: args.force,
        windows: &args.window.range().across(&recordings)?,
        pids: &args.pids,
    };
    export(&recordings, &request)
}
