//! Counts what stands at the heads of a process's queues.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::queue::QueueReading;
use hsatop_event::{GpuIndex, HeadSamples, Kernel, PendingPacket};

/// Queues that stay empty between two samples so far apart are in a long gap. Samples that are
/// further apart would seldom both fall in one.
const CLOSE_NS: Range<u64> = 2_000_000..16_000_000;

#[derive(Default)]
pub(super) struct Heads {
    since_ns: u64,
    /// Without its lists.
    counts: HeadSamples,
    kernels: FxHashMap<u64, (Arc<Kernel>, u32)>,
    gpus: BTreeMap<GpuIndex, u32>,
    latest: Option<LatestSample>,
}

#[derive(Clone, Copy)]
struct LatestSample {
    time_ns: u64,
    written: u64,
    pending: u64,
}

impl Heads {
    pub(super) fn starting(since_ns: u64) -> Self {
        Self {
            since_ns,
            ..Self::default()
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.counts.samples == 0
    }

    pub(super) fn sample(&mut self, time_ns: u64, readings: &[QueueReading]) {
        let own = || readings.iter().filter(|reading| !reading.internal);
        let with_head = |kinds: &'static [&str]| {
            let heads = own().filter_map(|queue| Some((queue.gpu, queue.pending.first()?)));
            heads.filter(|(_, head)| kinds.contains(&head.kind))
        };
        // Work that cannot be read is still not idleness.
        let running = with_head(&[PendingPacket::DISPATCH, PendingPacket::UNREADABLE]);
        let mut gpus = Vec::new();
        for (gpu, head) in running {
            gpus.push(gpu);
            if let Some(kernel) = &head.kernel {
                let entry = self.kernels.entry(kernel.key());
                entry.or_insert_with(|| (Arc::clone(kernel), 0)).1 += 1;
            }
        }
        gpus.sort_unstable();
        gpus.dedup();
        for &gpu in gpus.iter().flatten() {
            *self.gpus.entry(gpu).or_default() += 1;
        }

        let sum = |of: fn(&QueueReading) -> u64| own().map(of).fold(0, u64::saturating_add);
        let now = LatestSample {
            time_ns,
            written: sum(|queue| queue.write_index),
            pending: sum(|queue| queue.write_index - queue.read_index),
        };
        let counts = &mut self.counts;
        let is_held = gpus.is_empty() && with_head(&[PendingPacket::BARRIER]).next().is_some();
        counts.samples += 1;
        counts.busy_samples += u32::from(!gpus.is_empty());
        counts.barrier_samples += u32::from(is_held);
        counts.pending_packets = counts.pending_packets.saturating_add(now.pending);
        let is_close = |it: &LatestSample| CLOSE_NS.contains(&time_ns.saturating_sub(it.time_ns));
        if let Some(before) = self.latest.replace(now).filter(is_close) {
            counts.close_samples += 1;
            counts.idle_samples += u32::from(before.pending == 0 && before.written == now.written);
        }
    }

    pub(super) fn take(&mut self, now_ns: u64) -> Option<HeadSamples> {
        let taken = std::mem::replace(self, Self::starting(now_ns));
        self.latest = taken.latest;
        (!taken.is_empty()).then(|| HeadSamples {
            period_ns: now_ns.saturating_sub(taken.since_ns),
            kernels: taken.kernels.into_values().collect(),
            gpus: taken.gpus.into_iter().collect(),
            ..taken.counts
        })
    }
}
