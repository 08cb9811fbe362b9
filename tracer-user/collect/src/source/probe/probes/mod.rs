//! The probes on all processes: placing and reading them.

mod repair;
mod windows;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use tracer_common::probe::ACCOUNTS;

use super::checks::is_unprivileged;
use super::governor::Governor;
use super::handover::{Counter, Sentinel};
use super::kernel::{Costs, Kernel};
use super::placement::Placement;
use super::sampling::Sampling;
use super::subject::Subject;
use super::{CallFilter, WatchConfig, sites};
use hsatop_event::{Kind, Pid};
use hsatop_system::clock::now_ns;
use hsatop_target::Target;
use hsatop_target::discovery::MappedRuntime;

const MOST_EXPECTED_FILES: usize = 4;
/// Enough for a few programs to start.
const UNSEEN_SAVING_NS: f64 = 10e9;

pub(super) struct Probes {
    pub(super) kernel: Kernel,
    pub(super) placement: Placement,
    pub(super) subjects: FxHashMap<Pid, Subject>,
    budget: f64,
    first_counter: Counter,
    /// Those that are counted inside already, until they are enrolled.
    attached: Vec<Pid>,
    no_window_before_ns: u64,
    /// For all the processes that are outside hsatop's pid namespace, as one.
    unseen: Governor,
}

impl Probes {
    pub(super) fn load(config: &WatchConfig) -> Result<Self> {
        ensure!(!is_unprivileged(), "hsatop may not load eBPF programs");
        let whole_machine = config.pids.is_empty();
        let (mut kernel, mut uprobes) = Kernel::load(whole_machine, config.preloaded)?;
        let costs =
            Costs::measure(&mut uprobes, &mut kernel.maps).context("cannot place a uprobe")?;
        Ok(Self {
            kernel,
            placement: Placement::new(uprobes, costs, config.calls.clone(), whole_machine),
            subjects: FxHashMap::default(),
            budget: config.budget,
            first_counter: if config.preloaded {
                Counter::Inside
            } else {
                Counter::Probes
            },
            attached: config.attached.clone(),
            no_window_before_ns: 0,
            unseen: Governor::new(config.budget, UNSEEN_SAVING_NS, now_ns(), 0),
        })
    }

    /// Makes the programs report the process and its future children.
    pub(super) fn follow(&mut self, pid: Pid) {
        if !self.subjects.contains_key(&pid) {
            self.kernel
                .maps
                .set_control(pid, self.first_counter.control());
        }
    }

    /// Probes the runtimes that the process is likeliest to load, before it does.
    pub(super) fn anticipate(&mut self, process: &Target) -> Result<()> {
        let expected: Vec<_> = self
            .placement
            .known_files()
            .take(MOST_EXPECTED_FILES)
            .collect();
        if expected.is_empty() {
            return Ok(());
        }
        self.enrol(process.pid(), Some(process)).expected = expected;
        self.replace(process.pid())
    }

    /// Probes the runtimes that the process has. One that has just loaded them has no table yet.
    pub(super) fn cover(
        &mut self,
        process: &Target,
        runtimes: &[MappedRuntime],
        has_table: bool,
    ) -> Result<()> {
        let subject = self.enrol(process.pid(), Some(process));
        // It may have been taken for gone, having dropped a runtime before it was looked at.
        subject.process.get_or_insert_with(|| process.clone());
        subject.runtimes = runtimes.to_vec();
        subject.expected.clear();
        for runtime in runtimes {
            self.placement.add_file(&runtime.file, false)?;
        }
        if has_table {
            self.promote_named(process.pid());
        }
        self.replace(process.pid())
    }

    pub(super) fn enrol(&mut self, pid: Pid, process: Option<&Target>) -> &mut Subject {
        self.subjects.entry(pid).or_insert_with(|| {
            let sampling = Sampling::new(pid, self.budget, now_ns(), [0; ACCOUNTS]);
            let attached = self.attached.extract_if(.., |&mut it| it == pid).last();
            let counter = attached.map_or(self.first_counter, |_| Counter::Inside);
            Subject::new(pid, process.cloned(), counter, sampling)
        })
    }

    /// The process has a new program, which is likely to load what the old one had.
    pub(super) fn after_exec(&mut self, pid: Pid) -> Result<()> {
        let Some(subject) = self
            .subjects
            .get_mut(&pid)
            .filter(|subject| !subject.runtimes.is_empty())
        else {
            return Ok(());
        };
        subject.expected = subject.files().collect();
        // A link is tied to the main thread, which an exec by another thread replaces.
        subject.doubt_links();
        subject.runtimes.clear();
        self.set_counter(pid, self.first_counter)
    }

