//! Counts, times and records calls of the API.
//!
//! Nothing here locks, allocates, panics or makes a system call on an application's thread. An
//! exception from a callback, or a thread's cancellation, may unwind through any of it.

mod lane;
mod wrappers;

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Instant;

use tracer_common::calls::{
    Lane, RECORD_HEAD_WORDS, RECORD_TAG, RECORD_WORDS, Shared, bucket, depth,
};
use tracer_common::catalogue::{Class, Function, FunctionId, Kind, is_failure};

use self::lane::Caller;
pub use self::lane::{collect, correlation};
pub use self::wrappers::wrapper;
use crate::process::{self, Process};

/// A thread's first calls of a hot function are all timed, and then one in this many. It is prime,
/// so that a loop with a period of its own is sampled fairly.
const SAMPLE_PERIOD: u64 = 251;

/// Counts a hot call that is to be neither timed nor recorded. False if it needs [`trace`].
#[inline(always)]
fn only_count(function: FunctionId) -> bool {
    process::active().is_some_and(|process| {
        let shared = &process.header.calls;
        shared.depths[usize::from(function.0)].load(Relaxed) == depth::COUNTED
            && lane::count_unless(process, function, is_sampled)
    })
}

/// Makes the call through `forward`, and accounts for it.
#[inline(always)]
fn trace(function: &Function, arguments: &[u64], forward: impl Fn() -> u64 + Copy) -> u64 {
    let Some(process) = process::active() else {
        return forward();
    };
    let shared = &process.header.calls;
    let depth = shared.depths[usize::from(function.id.0)].load(Relaxed);
    if depth == depth::IGNORED {
        return forward();
    }
    let caller = Caller::this_thread(process);
    // Counted first, so that a call that never returns is counted too.
    let earlier = caller.count(function.id);
    let _waiting = (caller.own_lane())
        .filter(|_| function.class == Class::Wait)
        .map(|lane| Waiting::begin(lane, function, arguments, process.now()));
    let result = if depth == depth::RECORDED && process.capturing() {
        record(process, &caller, function, arguments, forward)
    } else if function.class != Class::Hot || is_sampled(earlier) {
        time(shared, function, forward)
    } else {
        forward()
    };
    if function.returns == Kind::Status && is_failure(result as u32) {
        count_failure(shared, function, result as u32);
    }
    result
}

#[inline(always)]
fn is_sampled(earlier: u64) -> bool {
    // In 32 bits this is one multiplication.
    earlier < SAMPLE_PERIOD || (earlier as u32).is_multiple_of(SAMPLE_PERIOD as u32)
}

#[inline(always)]
fn time(shared: &Shared, function: &Function, forward: impl Fn() -> u64) -> u64 {
    let start = Instant::now();
    let result = forward();
    let ns = start.elapsed().as_nanos() as u64;
    let outcomes = &shared.outcomes[usize::from(function.id.0)];
    outcomes.timed_ns.fetch_add(ns, Relaxed);
    outcomes.histogram[bucket(ns)].fetch_add(1, Relaxed);
    result
}

#[inline(always)]
fn record(
    process: &Process,
    caller: &Caller,
    function: &Function,
    arguments: &[u64],
    forward: impl Fn() -> u64,
) -> u64 {
    let correlation = caller.correlate();
    let start = process.now();
    let result = forward();
    let end = process.now();
    let who = u64::from(caller.tid) << 32 | u64::from(function.id.0);
    let arguments = &arguments[..function.arguments.len()];
    emit(
        process,
        &[who, correlation.id, start, end, result],
        arguments,
    );
    result
}

/// Apart, so that the record is not on the application's stack during the call.
#[inline(never)]
fn emit(process: &Process, head: &[u64; RECORD_HEAD_WORDS], arguments: &[u64]) {
    let mut words = [0; RECORD_WORDS];
    words[..RECORD_HEAD_WORDS].copy_from_slice(head);
    words[RECORD_HEAD_WORDS..][..arguments.len()].copy_from_slice(arguments);
    let words = &words[..RECORD_HEAD_WORDS + arguments.len()];
    // A long call can outlast the attach, and a callback can fork.
    if process::active().is_some() && !process.emit(RECORD_TAG, words) {
        process.header.calls.lost_records.fetch_add(1, Relaxed);
    }
}

#[cold]
fn count_failure(shared: &Shared, function: &Function, status: u32) {
    let outcomes = &shared.outcomes[usize::from(function.id.0)];
    let place = outcomes.statuses.iter().position(|known| {
        let claim = known.compare_exchange(0, status, Relaxed, Relaxed);
        claim.is_ok() || claim == Err(status)
    });
    let count = place.map_or(&shared.lost_failures, |place| &outcomes.failures[place]);
    count.fetch_add(1, Relaxed);
}

/// Shows hsatop a wait for as long as it lasts.
struct Waiting<'a>(&'a Lane);

impl<'a> Waiting<'a> {
    #[inline(always)]
    fn begin(lane: &'a Lane, function: &Function, arguments: &[u64], now: u64) -> Self {
        let first = function.arguments.first().zip(arguments.first());
        let signal = first.filter(|(argument, _)| argument.kind == Kind::Signal);
        lane.wait_function.store(function.id.0.into(), Release);
        lane.wait_signal
            .store(signal.map_or(0, |(_, &handle)| handle), Release);
        lane.wait_since.store(now, Release);
        Self(lane)
    }
}

impl Drop for Waiting<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.wait_since.store(0, Relaxed);
    }
}
