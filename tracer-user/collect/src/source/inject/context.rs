//! What a record means depends on those before it: clocks, names, agents and threads.

use std::num::NonZero;
use std::sync::Arc;

use regex::Regex;
use rustc_hash::FxHashMap;
use tracer_common::origin::RawOrigin;
use tracer_common::record::SubmittedRecord;

use super::CaptureConfig;
use super::agents::Agents;
use super::clock_map::HostClock;
use super::range_window::RangeWindow;
use super::ranges::Ranges;
use super::sites::from_site;
use super::thread_ids::ThreadIds;
use super::window::CaptureWindow;
use crate::counters::DispatchLookup;
use hsatop_event::{FromSite, GpuIndex, Kernel, Origin, Pid};
use hsatop_system::clock::now_ns;
use hsatop_target::Target;

/// Far more than any program has. Kernels beyond it are reported as unknown.
const MAX_NAME_BYTES: usize = 512 << 20;

pub const UNKNOWN_KERNEL: &str = "(unknown kernel)";

struct Named {
    kernel: Arc<Kernel>,
    is_captured: bool,
}

pub struct RecordContext {
    pub pid: Pid,
    pub(super) clock: HostClock,
    pub(super) agents: Agents,
    pub(super) window: CaptureWindow,
    pub(super) ranges: Ranges,
    filter: Option<Regex>,
    kernels: FxHashMap<u32, Named>,
    unknown: Named,
    name_bytes: usize,
    /// For a target in another pid namespace.
    threads: Option<ThreadIds>,
}

impl RecordContext {
    pub(super) fn new(target: &Target, args: &CaptureConfig) -> Self {
        Self {
            pid: target.pid(),
            clock: HostClock::new(),
            agents: Agents::default(),
            window: CaptureWindow::new(args.skip, args.dispatch_count(), args.range.is_some()),
            ranges: Ranges::new(args.range.clone().map(|it| RangeWindow::new(it.0))),
            filter: args.kernels.clone().map(|pattern| pattern.0),
            kernels: FxHashMap::default(),
            unknown: Named {
                kernel: Arc::new(Kernel::from_symbol(UNKNOWN_KERNEL, None)),
                is_captured: args.kernels.is_none(),
            },
            name_bytes: 0,
            threads: ThreadIds::of_nested(target),
        }
    }

    #[inline]
    pub fn host_ns(&self, ticks: u64) -> u64 {
        self.clock.ns(ticks)
    }

    /// Our id for one of the target's threads: zero if it ended before we could look.
    #[inline]
    pub fn tid(&mut self, inner: u32) -> Pid {
        (self.threads.as_mut()).map_or(inner, |threads| threads.outer(inner))
    }

    #[inline]
    pub(super) fn origin(&self, raw: &RawOrigin) -> Origin {
        let FromSite { site, site_basis } = from_site(raw.site);
        Origin {
            site,
            site_basis,
            hip_correlation: NonZero::new(raw.hip_correlation),
            stream: NonZero::new(raw.stream),
            graph: NonZero::new(raw.graph),
            graph_node: raw.graph_node.checked_sub(1),
            range: NonZero::new(raw.range),
            range_name: NonZero::new(raw.range).and_then(|id| self.ranges.name_of(id.get())),
            weight: NonZero::new(raw.sample.weight()),
            whole_period: NonZero::new(raw.sample.period()),
        }
    }

    pub(super) fn submitted(&mut self, record: &SubmittedRecord) {
        let &SubmittedRecord {
            queue,
            index,
            kernel,
            submit,
        } = record;
        let is_in_range = |it: &mut RangeWindow| it.admit(queue, index, submit);
        if self.captured(kernel as u32).is_some()
            && self.ranges.window.as_mut().is_none_or(is_in_range)
        {
            self.window.submitted(queue, index);
            self.ranges.is_paused |= self.window.is_full();
        }
    }

    /// Whether `--range`, `--skip` and `--count` let a packet through.
    #[inline]
    pub(super) fn is_in_window(&self, queue: u64, index: u64, submit: u64) -> bool {
        self.window.contains(queue, index) && self.ranges.admits(submit)
    }

    /// Whether `--skip` and `--range` would let through a dispatch that came now.
    pub(super) fn is_window_open(&self) -> bool {
        !self.window.is_skipping() && self.ranges.admits(u64::MAX - 1)
    }

    /// Whether there is a `--range`, which has yet to match.
    pub(super) fn awaits_range(&self) -> bool {
        (self.ranges.window.as_ref()).is_some_and(|it| !it.has_opened())
    }

    pub(super) fn next_round(&mut self) {
        self.clock.refresh();
        if let Some(threads) = &mut self.threads {
            threads.next_round(now_ns());
        }
    }

    pub fn gpu_of_handle(&self, agent: u64) -> Option<GpuIndex> {
        self.agents.with_handle(agent)?.gpu
    }

    pub(super) fn name(&mut self, id: u32, kernel: impl FnOnce() -> Kernel) {
        if self.name_bytes < MAX_NAME_BYTES {
            let kernel = Arc::new(kernel());
            self.name_bytes += kernel.name.len() + kernel.symbol.len() + 256;
            let is_captured = self.matches(&kernel);
            self.kernels.insert(
                id,
                Named {
                    kernel,
                    is_captured,
                },
            );
        }
    }

    pub(super) fn filters_kernels(&self) -> bool {
        self.filter.is_some()
    }

    fn matches(&self, kernel: &Kernel) -> bool {
        hsatop_event::is_chosen_kernel(self.filter.as_ref(), &kernel.name, &kernel.symbol)
    }

    #[inline]
    fn named(&self, id: u32) -> &Named {
        self.kernels.get(&id).unwrap_or(&self.unknown)
    }

    /// The kernel, if `--kernels` lets it through.
    #[inline]
    pub(super) fn captured(&self, id: u32) -> Option<&Arc<Kernel>> {
        let named = self.named(id);
        named.is_captured.then_some(&named.kernel)
    }
}

impl DispatchLookup for RecordContext {
    fn kernel(&self, id: u32) -> Arc<Kernel> {
        self.named(id).kernel.clone()
    }

    fn gpu_by_handle(&self, agent: u64) -> Option<GpuIndex> {
        self.gpu_of_handle(agent)
    }

    fn wanted(&self, queue: u64, index: u64, kernel: Option<&Kernel>) -> bool {
        let is_in_range = |it: &RangeWindow| it.has_admitted(queue, index);
        self.window.contains(queue, index)
            && self.ranges.window.as_ref().is_none_or(is_in_range)
            && kernel.is_none_or(|kernel| self.matches(kernel))
    }
}
