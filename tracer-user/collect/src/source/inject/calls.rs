//! The calls that inject-lib counted and recorded.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, LazyLock};

use tracer_common::calls::{
    BUCKETS, CallCounters, FAILURE_KINDS, MAX_THREADS, ThreadCounters, bucket, depth,
};
use tracer_common::catalogue::{COUNT, Class, FUNCTIONS, Function, FunctionId, ValueKind};
use tracer_common::origin::{RawOrigin, SiteWord};
use tracer_common::record::{ApiCallRecord, HipCallRecord, RcclCallRecord};

use super::{RecordContext, from_site};
use crate::CallFilter;
use hsatop_event::{Call, CallCounts, Event, HipWaits, Kind, Loss, Wait, Waits};

/// What a wrapper adds to a call, and what timing or recording it adds to that.
const COUNTED_NS: u64 = 4;
const HIP_COUNTED_NS: u64 = 10;
const TIMED_NS: u64 = 55;
const RECORDED_NS: u64 = 45;

static NAMES: LazyLock<Vec<Arc<str>>> =
    LazyLock::new(|| FUNCTIONS.iter().map(|f| f.name.into()).collect());

pub struct Calls {
    /// The totals at the last report. The library never resets them.
    reported: Vec<FunctionTotals>,
    reported_losses: [u64; 3],
    /// The latencies of the records since then, by function.
    recorded: Vec<Latencies>,
    /// Launches that were passed over, and that no count has been scaled up for.
    passed_launches: u64,
    was_waiting: bool,
    was_blocked: bool,
    /// How many calls have asked HIP for a launch.
    pub hip_launches: u64,
}

#[derive(Clone, Copy)]
struct Latencies {
    total_ns: u64,
    histogram: [u64; BUCKETS],
}

const NO_LATENCIES: Latencies = Latencies {
    total_ns: 0,
    histogram: [0; BUCKETS],
};

struct FunctionTotals {
    count: u64,
    latencies: Latencies,
    failures: [u64; FAILURE_KINDS],
}

impl Calls {
    /// Leaves out what earlier attaches counted.
    pub fn from_now(shared: &CallCounters) -> Self {
        Self {
            reported: (0..COUNT)
                .map(|id| FunctionTotals::read(shared, id))
                .collect(),
            reported_losses: losses(shared),
            ..Self::from_the_start()
        }
    }

    pub fn from_the_start() -> Self {
        let none = || FunctionTotals {
            count: 0,
            latencies: NO_LATENCIES,
            failures: [0; FAILURE_KINDS],
        };
        Self {
            reported: std::iter::repeat_with(none).take(COUNT).collect(),
            reported_losses: [0; 3],
            recorded: vec![NO_LATENCIES; COUNT],
            passed_launches: 0,
            was_waiting: false,
            was_blocked: false,
            hip_launches: 0,
        }
    }

    pub fn configure(&self, shared: &CallCounters, filter: &CallFilter) {
        for (function, setting) in FUNCTIONS.iter().zip(&shared.depths) {
            setting.store(depth_of(function, filter), Relaxed);
        }
    }

    /// `None` for a record that makes no sense.
    pub fn decode(
        &mut self,
        words: &[u64],
        context: &mut RecordContext,
        out: &mut Vec<Event>,
    ) -> Option<()> {
        let (record, words) = ApiCallRecord::parse(words)?;
        let call = call_of(&record, words, context)?;
        self.note_latency(record.who, &call);
        emit(call, record.start, context, out);
        Some(())
    }

    pub fn decode_hip(
        &mut self,
        words: &[u64],
        context: &mut RecordContext,
        out: &mut Vec<Event>,
    ) -> Option<()> {
        let (hip, words) = HipCallRecord::parse(words)?;
        let HipCallRecord {
            who,
            correlation,
            start,
            end,
            result,
            ..
        } = hip;
        let record = ApiCallRecord {
            who,
            correlation,
            start,
            end,
            result,
        };
        let mut call = call_of(&record, words, context)?;
        call.origin = context.origin(&RawOrigin {
            site: SiteWord(hip.site),
            stream: hip.stream as u32,
            graph: (hip.stream >> 32) as u32,
            range: hip.range,
            ..RawOrigin::default()
        });
        if who & HipCallRecord::IS_UNTIMED != 0 {
            call.end_ns = None;
        } else if who & HipCallRecord::IS_COUNTED == 0 {
            self.note_latency(who, &call);
        }
        emit(call, start, context, out);
        Some(())
    }

    /// Its latency is in the shared totals already.
    pub fn decode_rccl(
        &self,
        words: &[u64],
        context: &mut RecordContext,
        out: &mut Vec<Event>,
    ) -> Option<()> {
        let (rccl, words) = RcclCallRecord::parse(words)?;
        let record = ApiCallRecord {
            who: rccl.who,
            correlation: 0,
            start: rccl.start,
            end: rccl.end,
            result: rccl.result,
        };
        let call = call_of(&record, words, context)?;
        if rccl.who & RcclCallRecord::IS_ASKED_FOR != 0 || call.has_failed() {
            emit(call, rccl.start, context, out);
        }
        Some(())
    }

