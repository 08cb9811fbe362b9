//! Choosing where the signals that time each queue come from.

use std::sync::atomic::Ordering::Relaxed;

use tracer_common::record::{self, Limit, Method, NONE, Obstacle};

use super::{Queue, read_back};
use crate::process::Process;
use crate::runtime::Runtime;
use crate::table::tools;

/// Notes which of a new queue's packets may be changed.
pub fn restrict(process: &Process, runtime: &Runtime, queue: &Queue) {
    let fences = read_back::fences();
    let obstacle = match queue.agent().map(|agent| &*runtime.agents[agent].name) {
        None => Some(Obstacle::UnknownGpu),
        Some(_) if queue.behind().is_some() => Some(Obstacle::InterceptQueue),
        Some(gfx) if has_metadata_ring(gfx) => Some(Obstacle::MetadataRing),
        Some(_) if queue.ring.is_on_device() => Some(Obstacle::DeviceMemoryRing),
        Some(_) if tools::are_present() => Some(Obstacle::OtherTool),
        Some(gfx) => read_back::covers_every_launch(fences, gfx).then_some(Obstacle::ReadBack),
    };
    queue.read_back_fences.store(fences, Relaxed);
    (queue.obstacle).store(obstacle.map_or(NONE, |it| it as u64), Relaxed);
    queue.method.store(NONE, Relaxed);
    match obstacle {
        Some(_) => runtime.hip.report_unknown(process),
        None if fences != 0 => process.report_limit(Limit::ReadBack, queue.id()),
        None => {}
    }
}

impl Queue {
    #[inline]
    pub fn is_timed_by_hip(&self) -> bool {
        self.method.load(Relaxed) == Method::Hip as u64
    }
}

/// From gfx12.5 a second ring repeats part of each packet's signal.
fn has_metadata_ring(gfx: &str) -> bool {
    let model = gfx.strip_prefix("gfx");
    model.is_some_and(|model| model.len() == 4 && model >= "1250")
}

/// Asks HIP for signals if a queue needs that, and reports each queue whose method has changed.
/// `new` is a queue that is about to go live.
pub fn choose_methods(process: &Process, runtime: &Runtime, new: Option<&Queue>) {
    let queues = || process.queues.live().chain(new);
    tools::look_again();
    for queue in queues().filter(|queue| queue.may_write() && tools::are_present()) {
        queue.obstacle.store(Obstacle::OtherTool as u64, Relaxed);
    }
    // HIP decides before it touches a queue, and its first command may be a whole graph. So it
    // profiles until one of its queues has been seen.
    let hips = || queues().filter(|queue| queue.is_hips.load(Relaxed));
    let is_needed = hips().next().is_none() || hips().any(|queue| !queue.may_write());
    let is_asked = is_needed && runtime.hip.is_available();
    runtime.hip.set(is_asked && process.capturing());
    for queue in queues() {
        let method = match queue.may_write() {
            true => Method::Lent,
            false if is_asked && queue.is_hips.load(Relaxed) => Method::Hip,
            false => Method::Application,
        };
        if queue.method.swap(method as u64, Relaxed) != method as u64 {
            report(process, queue, false);
        }
    }
}

pub fn report(process: &Process, queue: &Queue, destroyed: bool) {
    let record = record::Queue {
        id: queue.id(),
        agent: queue.agent.load(Relaxed),
        slots: queue.slots(),
        destroyed: destroyed.into(),
        method: queue.method.load(Relaxed),
        obstacle: queue.obstacle.load(Relaxed),
    };
    process.emit_vital(record::Queue::TAG, &record.words());
}
