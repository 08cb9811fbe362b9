//! How processes come into view: by a scan at the start, then by the programs' news.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;

use std::slice;
use std::time::Instant;

use tracer_common::probe::{ExitRecord, Header};

use super::Worker;
use crate::source::probe::kernel::Mapped;
use crate::source::probe::{WatchConfig, records};
use hsatop_event::SECOND_NS;
use hsatop_event::{Event, Identity, Kind, Pid, ProcessStart};
use hsatop_system::clock::now_ns;
use hsatop_target::discovery::{
    MappedRuntime, RUNTIME_NAME, exit_of, installed_runtimes, is_runtime_name,
};
use hsatop_target::{FileId, Mapping, Target};

/// A child that has not replaced its program by then is listed.
const FORK_SETTLES_NS: u64 = SECOND_NS / 2;
/// Each child probed in advance takes this much from a ration, which time restores.
const ANTICIPATION_NS: u64 = SECOND_NS / 2;
const ANTICIPATION_RATION_NS: u64 = 32 * ANTICIPATION_NS;
const MOST_ANTICIPATED: usize = 64;
const SHORTEST_SCAN_PERIOD_NS: u64 = SECOND_NS / 10;
/// Scanning takes one part in this many of hsatop's time.
const SCAN_SPACING: u64 = 100;

impl Worker {
    /// The likeliest last.
    pub(super) fn expect_runtimes(&mut self, config: &WatchConfig) {
        let (roots, named) = (
            self.roster.roots().to_vec(),
            config.expected_runtimes.clone(),
        );
        let open_all = move || {
            let open = |path| File::open(path).ok();
            let installed = installed_runtimes().into_iter().rev().filter_map(open);
            let files = installed.chain(roots.iter().flat_map(library_path_runtimes));
            files.chain(named.into_iter().filter_map(open)).collect()
        };
        for runtime in self.recogniser.opened(open_all) {
            self.with_probes(None, |probes| probes.placement.add_file(&runtime, true));
        }
    }

    /// Takes up the processes that a slow file system had hidden, and says if one still may.
    pub(super) fn follow_stalled_reads(&mut self) {
        for pid in self.recogniser.catch_up() {
            self.inspect(pid, None, now_ns());
        }
        let text = self.recogniser.stalled_file().map(|path| {
            let path = path.display();
            format!("{path} is slow to read, so processes with a runtime on its file system may be missing")
        });
        if text != self.stall_notice {
            self.notice(None, "stalled_read", text.clone().unwrap_or_default());
            self.stall_notice = text;
        }
    }

    pub(super) fn anticipate_roots(&mut self) {
        for root in self.roster.roots().to_vec() {
            if !self.roster.members().contains_key(&root.pid()) {
                self.with_probes(None, |probes| probes.anticipate(&root));
            }
        }
    }

    /// `seen_ns` gives a time for a process that already has events.
    pub(super) fn scan(&mut self, seen_ns: impl Fn(Pid) -> Option<u64>) {
        let began = Instant::now();
        let mut changed = self.roster.scan();
        if let Some(probes) = self
            .probes
            .as_mut()
            .filter(|_| !self.roster.roots().is_empty())
        {
            changed.iter().for_each(|&pid| probes.follow(pid));
            // A child born between the scan and its parent's being followed was in neither.
            let late = self.roster.scan();
            late.iter().for_each(|&pid| probes.follow(pid));
            changed.extend(late);
            self.followed.extend(&changed);
        }
        for pid in changed {
            self.inspect(pid, None, seen_ns(pid).unwrap_or_else(now_ns));
        }
        let pause_ns = (began.elapsed().as_nanos() as u64 * SCAN_SPACING)
            .clamp(SHORTEST_SCAN_PERIOD_NS, 2 * SECOND_NS);
        let is_told = self
            .probes
            .as_ref()
            .is_some_and(|probes| probes.kernel.reports_mappings());
        self.next_scan_ns = if is_told {
            u64::MAX
        } else {
            now_ns() + pause_ns
        };
    }

