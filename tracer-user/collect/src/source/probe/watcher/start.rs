//! The watcher's start. The running processes are listed while the programs load, and get their
//! probes one by one afterwards: with dozens of them, that takes too long for a screen to wait.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use super::arrivals::Arrival;
use super::{NICENESS, Watcher, coverage};
use crate::source::probe::checks::is_unprivileged;
use crate::source::probe::files::ParsedFiles;
use crate::source::probe::probes::{LoadedPrograms, Probes};
use crate::source::probe::{Shared, WatchConfig};
use hsatop_event::{Pid, mask_secrets};
use hsatop_system::clock::now_ns;
use hsatop_target::discovery::{RUNTIME_NAME, installed_runtimes};
use hsatop_target::{FileId, Target, Task};

impl Watcher {
    /// Lists the running processes, and gives the task that is loading the programs.
    pub(in crate::source::probe) fn start(
        config: WatchConfig,
        shared: Shared,
    ) -> Result<(Self, Task<Result<LoadedPrograms>>)> {
        let mut watcher = Self::new(config.clone(), shared)?;
        let loading = Task::spawn(move || LoadedPrograms::load(&config));
        for pid in watcher.listed.scan() {
            if let Some((process, mappings)) = watcher.look(pid) {
                let runtimes = watcher.recogniser.among(&process, &mappings);
                let time_ns = match watcher.config.attached.contains(&pid) {
                    true => watcher.config.began_ns,
                    false => now_ns(),
                };
                (watcher.listed).update(&process, runtimes, time_ns, &mut watcher.events);
            }
        }
        watcher.unprobed.extend(watcher.listed.members().keys());
        watcher.publish();
        Ok((watcher, loading))
    }

    pub(super) fn set_up_probes(&mut self, mut loading: Task<Result<LoadedPrograms>>) {
        // Its patterns are compiled on first use, which must not be during a process's start.
        mask_secrets(&["--token=x".into(), "x".into()]);
        let mut parsed = ParsedFiles::default();
        let linked = match is_unprivileged() {
            true => Vec::new(),
            false => self.parse_ahead(&mut parsed),
        };
        let loaded = loading.answer_within(Duration::MAX);
        match loaded.context("loading them failed").flatten() {
            Ok(programs) => self.probes = Some(Probes::new(programs, parsed, &self.config)),
            Err(error) => self.notice(None, "probes", coverage::why_no_probes(&error)),
        }
        // Without CAP_SYS_NICE it stays as it is.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        self.state_reductions();
        self.follow(self.listed.scanned().collect());
        self.scan();
        if let Some(command) = self.listed.roots().first().cloned()
            && !linked.is_empty()
        {
            self.with_probes(None, |probes| probes.expect(&command, linked));
        }
    }

    /// Parses the runtimes that are in use or are likely to be. Gives those that the held command
    /// is linked to.
    fn parse_ahead(&mut self, parsed: &mut ParsedFiles) -> Vec<FileId> {
        let open = |paths: Vec<PathBuf>| paths.into_iter().filter_map(|it| File::open(it).ok());
        let command = self.config.command.clone().unwrap_or_default();
        let roots = self.listed.roots().to_vec();
        let likely = self.recogniser.opened(move || {
            let files = open(installed_runtimes()).chain(open(command.on_library_path));
            files
                .chain(roots.iter().flat_map(library_path_runtime))
                .collect()
        });
        let linked = self
            .recogniser
            .opened(move || open(command.linked).collect());
        for runtime in likely.iter().chain(&linked) {
            parsed.add(runtime, true);
        }
        for runtime in self.listed.members().values().flat_map(|it| &it.runtimes) {
            parsed.add(&runtime.file, false);
        }
        let mut linked = Vec::from_iter(linked.iter().map(|runtime| runtime.id));
        linked.dedup();
        linked
    }

    /// Places the probes of a process that was listed at the start, if it still lacks them.
    pub(super) fn probe_running(&mut self, pid: Pid) {
        if self.unprobed.contains(&pid) {
            // It may have exec'd since. From here on a record would say so.
            if let Some(probes) = &mut self.probes {
                probes.follow(pid);
            }
            self.inspect(pid, Arrival::Running, now_ns());
            self.unprobed.remove(&pid);
            self.check_health_of(pid);
        }
    }
}

/// The runtime that the process's children would find through the `LD_LIBRARY_PATH` that it has.
fn library_path_runtime(process: &Target) -> Option<File> {
    const MAX_DIRECTORIES: usize = 64;
    let environment = process.read_proc_bytes("environ").ok()?;
    let mut variables = environment.split(|&byte| byte == 0);
    let path = variables.find_map(|variable| variable.strip_prefix(b"LD_LIBRARY_PATH="))?;
    let mut directories = env::split_paths(OsStr::from_bytes(path)).take(MAX_DIRECTORIES);
    directories.find_map(|directory| process.open_path(&directory.join(RUNTIME_NAME)).ok())
}
