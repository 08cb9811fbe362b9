//! A part of a stream of counters.

use std::sync::Arc;

use tracer_common::record::StreamPartRecord;

use crate::counters::{CounterRequest, STREAM_CLOCK};
use crate::source::inject::RecordContext;
use hsatop_event::CounterStream;

pub fn decode(
    words: &[u64],
    context: &RecordContext,
    request: &CounterRequest,
) -> Option<CounterStream> {
    let (record, words) = StreamPartRecord::parse(words)?;
    let agent = context.agents.get(record.agent)?;
    let names = request.counter_names(&agent.name)?;
    let samples = words.chunks_exact(1 + names.len().div_ceil(2));
    let series = |(place, name): (usize, &Arc<str>)| {
        let value = |sample: &[u64]| (sample[1 + place / 2] >> (32 * (place % 2))) as u32;
        (name.clone(), Vec::from_iter(samples.clone().map(value)))
    };
    let most = |name: &str| {
        record
            .interval
            .saturating_mul(max_per_cycle(name, record.compute_units))
    };
    let mut stream = CounterStream {
        gpu: agent.gpu?,
        xcc: record.xcc.try_into().ok()?,
        burst: record.burst,
        interval_cycles: record.interval,
        times_ns: samples
            .clone()
            .map(|it| agent.clock.convert(it[0]))
            .collect::<Option<_>>()?,
        counters: names.iter().enumerate().map(series).collect(),
        gaps: record.gaps,
        may_wrap: names
            .iter()
            .filter(|it| most(it) > u16::MAX.into())
            .cloned()
            .collect(),
    };
    // A sample that covers more than its interval has taken the place of others.
    let limit = record
        .interval
        .saturating_mul(record.engines)
        .saturating_mul(3)
        / 2;
    let cycles = stream.counters.get(STREAM_CLOCK).into_iter().flatten();
    let missed = cycles.filter(|&&cycles| u64::from(cycles) > limit).count();
    stream.gaps = stream.gaps.saturating_add(missed as u64);
    Some(stream)
}

/// How fast one engine's count can grow.
fn max_per_cycle(name: &str, compute_units: u64) -> u64 {
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    compute_units.saturating_mul(match name {
        STREAM_CLOCK | "SQ_BUSY_CYCLES" | "SQ_WAVES" => return 1,
        _ if has(&["THREAD", "ITEMS"]) => 64,
        _ if has(&["WAVE_CYCLES", "WAIT", "LEVEL"]) => 32,
        _ if has(&["MFMA", "CYCLES"]) => 4,
        _ => 1,
    })
}
