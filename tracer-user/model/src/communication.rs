//! A process's part in its job: its communicators, its collectives, and the time that they take.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::distribution::Distribution;
use super::tally::add;
use super::union::Union;
use crate::snapshot::{CollectiveTotals, CommunicationTime, CommunicatorState, Process};
use hsatop_event::{
    Collective, CollectiveWait, Communicator, Communicators, Exit, Operation, SECOND_NS, SiteId,
};

const MAX_DESTROYED: usize = 64;
const MAX_OPERATIONS: usize = 1024;
const MAX_SITES: usize = 64;
const MAX_SAMPLES: usize = 256;
/// A watchdog aborts a communicator, which ends its kernels, at most so long before the process.
const ABORTING_NS: u64 = 60 * SECOND_NS;

#[derive(Clone, Debug, Default)]
pub struct CommunicatorSet {
    searched_ns: Option<u64>,
    tracked: Option<Vec<Tracked>>,
}

#[derive(Clone, Debug)]
struct Tracked {
    state: CommunicatorState,
    /// The last time that it was seen waiting at a head, if it has launched nothing since.
    last_wait: Option<(u64, CollectiveWait)>,
}

impl CommunicatorSet {
    pub fn replace(&mut self, time_ns: u64, reading: Communicators) {
        self.searched_ns = Some(reading.searched_ns);
        let Some(found) = reading.communicators else {
            return;
        };
        let key = |it: &Communicator| (it.id.clone(), it.rank);
        let earlier = self.tracked.take().into_iter().flatten();
        let mut earlier: BTreeMap<_, _> = earlier
            .map(|it| (key(&it.state.communicator), it))
            .collect();
        let is_possible =
            |it: &Communicator| it.rank < it.size && it.size <= Communicator::MAX_SIZE;
        let track = |communicator: Communicator| {
            let before = earlier.remove(&key(&communicator));
            let before =
                before.filter(|it| it.state.communicator.launched == communicator.launched);
            let wait = communicator.waiting.filter(|wait| wait.at_head);
            Tracked {
                last_wait: (wait.map(|wait| (time_ns, wait)))
                    .or(before.and_then(|it| it.last_wait)),
                state: CommunicatorState {
                    communicator,
                    destroyed: false,
                },
            }
        };
        let found = found
            .into_iter()
            .filter(is_possible)
            .take(Communicator::MAX_LISTED);
        let mut tracked: Vec<_> = found.map(track).collect();
        for mut gone in earlier.into_values().take(MAX_DESTROYED) {
            gone.state.destroyed = true;
            (
                gone.state.communicator.waiting,
                gone.state.communicator.in_flight,
            ) = (None, Some(0));
            tracked.push(gone);
        }
        self.tracked = Some(tracked);
    }

    pub fn describe(&self, process: &mut Process) {
        let state = |tracked: &Tracked| {
            let mut state = tracked.state.clone();
            let waiting = &mut state.communicator.waiting;
            if process.exit == Some(Exit::Code(0)) {
                // Its last kernel ended too, after our last look at it.
                *waiting = None;
            } else if let Some((ended_ns, (seen_ns, wait))) =
                process.ended_ns.zip(tracked.last_wait)
            {
                *waiting = Some(wait).filter(|_| ended_ns.saturating_sub(seen_ns) <= ABORTING_NS);
            }
            state
        };
        process.communicators = (self.tracked.as_ref()).map(|all| all.iter().map(state).collect());
        process.communicators_searched_ns = self.searched_ns;
    }
}

#[derive(Clone, Debug, Default)]
pub struct CollectiveSums(BTreeMap<(Option<Arc<str>>, Operation), Sums>);

#[derive(Clone, Debug, Default)]
struct Sums {
    untimed: u64,
    bytes: Option<u64>,
    durations: Distribution,
    /// The bytes and the time of those that have a rate.
    rated: (u64, u64),
    calls_by_site: BTreeMap<SiteId, u64>,
    sampled_ns: Arc<BTreeMap<u64, u64>>,
    /// One in two to this power is sampled.
    sparseness: u32,
}

