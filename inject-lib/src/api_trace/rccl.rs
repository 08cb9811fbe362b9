//! Counts and records RCCL's calls. From their records and those of the dispatches that they make,
//! hsatop puts the collectives together.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use tracer_common::calls::depth;
use tracer_common::catalogue::{Function, MAX_ARGUMENTS};
use tracer_common::rccl::COUNTERS;
use tracer_common::record::{RcclCallRecord, RcclCountersRecord, RecordKind};

use super::outcomes::{count_failure, count_latency};
use super::thread_counters::Caller;
use crate::ffi::{linux, own_memory};
use crate::output::Output;
use crate::{origin, sites};

const HEAD_WORDS: usize = size_of::<RcclCallRecord>() / 8;
/// In a group with more, the collectives of the others have no numbers.
const MAX_COMMUNICATORS: usize = 8;

/// Zero if it is not known.
static COUNTERS_OFFSET: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
struct Begun {
    start_tick: u64,
    start: Instant,
    depth: u8,
    dispatches_before: u32,
}

thread_local! {
    /// RCCL builds some operations from its own exports, and those are not followed.
    static OUTERMOST: Cell<Option<Begun>> = const { Cell::new(None) };
    static WORDS: [Cell<u64>; MAX_ARGUMENTS] = const { [const { Cell::new(0) }; _] };
    /// Those that the thread has named since it last launched, with zeros after them.
    static COMMUNICATORS: [Cell<u64>; MAX_COMMUNICATORS] = const { [const { Cell::new(0) }; _] };
}

pub fn set_counters_offset(offset: Option<u64>) {
    COUNTERS_OFFSET.store(offset.unwrap_or(0), Relaxed);
}

/// Whether the call is followed.
#[inline(never)]
pub fn begin(output: &'static Output, function: &Function, words: &[u64]) -> bool {
    if OUTERMOST.get().is_some() {
        return false;
    }
    let depth = output.header.calls.depths[usize::from(function.id.0)].load(Relaxed);
    if depth != depth::IGNORED {
        Caller::this_thread(output).count(function.id);
    }
    WORDS.with(|kept| (kept.iter().zip(words)).for_each(|(kept, &word)| kept.set(word)));
    if let Some(&named) = function.communicator_word().and_then(|it| words.get(it)) {
        COMMUNICATORS.with(|all| {
            let place = all.iter().find(|it| [0, named].contains(&it.get()));
            place.unwrap_or(&all[0]).set(named);
        });
    }
    OUTERMOST.set(Some(Begun {
        start_tick: output.now(),
        start: Instant::now(),
        depth,
        dispatches_before: origin::dispatches(),
    }));
    true
}

/// `attached` gives the output for as long as hsatop is attached.
#[inline(never)]
pub fn end(attached: fn() -> Option<&'static Output>, function: &Function, result: u64) {
    let Some((begun, output)) = OUTERMOST.take().zip(attached()) else {
        return;
    };
    let shared = &output.header.calls;
    if begun.depth != depth::IGNORED {
        count_latency(shared, function, begun.start);
        if function.id.fails_with(result as u32) {
            count_failure(shared, function, result as u32);
        }
    }
    // Even while the capture is paused, as hsatop has to follow the groups.
    let (tid, end) = (u64::from(linux::thread_id()), output.now());
    let dispatches = origin::dispatches().wrapping_sub(begun.dispatches_before);
    let dispatches = if output.is_capturing() { dispatches } else { 0 };
    if dispatches > 0 {
        send_counters(output, tid);
    }
    let is_asked_for = begun.depth == depth::RECORDED && output.is_capturing();
    let flags = u64::from(is_asked_for) * RcclCallRecord::IS_ASKED_FOR;
    let head = RcclCallRecord {
        who: tid << 32 | flags | u64::from(function.id.0),
        start: begun.start_tick,
        end,
        result,
        dispatches: dispatches.into(),
    };
    let mut record = [0; HEAD_WORDS + MAX_ARGUMENTS];
    record[..HEAD_WORDS].copy_from_slice(&head.words());
    WORDS
        .with(|kept| (record[HEAD_WORDS..].iter_mut().zip(kept)).for_each(|it| *it.0 = it.1.get()));
    let length = record.len().min(HEAD_WORDS + function.arguments.len());
    if !output.send(RecordKind::RcclCall, &record[..length]) {
        shared.lost_records.fetch_add(1, Relaxed);
    }
}

pub fn abandon() {
    OUTERMOST.set(None);
}

/// Linux reads them for us, as another thread may abort a communicator and free it at any time.
fn send_counters(output: &Output, tid: u64) {
    let offset = COUNTERS_OFFSET.load(Relaxed);
    COMMUNICATORS.with(|all| {
        for communicator in all.iter().map(Cell::take).filter(|&it| it != 0) {
            let mut record = [0; 2 + COUNTERS];
            let (head, counters) = record.split_at_mut(2);
            head.copy_from_slice(&RcclCountersRecord { tid, communicator }.words());
            if offset != 0
                && sites::may_read_own_memory()
                && own_memory::read_words(communicator.wrapping_add(offset), counters).is_some()
            {
                output.send(RecordKind::RcclCounters, &record);
            }
        }
    });
}
