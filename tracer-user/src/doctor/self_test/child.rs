//! A workload, as the self-test drives it.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::workload::{SUBCOMMAND, Workload};
use hsatop_event::Pid;

/// HIP compiles its own kernels when it starts.
const PATIENCE: Duration = Duration::from_secs(60);
const TUNABLES: &str = "GLIBC_TUNABLES";

pub struct WorkloadProcess {
    child: Child,
    lines: Receiver<String>,
    asked: Instant,
    /// The first thing that it said.
    pub greeting: String,
}

impl WorkloadProcess {
    pub fn start(program: &Workload) -> Result<Self> {
        let command = || std::env::current_exe().map(Command::new);
        match Self::start_as(command()?, program) {
            // Older ROCm asks for one. From 2.41, glibc grants it only as a program starts, which
            // serves a job that is linked with HIP, but not one that loads it later as ours does.
            Err(error) if error.to_string().contains("cannot enable executable stack") => {
                let mut tunables = std::env::var_os(TUNABLES).unwrap_or_default();
                tunables.push(if tunables.is_empty() { "" } else { ":" });
                tunables.push("glibc.rtld.execstack=2");
                let mut command = command()?;
                command.env(TUNABLES, tunables);
                Self::start_as(command, program)
            }
            started => started,
        }
    }

    fn start_as(mut command: Command, program: &Workload) -> Result<Self> {
        for variable in program.unwanted_variables() {
            command.env_remove(variable);
        }
        let mut child = command
            .arg(SUBCOMMAND)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().context("no pipe")?);
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|l| sender.send(l))
        });
        let mut child = Self {
            child,
            lines,
            asked: Instant::now(),
            greeting: String::new(),
        };
        child.greeting = child.ask(program)?;
        Ok(child)
    }

    pub fn pid(&self) -> Pid {
        self.child.id()
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T> {
        self.send(request)?;
        loop {
            if let Some(answer) = self.answer_within(Duration::from_secs(1))? {
                return Ok(answer);
            }
        }
    }

    pub fn send(&mut self, request: &impl Serialize) -> Result<()> {
        self.asked = Instant::now();
        let input = self.child.stdin.as_mut().context("no pipe")?;
        writeln!(input, "{}", serde_json::to_string(request)?).context("the workload has died")
    }

    /// `None` if the answer has not come yet, and an error once it is overdue.
    pub fn answer_within<T: DeserializeOwned>(&mut self, limit: Duration) -> Result<Option<T>> {
        let answer = match self.lines.recv_timeout(limit) {
            // The runtime may print lines of its own.
            Ok(line) => serde_json::from_str(&line).ok(),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => bail!(self.last_words()?),
        };
        ensure!(
            answer.is_some() || self.asked.elapsed() < PATIENCE,
            "the workload gave no answer in {PATIENCE:?}"
        );
        Ok(answer)
    }

    fn last_words(&mut self) -> Result<String> {
        let said = io::read_to_string(self.child.stderr.take().context("no pipe")?)?;
        let said = said.trim().trim_start_matches("hsatop: ");
        Ok(format!(
            "the workload ended ({}): {said}",
            self.child.wait()?
        ))
    }
}

impl Drop for WorkloadProcess {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}
