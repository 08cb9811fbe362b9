//! Passes a trace on to hsatop in parts, as it may be larger than the ring.

use std::sync::atomic::Ordering::Relaxed;

use tracer_common::record::{RecordKind, TraceEndRecord};
use tracer_common::ring::text_words;

use crate::ffi::aqlprofile::{TraceReader, TraceStatus};
use crate::ffi::rocr::{Alive, StopRequest};
use crate::output::Output;

const PART_BYTES: usize = 1 << 17;

/// For a trace that hsatop will not hear of, so that another is taken.
pub fn return_ticket(output: &Output) {
    output.header.counters.trace_ticket.store(1, Relaxed);
}

pub fn send(
    alive: Alive,
    output: &Output,
    reader: &TraceReader,
    end: TraceEndRecord,
    stop: &StopRequest,
) {
    let mut is_cut = false;
    let status = reader.read(alive, |engine, bytes| {
        for part in bytes.chunks(PART_BYTES) {
            let words: Vec<u64> = [engine.into()]
                .into_iter()
                .chain(text_words(part))
                .collect();
            is_cut = is_cut || !output.send_patiently(RecordKind::TracePart, &words, stop);
        }
    });
    let end = TraceEndRecord {
        is_full: (is_cut || status == TraceStatus::Full).into(),
        is_corrupt: (status == TraceStatus::Corrupt).into(),
        ..end
    };
    // Without its end, its parts would pass for those of the next trace. So no other is taken.
    if !output.send_patiently(RecordKind::TraceEnd, &end.words(), stop) {
        output.header.totals.lost_traces.fetch_add(1, Relaxed);
    }
}