    fn note_latency(&mut self, who: u64, call: &Call) {
        if let Some((latencies, end_ns)) = self
            .recorded
            .get_mut(usize::from(who as u16))
            .zip(call.end_ns)
        {
            latencies.total_ns = latencies.total_ns.saturating_add(end_ns - call.start_ns);
            latencies.histogram[bucket(end_ns - call.start_ns)] += 1;
        }
    }

    /// Reports all that is new since the last time, and returns an estimate of what it cost the
    /// target in nanoseconds. The calls of a launch that was passed over were not counted.
    pub fn report(
        &mut self,
        shared: &CallCounters,
        sampled_launches: Option<[u64; 2]>,
        now_ns: u64,
        context: &mut RecordContext,
        out: &mut Vec<Event>,
    ) -> u64 {
        let (waits, hip_waits) = (waits(shared, context), hip_waits(shared, context));
        let mut emit = |kind| out.push(Event::of_process(now_ns, context.pid, kind));
        let mut added_ns = 0_u64;
        let [timed_launches, passed_launches] = sampled_launches.unwrap_or_default();
        self.passed_launches = self.passed_launches.saturating_add(passed_launches);
        let scale = match timed_launches {
            0 => 1.0,
            timed => 1.0 + self.passed_launches as f64 / timed as f64,
        };
        for (id, function) in FUNCTIONS.iter().enumerate() {
            if let Some((mut counts, cost_ns)) = self.counts(shared, id) {
                // Being timed slows a launch, so the sample does not tell how long the others took.
                if sampled_launches.is_some() && function.is_part_of_launch() {
                    (counts.timed, counts.timed_ns, counts.histogram) = Default::default();
                }
                if self.passed_launches > 0 && function.is_part_of_launch() {
                    counts.count = (counts.count as f64 * scale).round() as u64;
                    counts.estimated = true;
                }
                added_ns = added_ns.saturating_add(cost_ns);
                if function.launches() {
                    self.hip_launches = self.hip_launches.saturating_add(counts.count);
                }
                emit(Kind::CallCounts(counts.into()));
            }
        }
        if timed_launches > 0 {
            self.passed_launches = 0;
        }
        let before = std::mem::replace(&mut self.reported_losses, losses(shared));
        let lost = growth(&self.reported_losses, &before);
        for (what, count) in ["call_records", "call_statuses", "waits"]
            .into_iter()
            .zip(lost)
        {
            if count > 0 {
                emit(Kind::Loss(Loss::new(what, count)));
            }
        }
        let is_waiting = !waits.is_empty();
        if std::mem::replace(&mut self.was_waiting, is_waiting) || is_waiting {
            emit(Kind::Waits(Waits { waits }));
        }
        let is_blocked = !hip_waits.is_empty();
        if std::mem::replace(&mut self.was_blocked, is_blocked) || is_blocked {
            emit(Kind::HipWaits(HipWaits { waits: hip_waits }));
        }
        added_ns
    }

    /// What is new of one function, if anything, and its cost.
    fn counts(&mut self, shared: &CallCounters, id: usize) -> Option<(CallCounts, u64)> {
        let now = FunctionTotals::read(shared, id);
        let before = &self.reported[id];
        let count = now.count.saturating_sub(before.count);
        let sampled = growth(&now.latencies.histogram, &before.latencies.histogram);
        let sampled_ns = (now.latencies.total_ns).saturating_sub(before.latencies.total_ns);
        let failures = growth(&now.failures, &before.failures);
        let recorded = std::mem::replace(&mut self.recorded[id], NO_LATENCIES);
        self.reported[id] = now;

        let mut histogram: Vec<u64> = (sampled.iter().zip(recorded.histogram))
            .map(|(sampled, recorded)| sampled.saturating_add(recorded))
            .collect();
        while histogram.pop_if(|calls| *calls == 0).is_some() {}
        let statuses = shared.outcomes[id].statuses.iter().map(|s| s.load(Relaxed));
        let failures: Vec<_> = statuses.zip(failures).filter(|&(_, n)| n > 0).collect();
        if count == 0 && histogram.is_empty() && failures.is_empty() {
            return None;
        }
        let cost_ns = sum([
            count.saturating_mul(if FUNCTIONS[id].id.is_hip() {
                HIP_COUNTED_NS
            } else {
                COUNTED_NS
            }),
            sum(sampled).saturating_mul(TIMED_NS),
            sum(recorded.histogram).saturating_mul(RECORDED_NS),
        ]);
        let counts = CallCounts {
            function: NAMES[id].clone(),
            count,
            estimated: false,
            timed: sum(histogram.iter().copied()),
            timed_ns: sampled_ns.saturating_add(recorded.total_ns),
            histogram,
            failures,
            bytes: None,
        };
        Some((counts, cost_ns))
    }
}

