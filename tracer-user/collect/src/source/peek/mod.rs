//! A target's queues and threads, read from outside. The target is never stopped or written to.
//!
//! A [`sampler`] thread has each process's [`observer`] read it at random moments, and leaves
//! the results in its [`tally`]. The end of an interval turns the tally into events.

mod glimpse;
mod image;
mod names;
mod observer;
mod place;
mod queue;
mod sampler;
mod scan;
mod stacks;
mod tally;
mod threads;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use self::observer::Watched;
use self::sampler::Sampler;
use self::stacks::StackReader;
use super::Round;
use hsatop_event::SECOND_NS;
use hsatop_event::{Event, Pid};
use hsatop_system::clock;
use hsatop_target::discovery::GpuProcess;
use hsatop_target::identity::TICK_NS;

/// How long the first search for processes may take.
const DISCOVERY_NS: u64 = 2 * SECOND_NS;

pub struct Peek {
    watched: FxHashMap<Pid, Arc<Watched>>,
    sampler: Sampler,
    stacks: StackReader,
    started_ns: u64,
    has_polled: bool,
}

impl Default for Peek {
    fn default() -> Self {
        Self::new()
    }
}

impl Peek {
    pub fn new() -> Self {
        Self {
            watched: FxHashMap::default(),
            sampler: Sampler::start(),
            stacks: StackReader::start(),
            started_ns: clock::now_ns(),
            has_polled: false,
        }
    }

    /// Packets written to the application's queues so far, once those have been looked for.
    pub fn packets(&self, pid: Pid) -> Option<u64> {
        self.watched.get(&pid)?.tally().packets()
    }

    /// Passes on how many queues the driver lists, so that missing ones are searched for.
    pub fn expect_queues(&self, listed: impl Fn(Pid) -> Option<u32>) {
        for (&pid, watched) in &self.watched {
            watched.tally().listed_queues = listed(pid);
        }
    }

    pub fn poll(&mut self, round: &Round, events: &mut Vec<Event>) {
        self.follow(round, events);
        self.sampler.replace_if_stuck(round.now_ns);
        if round.ends_interval {
            for target in round.targets {
                if let Some(watched) = self.watched.get(&target.pid) {
                    watched.tally().runtimes.clone_from(&target.runtimes);
                }
            }
            self.sampler.read_in_detail();
        }
        for watched in self.watched.values() {
            watched.report(round.now_ns, round.ends_interval, events);
        }
    }

    /// Starts on new targets, and reports for the last time on those that are gone.
    fn follow(&mut self, round: &Round, events: &mut Vec<Event>) {
        let is_known = |target: &GpuProcess| {
            let known = self.watched.get(&target.pid);
            known.is_some_and(|known| known.start_ticks == target.start_ticks)
        };
        if self.watched.len() != round.targets.len() || !round.targets.iter().all(is_known) {
            let live: FxHashSet<_> = round
                .targets
                .iter()
                .map(|t| (t.pid, t.start_ticks))
                .collect();
            let ended = self
                .watched
                .extract_if(|&pid, known| !live.contains(&(pid, known.start_ticks)));
            for (_, watched) in ended {
                watched.tally().end();
                watched.report(round.now_ns, true, events);
            }
            for target in round.targets {
                let is_new = self.began_under_observation(target, round.now_ns);
                let watch = || {
                    Arc::new(Watched::new(
                        target,
                        round.gpus,
                        is_new,
                        self.stacks.clone(),
                    ))
                };
                self.watched.entry(target.pid).or_insert_with(watch);
            }
            self.sampler.set(self.watched.values().cloned().collect());
        }
        self.has_polled = true;
    }

    /// Whether it loaded its runtime after we came, so that all its packets count.
    fn began_under_observation(&self, target: &GpuProcess, now_ns: u64) -> bool {
        let is_young = target.start_ticks.saturating_mul(TICK_NS)
            >= self.started_ns.saturating_sub(DISCOVERY_NS);
        self.has_polled && (is_young || now_ns > self.started_ns + DISCOVERY_NS)
    }
}
