//! A child process whose output is collected, and which cannot outlive its test.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use gpusim_machine::options;
use serde_json::Value;

use crate::{PATIENCE, enter_root, poll, process_in, root};

/// What tests do with a [`Command`].
pub trait Launch {
    /// Starts it in a process group of its own. It is killed if the calling thread ends.
    fn start(&mut self) -> Process;

    /// Starts a workload, and waits for its `ready`.
    #[track_caller]
    fn ready(&mut self) -> Process {
        let mut process = self.start();
        assert_eq!(process.json()["step"], "ready");
        process
    }

    /// Runs it to its end, with empty input.
    #[track_caller]
    fn run(&mut self) -> Finished {
        self.start().finish()
    }

    /// Sets the simulator's options, such as `early-fetch,skew=-200000`.
    fn gpu_options(&mut self, options: &str) -> &mut Self;

    /// Has it run in this root, or with `None` in the machine's own.
    fn in_root(&mut self, root: Option<&Path>) -> &mut Self;

    /// The same command, with its environment, as the last arguments of `wrapper`.
    fn under(&self, wrapper: &[&str]) -> Command;

    /// The same command as `nobody`.
    fn unprivileged(&self) -> Command {
        self.under(&[
            "setpriv",
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
            "--pdeathsig=KILL",
        ])
    }
}

impl Launch for Command {
    #[expect(unsafe_code, reason = "std has no parent-death signal")]
    fn start(&mut self) -> Process {
        enter_root(self)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        // SAFETY: prctl may be called between fork and exec.
        unsafe {
            self.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                // Under Yama, as on Ubuntu, the same user could otherwise not read or attach to it.
                libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY);
                Ok(())
            })
        };
        let name = format!(
            "{:?}",
            [self.get_program()]
                .into_iter()
                .chain(self.get_args())
                .collect::<Vec<_>>()
        );
        let mut child = self
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        let stdout = Stream::collect(child.stdout.take().expect("it is piped"));
        let stderr = Stream::collect(child.stderr.take().expect("it is piped"));
        Process {
            name,
            child,
            stdout,
            stderr,
        }
    }

    fn gpu_options(&mut self, options: &str) -> &mut Self {
        self.env(options::VARIABLE, options)
    }

    fn in_root(&mut self, root: Option<&Path>) -> &mut Self {
        match root {
            Some(root) => self.env(root::VARIABLE, root),
            None => self.env_remove(root::VARIABLE),
        }
    }

    fn under(&self, wrapper: &[&str]) -> Command {
        let mut command = Command::new(wrapper[0]);
        command
            .args(&wrapper[1..])
            .arg(self.get_program())
            .args(self.get_args());
        for (name, value) in self.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(directory) = self.get_current_dir() {
            command.current_dir(directory);
        }
        command
    }
}

#[derive(Default)]
struct Stream {
    lines: Mutex<Lines>,
    changed: Condvar,
}

#[derive(Default)]
struct Lines {
    unread: VecDeque<String>,
    has_ended: bool,
}

impl Stream {
    fn collect(pipe: impl Read + Send + 'static) -> Arc<Self> {
        let stream = Arc::new(Self::default());
        let writer = stream.clone();
        thread::spawn(move || {
            for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                writer
                    .lock()
                    .unread
                    .push_back(String::from_utf8_lossy(&line).into_owned());
                writer.changed.notify_all();
            }
            writer.lock().has_ended = true;
            writer.changed.notify_all();
        });
        stream
    }

    fn lock(&self) -> MutexGuard<'_, Lines> {
        self.lines.lock().expect("no holder panics")
    }

    /// Waits until `is_enough`, the stream's end or `limit`.
    fn wait(&self, limit: Duration, is_enough: impl Fn(&Lines) -> bool) -> MutexGuard<'_, Lines> {
        let waited = self
            .changed
            .wait_timeout_while(self.lock(), limit, |lines| {
                !lines.has_ended && !is_enough(lines)
            });
        waited.expect("no holder panics").0
    }

    fn text(&self) -> String {
        self.lock()
            .unread
            .iter()
            .flat_map(|line| [line, "\n"])
            .collect()
    }
}

/// Dropping it kills its process group.
pub struct Process {
    name: String,
    child: Child,
    stdout: Arc<Stream>,
    stderr: Arc<Stream>,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn pid_text(&self) -> String {
        self.pid().to_string()
    }

    /// Writes a line to its input.
    #[track_caller]
    pub fn send(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("its input is open");
        if let Err(error) = input.write_all(format!("{line}\n").as_bytes()) {
            self.fail(&format!("did not take `{line}`: {error}"));
        }
    }

    /// Runs a workload's step, and returns what it printed.
    #[track_caller]
    pub fn step(&mut self, step: &str) -> Value {
        self.send(step);
        self.json()
    }

    /// Ends a step that was sent with `n=-1`, and returns what it printed.
    #[track_caller]
    pub fn stop(&mut self) -> Value {
        self.step("")
    }

