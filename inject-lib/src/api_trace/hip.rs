//! Counts, times and records HIP's calls, and makes each the origin of the work that it submits.
//!
//! Nothing of HIP's is called from here: in HIP 6 any call overwrites the thread's last error.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Instant;

use tracer_common::calls::{LONG_BLOCK_NS, SAMPLE_PERIOD, ThreadCounters, depth};
use tracer_common::catalogue::hip::{LEGACY_STREAM, MAX_WORDS, PER_THREAD_STREAM};
use tracer_common::catalogue::{Class, Function, FunctionId, ValueKind, named};
use tracer_common::origin::SiteWord;
use tracer_common::record::{HipCallRecord, Limit, NONE, RecordKind};

use super::handles::HandleNumbers;
use super::outcomes::{count_failure, count_latency, is_sampled};
use super::thread_counters::Caller;
use crate::ffi::linux;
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
    static OUTERMOST: Outermost = const {
        Outermost {
            is_counted: Cell::new(false),
            length: Cell::new(0),
            words: [const { Cell::new(0) }; _],
            stopwatch: Cell::new(None),
        }
    };
}

/// The call that a thread is in. HIP calls a few of its own exports, and those are not followed.
struct Outermost {
    is_counted: Cell<bool>,
    length: Cell<usize>,
    words: [Cell<u64>; MAX_WORDS],
    stopwatch: Cell<Option<Stopwatch>>,
}

#[derive(Clone, Copy)]
struct Stopwatch {
    output: &'static Output,
    start_tick: u64,
    /// The latency of a hot call that is recorded is in its record.
    start: Option<Instant>,
    is_sample: bool,
    /// They show hsatop a call that blocks, for as long as it does.
    blocked: Option<&'static ThreadCounters>,
}

/// Whether the call is followed. `stream` is a handle, or zero.
#[inline(always)]
pub fn begin(output: &'static Output, function: &Function, words: &[u64], stream: u64) -> bool {
    if origin::is_in_hip() {
        return false;
    }
    let mut scope = scope_of(function, words[0], stream);
    let depth = output.header.calls.depths[usize::from(function.id.0)].load(Relaxed);
    OUTERMOST.with(|call| {
        call.is_counted.set(depth != depth::IGNORED);
        call.length.set(words.len());
        (call.words.iter().zip(words)).for_each(|(kept, &word)| kept.set(word));
    });
    if depth != depth::IGNORED {
        // Counted first, so that a call that never returns is counted too.
        let earlier = Caller::this_thread(output).count(function.id);
        if depth != depth::COUNTED || function.blocks() || is_sampled(earlier) {
            scope.correlation =
                Stopwatch::start(output, function, earlier, depth == depth::RECORDED);
        }
    }
    origin::enter_hip(scope);
    true
}

/// `attached` gives the output for as long as hsatop is attached.
#[inline(always)]
pub fn end(attached: fn() -> Option<&'static Output>, function: &Function, result: u64) {
    let scope = origin::leave_hip();
    let ended = || EndedCall {
        attached,
        function,
        scope,
        result,
    };
    if OUTERMOST.with(|it| it.stopwatch.get().is_some()) {
        ended().timed();
    } else if result as u32 != 0 && OUTERMOST.with(|it| it.is_counted.get()) {
        ended().untimed();
    }
}

pub fn abandon() {
    origin::leave_hip();
    Stopwatch::stop();
}

impl Stopwatch {
    /// Gives the call's correlation if it is to be recorded, or else zero.
    #[inline(never)]
    fn start(output: &'static Output, function: &Function, earlier: u64, is_asked: bool) -> u64 {
        let caller = Caller::this_thread(output);
        let is_recorded = is_asked && output.is_capturing();
        let start_tick = output.now();
        let blocked = caller.own_counters().filter(|_| function.blocks());
        if let Some(counters) = blocked {
            counters.hip_function.store(function.id.0.into(), Release);
            counters.hip_since.store(start_tick, Release);
        }
        let stopwatch = Self {
            output,
            start_tick,
            start: (!is_recorded || function.blocks()).then(Instant::now),
            is_sample: earlier.is_multiple_of(SAMPLE_PERIOD),
            blocked,
        };
        OUTERMOST.with(|it| it.stopwatch.set(Some(stopwatch)));
        if is_recorded { caller.new_id() } else { 0 }
    }

    fn stop() -> Option<Self> {
        let stopwatch = OUTERMOST.with(|it| it.stopwatch.take())?;
        if let Some(counters) = stopwatch.blocked {
            counters.hip_since.store(0, Relaxed);
        }
        Some(stopwatch)
    }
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

/// To be called in each pass of the collector.
pub(super) fn collect(output: &Output) {
    if STREAMS.take_refusal() || GRAPHS.take_refusal() {
        output.report_limit(Limit::TooManyHandles, NONE);
    }
}

fn own_stream() -> u32 {
    if OWN_STREAM.get() == 0 {
        OWN_STREAM.set(STREAMS.spare());
    }
    OWN_STREAM.get()
}

struct EndedCall<'a> {
    attached: fn() -> Option<&'static Output>,
    function: &'a Function,
    scope: HipScope,
    result: u64,
}

impl EndedCall<'_> {
    #[inline(never)]
    fn timed(self) {
        let Some(stopwatch) = Stopwatch::stop() else {
            return;
        };
        let shared = &stopwatch.output.header.calls;
        let ns = (stopwatch.start).map(|start| count_latency(shared, self.function, start));
        let has_blocked =
            self.function.blocks() && (ns >= Some(LONG_BLOCK_NS) || stopwatch.is_sample);
        let needs_site = self.note_failure(stopwatch.output) || has_blocked;
        if self.scope.correlation != 0 || needs_site {
            let flags = ns.map_or(0, |_| HipCallRecord::IS_COUNTED);
            self.send(flags, stopwatch.start_tick, needs_site);
        }
    }

    #[cold]
    #[inline(never)]
    fn untimed(self) {
        if let Some(output) = (self.attached)().filter(|it| self.note_failure(it)) {
            self.send(HipCallRecord::IS_UNTIMED, output.now(), true);
        }
    }

    /// Counts a failure, and says whether it is worth a record.
    fn note_failure(&self, output: &Output) -> bool {
        let (function, status) = (self.function, self.result as u32);
        let has_failed = function.returns == ValueKind::Status && function.id.fails_with(status);
        if has_failed {
            count_failure(&output.header.calls, function, status);
        }
        has_failed && function.class != Class::Query
    }

    fn send(&self, flags: u64, start: u64, needs_site: bool) {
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
            result: self.result,
            site: site.0,
            stream: u64::from(self.scope.graph) << 32 | u64::from(self.scope.stream),
            range: origin::range().unwrap_or(0),
        };
        let mut record = [0; HEAD_WORDS + MAX_WORDS];
        let length = OUTERMOST.with(|call| {
            let arguments = call.words.iter().take(call.length.get()).map(Cell::get);
            let words = record
                .iter_mut()
                .zip(head.words().into_iter().chain(arguments));
            words.map(|(it, word)| *it = word).count()
        });
        if !output.send(RecordKind::HipCall, &record[..length]) {
            output.header.calls.lost_records.fetch_add(1, Relaxed);
        }
    }
}
