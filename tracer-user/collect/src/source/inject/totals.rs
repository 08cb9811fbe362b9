//! The library's counts only grow, from one attach to the next. These are the ones last reported.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracer_common::shared::SharedHeader;

use hsatop_event::Loss;

pub const UNSEEN_PACKETS: &str = "unseen_packets";

#[derive(Default)]
pub struct ReportedTotals {
    losses: [(&'static str, u64); 10],
    added_ticks: u64,
    added_by_hip_ns: u64,
    launches: [u64; 2],
}

impl ReportedTotals {
    pub fn of(header: &SharedHeader) -> Self {
        let totals = &header.totals;
        let losses = [
            (Loss::DISPATCHES, &totals.lost_dispatches),
            ("gpu_records", &totals.lost_records),
            ("code_objects", &totals.lost_code_objects),
            ("ranges", &totals.lost_ranges),
            ("thread_traces", &totals.lost_traces),
            ("stream_samples", &totals.lost_stream_samples),
            ("sites", &totals.lost_sites),
            ("undecoded_packets", &totals.undecoded_packets),
            (UNSEEN_PACKETS, &totals.unseen_packets),
            ("counter_readings", &header.counters.lost),
        ];
        Self {
            losses: losses.map(|(what, total)| (what, total.load(Relaxed))),
            added_ticks: totals.added_ticks.load(Relaxed),
            added_by_hip_ns: totals.added_by_hip_ns.load(Relaxed),
            launches: totals.launches.each_ref().map(|it| it.load(Relaxed)),
        }
    }

    pub fn new_losses(&mut self, header: &SharedHeader) -> impl Iterator<Item = Loss> + use<> {
        let before = std::mem::replace(&mut self.losses, Self::of(header).losses);
        let pairs = self.losses.into_iter().zip(before);
        pairs
            .filter(|(now, before)| now.1 > before.1)
            .map(|(now, before)| Loss::new(now.0, now.1 - before.1))
    }

    pub fn new_added_ticks(&mut self, header: &SharedHeader) -> u64 {
        growth(&header.totals.added_ticks, &mut self.added_ticks)
    }

    pub fn new_added_by_hip_ns(&mut self, header: &SharedHeader) -> u64 {
        growth(&header.totals.added_by_hip_ns, &mut self.added_by_hip_ns)
    }

    /// Under sampled timing: those that were timed, and those that were passed over.
    pub fn new_launches(&mut self, header: &SharedHeader) -> [u64; 2] {
        [0, 1].map(|it| growth(&header.totals.launches[it], &mut self.launches[it]))
    }
}

fn growth(total: &AtomicU64, reported: &mut u64) -> u64 {
    let now = total.load(Relaxed);
    now.saturating_sub(std::mem::replace(reported, now))
}
