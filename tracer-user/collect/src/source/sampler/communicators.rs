//! A process's communicators: finding them, and telling which of them each of RCCL's kernels is for.

use std::collections::BTreeSet;

use super::heap_sweep::HeapSweep;
use super::queue::{PendingKernel, PendingKernels};
use crate::source::cpu_budget::CpuBudget;
use hsatop_event::{CollectiveWait, Communicator, Communicators, GpuInfo, SECOND_NS};
use hsatop_target::rccl::{FoundCommunicator, RcclLibrary};
use hsatop_target::{Mapping, ProcessMemory, Target, identity};

/// How often the list is looked for. An entry that cannot be read, as of a communicator that is
/// still being made, is tried ever less often.
const SEARCH_PERIOD_NS: u64 = SECOND_NS / 2;
const MAX_DOUBLINGS: u32 = 4;
/// Of one core, for all processes together.
const SEARCH_SHARE: f64 = 0.01;
/// Working out a layout is dear, and is done once. It must not put off the next readings.
const SEARCH_CHARGE_NS: u64 = 1_000_000;
/// A sweep is made once, and then only for cause.
const SWEEP_SHARE: f64 = 0.25;
const SWEEP_PERIOD_NS: u64 = 300 * SECOND_NS;

pub(super) const NOT_UNDERSTOOD: &str = "It runs RCCL's kernels, and their communicators were not \
    found, so a rank that hangs them is named only by what its peers do; a newer hsatop may know this RCCL.";

/// What all readings of a process need.
#[derive(Clone, Copy)]
pub(super) struct Reading<'a> {
    pub(super) target: &'a Target,
    pub(super) memory: &'a ProcessMemory,
    pub(super) now_ns: u64,
    /// How many processes share the budgets.
    pub(super) processes: usize,
    /// Its queues stand still.
    pub(super) is_still: bool,
    /// A kernel of RCCL's stands still in some process here.
    pub(super) has_waiting_neighbour: bool,
}

pub(super) struct CommunicatorWatch {
    library: RcclLibrary,
    /// The variable that points to RCCL's list of them.
    list: Option<u64>,
    keeps_no_list: bool,
    has_rank: bool,
    known: Vec<Known>,
    /// Every communicator of that time is known. `None` until one has been found.
    searched_ns: Option<u64>,
    /// When the list was last looked for, or its unreadable entries were tried.
    tried_ns: u64,
    /// Its entries that could not be read, and how many times in a row.
    unread: (Vec<u64>, u32),
    /// The first arguments of kernels that no known communicator holds.
    strangers: BTreeSet<u64>,
    sweep: Option<HeapSweep>,
    /// When the last sweep ended, and the strangers that it left.
    swept: Option<(u64, BTreeSet<u64>)>,
    search_budget: CpuBudget,
    sweep_budget: CpuBudget,
}

struct Known {
    found: FoundCommunicator,
    /// The first argument of its kernels, once one has been seen.
    on_device: Option<u64>,
}

impl CommunicatorWatch {
    pub(super) fn start(target: &Target, code: &Mapping) -> Option<Self> {
        Some(Self {
            library: RcclLibrary::read(target, code)?,
            list: None,
            keeps_no_list: identity::has_variable(target, "NCCL_RAS_ENABLE", "0"),
            has_rank: identity::identify(target).rank.is_some(),
            known: Vec::new(),
            searched_ns: None,
            tried_ns: 0,
            unread: (Vec::new(), 0),
            strangers: BTreeSet::new(),
            sweep: None,
            swept: None,
            search_budget: CpuBudget::default(),
            sweep_budget: CpuBudget::default(),
        })
    }

    /// It runs kernels whose communicators a whole search did not find.
    pub(super) fn is_baffled(&self) -> bool {
        let left = self.swept.as_ref().map(|it| &it.1);
        left.is_some_and(|left| !left.is_disjoint(&self.strangers))
            || self.unread.1 == MAX_DOUBLINGS && !self.strangers.is_empty()
    }

    pub(super) fn knows_any(&self) -> bool {
        !self.known.is_empty()
    }

    pub(super) fn read(
        &mut self,
        reading: Reading,
        pending: &PendingKernels,
        gpus: &[GpuInfo],
    ) -> Communicators {
        let Reading { memory, now_ns, .. } = reading;
        self.known.retain(|it| it.found.exists(memory));
        let mut budget = std::mem::take(&mut self.search_budget);
        budget.run_charging_at_most(
            SEARCH_SHARE / reading.processes as f64,
            SEARCH_CHARGE_NS,
            || {
                self.follow_list(reading);
                self.attribute(memory, &pending.kernels);
            },
        );
        self.search_budget = budget;
        if self.list.is_some() {
            self.sweep = None;
        } else if self.sweep.is_none() && self.needs_sweep(reading) {
            self.sweep = Some(HeapSweep::starting(now_ns));
        }
        let is_known = |kernel: &PendingKernel| self.known.iter().any(|it| it.launched(kernel));
        let is_whole = pending.is_whole && pending.kernels.iter().all(is_known);
        let describe = |known: &Known| {
            let (found, mut own) = (
                &known.found,
                pending.kernels.iter().filter(|it| known.launched(it)),
            );
            let in_flight = own.clone().count() as u32;
            let first = own.clone().find(|it| it.is_at_head).or(own.next());
            Communicator {
                id: found.id(),
                rank: found.rank,
                size: found.size,
                gpu: found.gpu(gpus),
                local_ranks: found.local_ranks.clone(),
                launched: (self.library.counters_offset).and_then(|it| found.launched(memory, it)),
                in_flight: is_whole.then_some(in_flight),
                waiting: first.map(|kernel| CollectiveWait {
                    queue: kernel.queue,
                    at_head: kernel.is_at_head,
                    ..CollectiveWait::default()
                }),
            }
        };
        Communicators {
            communicators: (self.searched_ns).map(|_| self.known.iter().map(describe).collect()),
            searched_ns: self.searched_ns.unwrap_or(0),
        }
    }

