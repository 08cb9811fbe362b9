//! Stacks with their weights, as folded text, a flame graph or pprof.

mod pprof;
mod svg;

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, ensure};

use super::{Exporter, Metadata, Output};
use crate::tables::processes::caption;
use hsatop_event::text::printable;
use hsatop_event::{Event, Kind};
use hsatop_model::Model;
use hsatop_model::profile::{self, Weight, WeightedStack};
use hsatop_model::snapshot::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProfileFormat {
    Folded,
    Flamegraph,
    Pprof,
}

/// It has the model's totals, and so those of `report`.
pub(super) struct ProfileExporter {
    out: Output,
    format: ProfileFormat,
    weight: Weight,
    model: Model,
    /// Of the recordings before this one.
    earlier: Vec<Snapshot>,
}

impl ProfileExporter {
    pub(super) fn new(out: Output, format: ProfileFormat, weight: Weight) -> Self {
        Self {
            out,
            format,
            weight,
            model: Model::default(),
            earlier: Vec::new(),
        }
    }
}

impl Exporter for ProfileExporter {
    fn event(&mut self, event: &Event, _: &Metadata) -> Result<()> {
        match (&event.kind, event.pid) {
            (Kind::Dispatch(it), Some(pid)) => self.model.tally_dispatch(event.time_ns, pid, it),
            (Kind::Submit(it), Some(pid)) => self.model.tally_submit(event.time_ns, pid, it),
            _ => self.model.fold(event.clone()),
        }
        Ok(())
    }

    fn next_recording(&mut self) {
        self.earlier
            .push(std::mem::take(&mut self.model).snapshot());
    }

    fn finish(mut self: Box<Self>, _: &Metadata) -> Result<Vec<String>> {
        self.next_recording();
        let hosts = &self.earlier;
        let processes = Vec::from_iter(
            hosts
                .iter()
                .flat_map(|it| it.processes.iter().map(move |process| (&it.host, process))),
        );
        let mut stacks = Vec::new();
        for &(host, process) in &processes {
            let on = (hosts.len() > 1).then(|| format!(" on {}", host.hostname));
            let root = (processes.len() > 1)
                .then(|| profile::labelled(&(caption(process) + &on.unwrap_or_default())));
            stacks.extend(
                profile::stacks(process, self.weight)
                    .into_iter()
                    .map(|mut stack| {
                        stack.frames.splice(..0, root.clone());
                        stack
                    }),
            );
        }
        ensure!(
            !stacks.is_empty(),
            match self.weight {
                Weight::Memory =>
                    "no traced allocation is live at its end: record as root, from before they are made",
                _ =>
                    "it has no such time: record with --attach, or give another --weight or window",
            }
        );
        match self.format {
            ProfileFormat::Folded => write_folded(&mut self.out, &stacks)?,
            ProfileFormat::Flamegraph => svg::write(&mut self.out, &stacks, self.weight)?,
            ProfileFormat::Pprof => pprof::write(&mut self.out, &stacks, self.weight)?,
        }
        self.out.flush()?;

        let untimed: u64 = processes.iter().filter_map(|it| it.1.untimed).sum();
        let untimed = (untimed > 0 && self.weight == Weight::Gpu)
            .then(|| format!("{untimed} dispatches have no times, and weigh nothing here"));
        let estimated = stacks.iter().any(|stack| stack.estimated).then(|| {
            match processes.iter().any(|it| it.1.dispatches_estimated) {
                true => "timing was sampled: the total, and its division among lines, are estimates",
                false => "the stacks were sampled: the total is exact, and its division among lines is an estimate",
            }
            .to_owned()
        });
        Ok(untimed.into_iter().chain(estimated).collect())
    }
}

/// Outermost first, and safe to print.
fn labels(stack: &WeightedStack) -> Vec<String> {
    let frames = stack.frames.iter().map(ToString::to_string);
    let labels = frames.chain(stack.kernel.clone());
    labels.map(|label| printable(&label).into_owned()).collect()
}

/// One stack a line, as `flamegraph.pl`, speedscope and others read it.
fn write_folded(out: &mut impl Write, stacks: &[WeightedStack]) -> std::io::Result<()> {
    let mut lines = BTreeMap::<String, u64>::new();
    for stack in stacks {
        let labels: Vec<_> = labels(stack)
            .iter()
            .map(|it| it.replace(';', ","))
            .collect();
        let total = lines.entry(labels.join(";")).or_default();
        *total = total.saturating_add(stack.weight);
    }
    (lines.iter()).try_for_each(|(stack, weight)| writeln!(out, "{stack} {weight}"))
}
