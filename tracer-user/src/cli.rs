//! The command line.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{CommandFactory, Parser, Subcommand};

use crate::command::{
    WrongUsage, agents, annotate, counters, diagnose, diff, doctor, dump, export, extract,
    generate, live, record, replay, report, serve, stacks, stream,
};
use crate::doctor::self_test::workload;
use hsatop_code::disassembler;
use hsatop_collect::embedded::INJECT_LIB;
use hsatop_event::text::printable;
use hsatop_system::warn;
use hsatop_target::injector;

/// Shows, live, every process that uses an AMD GPU through the HSA runtime, with no restart.
///
/// Watching needs nothing of a process. Attaching loads a library into it, which adds the GPU
/// time of each kernel and copy, and hardware counters. Without root, both reach only your own
/// processes. Reading a recording needs no root.
#[derive(Debug, Parser)]
#[command(name = "hsatop", version, args_conflicts_with_subcommands = true)]
#[command(after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    live: live::LiveArgs,
}

/// The command that `word` may be a misspelling of.
pub(crate) fn command_like(word: &str) -> Option<String> {
    let (cli, word) = (Cli::command(), word.to_lowercase());
    let commands = cli.get_subcommands().filter(|it| !it.is_hide_set());
    let distances = commands.map(|it| (strsim::osa_distance(&word, it.get_name()), it.get_name()));
    let nearest = distances.filter(|it| it.0 <= 2).min();
    nearest.map(|it| it.1.to_owned())
}

const EXAMPLES: &str = "\
Examples:
  sudo hsatop                                   watch the whole machine; ? lists the keys
  sudo hsatop attach train.py                   time the kernels of a running job
  hsatop diagnose --slurm-job 4711              name the rank that a hung job waits for
  sudo hsatop record -o job.hsatop --attach -p 1234
  hsatop report job.hsatop                      how it ended, and where its time went";

#[derive(Debug, Subcommand)]
enum Command {
    /// Time the kernels of running processes: short for PROCESS --attach
    Attach(live::AttachArgs),
    /// Watch for some seconds, and say what is wrong: in a hung job, which rank the others wait for
    Diagnose(diagnose::DiagnoseArgs),
    /// Print each thread's Python and native frames, with equal ranks folded
    Stacks(stacks::StacksArgs),
    /// Write a recording
    Record(record::RecordArgs),
    /// Say how the processes of recordings ended, and where their time went
    Report(report::ReportArgs),
    /// Show each kernel's source and instructions, with its PC samples or traced cycles
    Annotate(annotate::AnnotateArgs),
    /// Show a recording in the TUI
    Replay(replay::ReplayArgs),
    /// Compare two recordings, or two windows of one
    Diff(diff::DiffArgs),
    /// Print every event of a recording
    Dump(dump::DumpArgs),
    /// Convert a recording for another tool
    Export(export::ExportArgs),
    /// Write out the code objects that a recording holds
    Extract(extract::ExtractArgs),
    /// Describe this machine's GPUs and CPUs
    Agents(agents::AgentsArgs),
    /// List or search the hardware counters and metrics
    Counters(counters::CountersArgs),
    /// Check that this machine lets hsatop work
    Doctor(doctor::DoctorArgs),
    /// Serve Prometheus metrics
    Serve(serve::ServeArgs),
    /// Write this host's stream to standard output; --hosts and --slurm-job start it
    Stream,
    /// Write out the injected library and print the variables that load it, for hosts that forbid ptrace
    Library(generate::LibraryArgs),
    /// Print a shell's completion script
    Completions(generate::CompletionArgs),
    #[command(hide = true)]
    ManPages(generate::ManArgs),
    #[command(name = injector::helper::SUBCOMMAND, hide = true)]
    InjectHelper {
        pid: u32,
        #[arg(long)]
        start_ticks: Option<u64>,
    },
    #[command(name = workload::SUBCOMMAND, hide = true)]
    SelfTestWorkload,
    #[command(name = disassembler::SUBCOMMAND, hide = true)]
    Disassemble { library: Option<PathBuf> },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    // These print nothing, so a broken pipe in them is a real failure.
    let prints = !matches!(cli.command, Some(Command::Record(_) | Command::Serve(_)));
    run(cli).unwrap_or_else(|error| {
        if prints && is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        let message = format!("{error:#}");
        let lines: Vec<_> = message.lines().map(printable).collect();
        warn!("{}", lines.join("\n  "));
        ExitCode::from(if error.is::<WrongUsage>() { 2 } else { 1 })
    })
}

fn run(cli: Cli) -> Result<ExitCode> {
    let done = match cli.command {
        None => live::run(cli.live),
        Some(Command::Attach(args)) => live::run(args.into_live()),
        Some(Command::Diagnose(args)) => diagnose::run(args),
        Some(Command::Stacks(args)) => stacks::run(args),
        Some(Command::Stream) => stream::run(collecting),
        Some(Command::Record(args)) => return record::run(args),
        Some(Command::Report(args)) => report::run(args),
        Some(Command::Annotate(args)) => annotate::run(args),
        Some(Command::Disassemble { library }) => disassembler::serve(library.as_deref()),
        Some(Command::Replay(args)) => replay::run(args),
        Some(Command::Diff(args)) => diff::run(args),
        Some(Command::Dump(args)) => dump::run(args),
        Some(Command::Export(args)) => export::run(args),
        Some(Command::Extract(args)) => extract::run(args),
        Some(Command::Agents(args)) => agents::run(args),
        Some(Command::Counters(args)) => counters::run(args),
        Some(Command::Doctor(args)) => doctor::run(&args),
        Some(Command::SelfTestWorkload) => workload::run(),
        Some(Command::Serve(args)) => serve::run(args),
        Some(Command::Library(args)) => generate::library(&args),
        Some(Command::Completions(args)) => generate::completions(&args, &Cli::command()),
        Some(Command::ManPages(args)) => generate::man_pages(&args, Cli::command()),
        Some(Command::InjectHelper { pid, start_ticks }) => {
            injector::helper::run(pid, start_ticks, INJECT_LIB)
        }
    };
    done.map(|()| ExitCode::SUCCESS)
}

/// What another machine's command line asks of this host. Nothing of it is run, and no file is made.
fn collecting(arguments: &[String]) -> Result<stream::Collecting> {
    let cli = Cli::try_parse_from(arguments).context("this host's hsatop is another version")?;
    match cli.command {
        None => cli.live.collecting(),
        Some(Command::Attach(args)) => args.into_live().collecting(),
        Some(Command::Diagnose(args)) => args.collecting(),
        Some(Command::Stacks(args)) => args.collecting(),
        Some(Command::Record(args)) => args.collecting(),
        Some(_) => bail!("that command does not work on other hosts"),
    }
}

/// As after `hsatop dump FILE | head`.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let direct = cause.downcast_ref::<io::Error>().map(io::Error::kind);
        let in_json = || cause.downcast_ref::<serde_json::Error>()?.io_error_kind();
        direct.or_else(in_json) == Some(io::ErrorKind::BrokenPipe)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_options_do_not_clash() {
        Cli::command().debug_assert();
    }
}
