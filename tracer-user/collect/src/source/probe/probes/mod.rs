//! The probes on all processes: placing and reading them.

mod repair;
mod windows;

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
use tracer_common::probe::ACCOUNTS;

use super::bpf::{Bpf, Costs, Uprobes};
use super::checks::is_unprivileged;
use super::files::ParsedFiles;
use super::handover::{CountedBy, Sentinel};
use super::placement::Placement;
use super::process::ProbedProcess;
use super::sampling::Sampling;
use super::{WatchConfig, sites};
use crate::source::PacketTotal;
use hsatop_event::{Kind, Pid};
use hsatop_system::clock::now_ns;
use hsatop_target::discovery::MappedRuntime;
use hsatop_target::{FileId, Target};

/// Removing a probe visits every process that maps its file, so with more than a few, hsatop
/// leaves it to the keeper.
const MAX_AWAITED_REMOVALS: usize = 4;

/// The programs, before any process has probes.
pub(super) struct LoadedPrograms {
    bpf: Bpf,
    uprobes: Uprobes,
    costs: Costs,
}

impl LoadedPrograms {
    pub(super) fn load(config: &WatchConfig) -> Result<Self> {
        ensure!(!is_unprivileged(), "hsatop may not load eBPF programs");
        let (mut bpf, mut uprobes) = Bpf::load(config.pids.is_empty(), config.preloaded)?;
        let costs = Costs::measure(&mut uprobes, &mut bpf.maps).context("cannot place a uprobe")?;
        Ok(Self {
            bpf,
            uprobes,
            costs,
        })
    }
}

pub(super) struct Probes {
    pub(super) bpf: Bpf,
    pub(super) placement: Placement,
    pub(super) processes: FxHashMap<Pid, ProbedProcess>,
    budget: f64,
    /// Who counts the calls of a new program.
    first_counter: CountedBy,
    /// The processes that inject-lib counts already, until they are among `processes`.
    attached: Vec<Pid>,
    no_window_before_ns: u64,
    /// The accounts whose costly functions are yet to be moved, the longest waiting first.
    pub(super) overspent: VecDeque<(Pid, usize)>,
}

impl Probes {
    pub(super) fn new(programs: LoadedPrograms, parsed: ParsedFiles, config: &WatchConfig) -> Self {
        let LoadedPrograms {
            bpf,
            uprobes,
            costs,
        } = programs;
        Self {
            bpf,
            placement: Placement::new(uprobes, costs, config.calls.clone(), parsed),
            processes: FxHashMap::default(),
            budget: config.budget,
            first_counter: if config.preloaded {
                CountedBy::Inside
            } else {
                CountedBy::Probes
            },
            attached: config.attached.clone(),
            no_window_before_ns: 0,
            overspent: VecDeque::new(),
        }
    }

    /// Makes the programs report the process and its future children.
    pub(super) fn follow(&mut self, pid: Pid) {
        if !self.processes.contains_key(&pid) {
            self.bpf.maps.set_control(pid, self.first_counter.control());
        }
    }

    /// Probes files in a process that is not listed yet.
    pub(super) fn expect(&mut self, target: &Target, files: Vec<FileId>) -> Result<()> {
        self.enrol(target.pid(), Some(target)).expected = files;
        self.update(target.pid())
    }

    /// Probes the runtimes that the process has. One that has just loaded them has no table yet.
    pub(super) fn cover(
        &mut self,
        target: &Target,
        runtimes: &[MappedRuntime],
        has_table: bool,
        has_inherited_driver: bool,
    ) -> Result<()> {
        let probed = self.enrol(target.pid(), Some(target));
        // It may have been taken for gone, having dropped a runtime before it was looked at.
        probed.target.get_or_insert_with(|| target.clone());
        probed.runtimes = runtimes.to_vec();
        probed.expected.clear();
        probed.has_inherited_driver = has_inherited_driver;
        for runtime in runtimes {
            self.placement.add_file(&runtime.file);
        }
        if has_table {
            self.move_named_behind_table(target.pid());
        }
        self.update(target.pid())
    }

    pub(super) fn enrol(&mut self, pid: Pid, process: Option<&Target>) -> &mut ProbedProcess {
        self.processes.entry(pid).or_insert_with(|| {
            let sampling = Sampling::new(pid, self.budget, now_ns(), [0; ACCOUNTS]);
            let attached = self.attached.extract_if(.., |&mut it| it == pid).last();
            let counter = attached.map_or(self.first_counter, |_| CountedBy::Inside);
            ProbedProcess::new(pid, process.cloned(), counter, sampling)
        })
    }

