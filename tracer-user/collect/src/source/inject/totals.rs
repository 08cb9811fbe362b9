//! The library's counts only grow, from one attach to the next. These are the ones last reported.

use std::sync::atomic::Ordering::Relaxed;

use tracer_common::shared::SharedHeader;

use hsatop_event::Loss;

pub const UNSEEN_PACKETS: &str = "unseen_packets";

#[derive(Default)]
pub struct ReportedTotals {
    losses: [(&'static str, u64); 10],
    added_ticks: u64,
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
        let now = header.totals.added_ticks.load(Relaxed);
        now.saturating_sub(std::mem::replace(&mut self.added_ticks, now))
    }
}
