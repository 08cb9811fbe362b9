//! The records of PC sampling, thread trace and streaming counters. Any word may be a lie.

mod doorbells;
mod samples;
mod streams;
mod traces;

use std::sync::Arc;

use tracer_common::counters::CounterControl;
use tracer_common::inside::{DeepCapture, PcMethod};
use tracer_common::record::{DoorbellRecord, PcSamplesRecord, PcSamplingRecord, RecordKind};

use self::doorbells::Doorbells;
use self::traces::TraceReceiver;
use super::CaptureConfig;
use super::decoder::WorkDecoder;
use crate::counters::{CounterRequest, DispatchLookup};
use crate::source::code_objects::{CodeCapture, CodeObjects};
use hsatop_event::{Event, Kind, Notice, PcSampling, SampledWave};

const TOO_FAST: &str = "PC samples come so fast that the runtime may drop more than it counts, \
    which skews their shares: make --pc-interval larger.";

pub struct InsideDecoder {
    doorbells: Doorbells,
    traces: Option<TraceReceiver>,
    request: Option<CounterRequest>,
}

impl InsideDecoder {
    pub fn new(args: &CaptureConfig, request: Option<CounterRequest>) -> Self {
        let is_tracing = matches!(args.counters.inside, Some(DeepCapture::ThreadTrace(_)));
        Self {
            doorbells: Doorbells::default(),
            traces: is_tracing.then(|| TraceReceiver::new(args.count)),
            request,
        }
    }

    /// `None` for a record that makes no sense. Samples and traces come back from `code`.
    pub fn decode(
        &mut self,
        kind: RecordKind,
        words: &[u64],
        decoder: &mut WorkDecoder,
        code: &mut CodeObjects,
        out: &mut Vec<Event>,
    ) -> Option<()> {
        let (context, now_ns) = (&decoder.context, decoder.now_ns);
        match kind {
            RecordKind::Doorbell => {
                let (record, _) = DoorbellRecord::parse(words)?;
                self.doorbells.note(record, context.host_ns(record.time));
            }
            RecordKind::PcSampling => {
                let (record, _) = PcSamplingRecord::parse(words)?;
                let sampling = PcSampling {
                    gpu: context.agents.gpu(record.agent),
                    method: PcMethod::from_code(record.method)?.into(),
                    interval: record.interval,
                    running: record.is_running != 0,
                    lost: record.lost,
                    may_have_overflowed: record.may_have_overflowed != 0,
                };
                if sampling.may_have_overflowed {
                    decoder.post(Notice::new("pc_samples", TOO_FAST), out);
                }
                out.push(decoder.event(now_ns, Kind::PcSampling(sampling)));
            }
            RecordKind::PcSamples => {
                let (record, words) = PcSamplesRecord::parse(words)?;
                let (agent, method) = (
                    context.agents.get(record.agent)?,
                    PcMethod::from_code(record.method)?,
                );
                let waves = words.as_chunks().0.iter().map(|words| {
                    let (mut wave, packet) = samples::decode(words, &agent.name, method);
                    (wave.gpu, wave.at_ns) = (agent.gpu, decoder.system_ns(wave.at_ns).min(now_ns));
                    (wave.queue, wave.index) =
                        self.doorbells.dispatch_of(record.agent, packet, wave.at_ns);
                    wave
                });
                let is_in_window = |wave: &SampledWave| match wave.queue.zip(wave.index) {
                    Some((queue, index)) => context.wanted(queue, index, None),
                    None => context.is_window_open(),
                };
                let (gfx, waves) = (
                    agent.name.clone(),
                    Vec::from_iter(waves.filter(is_in_window)),
                );
                let lost = PcSampling {
                    gpu: agent.gpu,
                    method: method.into(),
                    running: true,
                    lost: waves.len() as u64,
                    ..PcSampling::default()
                };
                if !code.attribute(now_ns, CodeCapture::Samples { gfx, waves }) {
                    out.push(decoder.event(now_ns, Kind::PcSampling(lost)));
                }
            }
            RecordKind::TracePart => self.traces.as_mut()?.add_part(words)?,
            RecordKind::TraceEnd => self.traces.as_mut()?.end(words, context, now_ns)?,
            RecordKind::StreamPart => {
                let stream = streams::decode(words, context, self.request.as_ref()?)?;
                let end_ns = stream.times_ns.last().copied().unwrap_or(now_ns);
                out.push(decoder.event(end_ns, Kind::CounterStream(Arc::new(stream))));
            }
            _ => return None,
        }
        Some(())
    }

    /// Is shown the events of the latest records.
    pub fn observe(&mut self, events: &[Event]) {
        if let Some(traces) = &mut self.traces {
            traces.note_dispatches(events);
        }
    }

    /// Passes on the traces that are ready, and asks for the next. At the end, all are ready.
    pub fn poll(
        &mut self,
        decoder: &WorkDecoder,
        control: &CounterControl,
        code: &mut CodeObjects,
        is_last: bool,
        out: &mut Vec<Event>,
    ) {
        if let Some(traces) = &mut self.traces {
            let kinds = traces.poll(decoder, control, code, is_last);
            out.extend(
                kinds
                    .into_iter()
                    .map(|kind| decoder.event(decoder.now_ns, kind)),
            );
        }
    }

    /// Whether `--count` traces have been taken.
    pub fn is_complete(&self) -> bool {
        self.traces.as_ref().is_some_and(TraceReceiver::is_complete)
    }
}
