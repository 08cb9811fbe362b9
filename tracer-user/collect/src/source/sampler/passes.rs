//! The worker's passes over all processes, and the pauses between them.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use super::process::{Pass, SampledProcess};
use super::stacks::UNCHANGED_NS;
use crate::source::cpu_budget::cpu_time;
use hsatop_event::SECOND_NS;
use hsatop_system::clock;
use hsatop_target::Service;

/// The mean time between samples, and the share of one core that they may take.
const STEADY: (u64, f64) = (10_000_000, 0.004);
/// The same while a process has only just begun, as it may end as soon.
const EAGER: (u64, f64) = (1_000_000, 0.05);

pub(super) enum SamplerJob {
    /// Sample these from now on.
    Follow(Vec<Arc<SampledProcess>>),
    ReadInDetail,
}

#[derive(Default)]
pub(super) struct Passes {
    processes: Vec<Arc<SampledProcess>>,
    pause: Duration,
    last_cost_ns: u64,
    random: RandomState,
}

impl Service for Passes {
    type Job = SamplerJob;
    /// Whether the job was a detailed reading.
    type Answer = bool;

    fn serve(&mut self, job: SamplerJob) -> bool {
        match job {
            SamplerJob::Follow(processes) => {
                (self.processes, self.pause) = (processes, Duration::ZERO);
                false
            }
            SamplerJob::ReadInDetail => {
                self.pass(true);
                true
            }
        }
    }

    fn idle_after(&self) -> Duration {
        match self.processes.is_empty() {
            true => Duration::MAX,
            false => self.pause,
        }
    }

    fn idle(&mut self) {
        self.pass(false);
    }
}

impl Passes {
    fn pass(&mut self, detailed: bool) {
        let (now_ns, processes) = (clock::now_ns(), self.processes.len());
        let with_queues = (self.processes.iter()).filter(|it| it.observations().has_queues());
        let pass = Pass {
            detailed,
            processes,
            processes_with_queues: with_queues.count().max(1),
            has_waiting_collective: detailed
                && self
                    .processes
                    .iter()
                    .any(|it| it.observations().waits_in_rccl(UNCHANGED_NS)),
        };
        let each = |work: fn(&SampledProcess, Pass)| {
            self.processes.iter().for_each(|it| work(it, pass));
        };
        // First of all: the longer we have held a core, the more we disturb what we sample.
        let ((), cost_ns) = cpu_time(|| each(SampledProcess::read_queues));
        each(SampledProcess::find_queues);
        each(SampledProcess::read_communicators);
        each(SampledProcess::read_threads);

        // The lesser of two, as looking up a new name makes one pass far dearer than the next.
        let usual_cost_ns = std::mem::replace(&mut self.last_cost_ns, cost_ns).min(cost_ns);
        let any_new = self.processes.iter().any(|it| it.is_starting(now_ns));
        let (shortest_ns, share) = if any_new { EAGER } else { STEADY };
        let mean_ns = ((usual_cost_ns as f64 / share) as u64).clamp(shortest_ns, SECOND_NS);
        // Even steps would fall into step with a periodic load, and see only one phase of it.
        self.pause = Duration::from_nanos(self.random.hash_one(now_ns) % (2 * mean_ns));
    }
}
