//! roctx's ranges and marks. roctx keeps only a depth for each thread, so we keep the stack.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use tracer_common::record::{
    MarkRecord, NONE, RangeBeginRecord, RangePopRecord, RangeStopRecord, RangesInterruptedRecord,
    RecordKind,
};
use tracer_common::ring::text_words;

use super::thread_counters::Caller;
use crate::ffi::linux;
use crate::ffi::roctx::MAX_NAME_BYTES;
use crate::origin;
use crate::output::Output;

/// Ranges within more than so many others are lost.
const MAX_DEPTH: usize = 64;
const MAX_RECORD_WORDS: usize = (size_of::<RangeBeginRecord>() + MAX_NAME_BYTES) / 8 + 1;

struct Stack {
    depth: Cell<usize>,
    /// Zero for a range that was lost.
    ids: [Cell<u64>; MAX_DEPTH],
}

thread_local! {
    static STACK: Stack = const {
        Stack { depth: Cell::new(0), ids: [const { Cell::new(0) }; _] }
    };
}

/// Of the ranges that this thread has been seen to push.
fn depth() -> usize {
    origin::range().map_or(0, |_| STACK.with(|it| it.depth.get()))
}

fn set_depth(depth: usize) {
    STACK.with(|it| {
        it.depth.set(depth);
        origin::set_range(it.ids.get(depth.wrapping_sub(1)).map_or(0, Cell::get));
    });
}

pub fn push(output: &'static Output, name: &[u8]) {
    let depth = depth();
    STACK.with(|stack| match stack.ids.get(depth) {
        Some(id) => id.set(begin(output, name, NONE)),
        None => lose(output),
    });
    set_depth(depth + 1);
}

pub fn pop(output: &'static Output) {
    let Some(depth) = depth().checked_sub(1) else {
        return stop(output, NONE);
    };
    if let Some(id @ 1..) = origin::range() {
        let time = output.now();
        send(
            output,
            RecordKind::RangePop,
            &RangePopRecord { id, time }.words(),
        );
    }
    set_depth(depth);
}

/// Gives the range's id, or zero if it is lost.
pub fn begin(output: &'static Output, name: &[u8], handle: u64) -> u64 {
    let caller = Caller::this_thread(output);
    let record = RangeBeginRecord {
        id: caller.new_id(),
        tid: caller.tid.into(),
        parent: origin::range().filter(|_| handle == NONE).unwrap_or(0),
        time: output.now(),
        handle,
    };
    match send_named(output, RecordKind::RangeBegin, &record.words(), name) {
        true => record.id,
        false => 0,
    }
}

pub fn stop(output: &'static Output, handle: u64) {
    let caller = Caller::this_thread(output);
    let record = RangeStopRecord {
        spare_id: caller.new_id(),
        tid: caller.tid.into(),
        time: output.now(),
        handle,
    };
    send(output, RecordKind::RangeStop, &record.words());
}

pub fn mark(output: &Output, name: &[u8]) {
    let (tid, time) = (linux::thread_id().into(), output.now());
    send_named(
        output,
        RecordKind::Mark,
        &MarkRecord { tid, time }.words(),
        name,
    );
}

/// After a time in which calls of roctx went unseen.
pub fn interrupt(output: &Output) {
    origin::forget_ranges();
    let record = RangesInterruptedRecord { time: output.now() };
    send(output, RecordKind::RangesInterrupted, &record.words());
    lose(output);
}

fn send_named(output: &Output, kind: RecordKind, fields: &[u64], name: &[u8]) -> bool {
    let mut record = [0; MAX_RECORD_WORDS];
    let words = fields.iter().copied().chain(text_words(name));
    let length = record
        .iter_mut()
        .zip(words)
        .map(|(it, word)| *it = word)
        .count();
    send(output, kind, &record[..length])
}

fn send(output: &Output, kind: RecordKind, words: &[u64]) -> bool {
    let is_sent = output.send(kind, words);
    if !is_sent {
        lose(output);
    }
    is_sent
}

fn lose(output: &Output) {
    output.header.totals.lost_ranges.fetch_add(1, Relaxed);
}