    pub(super) fn on_fork(&mut self, child: Pid, parent: Pid, time_ns: u64) {
        let parent = self.roster.members().get(&parent);
        if parent.is_some_and(|parent| !parent.runtimes.is_empty()) {
            self.forks.push_back((time_ns + FORK_SETTLES_NS, child));
        }
        if self.roster.roots().is_empty() {
            return;
        }
        self.followed.insert(child);
        if self.may_anticipate(time_ns)
            && let Ok(process) = Target::open(child)
        {
            self.with_probes(None, |probes| probes.anticipate(&process));
        }
    }

    pub(super) fn look_at_forks(&mut self) {
        while let Some((_, pid)) = self
            .forks
            .pop_front_if(|&mut (due_ns, _)| due_ns <= now_ns())
        {
            if !self.roster.members().contains_key(&pid) {
                self.inspect(pid, None, now_ns());
            }
        }
    }

    pub(super) fn on_exec(&mut self, pid: Pid, time_ns: u64) {
        self.forks.retain(|&(_, child)| child != pid);
        if let Some(process) = self
            .roster
            .members()
            .get(&pid)
            .and_then(|member| member.process.clone())
        {
            self.report_counts(pid, time_ns);
            self.roster
                .update(&process, Vec::new(), time_ns, &mut self.events);
            self.roster_changed = true;
            self.with_probes(Some(pid), |probes| probes.after_exec(pid));
        }
    }

    pub(super) fn on_mapped(&mut self, news: &Mapped) {
        let &Mapped { time_ns, pid, .. } = news;
        let is_in_scope = self.roster.roots().is_empty() || self.followed.contains(&pid);
        if !is_in_scope || pid == std::process::id() || self.recogniser.is_other(&news.mapping) {
            return;
        }
        let Some((process, mapping)) = self.look(pid).and_then(|(process, mappings)| {
            let mapping =
                Mapping::at(&mappings, news.mapping.start).filter(|mapping| mapping.executable)?;
            Some((process, mapping.clone()))
        }) else {
            return self.on_mapped_and_gone(news);
        };
        let mut runtimes = self.recogniser.among(&process, slice::from_ref(&mapping));
        if !runtimes.is_empty() {
            let known = self
                .roster
                .members()
                .get(&pid)
                .into_iter()
                .flat_map(|member| &member.runtimes);
            runtimes.splice(
                0..0,
                known
                    .filter(|known| known.code.file != mapping.file)
                    .cloned(),
            );
            self.admit(&process, runtimes, Some(time_ns), time_ns);
        } else if !self.recogniser.is_other(&mapping) {
            self.on_mapped_and_gone(news);
        } else if mapping.file.inode == news.mapping.file.inode {
            // perf and `maps` can name one file differently.
            self.recogniser.note_other(&news.mapping);
        }
    }

    pub(super) fn on_exit(&mut self, record: &ExitRecord) {
        let Header {
            time_ns,
            pid,
            detail,
            ..
        } = record.header;
        if self
            .roster
            .members()
            .get(&pid)
            .is_some_and(|member| member.process.is_none())
        {
            self.announce_gone(pid, records::text(&record.comm), time_ns);
        }
        self.followed.remove(&pid);
        self.depart(pid, Some(exit_of(detail as i32)), time_ns);
    }

    /// The process has made a call, so it is listed whatever can be seen of it.
    pub(super) fn on_active(&mut self, pid: Pid, is_init: bool, time_ns: u64) {
        if !self.roster.members().contains_key(&pid) {
            self.inspect(pid, Some(time_ns), time_ns);
            self.admit_gone(pid, None, time_ns);
        }
        if !is_init {
            self.on_call_before_init(pid, time_ns);
        }
        // By now it has loaded the libraries that will allocate.
        if let Some(process) = self
            .roster
            .members()
            .get(&pid)
            .and_then(|member| member.process.as_ref())
        {
            self.allocations.meet(process);
        }
    }

    fn on_mapped_and_gone(&mut self, news: &Mapped) {
        let known = self
            .recogniser
            .known(news.mapping.file)
            .map(|runtime| runtime.id);
        if known.is_some() || is_runtime_name(&news.mapping.path) {
            self.admit_gone(news.pid, known, news.time_ns);
        }
    }

    pub(super) fn inspect(&mut self, pid: Pid, appeared_ns: Option<u64>, time_ns: u64) {
        if let Some((process, mappings)) = self.look(pid) {
            let runtimes = self.recogniser.among(&process, &mappings);
            if !runtimes.is_empty() || self.probes.is_none() {
                self.admit(&process, runtimes, appeared_ns, time_ns);
            }
        }
    }

