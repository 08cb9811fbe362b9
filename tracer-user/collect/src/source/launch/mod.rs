//! Starting `-- COMMAND` as the user who invoked hsatop, held until the probes are in place.

mod gate;

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};

use self::gate::Credentials;
use hsatop_event::Pid;
use hsatop_system::accounts::Account;
use hsatop_system::privileges::{invoking_ids, invoking_user};
use hsatop_target::discovery::{is_runtime_name, runtimes_in};

/// The copies of the runtime that a command line leads to.
#[derive(Clone, Debug, Default)]
pub struct CommandRuntimes {
    /// Those that a program which it names is linked to. They are probed before it starts.
    pub linked: Vec<PathBuf>,
    /// Those that it names through `env LD_LIBRARY_PATH=...`. They are only parsed ahead, as the
    /// command may be one that copies them.
    pub on_library_path: Vec<PathBuf>,
}

/// A process that will run the command once released. If this is dropped, it never does.
pub struct HeldCommand {
    pid: Pid,
    command: Vec<OsString>,
    credentials: Option<Credentials>,
    gate: PipeWriter,
    /// `spawn` returns only after the exec.
    spawning: JoinHandle<io::Result<Child>>,
}

impl HeldCommand {
    pub fn start(command: &[OsString], environment: &[(OsString, OsString)]) -> Result<Self> {
        let (program, arguments) = command.split_first().context("no command after `--`")?;
        if find_program(program).is_none() {
            let exists = program.as_bytes().contains(&b'/') && Path::new(program).exists();
            let cause =
                io::Error::from_raw_os_error(if exists { libc::EACCES } else { libc::ENOENT });
            return Err(cause).with_context(|| format!("cannot run {}", program.display()));
        }
        let mut child = Command::new(program);
        child.args(arguments);
        let user = invoking_user();
        if let Some(user) = &user {
            child
                .env("HOME", &user.home)
                .env("USER", &user.name)
                .env("LOGNAME", &user.name);
        }
        child.envs(environment.iter().cloned());
        let credentials = invoking_credentials(user.as_ref())?;
        gate::become_user(&mut child, credentials.clone());
        let (mut report, gate) = gate::hold(&mut child)?;
        let spawning = thread::spawn(move || child.spawn());
        let mut pid = [0; 4];
        if report.read_exact(&mut pid).is_err() {
            let cause = outcome(spawning, program).err();
            return Err(cause.unwrap_or_else(|| anyhow!("the command was killed before it began")));
        }
        Ok(Self {
            pid: Pid::from_ne_bytes(pid),
            command: command.to_vec(),
            credentials,
            gate,
            spawning,
        })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn runtimes(&self) -> CommandRuntimes {
        let mut words = self.command.iter().rev().map(|word| word.as_bytes());
        let path = words.find_map(|word| word.strip_prefix(b"LD_LIBRARY_PATH="));
        let path = path.map(OsStr::from_bytes);
        let mut linked = self.dependencies(path);
        linked.retain(|path| is_runtime_name(path));
        CommandRuntimes {
            linked,
            on_library_path: runtimes_in(path.into_iter().flat_map(env::split_paths)),
        }
    }

    fn dependencies(&self, library_path: Option<&OsStr>) -> Vec<PathBuf> {
        const MAX_PROGRAMS: usize = 8;
        let programs = self.command.iter().filter_map(|word| find_program(word));
        let mut ldd = Command::new("ldd");
        ldd.arg("--")
            .args(programs.take(MAX_PROGRAMS))
            .envs(library_path.map(|path| ("LD_LIBRARY_PATH", path)))
            .stdin(Stdio::null());
        // ldd can run code of the program's choosing.
        gate::become_user(&mut ldd, self.credentials.clone());
        let listing = ldd.output().map(|output| output.stdout).unwrap_or_default();
        String::from_utf8_lossy(&listing)
            .lines()
            .filter_map(|line| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0.into()))
            .collect()
    }

    /// The error has the [`io::Error`] of a failed exec as its source.
    pub fn release(mut self) -> Result<Child> {
        self.gate
            .write_all(&[1])
            .context("the command was killed before it began")?;
        outcome(self.spawning, &self.command[0])
    }
}

fn outcome(spawning: JoinHandle<io::Result<Child>>, program: &OsStr) -> Result<Child> {
    let spawned = spawning
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    spawned.with_context(|| format!("cannot run {}", program.display()))
}

fn find_program(word: &OsStr) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    };
    if word.as_bytes().contains(&b'/') {
        return Some(Path::new(word).to_owned()).filter(is_program);
    }
    let path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    env::split_paths(&path)
        .map(|directory| directory.join(word))
        .find(is_program)
}

fn invoking_credentials(user: Option<&Account>) -> Result<Option<Credentials>> {
    let Some((uid, gid)) = invoking_ids() else {
        return Ok(None);
    };
    // The GPU's devices belong to the groups `render` and `video`.
    let groups = match user {
        Some(user) => user
            .groups(gid)
            .with_context(|| format!("cannot list the groups of {}", user.name.display()))?,
        None => vec![gid],
    };
    Ok(Some(Credentials { uid, gid, groups }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hold(words: &[&str]) -> HeldCommand {
        HeldCommand::start(&words.iter().map(OsString::from).collect::<Vec<_>>(), &[]).unwrap()
    }

    #[test]
    fn a_released_command_runs_under_the_announced_pid() {
        let held = hold(&["sh", "-c", "exit 7"]);
        let pid = held.pid();
        let mut child = held.release().unwrap();
        assert_eq!((child.id(), child.wait().unwrap().code()), (pid, Some(7)));
    }

    #[test]
    fn a_command_that_is_not_released_never_runs() {
        let HeldCommand { gate, spawning, .. } = hold(&["true"]);
        drop(gate);
        assert!(spawning.join().unwrap().is_err());
    }

    #[test]
    fn a_missing_program_is_named() {
        let error = HeldCommand::start(&["/no/such/program".into()], &[])
            .err()
            .unwrap();
        assert_eq!(error.to_string(), "cannot run /no/such/program");
    }
}
