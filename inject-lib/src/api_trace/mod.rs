//! Counts, times and records calls of the API.
//!
//! Nothing here locks, allocates, panics or makes a system call on an application's thread. An
//! exception from a callback, or a thread's cancellation, may unwind through any of it.

mod handles;
pub mod hip;
mod outcomes;
pub mod ranges;
pub mod rccl;
mod thread_counters;

use std::sync::atomic::Ordering::{Relaxed, Release};

use tracer_common::calls::{ThreadCounters, depth};
use tracer_common::catalogue::{Class, Function, FunctionId, MAX_ARGUMENTS, ValueKind, is_failure};
use tracer_common::record::{ApiCallRecord, RecordKind};

use self::outcomes::{count_failure, is_sampled, time};
use self::thread_counters::Caller;
pub use self::thread_counters::correlation;
use crate::ffi::shims::Forward;
use crate::output::Output;
use crate::sites::{self, StackMark};

const HEAD_WORDS: usize = size_of::<ApiCallRecord>() / 8;

/// To be called in each pass of the collector.
pub fn collect(output: &Output) {
    thread_counters::collect(output);
    hip::collect(output);
}

/// Counts a hot call that is to be neither timed nor recorded. False if it needs [`trace`].
#[inline(always)]
pub fn only_count(output: &Output, function: FunctionId) -> bool {
    output.header.calls.depths[usize::from(function.0)].load(Relaxed) == depth::COUNTED
        && thread_counters::count_unless(output, function, is_sampled)
}

/// Makes the call through `forward`, and accounts for it. `attached` gives the output for as long
/// as hsatop is attached.
#[inline(always)]
pub fn trace(
    attached: impl Fn() -> Option<&'static Output>,
    function: &Function,
    arguments: &[u64],
    forward: impl Forward,
) -> u64 {
    let Some(output) = attached() else {
        return forward();
    };
    if function.class == Class::Memory {
        return trace_marked(output, attached, function, arguments, forward);
    }
    account(output, attached, function, arguments, forward)
}

/// Apart, so that the mark is not on the stack of a launch.
#[inline(never)]
fn trace_marked(
    output: &'static Output,
    attached: impl Fn() -> Option<&'static Output>,
    function: &Function,
    arguments: &[u64],
    forward: impl Forward,
) -> u64 {
    let mark = StackMark::new();
    mark.set(output);
    account(output, attached, function, arguments, forward)
}

#[inline(always)]
fn account(
    output: &'static Output,
    attached: impl Fn() -> Option<&'static Output>,
    function: &Function,
    arguments: &[u64],
    forward: impl Forward,
) -> u64 {
    let shared = &output.header.calls;
    let depth = shared.depths[usize::from(function.id.0)].load(Relaxed);
    if depth == depth::IGNORED {
        return forward();
    }
    let caller = Caller::this_thread(output);
    // Counted first, so that a call that never returns is counted too.
    let earlier = caller.count(function.id);
    let waiting = (caller.own_counters())
        .filter(|_| function.class == Class::Wait)
        .map(|counters| Waiting::begin(output, counters, function, arguments));
    let result = if depth == depth::RECORDED && output.is_capturing() {
        record(output, &attached, &caller, function, arguments, forward)
    } else if function.class != Class::Hot || is_sampled(earlier) {
        time(shared, function, forward).0
    } else {
        forward()
    };
    if function.returns == ValueKind::Status && is_failure(result as u32) {
        count_failure(shared, function, result as u32);
    }
    // A wait can outlast the attach.
    if let Some((waiting, output)) = waiting.as_ref().zip(attached()) {
        sites::after_wait(output, waiting.0);
    }
    result
}

#[inline(always)]
fn record(
    output: &Output,
    attached: impl Fn() -> Option<&'static Output>,
    caller: &Caller,
    function: &Function,
    arguments: &[u64],
    forward: impl Forward,
) -> u64 {
    let correlation = caller.correlate();
    let start = output.now();
    let result = forward();
    let end = output.now();
    // A long call can outlast the attach, and a callback can fork.
    if attached().is_some() {
        let head = ApiCallRecord {
            who: u64::from(caller.tid) << 32 | u64::from(function.id.0),
            correlation: correlation.id,
            start,
            end,
            result,
        };
        send(output, &head, &arguments[..function.arguments.len()]);
    }
    result
}

/// Apart, so that the record is not on the application's stack during the call.
#[inline(never)]
fn send(output: &Output, head: &ApiCallRecord, arguments: &[u64]) {
    let mut words = [0; HEAD_WORDS + MAX_ARGUMENTS];
    words[..HEAD_WORDS].copy_from_slice(&head.words());
    words[HEAD_WORDS..][..arguments.len()].copy_from_slice(arguments);
    if !output.send(RecordKind::Call, &words[..HEAD_WORDS + arguments.len()]) {
        output.header.calls.lost_records.fetch_add(1, Relaxed);
    }
}

/// Shows hsatop a wait for as long as it lasts.
struct Waiting<'a>(&'a ThreadCounters);

impl<'a> Waiting<'a> {
    #[inline(always)]
    fn begin(
        output: &Output,
        counters: &'a ThreadCounters,
        function: &Function,
        arguments: &[u64],
    ) -> Self {
        let site = output.is_capturing().then(|| sites::of_wait(output));
        (counters.wait_site).store(site.unwrap_or_default().0, Release);
        let first = function.arguments.first().zip(arguments.first());
        let signal = first.filter(|(argument, _)| argument.kind == ValueKind::Signal);
        counters.wait_function.store(function.id.0.into(), Release);
        counters
            .wait_signal
            .store(signal.map_or(0, |(_, &handle)| handle), Release);
        counters.wait_since.store(output.now(), Release);
        Self(counters)
    }
}

impl Drop for Waiting<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.wait_since.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tracer_common::calls::SAMPLE_PERIOD;

    use super::*;
    use crate::ffi::rocr::id;

    fn call(output: &'static Output, id: FunctionId, result: u64) {
        if !only_count(output, id) {
            let function = id.function().unwrap();
            assert_eq!(
                trace(|| Some(output), function, &[7; 10], || result),
                result
            );
        }
    }

    #[test]
    fn every_hot_call_is_counted_and_a_sample_is_timed() {
        let (output, id) = (Output::for_test(), id!(hsa_signal_load_relaxed));
        (0..10 * SAMPLE_PERIOD).for_each(|_| call(output, id, 3));
        let (calls, index) = (&output.header.calls, usize::from(id.0));
        let counts = calls
            .threads
            .iter()
            .map(|it| it.counts[index].load(Relaxed));
        let timed = calls.outcomes[index]
            .histogram
            .iter()
            .map(|it| it.load(Relaxed));
        assert_eq!(counts.sum::<u64>(), 10 * SAMPLE_PERIOD);
        assert_eq!(timed.sum::<u64>(), SAMPLE_PERIOD + 9);
    }

    #[test]
    fn a_recorded_call_has_its_own_arguments_and_its_failure_is_counted() {
        let (output, id) = (Output::for_test(), id!(hsa_queue_destroy));
        let (calls, index) = (&output.header.calls, usize::from(id.0));
        calls.depths[index].store(depth::RECORDED, Relaxed);
        call(output, id, 0x1007);
        let records = output.take_records(RecordKind::Call);
        let (head, arguments) = ApiCallRecord::parse(&records[0]).unwrap();
        assert_eq!(
            (head.who as u16, head.result, arguments),
            (id.0, 0x1007, &[7][..])
        );
        assert_eq!(calls.outcomes[index].failures[0].load(Relaxed), 1);
        assert_eq!(correlation(), 0);
    }
}
