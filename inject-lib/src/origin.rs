//! What a thread is in the middle of, which is the origin of the work that it submits.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tracer_common::origin::{RawOrigin, SampleMark, SiteWord};

use crate::windows;

/// Changes after each time in which ranges may have begun or ended unseen.
static RANGE_EPOCH: AtomicU32 = AtomicU32::new(1);

/// The outermost HIP call that a thread is in.
#[derive(Clone, Copy, Default)]
pub struct HipScope {
    pub correlation: u64,
    pub stream: u32,
    pub graph: u32,
}

struct Doing {
    is_in_hip: Cell<bool>,
    hip: Cell<HipScope>,
    /// How many dispatches the launch of a graph has made so far.
    graph_nodes: Cell<u32>,
    dispatches: Cell<u32>,
    range: Cell<u64>,
    range_epoch: Cell<u32>,
}

thread_local! {
    static DOING: Doing = const {
        Doing {
            is_in_hip: Cell::new(false),
            hip: Cell::new(HipScope { correlation: 0, stream: 0, graph: 0 }),
            graph_nodes: Cell::new(0),
            dispatches: Cell::new(0),
            range: Cell::new(0),
            range_epoch: Cell::new(0),
        }
    };
}

#[inline(always)]
pub fn of_copy(site: SiteWord) -> RawOrigin {
    // Every copy is timed, so one stands for no others.
    match windows::mark() {
        mark if mark.is_whole() => of_work(site, mark),
        _ => of_work(site, SampleMark::of_weight(1)),
    }
}

#[inline(always)]
fn of_work(site: SiteWord, sample: SampleMark) -> RawOrigin {
    let hip = DOING.with(|it| it.hip.get());
    RawOrigin {
        site,
        hip_correlation: hip.correlation,
        stream: hip.stream,
        graph: hip.graph,
        range: range().unwrap_or(0),
        graph_node: 0,
        sample,
    }
}

/// To be asked once for each dispatch, in their order, whether or not it is captured.
#[inline(always)]
pub fn of_dispatch(site: SiteWord) -> RawOrigin {
    let mut origin = of_work(site, windows::mark());
    DOING.with(|it| it.dispatches.set(it.dispatches.get().wrapping_add(1)));
    if origin.graph != 0 {
        origin.graph_node = DOING.with(|it| it.graph_nodes.get()).wrapping_add(1);
        DOING.with(|it| it.graph_nodes.set(origin.graph_node));
    }
    origin
}

/// How many the thread has made. It wraps.
pub fn dispatches() -> u32 {
    DOING.with(|it| it.dispatches.get())
}

#[inline(always)]
pub fn is_in_hip() -> bool {
    DOING.with(|it| it.is_in_hip.get())
}

#[inline(always)]
pub fn enter_hip(scope: HipScope) {
    DOING.with(|it| {
        it.is_in_hip.set(true);
        it.hip.set(scope);
        it.graph_nodes.set(0);
    });
}

#[inline(always)]
pub fn leave_hip() -> HipScope {
    DOING.with(|it| {
        it.is_in_hip.set(false);
        it.hip.take()
    })
}

/// The id of the thread's innermost range, or zero. `None` if it has set none since
/// [`forget_ranges`].
#[inline(always)]
pub fn range() -> Option<u64> {
    DOING.with(|it| (it.range_epoch.get() == RANGE_EPOCH.load(Relaxed)).then(|| it.range.get()))
}

pub fn set_range(id: u64) {
    DOING.with(|it| {
        it.range.set(id);
        it.range_epoch.set(RANGE_EPOCH.load(Relaxed));
    });
}

/// Of every thread.
pub fn forget_ranges() {
    RANGE_EPOCH.fetch_add(1, Relaxed);
}
