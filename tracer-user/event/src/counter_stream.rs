//! Streaming counters: their values every few microseconds, over a short burst.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::GpuIndex;
use crate::description::{Described, Description, Gauges, Lasts, Shown};

/// The next samples of one XCC.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CounterStream {
    pub gpu: GpuIndex,
    pub xcc: u32,
    /// The same for all events of one burst.
    pub burst: u64,
    pub interval_cycles: u64,
    /// When each interval ended.
    pub times_ns: Vec<u64>,
    /// The count in each interval, summed over the shader engines.
    pub counters: BTreeMap<Arc<str>, Vec<u32>>,
    /// How often samples are missing.
    pub gaps: u64,
    /// The counters that may have passed the 16 bits that are streamed.
    pub may_wrap: Vec<Arc<str>>,
}

impl CounterStream {
    fn gauges(&self) -> Gauges {
        let series = |(name, values): (&Arc<str>, &Vec<u32>)| {
            let doubt = if self.may_wrap.contains(name) {
                " (may wrap)"
            } else {
                ""
            };
            let points = self.times_ns.iter().zip(values);
            (
                format!("GPU {} XCC {} {name}{doubt}", self.gpu, self.xcc),
                points
                    .map(|(&time_ns, &value)| (time_ns, value.into()))
                    .collect(),
            )
        };
        Gauges {
            series: self.counters.iter().map(series).collect(),
            of_machine: true,
            ..Gauges::default()
        }
    }
}

impl Described for CounterStream {
    const DESCRIPTION: Description<Self> =
        Description::<Self>::new(Lasts::No, Shown::Gauges(Self::gauges)).line(|it| {
            let (gpu, xcc, samples, gaps) = (it.gpu, it.xcc, it.times_ns.len(), it.gaps);
            format!("gpu={gpu} xcc={xcc} samples={samples} gaps={gaps}")
        });
}
