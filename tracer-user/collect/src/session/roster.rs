//! The session's targets, which every source is given in each round.
//!
//! Most are found by their runtime. Without root, other users' processes cannot be read, and only
//! the driver tells of them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::source::Message;
use hsatop_event::{Event, Identity, Kind, Pid, ProcessExit, ProcessStart};
use hsatop_target::discovery::GpuProcess;
use hsatop_target::{Target, Task, identity};

/// A user of the driver that has not been found to have a runtime.
enum DriverOnly {
    /// Reading a command line can block. The task gives `None` for one that is not in scope.
    Identifying(Task<Option<(Target, Identity)>>),
    Listed(Target),
    OutOfScope,
}

#[derive(Default)]
pub(super) struct Roster {
    /// These and their descendants are in scope; with none, the whole machine.
    roots: Vec<Pid>,
    with_runtime: Vec<GpuProcess>,
    driver_only: BTreeMap<Pid, DriverOnly>,
    packets: FxHashMap<Pid, u64>,
    /// Both kinds, as of the last refresh.
    targets: Vec<GpuProcess>,
    have_roots_ended: bool,
}

impl Roster {
    pub(super) fn new(roots: Vec<Pid>) -> Self {
        Self {
            roots,
            ..Self::default()
        }
    }

    pub(super) fn roots(&self) -> &[Pid] {
        &self.roots
    }

    pub(super) fn targets(&self) -> &[GpuProcess] {
        &self.targets
    }

    pub(super) fn have_roots_ended(&self) -> bool {
        self.have_roots_ended
    }

    pub(super) fn is_identifying(&self) -> bool {
        let mut states = self.driver_only.values();
        states.any(|state| matches!(state, DriverOnly::Identifying(_)))
    }

    /// The processes with a runtime: from `root` down, or with `None` all of them.
    pub(super) fn tree(&self, root: Option<Pid>) -> Vec<Pid> {
        let is_under = |it: &&GpuProcess| {
            root.is_none_or(|root| it.pid == root || it.ancestors.contains(&root))
        };
        let tree = self.with_runtime.iter().filter(is_under);
        tree.map(|target| target.pid).collect()
    }

    pub(super) fn receive(&mut self, message: &Message) {
        match message {
            Message::Found(found) => {
                self.with_runtime.clone_from(found);
                let has_runtime = |pid: &Pid| found.iter().any(|it| it.pid == *pid);
                self.driver_only.retain(|pid, _| !has_runtime(pid));
                self.packets.retain(|pid, _| has_runtime(pid));
            }
            Message::DriverUsers(pids) => self.note_driver_users(pids),
            Message::Packets(pid, packets) => {
                self.packets.insert(*pid, packets.written);
            }
            Message::RootsEnded => self.have_roots_ended = true,
            _ => {}
        }
    }

    fn note_driver_users(&mut self, pids: &[Pid]) {
        let is_listed = |state: &DriverOnly| matches!(state, DriverOnly::Listed(_));
        (self.driver_only).retain(|pid, state| is_listed(state) || pids.contains(pid));
        for &pid in pids {
            // One that has only just ended is still among the targets.
            let mut known = self.with_runtime.iter().chain(&self.targets);
            if known.all(|it| it.pid != pid) && !self.driver_only.contains_key(&pid) {
                let roots = self.roots.clone();
                let task = Task::spawn(move || identify_in_scope(pid, &roots));
                self.driver_only.insert(pid, DriverOnly::Identifying(task));
            }
        }
    }

    /// Brings the targets up to date, with the events of those that only the driver tells of.
    pub(super) fn refresh(&mut self, now_ns: u64, events: &mut Vec<Event>) {
        self.targets.clone_from(&self.with_runtime);
        for target in &mut self.targets {
            target.packets = self.packets.get(&target.pid).copied();
        }
        self.driver_only.retain(|&pid, state| {
            let mut emit = |kind| events.push(Event::of_process(now_ns, pid, kind));
            if let DriverOnly::Identifying(task) = state {
                match task.try_answer().flatten() {
                    Some((process, identity)) => {
                        emit(Kind::ProcessStart(Box::new(ProcessStart { identity })));
                        *state = DriverOnly::Listed(process);
                    }
                    None if task.pending() == 0 => *state = DriverOnly::OutOfScope,
                    None => {}
                }
            }
            let DriverOnly::Listed(process) = state else {
                return true;
            };
            let is_alive = process.is_alive();
            match is_alive {
                true => self.targets.push(GpuProcess {
                    pid,
                    ..GpuProcess::default()
                }),
                false => emit(Kind::ProcessExit(ProcessExit { status: None })),
            }
            is_alive
        });
    }
}

fn identify_in_scope(pid: Pid, roots: &[Pid]) -> Option<(Target, Identity)> {
    // A process that is ending has given up its memory before it counts as ended.
    let is_running = |process: &Target| process.is_alive() && process.live_thread().is_ok();
    let process = Target::open(pid).ok().filter(is_running)?;
    let parent = |&pid: &Pid| Some(Target::open(pid).ok()?.stat()?.ppid as Pid);
    let mut lineage = std::iter::successors(Some(pid), parent);
    (roots.is_empty() || lineage.any(|pid| roots.contains(&pid))).then(|| {
        let identity = identity::identify(&process);
        (process, identity)
    })
}
