//! Choosing where the signals that time each queue come from.

use std::sync::atomic::Ordering::Relaxed;

use tracer_common::record::{Limit, Method, NONE, Obstacle, QueueRecord, RecordKind};

use super::read_back;
use crate::ffi::hip::HipProfiling;
use crate::ffi::rocr::Rocr;
use crate::output::Output;
use crate::queues::{QueueEntry, QueueTable};
use crate::{other_tools, windows};

/// Notes which of a new queue's packets may be changed.
pub fn restrict(output: &Output, rocr: &Rocr, hip: &HipProfiling, queue: &QueueEntry) {
    let fences = read_back::fences();
    let obstacle = match queue.agent().map(|agent| &*rocr.agents[agent].name) {
        None => Some(Obstacle::UnknownGpu),
        Some(_) if queue.is_intercepted() => Some(Obstacle::InterceptQueue),
        Some(gfx) if has_metadata_ring(gfx) => Some(Obstacle::MetadataRing),
        Some(_) if queue.is_on_device() => Some(Obstacle::DeviceMemoryRing),
        Some(_) if other_tools::are_present() => Some(Obstacle::OtherTool),
        Some(gfx) => read_back::covers_every_launch(fences, gfx).then_some(Obstacle::ReadBack),
    };
    queue.read_back_fences.store(fences, Relaxed);
    (queue.obstacle).store(obstacle.map_or(NONE, |it| it as u64), Relaxed);
    queue.method.store(NONE, Relaxed);
    match obstacle {
        Some(_) => (hip.limit().into_iter()).for_each(|limit| output.report_limit(limit, NONE)),
        None if fences != 0 => output.report_limit(Limit::ReadBack, queue.id()),
        None => {}
    }
}

/// From gfx12.5 a second ring repeats part of each packet's signal.
fn has_metadata_ring(gfx: &str) -> bool {
    let model = gfx.strip_prefix("gfx");
    model.is_some_and(|model| model.len() == 4 && model >= "1250")
}

/// Asks HIP for signals if a queue needs that, and reports each queue whose method has changed.
/// `new` is a queue that is about to go live.
pub fn choose(
    output: &Output,
    queues: &QueueTable,
    hip: &HipProfiling,
    new: Option<&'static QueueEntry>,
) {
    let queues = || queues.followed().chain(new);
    other_tools::look_again();
    for queue in queues().filter(|queue| queue.may_write() && other_tools::are_present()) {
        queue.obstacle.store(Obstacle::OtherTool as u64, Relaxed);
    }
    // HIP decides before it touches a queue, and its first command may be a whole graph. So it
    // profiles until one of its queues has been seen.
    let hips = || queues().filter(|queue| queue.is_hips.load(Relaxed));
    let is_needed = hips().next().is_none() || hips().any(|queue| !queue.may_write());
    let is_asked = is_needed && hip.is_available();
    let is_wanted = is_asked && output.is_capturing();
    let is_in_windows = is_wanted && windows::are_used();
    let bit = is_in_windows
        .then(|| hip.give_bit(output.header.hooked.load(Relaxed)))
        .flatten();
    windows::switch_hip(bit);
    if bit.is_none() {
        hip.set(is_wanted && windows::is_open());
    }
    for queue in queues() {
        let method = match queue.may_write() {
            true => Method::Lent,
            false if is_asked && queue.is_hips.load(Relaxed) => Method::Hip,
            false => Method::Application,
        };
        if queue.method.swap(method as u64, Relaxed) != method as u64 {
            report(output, queue, false);
        }
    }
}

pub fn report(output: &Output, queue: &QueueEntry, destroyed: bool) {
    let record = QueueRecord {
        id: queue.id(),
        agent: queue.agent.load(Relaxed),
        slots: queue.slots.load(Relaxed),
        destroyed: destroyed.into(),
        method: queue.method.load(Relaxed),
        obstacle: queue.obstacle.load(Relaxed),
    };
    output.send(RecordKind::Queue, &record.words());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_gpus_from_gfx12_5_on_have_a_metadata_ring() {
        let models = ["gfx90a", "gfx950", "gfx1201", "gfx1250", "gfx1300"];
        assert_eq!(
            models.map(has_metadata_ring),
            [false, false, false, true, true]
        );
    }
}
