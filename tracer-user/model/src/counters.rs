//! Sums hardware counters, and derives metrics from the sums.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::counter_limit::what_limits;
use crate::gpu::GpuModel;
use crate::snapshot::{
    CounterDetails, CounterHistoryPoint, CounterValue, DeviceCounterSummary, KernelCounterSummary,
};
use hsatop_event::counter_text::explain;
use hsatop_event::formula::{Expression, Grid, parse};
use hsatop_event::{
    CounterReading, CounterScope, DeviceCounters, GpuIndex, KernelCounters, Metric, Suspicion,
};

/// A minute at the default interval.
const HISTORY: usize = 600;
/// Twice what one request may ask for, against a recording that names ever new ones.
const MAX_NAMES: usize = 256;
const MAX_KERNELS: usize = 10_000;

/// Readings, each weighted by the dispatches or the time that it covers.
#[derive(Clone, Debug, Default)]
struct Sums {
    weight: u64,
    /// Each counter's sums, and the weight of the readings that had it.
    counters: BTreeMap<Arc<str>, (Grid, u64)>,
    metrics: Vec<(Metric, Arc<Expression>)>,
    suspect: Option<Suspicion>,
}

impl Sums {
    fn add(&mut self, reading: &CounterReading, weight: u64) {
        self.weight = self.weight.saturating_add(weight);
        self.suspect = self.suspect.into_iter().chain(reading.suspect).min();
        for (name, samples) in &reading.samples {
            let Some(grid) = Grid::of(samples) else {
                continue;
            };
            if let Some((sums, seen)) = self.counters.get_mut(name) {
                sums.add(&grid);
                *seen = seen.saturating_add(weight);
            } else if self.counters.len() < MAX_NAMES {
                self.counters.insert(name.clone(), (grid, weight));
            }
        }
        for metric in reading.metrics.iter() {
            if self.metrics.len() < MAX_NAMES
                && self
                    .metrics
                    .iter()
                    .all(|(known, _)| known.name != metric.name)
                && let Ok(formula) = parse(&metric.formula)
            {
                self.metrics.push((metric.clone(), formula.into()));
            }
        }
    }

    /// A counter that only some readings had is scaled up to all of them.
    fn values(&self) -> Vec<CounterValue> {
        let scale = |(sums, seen): &(Grid, u64)| {
            sums.scaled(self.weight.max(1) as f64 / (*seen).max(1) as f64)
        };
        let grids: BTreeMap<&str, Grid> = self
            .counters
            .iter()
            .map(|(name, sums)| (&**name, scale(sums)))
            .collect();
        let is_scaled = |name: &str| {
            self.counters
                .get(name)
                .is_some_and(|&(_, seen)| seen < self.weight)
        };
        let metrics = self.metrics.iter().map(|(metric, formula)| CounterValue {
            name: metric.name.to_string(),
            value: formula.evaluate(&|name| grids.get(name)),
            unit: metric.unit.clone(),
            estimated: formula
                .leaves()
                .iter()
                .any(|leaf| is_scaled(&leaf.to_string())),
            ..CounterValue::default()
        });
        let counters = grids.iter().map(|(&name, grid)| CounterValue {
            name: name.to_owned(),
            value: Some(grid.total()),
            unit: String::new(),
            estimated: is_scaled(name),
            samples: grid.values().to_vec(),
            shape: Some(grid.extents().into()),
        });
        metrics.chain(counters).collect()
    }
}

fn by_name(values: &[CounterValue]) -> BTreeMap<String, f64> {
    values
        .iter()
        .filter_map(|each| Some((each.name.clone(), each.value?)))
        .collect()
}

#[derive(Clone, Debug, Default)]
struct Measured {
    sums: Sums,
    overlapped: u64,
    per_submit: u64,
    /// The GPU's model and performance level when its counters were last suspect.
    gfx: String,
    level: Option<String>,
}

impl Measured {
    fn details(&self) -> CounterDetails {
        let values = self.sums.values();
        let metric = |name: &str| values.iter().find(|each| each.name == name)?.value;
        // Values that are mostly another's say nothing about this kernel.
        let telling = self.sums.suspect.is_none() && self.overlapped <= self.sums.weight / 2;
        CounterDetails {
            dispatches: self.sums.weight,
            overlapped: self.overlapped,
            per_submit: self.per_submit,
            estimated: values.iter().any(|value| value.estimated),
            suspect: self
                .sums
                .suspect
                .map(|suspect| explain(suspect, &self.gfx, self.level.as_deref())),
            limit: what_limits(metric).filter(|_| telling),
            values,
        }
    }
}

/// The counters of one process's kernels.
#[derive(Clone, Debug, Default)]
pub struct KernelSums {
    /// By the kernel's key; `None` for submits of different kernels.
    kernels: FxHashMap<Option<u64>, Measured>,
}

