//! Memory faults, resets and queue errors. We only listen: whether and how the process then
//! aborts is up to the runtime and the application, as before.

use std::sync::atomic::Ordering::Relaxed;

use tracer_common::hsa::packet::Packet;
use tracer_common::record::{GpuFaultRecord, NONE, RecordKind};

use crate::ffi::rocr::Rocr;
use crate::ffi::shims::SystemEvent;
use crate::output::Output;
use crate::queues::{LiveQueue, QueueEntry, QueueTable};
use crate::timing::Timer;

const EVENT_MEMORY_FAULT: u32 = 0;
const EVENT_HARDWARE_EXCEPTION: u32 = 1;

/// `None` for an event that is no fault. The record has its agent's handle, and no time yet.
pub fn of_system_event(event: &SystemEvent) -> Option<GpuFaultRecord> {
    let (kind, address, code) = match (event.kind, event.details) {
        (EVENT_MEMORY_FAULT, [address, why]) => (GpuFaultRecord::MEMORY, address, why as u32),
        (EVENT_HARDWARE_EXCEPTION, [why, _]) => {
            (GpuFaultRecord::HARDWARE, NONE, (why >> 32) as u32)
        }
        _ => return None,
    };
    Some(GpuFaultRecord {
        time: 0,
        kind,
        agent: event.agent,
        address,
        code: code.into(),
        queue: NONE,
        kernel: NONE,
        scratch_bytes: NONE,
    })
}

/// For a record from [`of_system_event`].
pub fn report_system_fault(output: &Output, rocr: &Rocr, fault: GpuFaultRecord) {
    let fault = GpuFaultRecord {
        time: output.now(),
        agent: rocr.agent_number(fault.agent).map_or(NONE, |it| it as u64),
        ..fault
    };
    output.send(RecordKind::Fault, &fault.words());
}

/// Only the first error of a queue is reported. With `live`, the kernel at its head is named too.
pub fn report_queue_error(timer: &Timer, queue: &QueueEntry, live: Option<LiveQueue>, code: u64) {
    if queue.has_reported_error.swap(true, Relaxed) {
        return;
    }
    let head = live.and_then(|live| {
        let packet = live.head().filter(Packet::has_dispatch_body)?;
        let kernel = (timer.kernels).id(&timer.output, live.ring.alive, packet.kernel_object());
        Some((kernel.into(), packet.private_segment_bytes().into()))
    });
    let (kernel, scratch_bytes) = head.unwrap_or((NONE, NONE));
    let fault = GpuFaultRecord {
        time: timer.output.now(),
        kind: GpuFaultRecord::QUEUE,
        agent: queue.agent.load(Relaxed),
        address: NONE,
        code,
        queue: queue.id(),
        kernel,
        scratch_bytes,
    };
    timer.output.send(RecordKind::Fault, &fault.words());
}

/// For the queues whose error callback could not be wrapped.
pub fn look_for_stopped_queues(timer: &Timer, rocr: &Rocr, queues: &QueueTable) {
    queues.for_each_followed(rocr.alive(), |queue| {
        let is_unwrapped = queue.tracker.wrapped_error_callback().is_none();
        if is_unwrapped && queue.gpu_ring().has_stopped_on_error() {
            report_queue_error(timer, &queue, Some(queue), NONE);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ffi::rocr::fake::{FakeQueue, runtime};
    use crate::kernel_names::tests::symbol;

    #[test]
    fn a_queues_error_is_reported_once_with_the_kernel_at_its_head() {
        let (timer, gpu) = (Timer::new(*Output::for_test()), FakeQueue::new(8));
        let queue = QueueTable::new().add_writable(gpu.handle());
        (timer.kernels).learn(&timer.output, runtime(), 0x7000, symbol("greedy"));
        gpu.write(3, Packet([2 | 1 << 32, 0, 0, 4096, 0x7000, 0, 0, 0]));
        gpu.set_indices(3, 5);
        (0..2).for_each(|_| report_queue_error(&timer, &queue, Some(queue), 0x1008));
        let records = timer.output.take_records(RecordKind::Fault);
        let (fault, _) = GpuFaultRecord::parse(&records[0]).unwrap();
        assert_eq!(records.len(), 1);
        assert_eq!(
            (fault.code, fault.kernel, fault.scratch_bytes),
            (0x1008, 1, 4096)
        );
    }
}
