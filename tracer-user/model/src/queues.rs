//! A process's queues.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::tally::add;
use crate::snapshot::Queue;
use hsatop_event::{GpuIndex, QueueInfo, QueueState, SECOND_NS, is_rccl_kernel};

pub const MAX_QUEUES: usize = 4096;
const MAX_LONG_KERNELS: usize = 256;
/// A kernel that ends sooner is never taken for a hung one.
const LONG_RUN_NS: u64 = 10_000_000;
/// RCCL's kernels share a name, and their time includes any wait for a peer. One barrier at a
/// checkpoint would otherwise hide each later hang until PyTorch's watchdog has ended the job.
const LONGEST_COLLECTIVE_NS: u64 = 30 * SECOND_NS;

#[derive(Clone, Debug, Default)]
pub struct QueueSet {
    queues: BTreeMap<u64, Tracked>,
    /// As inject-lib reports them, for where the outside cannot tell.
    gpus: BTreeMap<u64, GpuIndex>,
    /// Written to the application's queues; `None` until those have been looked for.
    pub packets: Option<u64>,
    /// By name, the longest that kernels stood at a head and then ended.
    long_runs: FxHashMap<String, u64>,
}

#[derive(Clone, Debug, Default)]
struct Tracked {
    queue: Queue,
    packets_this_interval: u64,
}

impl QueueSet {
    pub fn replace(&mut self, states: Vec<QueueState>) {
        let packets = self.packets.get_or_insert(0);
        let mut earlier = std::mem::take(&mut self.queues);
        for state in states.into_iter().take(MAX_QUEUES) {
            let mut tracked = earlier.remove(&state.id).unwrap_or_default();
            let before = &tracked.queue.state;
            if let Some(kernel) = &before.head_kernel
                && before.stalled_ns >= LONG_RUN_NS
                && state.read_index > before.read_index
                && (self.long_runs.len() < MAX_LONG_KERNELS || self.long_runs.contains_key(kernel))
            {
                let longest_ns = self.long_runs.entry(kernel.clone()).or_default();
                *longest_ns = before.stalled_ns.max(*longest_ns);
            }
            add(&mut tracked.packets_this_interval, state.new_packets);
            if !state.internal {
                add(packets, state.new_packets);
            }
            if !state.destroyed {
                tracked.queue.state = state;
                self.queues.insert(tracked.queue.state.id, tracked);
            }
        }
    }

    pub fn register(&mut self, info: &QueueInfo) {
        match info.gpu {
            Some(gpu) if !info.destroyed && self.gpus.len() < MAX_QUEUES => {
                self.gpus.insert(info.queue, gpu);
            }
            _ => drop(self.gpus.remove(&info.queue)),
        }
    }

    pub fn end_interval(&mut self, seconds: Option<f64>) {
        for tracked in self.queues.values_mut() {
            let packets = std::mem::take(&mut tracked.packets_this_interval);
            tracked.queue.packets_per_second = seconds.map(|seconds| packets as f64 / seconds);
        }
    }

    /// How long the kernel that has stood longest at a head has been there.
    pub fn longest_running_ns(&self) -> u64 {
        let states = self.queues.values().map(|tracked| &tracked.queue.state);
        let running = states.filter(|state| state.head_kernel.is_some());
        running.map(|state| state.stalled_ns).max().unwrap_or(0)
    }

    /// The GPUs on which it has had work in this interval.
    pub fn active_gpus(&self) -> impl Iterator<Item = GpuIndex> {
        let active = self.queues.iter().filter(|(_, it)| {
            !it.queue.state.internal && (it.packets_this_interval > 0 || it.queue.state.depth() > 0)
        });
        active.filter_map(|(id, it)| it.queue.state.gpu.or(self.gpus.get(id).copied()))
    }

    /// `measured` gives the longest timed run of a kernel, by its name.
    pub fn list(&self, measured: impl Fn(&str) -> u64) -> Vec<Queue> {
        let with_gpu = |(id, tracked): (&u64, &Tracked)| {
            let mut queue = tracked.queue.clone();
            queue.state.gpu = queue.state.gpu.or(self.gpus.get(id).copied());
            let state = &queue.state;
            if let Some(name) = state
                .head_kernel
                .as_ref()
                .filter(|_| state.stalled_ns >= LONG_RUN_NS)
            {
                let longest_ns = measured(name).max(*self.long_runs.get(name).unwrap_or(&0));
                queue.longest_run_ns = match is_rccl_kernel(name) {
                    true => longest_ns.min(LONGEST_COLLECTIVE_NS),
                    false => longest_ns,
                };
            }
            queue
        };
        self.queues.iter().map(with_gpu).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_wait_in_a_collective_is_not_taken_for_its_usual_length() {
        let usual_seconds = |kernel: &str| {
            let mut queues = QueueSet::default();
            for (read_index, seconds) in [(0, 360), (1, 1)] {
                queues.replace(vec![QueueState {
                    read_index,
                    head_kernel: Some(kernel.to_owned()),
                    stalled_ns: seconds * SECOND_NS,
                    ..QueueState::default()
                }]);
            }
            queues.list(|_| 0)[0].longest_run_ns / SECOND_NS
        };
        assert_eq!(
            ["solver", "ncclDevKernel_Generic"].map(usual_seconds),
            [360, 30]
        );
    }
}
