//! A process's kernels by their stream and by their range.

use std::cmp::Reverse;
use std::num::NonZeroU32;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::tally::add;
use crate::snapshot::{RangeTotals, StreamTotals};
use hsatop_event::{Dispatch, GpuIndex, RoctxRange};

const MAX_STREAMS: usize = 4096;
/// Names often hold the number of a step.
const MAX_RANGE_NAMES: usize = 4096;
pub const OTHER_RANGES: &str = "(other ranges)";

#[derive(Clone, Copy, Debug, Default)]
struct Kernels {
    count: u64,
    untimed: u64,
    total_ns: u64,
}

impl Kernels {
    #[inline]
    fn fold(&mut self, dispatch: &Dispatch) {
        let weight = dispatch.origin.stands_for();
        self.count += weight;
        match dispatch.weighted_ns() {
            Some(ns) => add(&mut self.total_ns, ns),
            None => self.untimed += weight,
        }
    }

    fn total_ns(&self) -> Option<u64> {
        (self.count == 0 || self.count > self.untimed).then_some(self.total_ns)
    }
}

#[derive(Clone, Debug, Default)]
struct Named {
    name: Option<Arc<str>>,
    count: u64,
    host_ns: Option<u64>,
    is_pushed: bool,
    kernels: Kernels,
}

#[derive(Clone, Debug, Default)]
pub struct OriginTotals {
    streams: FxHashMap<(Option<NonZeroU32>, Option<GpuIndex>), Kernels>,
    ranges: Vec<Named>,
    places: FxHashMap<Option<Arc<str>>, usize>,
    /// The latest name and its place, which spares most dispatches the hashing of it.
    latest: Option<(Arc<str>, usize)>,
}

impl OriginTotals {
    #[inline]
    pub fn dispatch(&mut self, dispatch: &Dispatch) {
        let origin = &dispatch.origin;
        if origin.stream.is_some() {
            let mut key = (origin.stream, dispatch.gpu);
            if self.streams.len() >= MAX_STREAMS && !self.streams.contains_key(&key) {
                key = (None, None);
            }
            self.streams.entry(key).or_default().fold(dispatch);
        }
        if origin.range.is_some() {
            self.named(&origin.range_name).kernels.fold(dispatch);
        }
    }

    pub fn range(&mut self, range: &RoctxRange) {
        let named = self.named(&range.name);
        named.count += 1;
        named.is_pushed |= range.pushed && range.name.is_some();
        if let Some((start_ns, end_ns)) = range.span() {
            add(
                named.host_ns.get_or_insert(0),
                end_ns.saturating_sub(start_ns),
            );
        }
    }

    fn named(&mut self, name: &Option<Arc<str>>) -> &mut Named {
        let latest = self.latest.as_ref().zip(name.as_ref());
        if let Some((&(_, place), _)) = latest.filter(|(latest, name)| Arc::ptr_eq(&latest.0, name))
        {
            return &mut self.ranges[place];
        }
        let is_kept = self.ranges.len() < MAX_RANGE_NAMES || self.places.contains_key(name);
        let key = if is_kept {
            name.clone()
        } else {
            Some(OTHER_RANGES.into())
        };
        let place = *self.places.entry(key).or_insert_with_key(|name| {
            self.ranges.push(Named {
                name: name.clone(),
                ..Named::default()
            });
            self.ranges.len() - 1
        });
        self.latest = name.clone().map(|name| (name, place));
        &mut self.ranges[place]
    }

    pub fn streams(&self) -> Vec<StreamTotals> {
        let totals = self
            .streams
            .iter()
            .map(|(&(stream, gpu), it)| StreamTotals {
                stream,
                gpu,
                dispatches: it.count,
                untimed: it.untimed,
                total_ns: it.total_ns(),
            });
        let mut totals = Vec::from_iter(totals);
        totals.sort_by_key(|it| (Reverse(it.total_ns), it.stream, it.gpu));
        totals
    }

    /// `sees_launches` is false where no kernel could have been told to be in a range.
    pub fn ranges(&self, sees_launches: bool) -> Vec<RangeTotals> {
        let totals = self.ranges.iter().map(|it| {
            let kernels =
                (it.kernels.count > 0 || it.is_pushed && sees_launches).then_some(it.kernels);
            RangeTotals {
                name: it.name.clone(),
                count: it.count,
                host_ns: it.host_ns,
                dispatches: kernels.map(|it| it.count),
                untimed: kernels.map(|it| it.untimed),
                total_ns: kernels.and_then(|it| it.total_ns()),
            }
        });
        let mut totals = Vec::from_iter(totals);
        totals.sort_by_key(|it| Reverse((it.total_ns, it.host_ns)));
        totals
    }
}