    fn follow_list(&mut self, reading: Reading) {
        let Reading {
            target,
            memory,
            now_ns,
            ..
        } = reading;
        let waited_ns = now_ns.saturating_sub(self.tried_ns);
        if self.list.is_none() && waited_ns >= SEARCH_PERIOD_NS && !self.keeps_no_list {
            self.tried_ns = now_ns;
            self.list = (self.library).find_list(memory, &target.mappings().unwrap_or_default());
        }
        let Some(mut listed) = self.list.and_then(|it| RcclLibrary::listed(memory, it)) else {
            return;
        };
        listed.retain(|&address| self.known.iter().all(|it| it.found.address != address));
        let doublings = match !listed.is_empty() && listed == self.unread.0 {
            true if waited_ns < SEARCH_PERIOD_NS << self.unread.1 => return,
            true => (self.unread.1 + 1).min(MAX_DOUBLINGS),
            false => 0,
        };
        self.add(reading, &listed, now_ns);
        (self.tried_ns, self.unread) = (now_ns, (listed, doublings));
    }

    /// Takes the result of a whole search that began at `began_ns`.
    fn add(&mut self, reading: Reading, addresses: &[u64], began_ns: u64) {
        let mappings = match addresses {
            [] => Vec::new(),
            _ => reading.target.mappings().unwrap_or_default(),
        };
        for &address in addresses {
            let likely = self.known.first().map(|it| it.found.layout);
            if self.known.len() < Communicator::MAX_LISTED
                && self.known.iter().all(|it| it.found.address != address)
                && let Some(found) =
                    FoundCommunicator::at(reading.memory, &mappings, address, likely)
            {
                self.known.push(Known {
                    found,
                    on_device: None,
                });
                self.strangers.clear();
            }
        }
        if self.searched_ns.is_some() || !self.known.is_empty() {
            self.searched_ns = Some(began_ns);
        }
    }

    fn attribute(&mut self, memory: &ProcessMemory, kernels: &[PendingKernel]) {
        let mut strangers = BTreeSet::new();
        for word in BTreeSet::from_iter(kernels.iter().map(|it| it.first_argument)) {
            if self.known.iter().any(|it| it.on_device == Some(word)) {
                continue;
            }
            let is_new = !self.strangers.contains(&word);
            let mut holders = (self.known.iter_mut())
                .filter(|it| is_new && it.on_device.is_none() && it.found.holds(memory, word));
            match (holders.next(), holders.next()) {
                (Some(only), None) => only.on_device = Some(word),
                _ => drop(strangers.insert(word)),
            }
        }
        self.strangers = strangers;
    }

    /// Any process that imports PyTorch has RCCL loaded, so that alone is no cause.
    fn needs_sweep(&self, reading: Reading) -> bool {
        // The rank that the others wait for has no kernel to show that it has communicators.
        let may_be_awaited = reading.is_still && (self.has_rank || reading.has_waiting_neighbour);
        match &self.swept {
            None => self.keeps_no_list || may_be_awaited || !self.strangers.is_empty(),
            Some((ended_ns, left)) => {
                !self.strangers.is_subset(left)
                    || self.keeps_no_list && reading.now_ns >= ended_ns + SWEEP_PERIOD_NS
            }
        }
    }

    /// To be called in every pass.
    pub(super) fn go_on_sweeping(&mut self, reading: Reading) {
        let Some(sweep) = &mut self.sweep else { return };
        let step = || {
            let (page_map, mappings) = (reading.target.page_map(), reading.target.mappings());
            Some(sweep.step(reading.memory, &page_map.ok()?, &mappings.ok()?))
        };
        let has_ended = self
            .sweep_budget
            .run(SWEEP_SHARE / reading.processes as f64, step);
        if let Some(sweep) = self.sweep.take_if(|_| has_ended == Some(Some(true))) {
            self.add(reading, &sweep.found, sweep.began_ns);
            self.swept = Some((reading.now_ns, self.strangers.clone()));
        }
    }
}

impl Known {
    fn launched(&self, kernel: &PendingKernel) -> bool {
        self.on_device == Some(kernel.first_argument)
    }
}
