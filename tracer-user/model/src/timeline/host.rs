//! What the host was doing while the GPU had nothing to run.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::snapshot::HostActivity;
use crate::tally::{add, keep_latest, scale};
use hsatop_event::{HostSample, SiteId};

const MAX_SAMPLES: usize = 8192;
/// For one kind of gap.
const MAX_PLACES: usize = 8;
/// A pause this long would have had a sample, but for the sampler's budget.
const SAMPLED_FROM_NS: u64 = 10_000_000;

/// In the order of their times.
#[derive(Clone, Debug, Default)]
pub(super) struct HostSamples(VecDeque<(u64, HostSample)>);

impl HostSamples {
    pub(super) fn push(&mut self, time_ns: u64, sample: HostSample) {
        if self.0.back().is_none_or(|last| last.0 <= time_ns) {
            keep_latest(&mut self.0, MAX_SAMPLES, (time_ns, sample));
        }
    }

    /// Once there is no more room, the time before which the samples are soon to go.
    pub(super) fn expiring_before_ns(&self) -> Option<u64> {
        (self.0.len() == MAX_SAMPLES).then(|| self.0[MAX_SAMPLES / 2].0)
    }

    pub(super) fn forget_older_half(&mut self) {
        self.0.drain(..self.0.len() / 2);
    }

    /// Those within `pause`, each with the length of the part that it is nearest to.
    fn within(&self, pause: Range<u64>) -> impl Iterator<Item = (&HostSample, u64)> {
        let first = self.0.partition_point(|it| it.0 < pause.start);
        let inside = self.0.range(first..).take_while(move |it| it.0 < pause.end);
        let (mut inside, mut from_ns) = (inside.peekable(), pause.start);
        std::iter::from_fn(move || {
            let (time_ns, sample) = inside.next()?;
            let to_ns = (inside.peek()).map_or(pause.end, |next| time_ns.midpoint(next.0));
            Some((sample, to_ns - std::mem::replace(&mut from_ns, to_ns)))
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Place {
    Sampled(Option<SiteId>, Arc<str>),
    /// All that is known is which launch came next.
    Before(SiteId),
    /// The same, of a long pause.
    LongBefore(Option<SiteId>),
}

#[derive(Clone, Debug, Default)]
pub(super) struct HostTally(Vec<(Place, u64)>);

impl HostTally {
    /// Nothing was submitted during `pause`, which a launch from `next` ended.
    #[inline]
    pub(super) fn count(&mut self, pause: Range<u64>, next: Option<SiteId>, samples: &HostSamples) {
        let (length_ns, mut is_sampled) = (pause.end.saturating_sub(pause.start), false);
        if length_ns >= SAMPLED_FROM_NS / 2 {
            for (sample, ns) in samples.within(pause) {
                self.charge(Place::Sampled(sample.site, sample.activity.clone()), ns);
                is_sampled = true;
            }
        }
        match (length_ns, next) {
            _ if is_sampled => {}
            (SAMPLED_FROM_NS.., _) => self.charge(Place::LongBefore(next), length_ns),
            (1.., Some(next)) => self.charge(Place::Before(next), length_ns),
            _ => {}
        }
    }

    #[inline]
    fn charge(&mut self, place: Place, ns: u64) {
        if let Some((_, total_ns)) = self.0.iter_mut().find(|it| it.0 == place) {
            add(total_ns, ns);
        } else if self.0.len() < MAX_PLACES {
            self.0.push((place, ns));
        } else if let Some(least) = (self.0.iter_mut().min_by_key(|it| it.1)).filter(|it| it.1 < ns)
        {
            *least = (place, ns);
        }
    }

    /// The longest first. Long pauses with no sample are taken to be like those that have one.
    pub(super) fn activities(&self) -> Vec<HostActivity> {
        let sum = |is_it: fn(&Place) -> bool| {
            let times = self.0.iter().filter(|it| is_it(&it.0)).map(|it| it.1);
            times.fold(0, u64::saturating_add)
        };
        let sampled_ns = sum(|it| matches!(it, Place::Sampled(..)));
        let long_ns = sampled_ns.saturating_add(sum(|it| matches!(it, Place::LongBefore(_))));
        let mut all = Vec::<HostActivity>::new();
        for (place, ns) in &self.0 {
            let (site, activity, total_ns) = match place {
                Place::Sampled(site, activity) => {
                    let scaled_ns = scale(*ns, long_ns, sampled_ns).unwrap_or(0);
                    (*site, Some(activity.clone()), scaled_ns)
                }
                Place::LongBefore(Some(site)) if sampled_ns == 0 => (Some(*site), None, *ns),
                Place::LongBefore(_) => continue,
                Place::Before(site) => (Some(*site), None, *ns),
            };
            match (all.iter_mut()).find(|it| (it.site, &it.activity) == (site, &activity)) {
                Some(same) => add(&mut same.total_ns, total_ns),
                None => all.push(HostActivity {
                    site,
                    text: None,
                    activity,
                    total_ns,
                }),
            }
        }
        all.sort_by_key(|it| Reverse(it.total_ns));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn a_pause_is_divided_among_its_samples_and_a_short_gap_goes_to_the_next_launch() {
        let (mut samples, mut tally) = (HostSamples::default(), HostTally::default());
        for (ms, site, activity) in [(5, 1, "running"), (15, 2, "sleeping"), (70, 3, "running")] {
            let (site, activity) = (SiteId::new(site), activity.into());
            samples.push(
                ms * MS,
                HostSample {
                    tid: 1,
                    site,
                    activity,
                },
            );
        }
        for pause in [0..40 * MS, 50 * MS..51 * MS, 100 * MS..140 * MS] {
            tally.count(pause, SiteId::new(9), &samples);
        }
        let brief = |it: HostActivity| {
            (
                it.site.unwrap().get(),
                it.activity.is_some(),
                it.total_ns / MS,
            )
        };
        let found = Vec::from_iter(tally.activities().into_iter().map(brief));
        assert_eq!(found, [(2, true, 60), (1, true, 20), (9, false, 1)]);
    }
}
