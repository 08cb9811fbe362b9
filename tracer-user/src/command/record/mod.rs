//! `hsatop record`.

mod hosts;
mod slurm_task;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, ExitCode, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::stream::Collecting;
use crate::interrupt::Interrupt;
use crate::options::{HostArgs, ScopeArgs, SourceArgs, parse_seconds};
use hsatop_collect::session::{
    BatchKind, Collector, Consumer, Launched, Scope, SourceConfig, StartUp, echo_notices,
};
use hsatop_collect::source::inject::Preload;
use hsatop_collect::source::launch::HeldCommand;
use hsatop_event::text::{self, printable};
use hsatop_event::{Event, Kind, Pid, ProcessExit};
use hsatop_store::{Options, Recorder};
use hsatop_system::privileges;
use hsatop_system::warn;
use hsatop_target::{Target, discovery};

/// Counts reach the file once an interval, and a killed recorder may lose only a second.
const INTERVAL: Duration = Duration::from_millis(500);
/// Ctrl-C reaches a command too, and how it then ends is worth recording.
const WIND_DOWN: Duration = Duration::from_secs(3);

#[derive(Debug, clap::Args)]
pub struct RecordArgs {
    /// The file to write; for many hosts, a directory that gets a file for each
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    file: FileArgs,
    /// Stop after this long
    #[arg(long, value_name = "TIME", value_parser = parse_seconds)]
    duration: Option<Duration>,
    /// Run this as the user who ran sudo, record it from its start, and return its status
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["pids", "others"])]
    command: Vec<OsString>,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    sources: SourceArgs,
    #[command(flatten)]
    hosts: HostArgs,
}

#[derive(Debug, clap::Args)]
pub struct FileArgs {
    /// Keep only the newest data, in at most this much space, such as 500M or 2GiB
    #[arg(long, value_name = "BYTES", requires = "output")]
    max_size: Option<bytesize::ByteSize>,
    /// Overwrite the file if it exists
    #[arg(short, long)]
    force: bool,
}

impl FileArgs {
    pub fn options(&self) -> Options {
        Options {
            max_bytes: self.max_size.map(|size| size.0),
            overwrite: self.force,
        }
    }
}

impl RecordArgs {
    pub fn collecting(self) -> Result<Collecting> {
        let (scope, sources) = super::settings(self.scope, self.sources)?;
        Ok(Collecting {
            scope,
            sources,
            interval: INTERVAL,
            file: self.file.options(),
            ends_with_targets: true,
            only_stacks: false,
        })
    }
}

pub fn run(args: RecordArgs) -> Result<ExitCode> {
    if let Some(config) = args.hosts.config(INTERVAL)? {
        return hosts::record(config, &args).map(|()| ExitCode::SUCCESS);
    }
    let (mut scope, sources) = super::settings(args.scope, args.sources)?;
    let is_slurm_task = !args.command.is_empty() && slurm_task::is_this_process();
    // The file is made last, so that a failure leaves it alone; but this need not wait.
    ensure!(
        is_slurm_task || args.file.force || args.output.symlink_metadata().is_err(),
        "{} exists: choose another name, or overwrite it with --force",
        args.output.display()
    );
    if !scope.attaches(&sources) {
        scope
            .pids
            .iter()
            .try_for_each(|&pid| ensure_readable(pid))?;
    }
    let (held, launched) = hold_command(&args.command, &scope, &sources)?.unzip();
    scope.pids.extend(held.as_ref().map(HeldCommand::pid));
    let mut interrupt = Interrupt::catch()?;
    if let Some(held) = held.as_ref().filter(|_| is_slurm_task) {
        slurm_task::pass_signals_to(held.pid())?;
        // They no longer stop the recording. `catch` was still needed, to survive a file size limit.
        interrupt = Interrupt::default();
    }
    let start_up = launched.map_or(StartUp::Complete, StartUp::Command);
    let started = Collector::start(&scope, &sources, INTERVAL, start_up)
        .and_then(|it| Ok((it, Recorder::create(&args.output, args.file.options())?)));
    let ((collector, recorder), held) = match (started, held) {
        (Err(error), Some(held)) if is_slurm_task => {
            warn!(
                "running the command unrecorded: {}",
                printable(&format!("{error:#}"))
            );
            return Ok(as_a_shell_would(held.release()?.wait()?));
        }
        (started, held) => (started?, held),
    };
    let name = args.output.to_string_lossy();
    writeln!(
        io::stderr(),
        "recording to {}; Ctrl-C stops",
        printable(&name)
    )
    .ok();

    let ending = Ending {
        command: held.map(HeldCommand::release).transpose()?,
        deadline: args.duration.map(|duration| Instant::now() + duration),
        interrupt,
        was_interrupted: false,
    };
    let mut session = Session {
        recorder: Some(recorder),
        totals: Totals::default(),
        ending,
    };
    let recorded = collector.run(&mut session);
    let Session {
        recorder,
        totals,
        ending,
    } = session;
    drop(recorder);
    match &recorded {
        Ok(()) => warn!("{}: `hsatop report {}`", totals.summary(), printable(&name)),
        Err(error) => warn!("{}", printable(&format!("{error:#}"))),
    }
    let fallback = ExitCode::from(u8::from(recorded.is_err() && !is_slurm_task));
    let failure = ending.command_status()?.filter(|status| !status.success());
    Ok(failure.map_or(fallback, as_a_shell_would))
}

