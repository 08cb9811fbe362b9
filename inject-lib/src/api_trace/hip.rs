//! Counts, times and records HIP's calls, and makes each the origin of the work that it submits.
//!
//! Nothing of HIP's is called from here: in HIP 6 any call overwrites the thread's last error.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, Release};

use tracer_common::calls::{LONG_BLOCK_NS, SAMPLE_PERIOD, ThreadCounters, depth};
use tracer_common::catalogue::hip::{LEGACY_STREAM, MAX_WORDS, PER_THREAD_STREAM};
use tracer_common::catalogue::{Class, Function, FunctionId, ValueKind, named};
use tracer_common::origin::SiteWord;
use tracer_common::record::{HipCallRecord, RecordKind};

use super::handles::HandleNumbers;
use super::outcomes::{count_failure, is_sampled, time};
use super::thread_counters::Caller;
use crate::ffi::linux;
use crate::ffi::shims::Forward;
use crate::origin::{self, HipScope};
use crate::output::Output;
use crate::sites;

const HEAD_WORDS: usize = size_of::<HipCallRecord>() / 8;
/// The other streams have the numbers after it.
const DEFAULT_STREAM: u32 = 1;

const GRAPH_LAUNCH: FunctionId = named("hipGraphLaunch").id;
const GRAPH_LAUNCH_SPT: FunctionId = named("hipGraphLaunch_spt").id;
const GRAPH_DESTROY: FunctionId = named("hipGraphExecDestroy").id;
const STREAM_DESTROY: FunctionId = named("hipStreamDestroy").id;

static STREAMS: HandleNumbers = HandleNumbers::new();
static GRAPHS: HandleNumbers = HandleNumbers::new();

thread_local! {
    static OWN_STREAM: Cell<u32> = const { Cell::new(0) };
}

/// Makes the call through `forward`, and accounts for it. `attached` gives the output for as long
/// as hsatop is attached. `stream` is a handle, or zero.
#[inline(always)]
pub fn trace(
    attached: fn() -> Option<&'static Output>,
    function: &Function,
    words: &[u64],
    stream: u64,
    forward: impl Forward,
) -> u64 {
    // HIP calls a few of its own exports.
    let Some(output) = attached().filter(|_| !origin::is_in_hip()) else {
        return forward();
    };
    let scope = scope_of(function, words[0], stream);
    let call = HipCall {
        attached,
        function,
        words,
        scope,
    };
    let depth = output.header.calls.depths[usize::from(function.id.0)].load(Relaxed);
    if depth == depth::IGNORED {
        let _in_hip = scope.enter();
        return forward();
    }
    let caller = Caller::this_thread(output);
    // Counted first, so that a call that never returns is counted too.
    let earlier = caller.count(function.id);
    if depth != depth::COUNTED || function.blocks() || is_sampled(earlier) {
        return call.time(output, earlier, depth == depth::RECORDED, forward);
    }
    let result = {
        let _in_hip = scope.enter();
        forward()
    };
    if result as u32 != 0 {
        call.end_untimed(output, result);
    }
    result
}

#[inline(always)]
fn scope_of(function: &Function, first_word: u64, stream: u64) -> HipScope {
    let after_default = |number: u32| {
        if number == 0 {
            0
        } else {
            number + DEFAULT_STREAM
        }
    };
    let mut scope = HipScope {
        stream: match stream {
            0 => 0,
            LEGACY_STREAM => DEFAULT_STREAM,
            PER_THREAD_STREAM => after_default(own_stream()),
            handle => after_default(STREAMS.of(handle)),
        },
        ..HipScope::default()
    };
    match function.id {
        GRAPH_LAUNCH | GRAPH_LAUNCH_SPT => scope.graph = GRAPHS.of(first_word),
        GRAPH_DESTROY => GRAPHS.retire(first_word),
        STREAM_DESTROY => STREAMS.retire(first_word),
        _ => {}
    }
    scope
}

fn own_stream() -> u32 {
    if OWN_STREAM.get() == 0 {
        OWN_STREAM.set(STREAMS.spare());
    }
    OWN_STREAM.get()
}

