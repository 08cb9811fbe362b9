//! The processes in scope that have a runtime, and the events of their start and end.

use std::collections::BTreeMap;

use std::io;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use rustc_hash::FxHashMap;

use super::runtime::MappedRuntime;
use super::tree::{self, ProcessSummary};
use crate::Target;
use crate::identity::identify;
use hsatop_event::{Event, Exit, Kind, Pid, ProcessExit, ProcessStart, Runtime};

/// A live process that has the runtime mapped, or the driver open.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuProcess {
    pub pid: Pid,
    /// Field 22 of `/proc/PID/stat`, which tells the process from a later one with its pid.
    pub start_ticks: u64,
    pub runtimes: Arc<[Runtime]>,
    /// As of when it was found, the parent first.
    pub ancestors: Arc<[Pid]>,
    /// Packets written to its queues so far, once they have been found.
    pub packets: Option<u64>,
}

/// A process that has been announced and has not ended.
#[derive(Default)]
pub struct ListedProcess {
    /// `None` if it was gone before it could be looked at.
    pub process: Option<Target>,
    /// False if it ended before its name could be read.
    pub is_named: bool,
    start_ticks: u64,
    ancestors: Arc<[Pid]>,
    /// Empty once it has gone on to a program without one.
    pub runtimes: Vec<MappedRuntime>,
}

pub struct ProcessList {
    /// None stands for the whole machine.
    roots: Vec<Target>,
    /// Each process in scope at the last scan. An orphan stays in scope.
    scanned: FxHashMap<Pid, ProcessSummary>,
    members: BTreeMap<Pid, ListedProcess>,
}

impl ProcessList {
    pub fn new(pids: &[Pid]) -> Result<Self> {
        Ok(Self {
            roots: pids
                .iter()
                .map(|&pid| open_root(pid))
                .collect::<Result<_>>()?,
            scanned: FxHashMap::default(),
            members: BTreeMap::new(),
        })
    }

    pub fn roots(&self) -> &[Target] {
        &self.roots
    }

    pub fn members(&self) -> &BTreeMap<Pid, ListedProcess> {
        &self.members
    }

    /// Whether any process can still come into view.
    pub fn is_live(&self) -> bool {
        self.roots.is_empty() || !self.members.is_empty() || self.roots.iter().any(Target::is_alive)
    }

    pub fn targets(&self) -> Vec<GpuProcess> {
        let with_runtime = self.members.iter().filter(|(_, m)| !m.runtimes.is_empty());
        with_runtime
            .map(|(&pid, member)| GpuProcess {
                pid,
                start_ticks: member.start_ticks,
                runtimes: member
                    .runtimes
                    .iter()
                    .map(MappedRuntime::describe)
                    .collect(),
                ancestors: Arc::clone(&member.ancestors),
                packets: None,
            })
            .collect()
    }

    /// The processes in scope that are new, or whose mappings have changed, since the last scan.
    pub fn scan(&mut self) -> Vec<Pid> {
        let mut found = tree::list();
        if !self.roots.is_empty() {
            let is_same = |pid: &Pid| {
                let start = |summary: &ProcessSummary| summary.start_ticks;
                self.scanned.get(pid).map(start) == found.get(pid).map(start)
            };
            let roots = self.roots.iter().filter(|root| root.is_alive());
            let seeds = roots.map(Target::pid).chain(self.members.keys().copied());
            let seeds = seeds.chain(self.scanned.keys().copied().filter(is_same));
            let family = tree::family(&found, seeds.collect());
            found.retain(|pid, _| family.contains(pid));
        }
        let before = std::mem::replace(&mut self.scanned, found);
        let changed = self
            .scanned
            .iter()
            .filter(|&(pid, now)| before.get(pid) != Some(now));
        changed.map(|(&pid, _)| pid).collect()
    }

    /// Every process that was in scope at the last scan, with a runtime or not.
    pub fn scanned(&self) -> impl Iterator<Item = Pid> {
        self.scanned.keys().copied()
    }

    /// Notes which runtimes a process has now, and announces what is new.
    pub fn update(
        &mut self,
        process: &Target,
        runtimes: Vec<MappedRuntime>,
        time_ns: u64,
        events: &mut Vec<Event>,
    ) {
        let pid = process.pid();
        if runtimes.is_empty() && !self.members.contains_key(&pid) {
            return;
        }
        let member = self.members.entry(pid).or_default();
        if member.process.is_none() {
            member.process = Some(process.clone());
            member.start_ticks = process.stat().map_or(0, |stat| stat.starttime);
        }
        let mut emit = |kind| events.push(Event::of_process(time_ns, pid, kind));
        if member.runtimes.is_empty() && !runtimes.is_empty() {
            let identity = identify(process);
            member.is_named = !identity.comm.is_empty();
            member.ancestors = identity.ancestors.iter().map(|it| it.pid).collect();
            emit(Kind::ProcessStart(Box::new(ProcessStart { identity })));
        }
        for runtime in &runtimes {
            if member
                .runtimes
                .iter()
                .all(|known| known.code.file != runtime.code.file)
            {
                emit(Kind::Runtime(Box::new(runtime.describe())));
            }
        }
        member.runtimes = runtimes;
    }

    /// Lists a process that cannot be looked at any more. False if it is listed already.
    pub fn add_gone(&mut self, pid: Pid) -> bool {
        let is_new = !self.members.contains_key(&pid);
        self.members.entry(pid).or_default();
        is_new
    }

    /// The members that have ended, each with its status if that can still be had.
    pub fn ended(&self) -> Vec<(Pid, Option<Exit>)> {
        let ended = self
            .members
            .iter()
            .filter_map(|(&pid, member)| match &member.process {
                Some(process) if process.is_alive() => None,
                // It may only be hidden from us.
                None if Target::open(pid).is_ok_and(|process| process.is_alive()) => None,
                process => Some((pid, process.as_ref().and_then(tree::zombie_status))),
            });
        ended.collect()
    }

    /// The process's last event, if it was a member.
    pub fn remove(&mut self, pid: Pid, status: Option<Exit>, time_ns: u64) -> Option<Event> {
        self.members.remove(&pid)?;
        Some(Event::of_process(
            time_ns,
            pid,
            Kind::ProcessExit(ProcessExit { status }),
        ))
    }
}

fn open_root(pid: Pid) -> Result<Target> {
    Target::open(pid).map_err(|error: io::Error| {
        let group = procfs::process::Process::new(pid as i32).and_then(|task| task.status());
        match group {
            Ok(status) if status.tgid as Pid != pid => {
                anyhow!("{pid} is a thread: give its process, {}", status.tgid)
            }
            Ok(_) => anyhow!("cannot open process {pid}: {error}"),
            Err(_) => anyhow!("there is no process {pid}; `ps` shows the ids that hsatop can see"),
        }
    })
}