    /// Takes the probes off. The new program may map the runtime as data, to copy it.
    pub(super) fn after_exec(&mut self, pid: Pid) -> Result<()> {
        if let Some(probed) = self.processes.get_mut(&pid) {
            probed.runtimes.clear();
            probed.expected.clear();
            probed.hip = None;
            probed.driver_check = None;
        }
        self.set_counter(pid, self.first_counter)
    }

    /// Lets go of the files that have long been unused.
    pub(super) fn expire_files(&mut self) {
        let in_use = (self.processes.values()).flat_map(|it| it.files().chain(it.hip));
        self.placement.parsed.expire(&in_use.collect(), now_ns());
    }

    pub(super) fn remove(&mut self, pid: Pid) {
        self.processes.remove(&pid);
        self.bpf.maps.forget(pid);
    }

    /// Brings the process up to date with a new filter.
    pub(super) fn apply_filter(&mut self, pid: Pid) -> Result<()> {
        let old_windows = self.restart_sampling(pid);
        let Some(probed) = self.processes.get_mut(&pid) else {
            return Ok(());
        };
        let placed = self.placement.place(probed);
        drop(old_windows);
        probed.write_control(&mut self.bpf.maps);
        placed
    }

    /// Report the counts first, because what sampling has not yet estimated is forgotten.
    pub(super) fn set_counter(&mut self, pid: Pid, counter: CountedBy) -> Result<()> {
        let _old_windows = self.restart_sampling(pid);
        if let Some(probed) = self.processes.get_mut(&pid) {
            probed.counter = counter;
        }
        self.update(pid)
    }

    /// As [`Self::set_counter`], for a change that needs no other probes.
    pub(super) fn amend_counter(&mut self, pid: Pid, counter: CountedBy) {
        if let Some(probed) = self.processes.get_mut(&pid) {
            probed.counter = counter;
            probed.write_control(&mut self.bpf.maps);
        }
    }

    /// The processes whose hooks were about to go in, and now are.
    pub(super) fn newly_hooked(&self) -> Vec<Pid> {
        let hooked = self.processes.values().filter_map(|probed| {
            let CountedBy::Leaving(sentinel) = probed.counter else {
                return None;
            };
            let slot = probed
                .target
                .as_ref()?
                .memory()
                .ok()?
                .u64(sentinel.address)
                .ok()?;
            (slot != sentinel.value).then_some(probed.pid)
        });
        hooked.collect()
    }

    /// Whether some process needs a look more often than the programs wake hsatop for it.
    pub(super) fn needs_attention(&self) -> bool {
        self.processes.values().any(|probed| {
            matches!(probed.counter, CountedBy::Leaving(_))
                || probed
                    .sampling
                    .groups
                    .iter()
                    .any(|group| !group.functions.is_empty())
        })
    }

    /// The slot by which to tell that inject-lib's hooks go in or out, with what it holds now.
    pub(super) fn sentinel(&self, pid: Pid) -> Option<Sentinel> {
        let probed = self.processes.get(&pid)?;
        let memory = probed.target.as_ref()?.memory().ok()?;
        let address = sites::doorbell_slot(
            probed.runtimes.first()?,
            self.placement.exports_of(probed)?,
            &memory,
        )?;
        Some(Sentinel {
            address,
            value: memory.u64(address).ok()?,
        })
    }

    pub(super) fn report(&mut self, pid: Pid, packets: Option<&PacketTotal>) -> Vec<Kind> {
        let Some(probed) = self.processes.get_mut(&pid) else {
            return Vec::new();
        };
        if let Some(total) = packets {
            probed.sampling.note_packets(total, &self.bpf.maps);
        }
        probed.report(&self.bpf.maps, &self.placement.parsed.functions, now_ns())
    }

    pub(super) fn unload(self) {
        self.bpf.unload();
        let probed = self.processes.values().filter(|it| !it.links.is_empty());
        let waits = probed.count() <= MAX_AWAITED_REMOVALS;
        self.placement.uprobes.remove_all(waits);
    }

    /// Brings the process's control and links up to date.
    pub(super) fn update(&mut self, pid: Pid) -> Result<()> {
        let Some(probed) = self.processes.get_mut(&pid) else {
            return Ok(());
        };
        probed.write_control(&mut self.bpf.maps);
        self.placement.place(probed)
    }

    /// Gives the old state, whose windows go on counting until it is dropped.
    fn restart_sampling(&mut self, pid: Pid) -> Option<Sampling> {
        let probed = self.processes.get_mut(&pid)?;
        let spent_ns = self
            .bpf
            .maps
            .usage(pid)
            .map_or([0; ACCOUNTS], |usage| usage.cost_ns);
        probed.since_ns = now_ns();
        Some(std::mem::replace(
            &mut probed.sampling,
            Sampling::new(pid, self.budget, now_ns(), spent_ns),
        ))
    }
}
