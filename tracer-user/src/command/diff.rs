//! `hsatop diff`: two recordings, or two windows of one.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::report::{NO_SUCH_KERNEL, Style, ensure_selected};
use crate::options::SelectionArgs;
use hsatop_model::diff::Diff;
use hsatop_model::fleet::RecordedHost;
use hsatop_model::selection::ReportScope;
use hsatop_store::moment::Moment;
use hsatop_store::{Recording, TimeRange};
use hsatop_view::json;
use hsatop_view::report;

#[derive(Debug, clap::Args)]
pub struct DiffArgs {
    /// The recording to compare with
    a: PathBuf,
    /// The recording to explain; leave it out to compare two windows of A
    #[arg(required_unless_present_any = ["a_from", "a_to", "b_from", "b_to"])]
    b: Option<PathBuf>,
    /// Begin A at this time, given as for `report --from`
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    a_from: Option<Moment>,
    /// End A at this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    a_to: Option<Moment>,
    /// Begin B at this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    b_from: Option<Moment>,
    /// End B at this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    b_to: Option<Moment>,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    style: Style,
}

pub fn run(args: DiffArgs) -> Result<()> {
    let selection = ReportScope {
        is_compared: true,
        ..args.selection.into()
    };
    let a = fold(&args.a, args.a_from, args.a_to, &selection).context("side A")?;
    let b = fold(
        args.b.as_ref().unwrap_or(&args.a),
        args.b_from,
        args.b_to,
        &selection,
    )
    .context("side B")?;
    for side in [&a, &b] {
        (args
            .style
            .ensure_grouped(std::slice::from_ref(side), &selection))
        .with_context(|| side.path.clone())?;
    }
    let diff = Diff::of([&a, &b], &selection, args.style.grouping())?;
    ensure!(!diff.kernels.is_empty(), NO_SUCH_KERNEL);
    let mut out = BufWriter::new(io::stdout().lock());
    if args.style.json {
        json::write(&mut out, &diff)?;
    } else {
        report::write_diff(&mut out, &diff, args.style.extent())?;
    }
    Ok(out.flush()?)
}

fn fold(
    path: &Path,
    from: Option<Moment>,
    to: Option<Moment>,
    selection: &ReportScope,
) -> Result<RecordedHost> {
    let recording = Recording::open(path)?;
    let window = TimeRange { from, to }.of(&recording)?;
    let (mut host, _) = report::fold(&recording, window, selection);
    selection.narrow_to_processes_and_gpus(&mut host.snapshot);
    ensure_selected(std::slice::from_ref(&host), selection)?;
    Ok(host)
}