    /// The next line of its output.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let line = self
            .stdout
            .wait(PATIENCE, |lines| !lines.unread.is_empty())
            .unread
            .pop_front();
        match line {
            Some(line) => line,
            None => self.fail("printed no further line"),
        }
    }

    #[track_caller]
    pub fn json(&mut self) -> Value {
        parse(&self.line())
    }

    /// The first further line of JSON, such as one of hsatop's frames, that `accepts`.
    #[track_caller]
    pub fn json_until(&mut self, what: &str, mut accepts: impl FnMut(&Value) -> bool) -> Value {
        let start = Instant::now();
        loop {
            let value = self.json();
            if accepts(&value) {
                return value;
            }
            if start.elapsed() > PATIENCE {
                self.fail(&format!("never showed {what}; its last line was {value}"));
            }
        }
    }

    /// A process's entry in the first further frame in which `accepts` it.
    #[track_caller]
    pub fn process_until(
        &mut self,
        pid: u32,
        what: &str,
        mut accepts: impl FnMut(&Value) -> bool,
    ) -> Value {
        let frame = self.json_until(what, |frame| {
            process_in(frame, pid).is_some_and(&mut accepts)
        });
        process_in(&frame, pid).expect("it was accepted").clone()
    }

    /// The first line of its errors that contains `text`.
    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) -> String {
        let find = |lines: &Lines| {
            lines
                .unread
                .iter()
                .find(|line| line.contains(text))
                .cloned()
        };
        let line = find(&self.stderr.wait(PATIENCE, |lines| find(lines).is_some()));
        match line {
            Some(line) => line,
            None => self.fail(&format!("never said `{text}`")),
        }
    }

    /// Its errors so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("it is our child")
    }

    pub fn signal(&mut self, signal: i32) {
        if self.is_running() {
            kill(self.pid() as i32, signal);
        }
    }

    /// As a terminal does on Ctrl-C.
    pub fn signal_group(&self, signal: i32) {
        kill(-(self.pid() as i32), signal);
    }

    /// Sends SIGINT, and waits for its end.
    #[track_caller]
    pub fn interrupt(&mut self) -> Finished {
        self.signal(libc::SIGINT);
        self.wait()
    }

    /// Closes its input, which ends a workload, and waits for its end.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        self.child.stdin = None;
        self.wait()
    }

    /// Waits for its end, with its input left open.
    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        let Some(status) = poll(|| self.status()) else {
            self.fail("did not end");
        };
        self.await_last_output();
        Finished {
            status,
            stdout: self.stdout.text(),
            stderr: self.stderr.text(),
        }
    }

    /// The limit is for a descendant that keeps the pipes open.
    fn await_last_output(&self) {
        for stream in [&self.stdout, &self.stderr] {
            drop(stream.wait(Duration::from_secs(3), |_| false));
        }
    }

    #[track_caller]
    fn fail(&mut self, problem: &str) -> ! {
        self.await_last_output();
        let status = self
            .status()
            .map_or("still running".to_owned(), |status| status.to_string());
        panic!(
            "{} {problem} ({status})\nits stderr:\n{}",
            self.name,
            self.stderr()
        );
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The group's number cannot be reused while a member is left to hold the pipes.
        if self.is_running() || !self.stderr.lock().has_ended {
            self.signal_group(libc::SIGKILL);
        }
        self.signal(libc::SIGKILL);
        self.child.wait().expect("it is our child");
    }
}

#[expect(unsafe_code, reason = "std sends only SIGKILL")]
fn kill(target: i32, signal: i32) {
    // SAFETY: it takes no pointer.
    unsafe { libc::kill(target, signal) };
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    /// What [`Process::line`] had not yet taken.
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Its errors, but for a warning that Debian's ROCr 7.2.4 gives at most exits, traced or not.
    pub fn complaints(&self) -> Vec<&str> {
        let is_usual =
            |line: &&str| line.starts_with("Warning: Resource leak detected by SharedSignalPool");
        self.stderr.lines().filter(|line| !is_usual(line)).collect()
    }

    /// Asserts a status of zero.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(
            self.status.success(),
            "{}\nstderr:\n{}",
            self.status,
            self.stderr
        );
        self
    }

    pub fn code(&self) -> Option<i32> {
        self.status.code()
    }

    pub fn signal(&self) -> Option<i32> {
        self.status.signal()
    }

    /// Asserts success, and returns the last JSON value of the output.
    #[track_caller]
    pub fn json(self) -> Value {
        self.json_lines().pop().expect("it printed nothing")
    }

    /// Asserts success, and returns every JSON value of the output.
    #[track_caller]
    pub fn json_lines(self) -> Vec<Value> {
        let output = self.success().stdout;
        let values = serde_json::Deserializer::from_str(&output)
            .into_iter()
            .collect::<Result<_, _>>();
        values.unwrap_or_else(|error| panic!("not JSON ({error}): {output}"))
    }
}

#[track_caller]
fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("not JSON ({error}): {line}"))
}