impl KernelSums {
    pub fn fold(&mut self, counters: KernelCounters, gpu: Option<&GpuModel>) {
        let key = counters.kernel.as_ref().map(|kernel| kernel.key());
        if self.kernels.len() >= MAX_KERNELS && !self.kernels.contains_key(&key) {
            return;
        }
        let measured = self.kernels.entry(key).or_default();
        let dispatches = u64::from(counters.dispatches);
        measured.sums.add(&counters.reading, dispatches);
        if counters.overlapped {
            measured.overlapped = measured.overlapped.saturating_add(dispatches);
        }
        if counters.scope == CounterScope::Submit {
            measured.per_submit = measured.per_submit.saturating_add(dispatches);
        }
        if let Some(gpu) = gpu.filter(|_| counters.reading.suspect.is_some()) {
            measured.gfx = gpu.gfx().to_owned();
            measured.level = gpu.latest().performance_level.clone();
        }
    }

    pub fn summary(&self, kernel_key: u64) -> KernelCounterSummary {
        let counter_details = self.kernels.get(&Some(kernel_key)).map(Measured::details);
        KernelCounterSummary {
            counters: by_name(
                counter_details
                    .as_ref()
                    .map_or(&[], |details| &details.values),
            ),
            counter_details,
        }
    }

    /// Of the submits that held different kernels.
    pub fn submits(&self) -> Option<CounterDetails> {
        self.kernels.get(&None).map(Measured::details)
    }
}

/// The counters of all GPUs.
#[derive(Clone, Debug, Default)]
pub struct DeviceSums {
    gpus: BTreeMap<GpuIndex, Sampled>,
}

#[derive(Clone, Debug, Default)]
struct Sampled {
    sums: Sums,
    /// The passes so far of the current rotation, which becomes one moment.
    round: Sums,
    history: VecDeque<CounterHistoryPoint>,
}

impl DeviceSums {
    pub fn fold(&mut self, time_ns: u64, counters: DeviceCounters) {
        let DeviceCounters {
            gpu,
            duration_ns,
            reading,
        } = counters;
        let sampled = self.gpus.entry(gpu).or_default();
        sampled.sums.add(&reading, duration_ns);
        sampled.round.add(&reading, duration_ns);
        if reading.pass.saturating_add(1) < reading.passes {
            return;
        }
        let round = std::mem::take(&mut sampled.round);

        if sampled.history.len() == HISTORY {
            sampled.history.pop_front();
        }
        sampled.history.push_back(CounterHistoryPoint {
            time_ns,
            duration_ns: round.weight,
            counters: by_name(&round.values()).into(),
        });
    }

    pub fn summary(&self, index: GpuIndex, gpu: &GpuModel) -> DeviceCounterSummary {
        let level = gpu.latest().performance_level.as_deref();
        let Some(sampled) = self.gpus.get(&index) else {
            return DeviceCounterSummary::default();
        };
        let values = sampled.sums.values();
        DeviceCounterSummary {
            sampled_ns: sampled.sums.weight,
            suspect: sampled
                .sums
                .suspect
                .map(|suspect| explain(suspect, gpu.gfx(), level)),
            counters: by_name(&values),
            values,
            history: sampled.history.iter().cloned().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hsatop_event::{Kernel, Samples};

    fn summed(readings: &[&[(&str, u64)]]) -> KernelCounterSummary {
        let kernel = Arc::new(Kernel::from_symbol("k", None));
        let mut sums = KernelSums::default();
        for values in readings {
            let samples = |value| Samples {
                values: vec![value],
                ..Samples::default()
            };
            let reading = CounterReading {
                samples: values
                    .iter()
                    .map(|&(name, value)| (name.into(), samples(value)))
                    .collect(),
                metrics: [Metric {
                    name: "rate".into(),
                    formula: "HIT/(HIT+MISS)".into(),
                    unit: String::new(),
                }]
                .into(),
                ..CounterReading::default()
            };
            let kernel = Some(kernel.clone());
            sums.fold(
                KernelCounters {
                    kernel,
                    dispatches: 1,
                    reading,
                    ..KernelCounters::default()
                },
                None,
            );
        }
        sums.summary(kernel.key())
    }

    #[test]
    fn a_ratio_is_of_the_sums_and_not_a_mean_of_ratios() {
        let summary = summed(&[&[("HIT", 1), ("MISS", 0)], &[("HIT", 0), ("MISS", 3)]]);
        assert_eq!(summary.counters["rate"], 0.25);
        assert!(!summary.counter_details.unwrap().estimated);
    }

    #[test]
    fn a_rotated_counter_is_scaled_up_and_marked() {
        let summary = summed(&[
            &[("HIT", 6), ("ALL", 1)],
            &[("MISS", 2), ("ALL", 1)],
            &[("HIT", 6), ("ALL", 1)],
        ]);
        let values = summary.counter_details.unwrap().values;
        let values: Vec<_> = values
            .iter()
            .map(|each| (&*each.name, each.value.unwrap(), each.estimated))
            .collect();
        assert_eq!(
            values,
            [
                ("rate", 0.75, true),
                ("ALL", 3., false),
                ("HIT", 18., true),
                ("MISS", 6., true)
            ]
        );
    }

    #[test]
    fn a_metric_with_an_input_yet_to_be_read_is_unknown() {
        let summary = summed(&[&[("HIT", 6)]]);
        assert_eq!(summary.counters.keys().collect::<Vec<_>>(), ["HIT"]);
        assert_eq!(summary.counter_details.unwrap().values[0].value, None);
    }
}
