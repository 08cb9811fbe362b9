//! A process's stacks, each with a weight: what a flame graph is drawn from.

use std::sync::Arc;

use crate::groups::NO_STACK;
use crate::snapshot::{Process, SiteStats};
use hsatop_event::{StackFrame, beyond_the_runtime};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    /// The time of the kernels that a stack launched.
    Gpu,
    /// Its long waits for the GPU.
    Blocked,
    /// The time in which the GPU had nothing to do, until it launched.
    Idle,
    /// The bytes that it allocated and has not freed.
    Memory,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WeightedStack {
    /// Outermost first, and without the runtime's and the interpreter's own.
    pub frames: Vec<StackFrame>,
    /// The kernel that the stack ends in.
    pub kernel: Option<String>,
    pub weight: u64,
    pub estimated: bool,
}

/// Stands for a frame that is no function.
pub fn labelled(label: &str) -> StackFrame {
    StackFrame {
        function: Arc::from(label),
        ..StackFrame::default()
    }
}

fn frames_of(site: Option<&SiteStats>) -> Vec<StackFrame> {
    let all = site.map_or(&[][..], |site| &site.frames);
    let callers = beyond_the_runtime(all)
        .iter()
        .filter(|it| !it.is_plumbing());
    let mut frames: Vec<_> = callers.cloned().collect();
    if frames.is_empty() {
        frames.push(all.last().cloned().unwrap_or_else(|| labelled(NO_STACK)));
    }
    if site.is_some_and(|site| site.truncated) {
        frames.push(labelled("(outer frames missing)"));
    }
    frames.reverse();
    frames
}

impl WeightedStack {
    fn at(site: Option<&SiteStats>, weight: u64) -> Self {
        Self {
            frames: frames_of(site),
            kernel: None,
            weight,
            estimated: false,
        }
    }
}

/// What is known to belong to no stack is under [`NO_STACK`], so that the total is the process's.
pub fn stacks(process: &Process, weight: Weight) -> Vec<WeightedStack> {
    let by_site = |of: &dyn Fn(&SiteStats) -> u64| {
        let sites = process.sites.iter().filter(|site| of(site) > 0);
        let stack = |site| WeightedStack {
            estimated: weight == Weight::Idle,
            ..WeightedStack::at(Some(site), of(site))
        };
        sites.map(stack).collect()
    };
    let (mut stacks, whole) = match weight {
        Weight::Gpu => (by_kernel(process), None),
        Weight::Blocked => (by_site(&|site| site.blocked_ns), None),
        Weight::Idle => (
            by_site(&|site| {
                site.starved_ns
                    .and_then(|ns| process.of_all_idle_ns(ns))
                    .unwrap_or(0)
            }),
            (process.gpu_time.as_ref()).and_then(|it| process.of_all_idle_ns(it.starved_ns)),
        ),
        Weight::Memory => (by_allocation(process), process.live_bytes),
    };
    let rest = (stacks.iter()).fold(whole.unwrap_or(0), |rest, it| {
        rest.saturating_sub(it.weight)
    });
    stacks.push(WeightedStack {
        estimated: weight == Weight::Idle && process.dispatches_estimated,
        ..WeightedStack::at(None, rest)
    });
    stacks.retain(|stack| stack.weight > 0);
    stacks
}

fn by_kernel(process: &Process) -> Vec<WeightedStack> {
    let mut unplaced_ns = rustc_hash::FxHashMap::<&str, u64>::default();
    for kernel in &process.kernels {
        crate::tally::add(
            unplaced_ns.entry(&kernel.name).or_default(),
            kernel.total_ns.unwrap_or(0),
        );
    }
    let mut stacks = Vec::new();
    for site in &process.sites {
        for kernel in &site.kernels {
            let Some(left_ns) = unplaced_ns.get_mut(&*kernel.name) else {
                continue;
            };
            let weight = kernel.total_ns.unwrap_or(0).min(*left_ns);
            *left_ns -= weight;
            stacks.push(WeightedStack {
                kernel: Some(kernel.name.clone()),
                estimated: kernel.inferred > 0 || process.dispatches_estimated,
                ..WeightedStack::at(Some(site), weight)
            });
        }
    }
    stacks.extend(unplaced_ns.into_iter().map(|(name, ns)| WeightedStack {
        kernel: Some(name.to_owned()),
        estimated: process.dispatches_estimated,
        ..WeightedStack::at(None, ns)
    }));
    stacks
}

fn by_allocation(process: &Process) -> Vec<WeightedStack> {
    let stacks = process.memory.by_caller(0).map(|(group, bytes)| {
        let site = process
            .site(group.from.site)
            .filter(|site| !site.frames.is_empty());
        let mut stack = WeightedStack::at(site, bytes);
        // The probes give a native stack as text.
        if site.is_none() && !group.stack.is_empty() {
            stack.frames = group.stack.iter().rev().map(|it| labelled(it)).collect();
        }
        stack
    });
    stacks.collect()
}
