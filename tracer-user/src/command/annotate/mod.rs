//! `hsatop annotate`: source beside instructions, with their samples or cycles.

mod completion;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use regex::Regex;

use self::completion::Completion;
use crate::options::WindowArgs;
use hsatop_code::disassembler::Disassembler;
use hsatop_code::{Lister, SourceFiles};
use hsatop_event::Pid;
use hsatop_model::Model;
use hsatop_model::selection::ReportScope;
use hsatop_model::snapshot::Snapshot;
use hsatop_store::{Playback, Recording};
use hsatop_view::annotation;
use hsatop_view::tables::inside::inspected;

#[derive(Debug, clap::Args)]
pub struct AnnotateArgs {
    /// A recording made with --pc-sampling or --thread-trace
    file: PathBuf,
    /// Only the kernels whose name or symbol matches
    #[arg(long, value_name = "REGEX")]
    kernels: Option<Regex>,
    /// Only this process and its descendants; may be repeated
    #[arg(short = 'p', long = "pid", value_name = "PID", value_delimiter = ',')]
    pids: Vec<Pid>,
    /// Take the source from this directory, in place of what the recording has of it
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    /// The disassembler, libamd_comgr.so, or its directory; for a recording made without one
    #[arg(long, value_name = "PATH", env = "HSATOP_COMGR")]
    comgr: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    window: WindowArgs,
}

pub fn run(args: AnnotateArgs) -> Result<()> {
    if let Some(source) = &args.source {
        ensure!(
            source.is_dir(),
            "{} is not a directory: give --source the one that has the kernels' source",
            source.display()
        );
    }
    let recording = Recording::open(&args.file)?;
    let windows = args
        .window
        .range()
        .across(std::slice::from_ref(&recording))?;
    let lister = Lister {
        disassembler: Disassembler::new(args.comgr),
        sources: SourceFiles::under(args.source),
    };
    let (mut completion, mut model) = (Completion::new(&recording, lister), Model::default());
    let mut playback = Playback::of(&recording, windows[0]);
    while playback.next_chunk(|event| completion.apply(event, |event| model.fold(event))) {}
    playback.reader().warn();

    let mut snapshot = model.snapshot();
    completion.restate_notice(&mut snapshot);
    let has_any = |snapshot: &Snapshot| {
        snapshot
            .processes
            .iter()
            .any(|it| !inspected(it).is_empty())
    };
    if !has_any(&snapshot) {
        let why = snapshot
            .processes
            .iter()
            .flat_map(annotation::notices)
            .next();
        let cure = why.map_or("Record with --pc-sampling or --thread-trace.", |it| {
            &it.text
        });
        bail!(
            "{} has no kernel with PC samples or a thread trace. {cure}",
            args.file.display()
        );
    }
    let (pids, kernels) = (args.pids, args.kernels);
    let selection = ReportScope {
        pids,
        kernels,
        ..ReportScope::default()
    };
    selection.narrow_to_processes_and_gpus(&mut snapshot);
    selection.narrow_to_kernels(&mut snapshot);
    ensure!(
        has_any(&snapshot),
        "none of those kernels has samples or a trace: leave out --kernels and -p to see which do"
    );
    let mut out = BufWriter::new(io::stdout().lock());
    match args.json {
        true => annotation::write_json(&mut out, &snapshot)?,
        false => annotation::write_text(&mut out, &snapshot)?,
    }
    Ok(out.flush()?)
}
