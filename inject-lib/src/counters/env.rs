//! What every part of the counters works with, and how they report.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tracer_common::record::RecordKind;

use super::gpu::GpuNode;
use crate::ffi::rocr::Alive;
use crate::output::Output;
use crate::queues::QueueTable;

/// How long a detach, an exit or the end of a queue waits for our last packets, and how long
/// those wait for an application that has reserved a slot and not used it.
pub const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct CounterEnv<'a> {
    pub(super) output: &'a Output,
    pub(super) queues: &'a QueueTable,
    pub(super) alive: Alive<'a>,
}

impl<'a> CounterEnv<'a> {
    #[inline(always)]
    pub fn new(output: &'a Output, queues: &'a QueueTable, alive: Alive<'a>) -> Self {
        Self {
            output,
            queues,
            alive,
        }
    }

    pub(super) fn has_queue_on(self, node: &GpuNode) -> bool {
        (self.queues.followed()).any(|queue| queue.agent() == Some(node.number))
    }

    /// Replaces the previous notice.
    pub(super) fn notify(self, text: &str) {
        (self.output).send_with_text(RecordKind::CounterNotice, &[], text.as_bytes());
    }

    pub(super) fn report(self, reading: &[u64]) {
        if !self.output.send(RecordKind::CounterReading, reading) {
            self.lose_reading();
        }
    }

    pub(super) fn lose_reading(self) {
        self.output.header.counters.lost.fetch_add(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tracer_common::shared::BULK_RING_WORDS;

    use super::*;
    use crate::ffi::rocr::fake::runtime;

    #[test]
    fn each_reading_that_finds_the_bulk_ring_full_is_counted() {
        let (output, queues) = (Output::for_test(), QueueTable::new());
        let env = CounterEnv::new(output, &queues, runtime().alive());
        (0..BULK_RING_WORDS / 1024 + 3).for_each(|_| env.report(&[0; 1023]));
        assert_eq!(output.header.counters.lost.load(Relaxed), 3);
        env.notify("still heard");
        assert_eq!(output.take_records(RecordKind::CounterNotice).len(), 1);
    }
}
