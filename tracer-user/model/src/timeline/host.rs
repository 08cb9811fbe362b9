//! What the host was doing while the GPU had nothing to run.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::sites::MAX_SITES;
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

impl Place {
    fn site(&self) -> Option<SiteId> {
        match *self {
            Self::Sampled(site, _) | Self::LongBefore(site) => site,
            Self::Before(site) => Some(site),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct TimeBySite(FxHashMap<SiteId, u64>);

impl TimeBySite {
    fn add(&mut self, site: Option<SiteId>, ns: u64) {
        let has_room = |site: &SiteId| self.0.len() < MAX_SITES || self.0.contains_key(site);
        if let Some(site) = site.filter(has_room) {
            add(self.0.entry(site).or_default(), ns);
        }
    }

    pub(super) fn into_times(self) -> impl Iterator<Item = (SiteId, u64)> {
        self.0.into_iter()
    }
}

#[derive(Clone, Debug)]
struct PlaceTime {
    place: Place,
    total_ns: u64,
    /// Also counts the time of the places that it displaced, as in the Space-Saving algorithm. So
    /// a place with many short gaps gets in even after others have had long ones.
    rank_ns: u64,
}

/// The places that hold most of one kind of gap.
#[derive(Clone, Debug, Default)]
pub(super) struct HostTally(Vec<PlaceTime>);

impl HostTally {
    /// Nothing was submitted during `pause`, which a launch from `next` ended.
    #[inline]
    pub(super) fn count(
        &mut self,
        pause: Range<u64>,
        next: Option<SiteId>,
        samples: &HostSamples,
        displaced: &mut TimeBySite,
    ) {
        let (length_ns, mut is_sampled) = (pause.end.saturating_sub(pause.start), false);
        if length_ns >= SAMPLED_FROM_NS / 2 {
            for (sample, ns) in samples.within(pause) {
                let place = Place::Sampled(sample.site, sample.activity.clone());
                self.charge(place, ns, displaced);
                is_sampled = true;
            }
        }
        match (length_ns, next) {
            _ if is_sampled => {}
            (SAMPLED_FROM_NS.., _) => self.charge(Place::LongBefore(next), length_ns, displaced),
            (1.., Some(next)) => self.charge(Place::Before(next), length_ns, displaced),
            _ => {}
        }
    }

    #[inline]
    fn charge(&mut self, place: Place, ns: u64, displaced: &mut TimeBySite) {
        if let Some(known) = self.0.iter_mut().find(|it| it.place == place) {
            add(&mut known.total_ns, ns);
            add(&mut known.rank_ns, ns);
        } else if self.0.len() < MAX_PLACES {
            self.0.push(PlaceTime {
                place,
                total_ns: ns,
                rank_ns: ns,
            });
        } else if let Some(least) = self.0.iter_mut().min_by_key(|it| it.rank_ns) {
            displaced.add(least.place.site(), least.total_ns);
            (least.place, least.total_ns) = (place, ns);
            add(&mut least.rank_ns, ns);
        }
    }

    pub(super) fn add_to(&self, sites: &mut TimeBySite) {
        (self.estimates()).for_each(|(place, ns)| sites.add(place.site(), ns));
    }

    /// Long pauses with no sample are taken to be like those that have one.
    fn estimates(&self) -> impl Iterator<Item = (&Place, u64)> {
        let sum = |is_it: fn(&Place) -> bool| {
            let places = self.0.iter().filter(|it| is_it(&it.place));
            places.map(|it| it.total_ns).fold(0, u64::saturating_add)
        };
        let sampled_ns = sum(|it| matches!(it, Place::Sampled(..)));
        let long_ns = sampled_ns.saturating_add(sum(|it| matches!(it, Place::LongBefore(_))));
        self.0.iter().filter_map(move |it| {
            let ns = match it.place {
                Place::Sampled(..) => scale(it.total_ns, long_ns, sampled_ns).unwrap_or(0),
                Place::LongBefore(site) if site.is_none() || sampled_ns > 0 => return None,
                Place::LongBefore(_) | Place::Before(_) => it.total_ns,
            };
            Some((&it.place, ns))
        })
    }

    /// The longest first.
    pub(super) fn activities(&self) -> Vec<HostActivity> {
        let mut all = Vec::<HostActivity>::new();
        for (place, total_ns) in self.estimates() {
            let site = place.site();
            let activity = match place {
                Place::Sampled(_, activity) => Some(activity.clone()),
                Place::LongBefore(_) | Place::Before(_) => None,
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
            tally.count(pause, SiteId::new(9), &samples, &mut TimeBySite::default());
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