    fn look(&self, pid: Pid) -> Option<(Target, Vec<Mapping>)> {
        let known = self
            .roster
            .members()
            .get(&pid)
            .and_then(|member| member.process.clone());
        let process = known.or_else(|| Target::open(pid).ok())?;
        let mappings = process.mappings().ok()?;
        Some((process, mappings))
    }

    /// `appeared_ns` is when it got its runtime, if that was while hsatop watched.
    fn admit(
        &mut self,
        process: &Target,
        runtimes: Vec<MappedRuntime>,
        appeared_ns: Option<u64>,
        time_ns: u64,
    ) {
        let pid = process.pid();
        let was_listed = self
            .roster
            .members()
            .get(&pid)
            .is_some_and(|member| !member.runtimes.is_empty());
        if runtimes.is_empty() && !was_listed {
            return;
        }
        self.follow_rewrites();
        let mut describe =
            || (self.roster).update(process, runtimes.clone(), time_ns, &mut self.events);
        // One that is starting does not wait, so its probes come before all else. One that runs
        // already may overspend at once, so nothing slow comes after them.
        let is_running = appeared_ns.is_none();
        if is_running {
            describe();
        }
        let covered = (self.probes.as_mut()).map_or(Ok(()), |probes| {
            probes.cover(process, &runtimes, is_running)
        });
        if !is_running {
            describe();
        }
        self.roster_changed = true;
        if !was_listed {
            self.begin_coverage(pid, appeared_ns, time_ns);
        }
        self.with_probes(Some(pid), |_| covered);
    }

    /// Its name comes with its exit.
    fn admit_gone(&mut self, pid: Pid, file: Option<FileId>, time_ns: u64) {
        if self.roster.add_gone(pid) {
            self.announce_gone(pid, String::new(), time_ns);
            if let Some(probes) = &mut self.probes {
                probes.enrol(pid, None).expected = Vec::from_iter(file);
            }
            self.begin_coverage(pid, Some(time_ns), time_ns);
        }
    }

    fn announce_gone(&mut self, pid: Pid, comm: String, time_ns: u64) {
        let identity = Identity {
            comm,
            ..Identity::default()
        };
        self.events.push(Event::of_process(
            time_ns,
            pid,
            Kind::ProcessStart(Box::new(ProcessStart { identity })),
        ));
    }

    fn may_anticipate(&mut self, time_ns: u64) -> bool {
        let Some(probes) = self
            .probes
            .as_ref()
            .filter(|probes| !probes.placement.is_sparing())
        else {
            return false;
        };
        let waiting = probes
            .subjects
            .values()
            .filter(|subject| subject.runtimes.is_empty());
        let until_ns = self.anticipated_until_ns.max(time_ns) + ANTICIPATION_NS;
        let may =
            waiting.count() < MOST_ANTICIPATED && until_ns <= time_ns + ANTICIPATION_RATION_NS;
        if may {
            self.anticipated_until_ns = until_ns;
        }
        may
    }

    /// Says so once, when no process can come into view any more.
    pub(super) fn check_for_the_end(&mut self) {
        if self.is_over || self.roster.is_live() {
            return;
        }
        // A descendant may be waiting in the ring.
        while self.drain() {}
        if !self.roster.is_live() {
            self.is_over = true;
            self.publish();
            self.allocations.then_over();
        }
    }
}

/// The runtimes that the process's children would find through the `LD_LIBRARY_PATH` that it has.
fn library_path_runtimes(process: &Target) -> Vec<File> {
    const MOST_DIRECTORIES: usize = 64;
    let environment = process.read_proc_bytes("environ").unwrap_or_default();
    let mut variables = environment.split(|&byte| byte == 0);
    let path = variables.find_map(|variable| variable.strip_prefix(b"LD_LIBRARY_PATH="));
    let directories =
        env::split_paths(OsStr::from_bytes(path.unwrap_or_default())).take(MOST_DIRECTORIES);
    directories
        .filter_map(|directory| process.open_path(&directory.join(RUNTIME_NAME)).ok())
        .take(1)
        .collect()
}
