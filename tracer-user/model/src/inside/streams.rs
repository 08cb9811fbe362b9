//! One GPU's bursts of streaming counters.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use tracer_common::inside::MAX_STREAMED;

use crate::snapshot::{StreamCurves, StreamSummary};
use crate::tally::{add, keep_latest};
use hsatop_event::CounterStream;

const MAX_BURSTS: usize = 16;
const MAX_BINS: u64 = 1 << 14;

/// Each with its id, oldest first.
#[derive(Clone, Debug, Default)]
pub struct Bursts(VecDeque<(u64, StreamSummary)>);

impl Bursts {
    pub fn fold(&mut self, part: &CounterStream) {
        let (Some(&first_ns), Some(&last_ns)) = (part.times_ns.first(), part.times_ns.last())
        else {
            return;
        };
        if self.0.iter().all(|it| it.0 != part.burst) {
            // A bin is no shorter than a sample, so that one without any is a gap.
            let step_ns = last_ns
                .saturating_sub(first_ns)
                .div_ceil((part.times_ns.len() as u64 - 1).max(1));
            let curves = StreamCurves {
                start_ns: first_ns,
                bin_ns: step_ns.max(1),
                ..StreamCurves::default()
            };
            let burst = StreamSummary {
                start_ns: first_ns,
                interval_cycles: part.interval_cycles,
                curves: curves.into(),
                ..StreamSummary::default()
            };
            keep_latest(&mut self.0, MAX_BURSTS, (part.burst, burst));
        }
        for (_, burst) in self.0.iter_mut().filter(|it| it.0 == part.burst) {
            (burst.start_ns, burst.end_ns) =
                (burst.start_ns.min(first_ns), burst.end_ns.max(last_ns));
            burst.samples += part.times_ns.len() as u64;
            add(&mut burst.gaps, part.gaps);
            burst.suspect = burst.suspect.take().or_else(|| doubt(&part.may_wrap));
            add_values(burst, part);
        }
    }

    pub fn list(&self) -> Vec<StreamSummary> {
        self.0.iter().map(|it| it.1.clone()).collect()
    }
}

fn doubt(may_wrap: &[Arc<str>]) -> Option<String> {
    let names = Vec::from_iter(BTreeSet::from_iter(may_wrap.iter().map(|it| &**it))).join(", ");
    (!names.is_empty()).then(|| {
        format!("{names} can pass the 16 bits that are streamed, and may be too low: make --stream-interval smaller.")
    })
}

fn add_values(burst: &mut StreamSummary, part: &CounterStream) {
    let curves = Arc::make_mut(&mut burst.curves);
    let latest_ns = part
        .times_ns
        .iter()
        .max()
        .map_or(0, |it| it.saturating_sub(curves.start_ns));
    while latest_ns / curves.bin_ns >= MAX_BINS {
        curves.bin_ns *= 2;
        for bins in curves.sums.values_mut().chain([&mut curves.samples]) {
            *bins = bins.chunks(2).map(|pair| pair.iter().sum()).collect();
        }
    }
    let (start_ns, bin_ns) = (curves.start_ns, curves.bin_ns);
    let add_to = |bins: &mut Vec<u64>, values: &mut dyn Iterator<Item = u32>| {
        bins.resize(bins.len().max((latest_ns / bin_ns) as usize + 1), 0);
        for (time_ns, value) in part.times_ns.iter().zip(values) {
            bins[(time_ns.saturating_sub(start_ns) / bin_ns) as usize] += u64::from(value);
        }
    };
    add_to(&mut curves.samples, &mut std::iter::repeat(1));
    for (name, values) in &part.counters {
        if burst.counters.len() < MAX_STREAMED || burst.counters.contains_key(name) {
            *burst.counters.entry(name.clone()).or_default() +=
                values.iter().copied().map(u64::from).sum::<u64>();
            add_to(
                curves.sums.entry(name.clone()).or_default(),
                &mut values.iter().copied(),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_burst_keeps_its_shape_and_shows_a_gap_as_unknown() {
        let mut bursts = Bursts::default();
        for (from, value) in [(0, 3), (40_000, 5), (120_000, 7)] {
            bursts.fold(&CounterStream {
                times_ns: (from..from + 40_000).map(|step| 1000 * step).collect(),
                counters: [("c".into(), vec![value; 40_000])].into(),
                ..CounterStream::default()
            });
        }
        let [burst] = &bursts.list()[..] else {
            panic!()
        };
        assert_eq!((burst.samples, burst.counters["c"]), (120_000, 600_000));
        let curve = burst.curves.over("c", (0, 160_000_000), 4);
        assert_eq!(curve, [Some(3.0), Some(5.0), None, Some(7.0)]);
    }
}
