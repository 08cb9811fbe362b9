//! `--range`, `--skip` and `--count` for the samples that name no dispatch, as on the intercept
//! queues of PyTorch. Such a sample is chosen if a chosen dispatch ran on its GPU at its time.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use crate::source::inject::window::CaptureWindow;
use hsatop_event::{Dispatch, Event, GpuIndex, Payload, SECOND_NS, SampledWave, Submit};

/// How much later than those of another GPU a GPU's samples may come.
const SAMPLE_LAG_NS: u64 = SECOND_NS;
const MAX_QUEUES: usize = 1 << 16;
const MAX_WAITING_SAMPLES: usize = 1 << 18;
const MAX_SPANS: usize = 1 << 20;

/// Samples of one GPU that came together.
pub struct SampleBatch {
    pub gfx: String,
    pub waves: Vec<SampledWave>,
}

#[derive(Default)]
pub struct ChoiceByTime {
    /// Only `--skip` is given, so all is chosen from the first dispatch on.
    is_endless: bool,
    /// Submits are reported in place of dispatches.
    is_by_submit: bool,
    /// For each queue, the index that follows its last reported dispatch, and the latest end.
    reported: FxHashMap<u64, (u64, u64)>,
    /// When chosen dispatches ran: by GPU and start, the end. No two overlap.
    spans: BTreeMap<(Option<GpuIndex>, u64), u64>,
    /// A sample outside the spans may yet be of a chosen dispatch.
    lacks_spans: bool,
    waiting: VecDeque<SampleBatch>,
    waiting_count: usize,
    /// No sample that is older is to come.
    settled_until_ns: u64,
}

/// The samples that are chosen, and those of which it cannot be told.
pub struct Settled {
    pub chosen: SampleBatch,
    pub undecided: Vec<SampledWave>,
}

impl ChoiceByTime {
    pub fn new(is_endless: bool, is_by_submit: bool) -> Self {
        Self {
            is_endless,
            is_by_submit,
            ..Self::default()
        }
    }

    pub fn add(&mut self, samples: SampleBatch) {
        self.waiting_count += samples.waves.len();
        self.waiting
            .extend((!samples.waves.is_empty()).then_some(samples));
    }

    /// Only chosen work becomes events.
    pub fn note_dispatches(&mut self, events: &[Event]) {
        let of_dispatch = |it: &Dispatch| (it.gpu, it.queue, it.index.saturating_add(1), it.span());
        let of_submit = |it: &Submit| {
            let until = it.first_index.saturating_add(it.packets.into());
            (it.gpu, it.queue, until, it.start_ns.zip(it.end_ns))
        };
        for event in events {
            let work = match self.is_by_submit {
                true => Submit::of(&event.kind).map(of_submit),
                false => Dispatch::of(&event.kind).map(of_dispatch),
            };
            let Some((gpu, queue, until, span)) = work else {
                continue;
            };
            if self.reported.len() < MAX_QUEUES {
                let known = self.reported.entry(queue).or_default();
                *known = (known.0.max(until), known.1.max(span.map_or(0, |it| it.1)));
            }
            match span {
                _ if self.is_endless => {
                    self.add_span(gpu, span.map_or(event.time_ns, |it| it.0), u64::MAX)
                }
                Some((start_ns, end_ns)) => self.add_span(gpu, start_ns, end_ns),
                None => self.note_missing_span(),
            }
        }
    }

    pub fn note_missing_span(&mut self) {
        self.lacks_spans |= !self.is_endless;
    }

    /// No chosen dispatch that is still to be reported ran before this.
    pub fn known_until_ns(&self, window: &CaptureWindow) -> u64 {
        let awaited = window.admitted_until().filter_map(|(queue, admitted)| {
            let (until, end_ns) = self.reported.get(&queue).copied().unwrap_or_default();
            (until < admitted && window.outstanding() > 0).then_some(end_ns)
        });
        awaited.min().unwrap_or(u64::MAX)
    }

    fn add_span(&mut self, gpu: Option<GpuIndex>, mut start_ns: u64, mut end_ns: u64) {
        while let Some((from_ns, to_ns)) =
            self.span_before(gpu, end_ns).filter(|it| it.1 >= start_ns)
        {
            self.spans.remove(&(gpu, from_ns));
            (start_ns, end_ns) = (start_ns.min(from_ns), end_ns.max(to_ns));
        }
        if self.spans.len() >= MAX_SPANS {
            let oldest_ns = self.settled_until_ns.saturating_sub(SAMPLE_LAG_NS);
            self.spans.retain(|_, end_ns| *end_ns >= oldest_ns);
            if self.spans.len() >= MAX_SPANS / 2 {
                (self.spans, self.lacks_spans) = (BTreeMap::new(), true);
            }
        }
        self.spans.insert((gpu, start_ns), end_ns);
    }

    /// The last that began by then.
    fn span_before(&self, gpu: Option<GpuIndex>, time_ns: u64) -> Option<(u64, u64)> {
        let (&(_, start_ns), &end_ns) = self.spans.range((gpu, 0)..=(gpu, time_ns)).next_back()?;
        Some((start_ns, end_ns))
    }

    /// The oldest samples, if there is no more to wait for.
    pub fn settle(&mut self, known_until_ns: u64, is_last: bool) -> Option<Settled> {
        let last = self.waiting.front()?.waves.last()?;
        let is_known = last.at_ns <= known_until_ns;
        if !is_known && !is_last && self.waiting_count <= MAX_WAITING_SAMPLES {
            return None;
        }
        self.settled_until_ns = last.at_ns;
        let SampleBatch { gfx, waves } = self.waiting.pop_front()?;
        self.waiting_count -= waves.len();
        let is_within = |wave: &SampledWave| {
            (self.span_before(wave.gpu, wave.at_ns)).is_some_and(|(_, end_ns)| wave.at_ns <= end_ns)
        };
        let (waves, mut undecided): (_, Vec<_>) = waves.into_iter().partition(is_within);
        if is_known && !self.lacks_spans {
            undecided.clear();
        }
        let chosen = SampleBatch { gfx, waves };
        Some(Settled { chosen, undecided })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(test_support::seeded())]

        #[test]
        fn exactly_the_samples_within_a_dispatch_are_chosen(
            spans in prop::collection::vec((0..200_u64, 0..30_u64), 0..20),
        ) {
            let mut choice = ChoiceByTime::default();
            let wave = |at_ns| SampledWave { at_ns, gpu: Some(1), ..SampledWave::default() };
            choice.add(SampleBatch { gfx: String::new(), waves: (0..250).map(wave).collect() });
            choice.add_span(Some(0), 0, 250);
            spans.iter().for_each(|&(start, length)| choice.add_span(Some(1), start, start + length));
            prop_assert!(choice.settle(248, false).is_none());
            let settled = choice.settle(249, false).unwrap();
            let is_within = |at: &u64| spans.iter().any(|it| (it.0..=it.0 + it.1).contains(at));
            let chosen = settled.chosen.waves.iter().map(|it| it.at_ns);
            prop_assert!(chosen.eq((0..250).filter(is_within)) && settled.undecided.is_empty());
        }
    }
}
