//! A workload, as the self-test drives it.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::workload::{Program, SUBCOMMAND};
use hsatop_event::Pid;

/// HIP compiles its own kernels when it starts.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Subject {
    child: Child,
    lines: Receiver<String>,
    /// The first thing that it said.
    pub greeting: String,
}

impl Subject {
    pub fn start(program: &Program) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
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
        let mut subject = Self {
            child,
            lines,
            greeting: String::new(),
        };
        subject.greeting = subject.ask(program, || {})?;
        Ok(subject)
    }

    pub fn pid(&self) -> Pid {
        self.child.id()
    }

    /// Calls `meanwhile` again and again until the answer comes.
    pub fn ask<T: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        meanwhile: impl FnMut(),
    ) -> Result<T> {
        let input = self.child.stdin.as_mut().context("no pipe")?;
        writeln!(input, "{}", serde_json::to_string(request)?).context("the workload has died")?;
        self.answer(meanwhile)
    }

    fn answer<T: DeserializeOwned>(&mut self, mut meanwhile: impl FnMut()) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.lines.recv_timeout(Duration::from_millis(1)) {
                // The runtime may print lines of its own.
                Ok(line) => match serde_json::from_str(&line) {
                    Ok(answer) => return Ok(answer),
                    Err(_) => continue,
                },
                Err(RecvTimeoutError::Timeout) => meanwhile(),
                Err(RecvTimeoutError::Disconnected) => bail!(self.last_words()?),
            }
            ensure!(
                Instant::now() < deadline,
                "the workload gave no answer in {PATIENCE:?}"
            );
        }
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

impl Drop for Subject {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}