fn call_of(record: &ApiCallRecord, words: &[u64], context: &mut RecordContext) -> Option<Call> {
    let function = FunctionId(record.who as u16).function()?;
    let start_ns = context.host_ns(record.start);
    Some(Call {
        tid: context.tid((record.who >> 32) as u32),
        function: NAMES[usize::from(function.id.0)].clone(),
        start_ns,
        end_ns: Some(context.host_ns(record.end).max(start_ns)),
        status: (function.returns == ValueKind::Status).then_some(record.result as u32),
        result: (!matches!(function.returns, ValueKind::Status | ValueKind::Void))
            .then(|| function.returns.value(record.result)),
        arguments: function.values(words).collect(),
        correlation: (record.correlation != 0).then_some(record.correlation),
        origin: Default::default(),
    })
}

/// A failure is kept whatever `--range` says.
fn emit(call: Call, start: u64, context: &RecordContext, out: &mut Vec<Event>) {
    if context.ranges.admits(start) || call.has_failed() {
        let time_ns = call.end_ns.unwrap_or(call.start_ns);
        out.push(Event::of_process(
            time_ns,
            context.pid,
            Kind::Call(call.into()),
        ));
    }
}

/// Hot calls become single events only when they are asked for by name.
pub fn depth_of(function: &Function, filter: &CallFilter) -> u8 {
    if !filter.counts(function.name) {
        depth::IGNORED
    } else if filter.names(function.name) || !function.is_hot() {
        depth::RECORDED
    } else {
        depth::COUNTED
    }
}

impl FunctionTotals {
    fn read(shared: &CallCounters, id: usize) -> Self {
        let outcomes = &shared.outcomes[id];
        Self {
            count: sum(threads(shared)
                .iter()
                .map(|thread| thread.counts[id].load(Relaxed))),
            latencies: Latencies {
                total_ns: outcomes.timed_ns.load(Relaxed),
                histogram: load(&outcomes.histogram),
            },
            failures: load(&outcomes.failures),
        }
    }
}

/// Only those in use: reading any other would give its pages memory.
fn threads(shared: &CallCounters) -> &[ThreadCounters] {
    &shared.threads[..MAX_THREADS.min(shared.threads_used.load(Relaxed) as usize)]
}

pub(super) fn waits(shared: &CallCounters, context: &mut RecordContext) -> Vec<Wait> {
    let owned = threads(shared).iter().zip(&shared.owners);
    let waits = owned.filter_map(|(thread, owner)| {
        let since = thread.wait_since.load(Acquire);
        let function = NAMES.get(thread.wait_function.load(Acquire) as usize)?;
        let signal = thread.wait_signal.load(Acquire);
        let site = SiteWord(thread.wait_site.load(Acquire));
        (since != 0 && since == thread.wait_since.load(Relaxed)).then(|| Wait {
            tid: context.tid(owner.load(Relaxed)),
            function: function.clone(),
            since_ns: context.host_ns(since),
            signal: (signal != 0).then_some(signal),
            from: from_site(site),
        })
    });
    waits.collect()
}

fn hip_waits(shared: &CallCounters, context: &mut RecordContext) -> Vec<Wait> {
    let owned = threads(shared).iter().zip(&shared.owners);
    let waits = owned.filter_map(|(thread, owner)| {
        let since = thread.hip_since.load(Acquire);
        let function = NAMES.get(thread.hip_function.load(Acquire) as usize)?;
        // The wait of HSA's within it has taken the stack.
        let is_waiting = thread.wait_since.load(Acquire) != 0;
        let site = is_waiting.then(|| from_site(SiteWord(thread.wait_site.load(Acquire))));
        (since != 0 && since == thread.hip_since.load(Relaxed)).then(|| Wait {
            from: site.unwrap_or_default(),
            tid: context.tid(owner.load(Relaxed)),
            function: function.clone(),
            since_ns: context.host_ns(since),
            ..Wait::default()
        })
    });
    waits.collect()
}

fn losses(shared: &CallCounters) -> [u64; 3] {
    // The threads that share the first counters have no place to show a wait in.
    let counts = FUNCTIONS.iter().zip(&shared.threads[0].counts);
    let waits = counts.filter(|(function, _)| function.class == Class::Wait || function.blocks());
    [
        shared.lost_records.load(Relaxed),
        shared.lost_failures.load(Relaxed),
        sum(waits.map(|(_, count)| count.load(Relaxed))),
    ]
}

fn load<const N: usize>(counters: &[AtomicU64; N]) -> [u64; N] {
    counters.each_ref().map(|counter| counter.load(Relaxed))
}

// The target can write anything into its counters, so none of this may overflow.

fn growth<const N: usize>(now: &[u64; N], before: &[u64; N]) -> [u64; N] {
    std::array::from_fn(|index| now[index].saturating_sub(before[index]))
}

fn sum(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}
