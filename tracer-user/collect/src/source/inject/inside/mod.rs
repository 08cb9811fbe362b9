//! The records of PC sampling, thread trace and streaming counters. Any word may be a lie.

mod by_time;
mod doorbells;
mod samples;
mod streams;
mod traces;

use std::collections::BTreeMap;
use std::sync::Arc;

use tracer_common::counters::CounterControl;
use tracer_common::inside::{DeepCapture, PcMethod};
use tracer_common::record::{DoorbellRecord, PcSamplesRecord, PcSamplingRecord, RecordKind};

use self::by_time::{ChoiceByTime, SampleBatch};
use self::doorbells::Doorbells;
use self::traces::TraceReceiver;
use super::decoder::WorkDecoder;
use super::{CaptureConfig, TimingLevel};
use crate::counters::{CounterRequest, DispatchLookup};
use crate::source::code_objects::{CodeCapture, CodeObjects};
use hsatop_event::{Event, Kind, Notice, PcSampling, SampledWave};

const TOO_FAST: &str = "PC samples come so fast that the runtime may drop more than it counts, \
    which skews their shares: make --pc-interval larger.";

const UNDECIDED: &str = "Some PC samples name no dispatch, and some chosen dispatches have no times \
    to match them by, so they count as lost: choose with --kernels, and not --range or --count.";

pub struct InsideDecoder {
    doorbells: Doorbells,
    traces: Option<TraceReceiver>,
    request: Option<CounterRequest>,
    /// If PC samples are to be chosen at all.
    by_time: Option<ChoiceByTime>,
    /// The GPUs that are being sampled, by agent.
    sampled: BTreeMap<u64, PcSampling>,
}

impl InsideDecoder {
    pub fn new(args: &CaptureConfig, request: Option<CounterRequest>) -> Self {
        let is_tracing = matches!(args.counters.inside, Some(DeepCapture::ThreadTrace(_)));
        let is_sampling = matches!(args.counters.inside, Some(DeepCapture::PcSampling(_)));
        let is_bounded = args.range.is_some() || args.count.is_some();
        Self {
            doorbells: Doorbells::default(),
            traces: is_tracing.then(|| TraceReceiver::new(args.count)),
            request,
            sampled: BTreeMap::new(),
            by_time: (is_sampling && (is_bounded || args.skip > Some(0)))
                .then(|| ChoiceByTime::new(!is_bounded, args.timing == TimingLevel::Submits)),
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
                if sampling.running && context.agents.get(record.agent).is_some() {
                    self.sampled.insert(record.agent, sampling.clone());
                } else {
                    self.sampled.remove(&record.agent);
                }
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
                let (gfx, mut waves) = (agent.name.clone(), Vec::from_iter(waves));
                if let Some(by_time) = &mut self.by_time {
                    let unnamed = waves.extract_if(.., |it| it.index.is_none()).collect();
                    by_time.add(SampleBatch {
                        gfx: gfx.clone(),
                        waves: unnamed,
                    });
                    let is_chosen = |(queue, index)| {
                        context.wanted(queue, index, None)
                            && !context.window.precedes_count(queue, index)
                    };
                    waves.retain(|it| it.queue.zip(it.index).is_some_and(is_chosen));
                }
                attribute(SampleBatch { gfx, waves }, decoder, code, out);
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
        if let Some(by_time) = &mut self.by_time {
            by_time.note_dispatches(events);
        }
        if let Some(traces) = &mut self.traces {
            traces.note_dispatches(events);
        }
    }

    pub fn note_lost_dispatches(&mut self) {
        self.by_time
            .iter_mut()
            .for_each(ChoiceByTime::note_missing_span);
    }

    /// Passes on the samples and traces that are ready, and asks for the next trace. At the end, all are ready.
    pub fn poll(
        &mut self,
        decoder: &mut WorkDecoder,
        control: &CounterControl,
        code: &mut CodeObjects,
        is_last: bool,
        out: &mut Vec<Event>,
    ) {
        if let Some(by_time) = &mut self.by_time {
            let known_until_ns = by_time.known_until_ns(&decoder.context.window);
            while let Some(settled) = by_time.settle(known_until_ns, is_last) {
                attribute(settled.chosen, decoder, code, out);
                if let Some(loss) = loss_of(&settled.undecided) {
                    out.push(decoder.event(decoder.now_ns, loss));
                    decoder.post(Notice::new("pc_samples_window", UNDECIDED), out);
                }
            }
        }
        // Sampling that never stopped, as in a job that was killed, left samples in the runtime's buffer.
        while is_last && let Some((_, sampling)) = self.sampled.pop_first() {
            let cut_short = PcSampling {
                running: false,
                lost: 0,
                may_have_overflowed: true,
                ..sampling
            };
            out.push(decoder.event(decoder.now_ns, Kind::PcSampling(cut_short)));
        }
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

fn attribute(
    samples: SampleBatch,
    decoder: &WorkDecoder,
    code: &mut CodeObjects,
    out: &mut Vec<Event>,
) {
    let SampleBatch { gfx, waves } = samples;
    if let Some(loss) = loss_of(&waves)
        && !code.attribute(decoder.now_ns, CodeCapture::Samples { gfx, waves })
    {
        out.push(decoder.event(decoder.now_ns, loss));
    }
}

/// They are of one GPU. `None` if there are none.
fn loss_of(waves: &[SampledWave]) -> Option<Kind> {
    let first = waves.first()?;
    Some(Kind::PcSampling(PcSampling {
        gpu: first.gpu,
        method: first.method,
        running: true,
        lost: waves.len() as u64,
        ..PcSampling::default()
    }))
}