/// It depends on the number alone, so that ranks agree, and does not fall into step with a loop.
fn is_sampled(sequence: u64, sparseness: u32) -> bool {
    sequence.wrapping_mul(0x9e37_79b9_7f4a_7c15).leading_zeros() >= sparseness
}

impl CollectiveSums {
    /// False if there is no room for it.
    pub fn fold(&mut self, collective: &Collective) -> bool {
        let key = (collective.communicator.clone(), collective.operation);
        if self.0.len() >= MAX_OPERATIONS && !self.0.contains_key(&key) {
            return false;
        }
        let (sums, weight) = (
            self.0.entry(key).or_default(),
            collective.origin.stands_for(),
        );
        if let Some(site) = collective.origin.site
            && (sums.calls_by_site.len() < MAX_SITES || sums.calls_by_site.contains_key(&site))
        {
            *sums.calls_by_site.entry(site).or_default() += weight;
        }
        if let Some(bytes) = collective.bytes {
            add(sums.bytes.get_or_insert(0), bytes.saturating_mul(weight));
        }
        let Some(ns) = collective.duration_ns() else {
            sums.untimed += weight;
            return true;
        };
        let own_ns = ns / collective.group_size.max(1);
        sums.durations.record_many(own_ns, weight);
        if let Some(bytes) = collective.bytes_per_second.and(collective.bytes) {
            add(&mut sums.rated.0, bytes);
            add(&mut sums.rated.1, ns);
        }
        if let Some(sequence) = collective
            .sequence
            .filter(|&it| is_sampled(it, sums.sparseness))
        {
            let sampled = Arc::make_mut(&mut sums.sampled_ns);
            sampled.insert(sequence, own_ns);
            while sampled.len() > MAX_SAMPLES {
                sums.sparseness += 1;
                sampled.retain(|&it, _| is_sampled(it, sums.sparseness));
            }
        }
        true
    }

    pub fn totals(&self) -> Vec<CollectiveTotals> {
        let describe =
            |((communicator, operation), sums): (&(Option<_>, _), &Sums)| CollectiveTotals {
                communicator: communicator.clone(),
                operation: *operation,
                count: sums.durations.count() + sums.untimed,
                untimed: sums.untimed,
                bytes: sums.bytes,
                total_ns: sums.durations.total_ns(),
                duration: sums.durations.spread(),
                bytes_per_second: (sums.rated.1 > 0)
                    .then(|| sums.rated.0 as f64 * SECOND_NS as f64 / sums.rated.1 as f64),
                site: (sums.calls_by_site.iter().max_by_key(|it| it.1)).map(|it| *it.0),
                sampled_ns: Arc::clone(&sums.sampled_ns),
            };
        let mut totals: Vec<_> = self.0.iter().map(describe).collect();
        totals.sort_by_key(|it| Reverse(it.total_ns));
        totals
    }
}

/// When kernels computed, and when they communicated.
#[derive(Clone, Debug)]
pub struct KernelSorts {
    compute: Union,
    communication: Union,
}

impl KernelSorts {
    /// For the first kernel that communicates. All that were `running` before it computed.
    pub fn after(running: &Union) -> Self {
        Self {
            compute: running.clone(),
            communication: Union::default(),
        }
    }

    pub fn insert(&mut self, communicates: bool, start_ns: u64, end_ns: u64) {
        match communicates {
            true => self.communication.insert(start_ns, end_ns),
            false => self.compute.insert(start_ns, end_ns),
        }
    }

    pub fn time(&self, running: &Union) -> CommunicationTime {
        let (compute_ns, communication_ns) =
            (self.compute.covered_ns(), self.communication.covered_ns());
        let both_ns = compute_ns.saturating_add(communication_ns);
        CommunicationTime {
            compute_ns,
            communication_ns,
            overlap_ns: (both_ns.saturating_sub(running.covered_ns()))
                .min(compute_ns.min(communication_ns)),
        }
    }
}
