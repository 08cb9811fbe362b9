//! What can keep a submitted kernel from starting.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::queues::MAX_QUEUES;
use crate::tally::{MAX_GPUS_USED, keep_latest};
use hsatop_event::{Barrier, Dispatch, GpuIndex, SECOND_NS, Submit};

const MAX_PERIODS: usize = 1024;
/// Of one queue.
const MAX_WAITING: usize = 4096;
const MAX_SIGNALS: usize = 4096;
/// The driver reports an eviction before it has stopped the queues.
const EVICTING_NS: u64 = SECOND_NS;
/// A GPU that has nothing else to do starts a kernel sooner than this.
const USUAL_DELAY_NS: u64 = 20_000;

/// What stood between a kernel and the timed kernel before it in its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Predecessor {
    None,
    /// With the queue that it waited for, if that is known.
    Barrier(Option<u32>),
    Untimed,
}

/// A packet with no times: its index and, of a barrier, a signal that it waits for.
type UntimedPacket = (u64, Option<u64>);

#[derive(Clone, Debug, Default)]
pub struct Obstacles {
    pub(super) host: super::host::HostSamples,
    /// By queue, those that no timed kernel has yet followed.
    packets: FxHashMap<u64, VecDeque<UntimedPacket>>,
    /// The queue that last held a packet with each completion signal.
    owners: FxHashMap<u64, u64>,
    evictions: Periods,
    neighbours: BTreeMap<GpuIndex, Periods>,
}

impl Obstacles {
    pub fn barrier(&mut self, barrier: &Barrier) {
        self.note_owner(barrier.signal, barrier.queue);
        if let Some(&signal) = barrier.waits_for.first() {
            self.note_packet(barrier.queue, (barrier.index, Some(signal)));
        }
    }

    pub fn untimed(&mut self, dispatch: &Dispatch) {
        self.note_packet(dispatch.queue, (dispatch.index, None));
    }

    #[inline]
    pub fn submit(&mut self, submit: &Submit) {
        self.note_owner(submit.signal, submit.queue);
    }

    #[inline]
    fn note_owner(&mut self, signal: Option<u64>, queue: u64) {
        if let Some(signal) = signal {
            if self.owners.len() >= MAX_SIGNALS {
                self.owners.clear();
            }
            self.owners.insert(signal, queue);
        }
    }

    fn note_packet(&mut self, queue: u64, packet: UntimedPacket) {
        if self.packets.len() >= MAX_QUEUES {
            self.packets.clear();
        }
        keep_latest(self.packets.entry(queue).or_default(), MAX_WAITING, packet);
    }

    #[inline]
    pub(super) fn ahead_of(&mut self, dispatch: &Dispatch) -> Predecessor {
        let mut found = Predecessor::None;
        let Some(packets) = self.packets.get_mut(&dispatch.queue) else {
            return found;
        };
        while let Some((_, awaited)) = packets.pop_front_if(|it| it.0 < dispatch.index) {
            found = match awaited {
                Some(signal) if found != Predecessor::Untimed => {
                    let owner = self.owners.get(&signal).copied();
                    let other = owner.filter(|&queue| queue != dispatch.queue);
                    Predecessor::Barrier(other.and_then(|queue| queue.try_into().ok()))
                }
                _ => Predecessor::Untimed,
            };
        }
        found
    }

    pub fn set_evicted(&mut self, time_ns: u64, is_evicted: bool) {
        self.evictions.set(time_ns, is_evicted);
    }

    /// Whether, from `time_ns` on, another process has had work on the GPU.
    pub fn set_shared(&mut self, gpu: GpuIndex, time_ns: u64, is_shared: bool) {
        if is_shared && self.neighbours.len() < MAX_GPUS_USED {
            self.neighbours.entry(gpu).or_default();
        }
        if let Some(periods) = self.neighbours.get_mut(&gpu) {
            periods.set(time_ns, is_shared);
        }
    }

    /// The driver's word that an eviction has ended can be lost. A kernel that runs proves it.
    #[inline]
    pub(super) fn kernel_started(&mut self, start_ns: u64) {
        if (self.evictions.0.back())
            .is_some_and(|last| last.start.saturating_add(EVICTING_NS) < start_ns)
        {
            self.evictions.set(start_ns, false);
        }
    }

    #[inline]
    pub(super) fn evicted_ns(&self, wait: &Range<u64>) -> u64 {
        self.evictions.overlap_ns(wait)
    }

    #[inline]
    pub(super) fn had_neighbour(&self, gpu: Option<GpuIndex>, wait: &Range<u64>) -> bool {
        let periods = gpu.and_then(|gpu| self.neighbours.get(&gpu));
        periods.is_some_and(|periods| periods.overlap_ns(wait) >= USUAL_DELAY_NS)
    }
}

/// In order. One that has not ended runs to the end of time.
#[derive(Clone, Debug, Default)]
struct Periods(VecDeque<Range<u64>>);

impl Periods {
    fn set(&mut self, time_ns: u64, holds: bool) {
        let last_end_ns = self.0.back().map_or(0, |last| last.end);
        match self.0.back_mut() {
            Some(open) if last_end_ns == u64::MAX && !holds => open.end = time_ns.max(open.start),
            _ if last_end_ns != u64::MAX && holds => {
                keep_latest(&mut self.0, MAX_PERIODS, time_ns.max(last_end_ns)..u64::MAX);
            }
            _ => {}
        }
    }

    #[inline]
    fn overlap_ns(&self, wait: &Range<u64>) -> u64 {
        let first = self.0.partition_point(|period| period.end <= wait.start);
        let periods = self.0.range(first..).take_while(|it| it.start < wait.end);
        (periods.map(|it| {
            it.end
                .min(wait.end)
                .saturating_sub(it.start.max(wait.start))
        }))
        .sum()
    }
}
