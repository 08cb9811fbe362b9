//! How processes come into view and leave it: by records of mappings, calls, execs and exits, or
//! else by scanning.

use std::slice;
use std::time::Instant;

use tracer_common::probe::{ExitRecord, RecordHeader};

use super::Watcher;
use crate::source::Message;
use crate::source::probe::bpf::Mapped;
use crate::source::probe::records;
use hsatop_event::{Event, Identity, Kind, Pid, ProcessStart, SECOND_NS};
use hsatop_system::clock::now_ns;
use hsatop_target::discovery::{MappedRuntime, could_be_hip, exit_of, is_runtime_name};
use hsatop_target::{Mapping, Target};

const SHORTEST_SCAN_PERIOD_NS: u64 = SECOND_NS / 10;
/// Scanning takes one part in this many of hsatop's time.
const SCAN_SPACING: u64 = 100;

/// How a process came to have its runtime.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Arrival {
    /// It had it before hsatop looked.
    Running,
    /// It mapped it, or was seen to use it, at this time.
    Mapped(u64),
    /// It has it from its parent, who forked it at this time.
    Forked(u64),
}

impl Watcher {
    /// Takes up the processes that a slow file system had hidden, and says if one still may.
    pub(super) fn follow_stalled_reads(&mut self) {
        for pid in self.recogniser.catch_up() {
            self.inspect(pid, Arrival::Running, now_ns());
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

    /// With `-p`, has the programs report these processes and their future children.
    pub(super) fn follow(&mut self, pids: Vec<Pid>) {
        if let Some(probes) = self
            .probes
            .as_mut()
            .filter(|_| !self.config.pids.is_empty())
        {
            pids.iter().for_each(|&pid| probes.follow(pid));
            self.followed.extend(pids);
        }
    }

    pub(super) fn scan(&mut self) {
        let began = Instant::now();
        let mut changed = self.listed.scan();
        if self.probes.is_some() && !self.config.pids.is_empty() {
            self.follow(changed.clone());
            // A child born between the scan and its parent's being followed was in neither.
            let late = self.listed.scan();
            self.follow(late.clone());
            changed.extend(late);
        }
        changed.retain(|pid| !self.unprobed.contains(pid));
        for pid in changed {
            self.inspect(pid, Arrival::Running, now_ns());
        }
        let pause_ns = (began.elapsed().as_nanos() as u64 * SCAN_SPACING)
            .clamp(SHORTEST_SCAN_PERIOD_NS, 2 * SECOND_NS);
        let has_records = (self.probes.as_ref()).is_some_and(|it| it.bpf.reports_mappings());
        self.next_scan_ns = match has_records {
            true => u64::MAX,
            false => now_ns() + pause_ns,
        };
    }

    pub(super) fn on_exec(&mut self, pid: Pid, time_ns: u64) {
        let is_child = self.children.remove(pid).is_some();
        let listed = self.target_of(pid);
        if let Some(process) = &listed {
            self.report_counts(pid, time_ns);
            (self.listed).update(process, Vec::new(), time_ns, &mut self.events);
            self.list_changed = true;
        }
        // The held command is neither, and keeps the probes that were placed for its program.
        if is_child || listed.is_some() {
            self.with_probes(Some(pid), |probes| probes.after_exec(pid));
        }
    }

    pub(super) fn on_mapped(&mut self, record: &Mapped) {
        let &Mapped { time_ns, pid, .. } = record;
        let is_in_scope = self.config.pids.is_empty() || self.followed.contains(&pid);
        // HIP may be loaded after the runtime.
        if self.listed.members().contains_key(&pid) && could_be_hip(&record.mapping) {
            self.hip.want(pid, false);
        }
        if !is_in_scope || pid == std::process::id() || self.recogniser.is_other(&record.mapping) {
            return;
        }
        let Some((process, mapping)) = self.look(pid).and_then(|(process, mappings)| {
            let mapping = Mapping::at(&mappings, record.mapping.start);
            Some((process, mapping.filter(|it| it.executable)?.clone()))
        }) else {
            return self.on_mapped_and_gone(record);
        };
        let mut runtimes = self.recogniser.among(&process, slice::from_ref(&mapping));
        if !runtimes.is_empty() {
            let member = self.listed.members().get(&pid);
            let known = member.into_iter().flat_map(|member| &member.runtimes);
            let others = known.filter(|known| known.code.file != mapping.file);
            runtimes.splice(0..0, others.cloned());
            self.admit(&process, runtimes, Arrival::Mapped(time_ns), time_ns);
        } else if !self.recogniser.is_other(&mapping) {
            self.on_mapped_and_gone(record);
        } else if mapping.file.inode == record.mapping.file.inode {
            // perf and `maps` can name one file differently.
            self.recogniser.note_other(&record.mapping);
        }
    }

    pub(super) fn on_exit(&mut self, record: &ExitRecord) {
        let RecordHeader { time_ns, pid, .. } = record.header;
        let member = self.listed.members().get(&pid);
        if member.is_some_and(|member| !member.is_named) {
            self.announce_gone(pid, records::text(&record.comm), time_ns);
        }
        self.followed.remove(&pid);
        self.children.remove(pid);
        self.depart(pid, Some(exit_of(record.header.detail as i32)), time_ns);
    }

    /// The process has made a call, so it is listed whatever can be seen of it.
    pub(super) fn on_active(&mut self, pid: Pid, time_ns: u64) {
        if !self.listed.members().contains_key(&pid) {
            let arrival = Arrival::Mapped(self.children.remove(pid).unwrap_or(time_ns));
            self.inspect(pid, arrival, time_ns);
            self.admit_gone(pid, arrival, time_ns);
        }
        // By now it has loaded the libraries that will allocate.
        if let Some(process) = self.target_of(pid) {
            self.allocations.note_libraries(&process);
        }
    }

    fn on_mapped_and_gone(&mut self, record: &Mapped) {
        let is_known = self.recogniser.known(record.mapping.file).is_some();
        if is_known || is_runtime_name(&record.mapping.path) {
            self.admit_gone(record.pid, Arrival::Mapped(record.time_ns), record.time_ns);
        }
    }

    pub(super) fn inspect(&mut self, pid: Pid, arrival: Arrival, time_ns: u64) {
        if let Some((process, mappings)) = self.look(pid) {
            let runtimes = self.recogniser.among(&process, &mappings);
            // With the programs, a record says when a process has given up its runtime.
            if !runtimes.is_empty() || self.probes.is_none() || self.unprobed.contains(&pid) {
                self.admit(&process, runtimes, arrival, time_ns);
            }
        }
    }

    fn target_of(&self, pid: Pid) -> Option<Target> {
        self.listed.members().get(&pid)?.process.clone()
    }

    pub(super) fn look(&self, pid: Pid) -> Option<(Target, Vec<Mapping>)> {
        let process = self.target_of(pid).or_else(|| Target::open(pid).ok())?;
        let mappings = process.mappings().ok()?;
        Some((process, mappings))
    }

    /// Lists the process with these runtimes, and probes them.
    fn admit(
        &mut self,
        process: &Target,
        runtimes: Vec<MappedRuntime>,
        arrival: Arrival,
        time_ns: u64,
    ) {
        let pid = process.pid();
        let member = self.listed.members().get(&pid);
        let was_listed = member.is_some_and(|member| !member.runtimes.is_empty());
        if runtimes.is_empty() && !was_listed {
            return;
        }
        let is_new = self.unprobed.remove(&pid) || !was_listed;
        self.follow_rewrites();
        let mut list =
            || (self.listed).update(process, runtimes.clone(), time_ns, &mut self.events);
        // One that is starting does not wait, so its probes come before all else. One that runs
        // already may overspend at once, so nothing slow comes after them.
        let is_running = arrival == Arrival::Running;
        if is_running {
            list();
        }
        let covered = self.probes.as_mut().map_or(Ok(()), |probes| {
            let has_links = (probes.processes.get(&pid)).is_some_and(|it| !it.links.is_empty());
            let has_inherited_driver = !has_links
                && !matches!(arrival, Arrival::Mapped(_))
                && process.has_inherited_driver();
            let covered = probes.cover(process, &runtimes, is_running, has_inherited_driver);
            if let Some(probed) = probes.processes.get_mut(&pid).filter(|_| !is_running) {
                probed.check_driver();
            }
            covered
        });
        if !is_running {
            list();
        }
        self.list_changed = true;
        if is_new {
            self.begin_coverage(pid, arrival, time_ns);
        }
        self.with_probes(Some(pid), |_| covered);
        self.hip.want(pid, !is_running);
    }

    /// Lists a process that could not be looked at. Its name comes with its exit.
    fn admit_gone(&mut self, pid: Pid, arrival: Arrival, time_ns: u64) {
        if self.listed.add_gone(pid) {
            self.announce_gone(pid, String::new(), time_ns);
            if let Some(probes) = &mut self.probes {
                probes.enrol(pid, None);
            }
            self.begin_coverage(pid, arrival, time_ns);
        }
    }

    fn announce_gone(&mut self, pid: Pid, comm: String, time_ns: u64) {
        let identity = Identity {
            comm,
            ..Identity::default()
        };
        let start = Kind::ProcessStart(Box::new(ProcessStart { identity }));
        self.events.push(Event::of_process(time_ns, pid, start));
    }

    /// Says so once, when no process can come into view any more.
    pub(super) fn check_for_the_end(&mut self) {
        if self.have_roots_ended || self.listed.is_live() {
            return;
        }
        // A descendant may be waiting in the ring.
        while self.drain() {}
        self.allocations.release(&mut self.events);
        if !self.listed.is_live() && self.allocations.is_empty() {
            self.have_roots_ended = true;
            self.messages.push(Message::RootsEnded);
        }
    }
}