#[derive(Clone, Copy)]
struct HipCall<'a> {
    attached: fn() -> Option<&'static Output>,
    function: &'a Function,
    words: &'a [u64],
    scope: HipScope,
}

impl HipCall<'_> {
    #[inline(never)]
    fn time(
        mut self,
        output: &'static Output,
        earlier: u64,
        is_asked: bool,
        forward: impl Forward,
    ) -> u64 {
        let (function, caller) = (self.function, Caller::this_thread(output));
        let is_recorded = is_asked && output.is_capturing();
        if is_recorded {
            self.scope.correlation = caller.new_id();
        }
        let start = output.now();
        let (result, ns) = {
            let counters = caller.own_counters().filter(|_| function.blocks());
            let _blocked = counters.map(|counters| Blocked::begin(counters, function, start));
            let _in_hip = self.scope.enter();
            // The latency of a hot call that is recorded is in its record.
            match is_recorded && !function.blocks() {
                true => (forward(), None),
                false => {
                    let (result, ns) = time(&output.header.calls, function, forward);
                    (result, Some(ns))
                }
            }
        };
        let has_blocked = function.blocks()
            && (ns >= Some(LONG_BLOCK_NS) || earlier.is_multiple_of(SAMPLE_PERIOD));
        let needs_site = self.note_failure(output, result) || has_blocked;
        if is_recorded || needs_site {
            let flags = ns.map_or(0, |_| HipCallRecord::IS_COUNTED);
            self.send(flags, start, result, needs_site);
        }
        result
    }

    #[cold]
    fn end_untimed(self, output: &Output, result: u64) {
        if self.note_failure(output, result) {
            self.send(HipCallRecord::IS_UNTIMED, output.now(), result, true);
        }
    }

    /// Counts a failure, and says whether it is worth a record.
    fn note_failure(&self, output: &Output, result: u64) -> bool {
        let (function, status) = (self.function, result as u32);
        let has_failed = function.returns == ValueKind::Status && function.id.fails_with(status);
        if has_failed {
            count_failure(&output.header.calls, function, status);
        }
        has_failed && function.class != Class::Query
    }

    /// Apart, so that the record is not on the application's stack during the call.
    #[inline(never)]
    fn send(&self, flags: u64, start: u64, result: u64, needs_site: bool) {
        // A long call can outlast the attach.
        let is_due = |it: &&Output| it.is_capturing() || self.scope.correlation != 0;
        let Some(output) = (self.attached)().filter(is_due) else {
            return;
        };
        let end = output.now();
        let site = match needs_site {
            true => sites::of_call(output),
            false => SiteWord::UNKNOWN,
        };
        let head = HipCallRecord {
            who: u64::from(linux::thread_id()) << 32 | flags | u64::from(self.function.id.0),
            correlation: self.scope.correlation,
            start,
            end,
            result,
            site: site.0,
            stream: u64::from(self.scope.graph) << 32 | u64::from(self.scope.stream),
            range: origin::range().unwrap_or(0),
        };
        let mut record = [0; HEAD_WORDS + MAX_WORDS];
        let words = head.words().into_iter().chain(self.words.iter().copied());
        let length = record
            .iter_mut()
            .zip(words)
            .map(|(it, word)| *it = word)
            .count();
        if !output.send(RecordKind::HipCall, &record[..length]) {
            output.header.calls.lost_records.fetch_add(1, Relaxed);
        }
    }
}

/// Shows hsatop a call that blocks, for as long as it does.
struct Blocked<'a>(&'a ThreadCounters);

impl<'a> Blocked<'a> {
    fn begin(counters: &'a ThreadCounters, function: &Function, now: u64) -> Self {
        counters.hip_function.store(function.id.0.into(), Release);
        counters.hip_since.store(now, Release);
        Self(counters)
    }
}

impl Drop for Blocked<'_> {
    fn drop(&mut self) {
        self.0.hip_since.store(0, Relaxed);
    }
}
