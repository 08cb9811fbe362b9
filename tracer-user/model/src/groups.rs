//! A process's kernels, summed by the line, the range or the stream that they came from.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::snapshot::Process;
use crate::tally::add;

pub const NO_STACK: &str = "(no stack)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    Site,
    Range,
    Stream,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KernelGroup {
    pub name: String,
    pub dispatches: u64,
    pub untimed: u64,
    /// `None` if none of them was timed.
    pub total_ns: Option<u64>,
    /// It has shares of launches whose stacks were not read, or that were not timed.
    pub estimated: bool,
    /// Of a line: its long waits for the GPU.
    pub blocked_ns: u64,
    /// Of a line: the kernel that took most time.
    pub kernel: Option<String>,
}

impl Grouping {
    /// The row for the kernels that are in no other.
    fn remainder(self) -> &'static str {
        match self {
            Self::Site => NO_STACK,
            Self::Range => "(no range)",
            Self::Stream => "(no stream)",
        }
    }

    /// Whether the process has anything to be grouped by.
    pub fn applies_to(self, process: &Process) -> bool {
        match self {
            Self::Site => process.sites.iter().any(|it| it.dispatches > 0),
            Self::Range => !process.ranges.is_empty(),
            Self::Stream => !process.streams.is_empty(),
        }
    }

    /// The longest total first. They add up to the process's kernels.
    pub fn groups(self, process: &Process) -> Vec<KernelGroup> {
        let mut groups = match self {
            Self::Site => lines(process),
            Self::Range => ranges(process),
            Self::Stream => streams(process),
        };
        let (mut dispatches, mut untimed, mut total_ns) = (0, 0, 0);
        for kernel in &process.kernels {
            add(&mut dispatches, kernel.count);
            add(&mut untimed, kernel.untimed);
            add(&mut total_ns, kernel.total_ns.unwrap_or(0));
        }
        for group in &groups {
            dispatches = dispatches.saturating_sub(group.dispatches);
            untimed = untimed.saturating_sub(group.untimed);
            total_ns = total_ns.saturating_sub(group.total_ns.unwrap_or(0));
        }
        groups.extend((dispatches > 0).then(|| KernelGroup {
            name: self.remainder().to_owned(),
            dispatches,
            untimed: untimed.min(dispatches),
            total_ns: Some(total_ns).filter(|&ns| ns > 0),
            ..KernelGroup::default()
        }));
        (groups.iter_mut()).for_each(|it| it.estimated |= process.dispatches_estimated);
        groups.sort_by_key(|it| Reverse((it.total_ns, it.blocked_ns)));
        groups
    }
}

/// Many stacks can end in one line.
fn lines(process: &Process) -> Vec<KernelGroup> {
    let mut lines = BTreeMap::<&str, (KernelGroup, BTreeMap<&str, u64>)>::new();
    for site in process
        .sites
        .iter()
        .filter(|it| it.dispatches > 0 || it.blocked_ns > 0)
    {
        let Some(text) = &site.text else { continue };
        let (group, kernels) = lines.entry(text).or_default();
        add(&mut group.dispatches, site.dispatches);
        group.total_ns =
            (group.total_ns.into_iter().chain(site.total_ns)).reduce(u64::saturating_add);
        add(&mut group.blocked_ns, site.blocked_ns);
        group.estimated |= site.estimated;
        for kernel in &site.kernels {
            add(&mut group.untimed, kernel.untimed);
            add(
                kernels.entry(&kernel.name).or_default(),
                kernel.total_ns.unwrap_or(0),
            );
        }
    }
    let finish =
        |(name, (group, kernels)): (&str, (KernelGroup, BTreeMap<&str, u64>))| KernelGroup {
            name: name.to_owned(),
            kernel: kernels
                .into_iter()
                .max_by_key(|it| it.1)
                .map(|it| it.0.to_owned()),
            ..group
        };
    lines.into_iter().map(finish).collect()
}

fn ranges(process: &Process) -> Vec<KernelGroup> {
    let groups = process.ranges.iter().map(|range| KernelGroup {
        name: range
            .name
            .as_deref()
            .unwrap_or(hsatop_event::UNNAMED_RANGE)
            .to_owned(),
        dispatches: range.dispatches.unwrap_or(0),
        untimed: range.untimed.unwrap_or(0),
        total_ns: range.total_ns,
        ..KernelGroup::default()
    });
    groups.collect()
}

fn streams(process: &Process) -> Vec<KernelGroup> {
    let groups = process.streams.iter().map(|it| KernelGroup {
        name: match (it.stream, it.gpu) {
            (Some(stream), Some(gpu)) => format!("stream {stream} on GPU {gpu}"),
            (Some(stream), None) => format!("stream {stream}"),
            (None, _) => "(other streams)".to_owned(),
        },
        dispatches: it.dispatches,
        untimed: it.untimed,
        total_ns: it.total_ns,
        ..KernelGroup::default()
    });
    groups.collect()
}
