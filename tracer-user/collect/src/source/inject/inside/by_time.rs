//! `--range`, `--skip` and `--count` for the samples that name no dispatch, as on the intercept
//! queues of PyTorch. Such a sample is chosen if a chosen dispatch ran on its GPU at its time.

use std::collections::{BTreeMap, VecDeque};

use hsatop_event::{Dispatch, Event, GpuIndex, Payload, SECOND_NS, SampledWave};

/// How much later than a dispatch its samples may be reported, or a dispatch that ran beside it.
const REPORT_LAG_NS: u64 = SECOND_NS;
const MAX_WAITING_SAMPLES: usize = 1 << 18;
const MAX_SPANS: usize = 1 << 20;

/// Samples of one GPU that came together.
pub struct Samples {
    pub gfx: String,
    pub waves: Vec<SampledWave>,
}

#[derive(Default)]
pub struct ChoiceByTime {
    /// Only `--skip` is given, so all is chosen from the first dispatch on.
    is_endless: bool,
    /// When chosen dispatches ran: by GPU and start, the end. No two overlap.
    spans: BTreeMap<(Option<GpuIndex>, u64), u64>,
    /// A sample outside the spans may yet be of a chosen dispatch.
    lacks_spans: bool,
    waiting: VecDeque<Samples>,
    waiting_count: usize,
    /// No sample that is older is to come.
    settled_until_ns: u64,
}

/// The samples that are chosen, and those of which it cannot be told.
pub struct Settled {
    pub chosen: Samples,
    pub undecided: Vec<SampledWave>,
}

impl ChoiceByTime {
    pub fn new(is_endless: bool) -> Self {
        Self {
            is_endless,
            ..Self::default()
        }
    }

    pub fn is_endless(&self) -> bool {
        self.is_endless
    }

    pub fn add(&mut self, samples: Samples) {
        self.waiting_count += samples.waves.len();
        self.waiting
            .extend((!samples.waves.is_empty()).then_some(samples));
    }

    /// Only chosen dispatches become events.
    pub fn note_dispatches(&mut self, events: &[Event]) {
        for event in events {
            let Some(dispatch) = Dispatch::of(&event.kind) else {
                continue;
            };
            let span = match self.is_endless {
                true => Some((dispatch.start_ns.unwrap_or(event.time_ns), u64::MAX)),
                false => dispatch.span(),
            };
            match span {
                Some((start_ns, end_ns)) => self.add_span(dispatch.gpu, start_ns, end_ns),
                None => self.lacks_spans = true,
            }
        }
    }

    fn add_span(&mut self, gpu: Option<GpuIndex>, mut start_ns: u64, mut end_ns: u64) {
        while let Some((from_ns, to_ns)) =
            self.span_before(gpu, end_ns).filter(|it| it.1 >= start_ns)
        {
            self.spans.remove(&(gpu, from_ns));
            (start_ns, end_ns) = (start_ns.min(from_ns), end_ns.max(to_ns));
        }
        if self.spans.len() >= MAX_SPANS {
            let oldest_ns = self.settled_until_ns.saturating_sub(REPORT_LAG_NS);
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

    /// The oldest samples, if there is no more to wait for. `awaits_dispatches` says that a chosen
    /// dispatch may have run and not been reported.
    pub fn settle(&mut self, awaits_dispatches: bool, is_last: bool) -> Option<Settled> {
        let last = self.waiting.front()?.waves.last()?;
        let is_overtaken = (self.span_before(last.gpu, u64::MAX))
            .is_some_and(|(_, end_ns)| end_ns.saturating_sub(last.at_ns) > REPORT_LAG_NS);
        let is_known = !awaits_dispatches || is_overtaken;
        if !is_known && !is_last && self.waiting_count <= MAX_WAITING_SAMPLES {
            return None;
        }
        self.settled_until_ns = last.at_ns;
        let Samples { gfx, waves } = self.waiting.pop_front()?;
        self.waiting_count -= waves.len();
        let is_within = |wave: &SampledWave| {
            (self.span_before(wave.gpu, wave.at_ns)).is_some_and(|(_, end_ns)| wave.at_ns <= end_ns)
        };
        let (waves, mut undecided): (_, Vec<_>) = waves.into_iter().partition(is_within);
        if is_known && !self.lacks_spans {
            undecided.clear();
        }
        let chosen = Samples { gfx, waves };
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
            let mut choice = ChoiceByTime::new(false);
            let wave = |at_ns| SampledWave { at_ns, gpu: Some(1), ..SampledWave::default() };
            choice.add(Samples { gfx: String::new(), waves: (0..250).map(wave).collect() });
            choice.add_span(Some(0), 0, 250);
            spans.iter().for_each(|&(start, length)| choice.add_span(Some(1), start, start + length));
            prop_assert!(choice.settle(true, false).is_none());
            let settled = choice.settle(false, false).unwrap();
            let is_within = |at: &u64| spans.iter().any(|it| (it.0..=it.0 + it.1).contains(at));
            let chosen = settled.chosen.waves.iter().map(|it| it.at_ns);
            prop_assert!(chosen.eq((0..250).filter(is_within)) && settled.undecided.is_empty());
        }
    }
}
