//! Gathers samples into families, and hands them to the encoder.

use std::collections::BTreeMap;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::table::row_id;
use hsatop_event::text::printable;

const LONGEST_LABEL: usize = 120;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(Vec<(&'static str, String)>);

impl Labels {
    /// A long value is cut, and ends in a hash of the whole.
    pub fn with(&self, name: &'static str, value: impl ToString) -> Self {
        let value = value.to_string();
        let mut shown = printable(&value).into_owned();
        if shown.len() > LONGEST_LABEL {
            shown.truncate(shown.floor_char_boundary(LONGEST_LABEL - 9));
            shown = format!("{shown}#{:08x}", row_id(&value) >> 32);
        }
        let mut labels = self.clone();
        labels.0.push((name, shown));
        labels
    }

    pub fn with_known(&self, name: &'static str, value: Option<impl ToString>) -> Self {
        value.map_or_else(|| self.clone(), |value| self.with(name, value))
    }
}

/// A figure as Prometheus wants it; `None` if it is unknown, which leaves its series out.
pub trait Figure {
    fn figure(self) -> Option<f64>;
}

impl Figure for f64 {
    fn figure(self) -> Option<f64> {
        Some(self)
    }
}

impl Figure for u64 {
    fn figure(self) -> Option<f64> {
        Some(self as f64)
    }
}

impl Figure for bool {
    fn figure(self) -> Option<f64> {
        Some(self.into())
    }
}

impl<T: Figure> Figure for Option<T> {
    fn figure(self) -> Option<f64> {
        self?.figure()
    }
}

#[derive(Debug)]
struct Family {
    help: &'static str,
    kind: MetricType,
    samples: BTreeMap<Labels, f64>,
}

/// Samples with the same name and labels add up.
#[derive(Debug, Default)]
pub struct Series(BTreeMap<&'static str, Family>);

impl Series {
    pub fn gauge(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &Labels,
        value: impl Figure,
    ) {
        self.add(MetricType::Gauge, name, help, labels, value.figure());
    }

    /// The encoder appends `_total` to the name.
    pub fn counter(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &Labels,
        value: impl Figure,
    ) {
        self.add(MetricType::Counter, name, help, labels, value.figure());
    }

    fn add(
        &mut self,
        kind: MetricType,
        name: &'static str,
        help: &'static str,
        labels: &Labels,
        value: Option<f64>,
    ) {
        if let Some(value) = value {
            let samples = BTreeMap::new();
            let family = self.0.entry(name).or_insert(Family {
                help,
                kind,
                samples,
            });
            *family.samples.entry(labels.clone()).or_default() += value;
        }
    }
}

impl Collector for Series {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        for (name, family) in &self.0 {
            let mut metric = encoder.encode_descriptor(name, family.help, None, family.kind)?;
            for (labels, value) in &family.samples {
                let mut sample = metric.encode_family(&labels.0)?;
                match family.kind {
                    MetricType::Counter => {
                        sample.encode_counter::<NoLabelSet, _, f64>(value, None)?
                    }
                    _ => sample.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}
