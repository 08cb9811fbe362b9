//! `hsatop doctor`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::doctor::{Check, CheckStatus, Summary, inside, machine, report, self_test};
use crate::options::RootArgs;
use hsatop_event::text::printable;
use hsatop_system::output;
use hsatop_view::json;

#[derive(Debug, clap::Args)]
pub struct DoctorArgs {
    /// Also run a small workload on the first GPU, attach to it, and check the results
    ///
    /// Name a way of looking inside a kernel to try that too. These can hang a GPU.
    #[arg(long, value_name = "WAY,...", value_enum, ignore_case = true)]
    #[arg(num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    self_test: Option<Vec<self_test::InsideWay>>,
    /// Also write a small file for a bug report, with no private data
    ///
    /// It has each check's result, the releases of Linux, the driver and ROCm, and the GPUs' models.
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "report")]
    force: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    roots: RootArgs,
}

pub fn run(args: &DoctorArgs) -> Result<()> {
    let create = |path| output::create_file(path, args.force);
    let file = args.report.as_deref().map(create).transpose()?;
    let mut checks = machine::checks(&args.roots.roots());
    checks.extend(inside::checks(&args.roots.roots()));
    if let Some(ways) = &args.self_test {
        checks.extend(self_test::checks(&args.roots.roots(), ways));
    }
    let failures = checks
        .iter()
        .filter(|check| check.status == CheckStatus::Failed)
        .count();
    let summary = Summary {
        ok: failures == 0,
        hsatop_version: env!("CARGO_PKG_VERSION"),
        kernel_release: rustix::system::uname()
            .release()
            .to_string_lossy()
            .into_owned(),
        checks,
    };
    // Before the text, whose reader may have gone.
    let written = file.map(|file| report::write(file, &summary, &args.roots.roots()));
    let mut out = io::stdout().lock();
    if args.json {
        json::write(&mut out, &summary)?;
    } else {
        write_text(&mut out, &summary)?;
    }
    if let Some((path, written)) = args.report.as_ref().zip(written) {
        let name = path.to_string_lossy();
        written.with_context(|| format!("cannot write {name}"))?;
        let name = printable(&name);
        writeln!(io::stderr(), "wrote {name}, to attach to a bug report").ok();
    } else if args.self_test.is_some() && !args.json {
        let hint =
            "add `--report FILE` for a file, with no private data, to attach to a bug report";
        writeln!(io::stderr(), "{hint}").ok();
    }
    ensure!(
        summary.ok,
        "{failures} of {} checks failed",
        summary.checks.len()
    );
    Ok(())
}

fn write_text(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    writeln!(
        out,
        "hsatop {} on Linux {}",
        summary.hsatop_version, summary.kernel_release
    )?;
    let width = summary
        .checks
        .iter()
        .map(|check| check.name.len())
        .max()
        .unwrap_or(0);
    for Check {
        name,
        status,
        detail,
    } in &summary.checks
    {
        let status = match status {
            CheckStatus::Ok => "ok",
            CheckStatus::Reduced => "reduced",
            CheckStatus::Failed => "FAILED",
        };
        writeln!(out, "{status:8} {name:width$}  {}", printable(detail))?;
    }
    Ok(())
}
