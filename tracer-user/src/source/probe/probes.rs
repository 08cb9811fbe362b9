//! The probes on all processes: placing, governing and reading them.

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use rustix::time::ClockId;
use tracer_common::probe::HOT;

use super::governor::{Phase, Verdict};
use super::handover::{Counter, Sentinel};
use super::kernel::{Costs, Kernel};
use super::placement::Placement;
use super::subject::{Sampling, Subject};
use super::{CallFilter, WatchConfig, sites};
use crate::clock::{now_ns, read_ns};
use crate::event::{Kind, Pid};
use crate::source::process::MappedRuntime;
use crate::target::Target as Process;

const MOST_EXPECTED_FILES: usize = 4;
/// Placing a probe visits every process that has the file mapped. With many busy processes,
/// windows are spaced so that opening them takes hsatop one part in this many of its time.
const WINDOW_SPACING: u64 = 200;

pub(super) struct Probes {
    pub(super) kernel: Kernel,
    pub(super) placement: Placement,
    pub(super) subjects: FxHashMap<Pid, Subject>,
    budget: f64,
    first_counter: Counter,
    no_window_before_ns: u64,
}

impl Probes {
    pub(super) fn load(config: &WatchConfig) -> Result<Self> {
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
                Counter::Inside(None)
            } else {
                Counter::Probes
            },
            no_window_before_ns: 0,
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
    pub(super) fn anticipate(&mut self, process: &Process) -> Result<()> {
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

    /// Probes the runtimes that the process has.
    pub(super) fn cover(&mut self, process: &Process, runtimes: &[MappedRuntime]) -> Result<()> {
        let subject = self.enrol(process.pid(), Some(process));
        subject.runtimes = runtimes.to_vec();
        subject.expected.clear();
        for runtime in runtimes {
            self.placement.add_file(&runtime.file, false)?;
        }
        self.replace(process.pid())
    }

    pub(super) fn enrol(&mut self, pid: Pid, process: Option<&Process>) -> &mut Subject {
        self.subjects.entry(pid).or_insert_with(|| {
            let sampling = Sampling::new(self.budget, now_ns(), [0; 2]);
            Subject::new(pid, process.cloned(), self.first_counter, sampling)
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
    pub(super) fn newly_hooked(&self) -> Vec<(Pid, Sentinel)> {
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
            (slot != sentinel.unhooked).then_some((subject.pid, sentinel))
        });
        hooked.collect()
    }

    /// The slot by which to tell that inject-lib's hooks are in, with what it holds now.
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
            unhooked: memory.u64(address).ok()?,
        })
    }

    /// Acts on a limit that the process has passed.
    pub(super) fn review(&mut self, pid: Pid) -> Result<()> {
        let maps = &mut self.kernel.maps;
        let (Some(subject), Some(usage)) = (self.subjects.get_mut(&pid), maps.usage(pid)) else {
            return Ok(());
        };
        match subject.sampling.governor.review(now_ns(), usage.cost_ns) {
            Verdict::CarryOn => subject.write_control(maps),
            Verdict::WindowEnded => {
                let mut ended = Vec::new();
                if subject.sampling.governor.phase() == Phase::Gap {
                    ended = std::mem::take(&mut subject.sampling.windows);
                    subject.sampling.changed_ns = now_ns();
                }
                subject.write_control(maps);
                drop(ended);
                subject.end_sample(maps, now_ns());
            }
            Verdict::Overspent(account) => {
                subject.write_control(maps);
                let noisy = subject.noisy_functions(account, maps, now_ns());
                return self.restrain(pid, noisy, account == HOT);
            }
        }
        Ok(())
    }

    pub(super) fn review_all(&mut self) -> Result<()> {
        let pids: Vec<Pid> = self.subjects.keys().copied().collect();
        pids.into_iter().try_for_each(|pid| self.review(pid))
    }

    /// When the next window is due, and whose it is.
    fn next_window(&self) -> Option<(u64, Pid)> {
        let due = self
            .subjects
            .values()
            .filter_map(|subject| Some((subject.sampling.governor.next_window_ns()?, subject.pid)));
        due.min()
            .map(|(due_ns, pid)| (due_ns.max(self.no_window_before_ns), pid))
    }

    pub(super) fn open_due_window(&mut self) -> Result<()> {
        let Some((_, pid)) = self.next_window().filter(|&(due_ns, _)| due_ns <= now_ns()) else {
            return Ok(());
        };
        let began_ns = read_ns(ClockId::ThreadCPUTime);
        let opened = self.open_window(pid);
        let took_ns = read_ns(ClockId::ThreadCPUTime) - began_ns;
        self.no_window_before_ns = now_ns() + took_ns * WINDOW_SPACING;
        opened
    }

    pub(super) fn report(&mut self, pid: Pid, written_packets: Option<u64>) -> Vec<Kind> {
        let (maps, functions) = (&self.kernel.maps, &self.placement.functions);
        let subject = self.subjects.get_mut(&pid);
        subject
            .map(|subject| subject.report(maps, functions, written_packets, now_ns()))
            .unwrap_or_default()
    }

    pub(super) fn unload(self) {
        let own = self.subjects.into_values().flat_map(|subject| {
            let steady = subject.links.into_values().map(|(link, _)| link);
            steady.chain(subject.sampling.windows)
        });
        self.kernel
            .unload(own.chain(self.placement.into_links()).collect());
    }

    /// Moves functions that cost too much behind the table, and those not named under windows.
    fn restrain(&mut self, pid: Pid, noisy: Vec<u16>, is_hot_spent: bool) -> Result<()> {
        let placement = &self.placement;
        let Some(subject) = self
            .subjects
            .get_mut(&pid)
            .filter(|_| !placement.is_sparing())
        else {
            return Ok(());
        };
        let is_named = |id: &u16| placement.filter.names(&placement.functions.name(*id));
        let (named, unnamed): (Vec<u16>, Vec<u16>) = noisy.into_iter().partition(is_named);
        let sampling = &mut subject.sampling;
        let is_overdrawn = is_hot_spent
            && sampling.governor.phase() == Phase::Continuous
            && !sampling.governed.is_empty();
        let needs_window = is_overdrawn || !unnamed.is_empty();
        if !needs_window && named.is_empty() {
            return Ok(());
        }
        if !(named.is_empty() && unnamed.is_empty()) {
            sampling.changed_ns = now_ns();
        }
        sampling.promoted.extend(named);
        sampling.governed.extend(unnamed);
        if subject.sampling.table.is_none() {
            subject.sampling.table = Some(read_table(placement, subject).unwrap_or_default());
        }
        if needs_window {
            self.open_window(pid)
        } else {
            self.replace(pid)
        }
    }

    fn open_window(&mut self, pid: Pid) -> Result<()> {
        let Some(subject) = self.subjects.get_mut(&pid) else {
            return Ok(());
        };
        let placed = self.placement.place_window(subject);
        subject.begin_sample(&self.kernel.maps, now_ns());
        let replaced = self.replace(pid);
        let maps = &mut self.kernel.maps;
        if let Some((subject, usage)) = self.subjects.get_mut(&pid).zip(maps.usage(pid)) {
            subject
                .sampling
                .governor
                .open_window(now_ns(), usage.cost_ns);
            subject.write_control(maps);
        }
        placed.and(replaced)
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
            .map_or([0; 2], |usage| usage.cost_ns);
        subject.since_ns = now_ns();
        Some(std::mem::replace(
            &mut subject.sampling,
            Sampling::new(self.budget, now_ns(), spent_ns),
        ))
    }
}

fn read_table(
    placement: &Placement,
    subject: &Subject,
) -> Option<FxHashMap<u16, sites::TableTarget>> {
    let memory = subject.process.as_ref()?.memory().ok()?;
    Some(sites::table_targets(
        subject.runtimes.first()?,
        placement.exports_of(subject)?,
        &memory,
    ))
}