    pub(super) fn remove(&mut self, pid: Pid) {
        self.subjects.remove(&pid);
        self.kernel.maps.forget(pid);
    }

    pub(super) fn set_filter(&mut self, filter: CallFilter) -> Result<()> {
        self.placement.set_filter(filter);
        let pids: Vec<Pid> = self.subjects.keys().copied().collect();
        let old: Vec<_> = pids
            .into_iter()
            .filter_map(|pid| self.restart_sampling(pid))
            .collect();
        let placed = self.placement.place_all(&mut self.subjects);
        drop(old);
        self.subjects
            .values()
            .for_each(|subject| subject.write_control(&mut self.kernel.maps));
        placed
    }

    /// Report first: what sampling has not yet estimated is forgotten.
    pub(super) fn set_counter(&mut self, pid: Pid, counter: Counter) -> Result<()> {
        let _old_windows = self.restart_sampling(pid);
        if let Some(subject) = self.subjects.get_mut(&pid) {
            subject.counter = counter;
        }
        self.replace(pid)
    }

    /// For a change that leaves the probes as they are.
    pub(super) fn amend_counter(&mut self, pid: Pid, counter: Counter) {
        if let Some(subject) = self.subjects.get_mut(&pid) {
            subject.counter = counter;
            subject.write_control(&mut self.kernel.maps);
        }
    }

    /// The processes whose hooks were about to go in, and now are.
    pub(super) fn newly_hooked(&self) -> Vec<Pid> {
        let hooked = self.subjects.values().filter_map(|subject| {
            let Counter::Leaving(sentinel) = subject.counter else {
                return None;
            };
            let slot = subject
                .process
                .as_ref()?
                .memory()
                .ok()?
                .u64(sentinel.address)
                .ok()?;
            (slot != sentinel.value).then_some(subject.pid)
        });
        hooked.collect()
    }

    /// Whether some process needs a look more often than the programs wake hsatop for it.
    pub(super) fn needs_attention(&self) -> bool {
        self.subjects.values().any(|subject| {
            matches!(subject.counter, Counter::Leaving(_))
                || subject
                    .sampling
                    .groups
                    .iter()
                    .any(|group| !group.functions.is_empty())
        })
    }

    /// The slot by which to tell that inject-lib's hooks go in or out, with what it holds now.
    pub(super) fn sentinel(&self, pid: Pid) -> Option<Sentinel> {
        let subject = self.subjects.get(&pid)?;
        let memory = subject.process.as_ref()?.memory().ok()?;
        let address = sites::doorbell_slot(
            subject.runtimes.first()?,
            self.placement.exports_of(subject)?,
            &memory,
        )?;
        Some(Sentinel {
            address,
            value: memory.u64(address).ok()?,
        })
    }

    pub(super) fn report(&mut self, pid: Pid, written_packets: Option<u64>) -> Vec<Kind> {
        let Some(subject) = self.subjects.get_mut(&pid) else {
            return Vec::new();
        };
        if let Some(written) = written_packets {
            subject
                .sampling
                .note_packets(written, &self.kernel.maps, now_ns());
        }
        subject.report(&self.kernel.maps, &self.placement.functions, now_ns())
    }

    pub(super) fn unload(self) {
        self.kernel.unload();
        self.placement.uprobes.remove_all();
    }

    /// Brings the process's control and links up to date, and any others that this affects.
    fn replace(&mut self, pid: Pid) -> Result<()> {
        let Some(subject) = self.subjects.get_mut(&pid) else {
            return Ok(());
        };
        subject.write_control(&mut self.kernel.maps);
        if self.placement.unshare_for(subject) {
            self.placement.place_all(&mut self.subjects)
        } else {
            self.placement.place_own(subject)
        }
    }

    /// Gives the old state, whose windows go on counting until it is dropped.
    fn restart_sampling(&mut self, pid: Pid) -> Option<Sampling> {
        let subject = self.subjects.get_mut(&pid)?;
        let spent_ns = self
            .kernel
            .maps
            .usage(pid)
            .map_or([0; ACCOUNTS], |usage| usage.cost_ns);
        subject.since_ns = now_ns();
        Some(std::mem::replace(
            &mut subject.sampling,
            Sampling::new(pid, self.budget, now_ns(), spent_ns),
        ))
    }
}
