//! One measurement in an application's queue, from a start packet to a stop packet.

use std::time::Instant;

use tracer_common::counters::{KERNEL, ReadingHead};

use super::env::CounterEnv;
use super::signal::OwnSignal;
use crate::ffi::aqlprofile::Packets;
use crate::queues::QueueEntry;
use crate::timing::Batch;

pub struct Bracket {
    pub pass: usize,
    /// The index after the last packet that is known to be in it.
    pub end: u64,
    /// Its batch has been seen.
    pub is_rung: bool,
    /// `None` while it holds no kernel that is wanted.
    pub head: Option<ReadingHead>,
    /// The signals of its start and stop packets.
    pub started: OwnSignal,
    pub stopped: Option<OwnSignal>,
    /// The packets that read it, if it is worth reading.
    pub read: Option<Packets>,
    /// Other kernels may have run within it.
    pub overlapped: bool,
    pub opened_at: Instant,
}

impl Bracket {
    pub fn last_signal(&self) -> &OwnSignal {
        self.stopped.as_ref().unwrap_or(&self.started)
    }

    /// Takes note of the batch that comes next in its queue.
    pub fn extend(&mut self, batch: &Batch, head: Option<ReadingHead>) {
        if !self.is_rung {
            (self.is_rung, self.head) = (true, head);
        } else if batch.dispatches == 1 && batch.summary.is_unordered {
            self.overlapped = true;
        } else if batch.dispatches > 0 {
            self.head = None;
        }
        self.end = batch.end;
    }
}

/// How a reading of the batch begins; `None` if it has no kernel that is wanted.
pub fn head_of(env: CounterEnv, queue: &QueueEntry, batch: &Batch) -> Option<ReadingHead> {
    let summary = &batch.summary;
    let is_wanted = summary.is_mixed || !env.output.header.settings.ignores(summary.first_kernel);
    (summary.has_first && batch.reserved && is_wanted).then_some(ReadingHead {
        kind: KERNEL,
        queue: queue.id(),
        first_dispatch: summary.first_index,
        dispatches: batch.dispatches.into(),
        kernel: if summary.is_mixed {
            u64::MAX
        } else {
            summary.first_kernel.into()
        },
        min_waves: summary.min_waves,
        max_waves: summary.max_waves,
        ..ReadingHead::default()
    })
}