/// A recording of another user's process would have next to nothing in it.
fn ensure_readable(pid: Pid) -> Result<()> {
    match Target::open(pid).map(|process| process.mappings()) {
        Ok(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied => privileges::check()
            .with_context(|| format!("cannot record process {pid}, which is not yours to read")),
        _ => Ok(()),
    }
}

fn hold_command(
    command: &[OsString],
    scope: &Scope,
    sources: &SourceConfig,
) -> Result<Option<(HeldCommand, Launched)>> {
    if command.is_empty() {
        return Ok(None);
    }
    let preload = scope
        .attaches(sources)
        .then(|| Preload::new(&Collector::attach_config(sources)));
    let preload = preload.transpose().unwrap_or_else(|error| {
        warn!("attaching with ptrace, which can miss a process's first kernels: {error:#}");
        None
    });
    let environment = preload.as_ref().map_or(&[][..], |it| &it.environment);
    let held = HeldCommand::start(command, environment)?;
    let launched = Launched {
        runtimes: held.runtimes(),
        preload,
    };
    Ok(Some((held, launched)))
}

struct Session {
    /// `None` once the file is complete.
    recorder: Option<Recorder>,
    totals: Totals,
    ending: Ending,
}

impl Consumer for Session {
    fn proceed(&mut self, collector: &mut Collector) -> bool {
        !self.ending.has_come(collector)
    }

    fn consume(&mut self, batch: &mut Vec<Event>, kind: BatchKind) -> Result<()> {
        echo_notices(batch);
        self.ending.add_command_status(batch);
        self.totals.count(batch);
        self.recorder
            .iter_mut()
            .try_for_each(|it| it.write(batch))?;
        let complete = (self.recorder).take_if(|_| matches!(kind, BatchKind::Last { .. }));
        complete.map(Recorder::finish).transpose()?;
        Ok(())
    }
}

/// What ends a recording.
struct Ending {
    command: Option<Child>,
    deadline: Option<Instant>,
    interrupt: Interrupt,
    was_interrupted: bool,
}

impl Ending {
    fn has_come(&mut self, collector: &Collector) -> bool {
        if self.interrupt.take() {
            let waits = self.command.is_some() && !self.was_interrupted;
            self.was_interrupted = true;
            let latest = Instant::now() + if waits { WIND_DOWN } else { Duration::ZERO };
            self.deadline = Some(self.deadline.map_or(latest, |set| set.min(latest)));
        }
        let is_over = match &mut self.command {
            Some(command) => !matches!(command.try_wait(), Ok(None)),
            None => collector.targets_are_gone() || collector.has_captured_all(),
        };
        is_over
            || self
                .deadline
                .is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Without the probes, only a process's parent learns how it ended.
    fn add_command_status(&mut self, batch: &mut [Event]) {
        let Some(command) = &mut self.command else {
            return;
        };
        for event in batch {
            if let Kind::ProcessExit(ProcessExit {
                status: unknown @ None,
            }) = &mut event.kind
                && event.pid == Some(command.id())
                && let Ok(Some(status)) = command.try_wait()
            {
                *unknown = Some(discovery::exit_of(status.into_raw()));
            }
        }
    }

    /// `None` if there is no command, or it is left running.
    fn command_status(self) -> Result<Option<ExitStatus>> {
        let Some(mut command) = self.command else {
            return Ok(None);
        };
        // Leaving at once would set the command and the shell against each other on a terminal.
        let waits = !self.was_interrupted || io::stdin().is_terminal();
        loop {
            if let Some(status) = command.try_wait()? {
                return Ok(Some(status));
            }
            if !waits || self.interrupt.take() {
                warn!("the command, process {}, is still running", command.id());
                return Ok(None);
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}

fn as_a_shell_would(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    ExitCode::from(code.unwrap_or(1) as u8)
}

#[derive(Default)]
struct Totals {
    saw_a_process: bool,
    events: u64,
    losses: u64,
}

impl Totals {
    fn count(&mut self, batch: &[Event]) {
        self.events += batch.len() as u64;
        for event in batch {
            match &event.kind {
                Kind::Runtime(_) | Kind::Attach(_) => self.saw_a_process = true,
                Kind::Loss(loss) => self.losses = self.losses.saturating_add(loss.count),
                _ => {}
            }
        }
    }

    fn summary(&self) -> String {
        let events = format!("wrote {} events", text::count(self.events as f64));
        match (self.saw_a_process, self.losses) {
            (false, _) => format!("{events}, but saw no process use the HSA runtime"),
            (true, 0) => events,
            (true, losses) => format!("{events}, with {losses} lost or incomplete"),
        }
    }
}
