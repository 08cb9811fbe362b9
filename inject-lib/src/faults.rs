//! Memory faults, resets and queue errors. We only listen: whether and how the process then
//! aborts is up to the runtime and the application, as before.

#![expect(unsafe_code, reason = "callbacks from the runtime")]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

use tracer_common::hsa::{packet::Packet, signal};
use tracer_common::record::{Fault, NONE};

use crate::hsa::{ERROR, call_address};
use crate::process::{self, Process};
use crate::queue::{Object, Queue};
use crate::{guard, names, sys, timing};

const EVENT_MEMORY_FAULT: u32 = 0;
const EVENT_HARDWARE_EXCEPTION: u32 = 1;

/// The offset in a queue of the signal through which the GPU reports an error.
const INACTIVE_SIGNAL: usize = 192;

/// `hsa_amd_event_t`, which cannot be unregistered. Success would tell the runtime that the fault
/// is handled, and keep it from aborting.
pub extern "C" fn on_system_event(event: &[u64; 4], _data: u64) -> u32 {
    let &[kind, agent, detail, reasons] = event;
    let (kind, address, code) = match kind as u32 {
        EVENT_MEMORY_FAULT => (Fault::MEMORY, detail, reasons as u32),
        EVENT_HARDWARE_EXCEPTION => (Fault::HARDWARE, NONE, (detail >> 32) as u32),
        _ => return ERROR,
    };
    let Some(process) = process::timing() else {
        return ERROR;
    };
    process.with_runtime(|runtime| {
        let agent = runtime.agent_number(agent);
        let fault = Fault {
            kind,
            agent: agent.map_or(NONE, |agent| agent as u64),
            address,
            code: code.into(),
            ..at_head_of(process, None)
        };
        process.emit_vital(Fault::TAG, &fault.words());
        runtime.drain(process);
    });
    ERROR
}

fn head(queue: &Queue) -> Option<Packet> {
    let ring = queue.gpu_ring();
    let index = ring.read_index();
    let packet = (index < ring.write_index()).then(|| ring.packet(index))?;
    timing::has_dispatch_body(&packet).then_some(packet)
}

fn at_head_of(process: &Process, queue: Option<&Queue>) -> Fault {
    let packet = queue.and_then(head);
    let kernel = |packet: Packet| names::kernel_id(process, packet.kernel_object()).into();
    Fault {
        time: process.now(),
        queue: queue.map_or(NONE, Queue::id),
        kernel: packet.map_or(NONE, kernel),
        scratch_bytes: packet.map_or(NONE, |packet| packet.private_segment_bytes().into()),
        ..Fault::default()
    }
}

#[derive(Default)]
pub struct ErrorCallback {
    /// Where in the runtime's object ours stands, or zero.
    place: AtomicU64,
    original: AtomicU64,
    reported: AtomicBool,
}

impl ErrorCallback {
    /// The function that the queue's creator gave, if it was found.
    pub fn original(&self) -> Option<u64> {
        (self.place.load(Relaxed) != 0).then(|| self.original.load(Relaxed))
    }
}

/// No call reaches the error callback of a queue that exists. False if it was not found.
pub fn wrap_error_callback(queue: &Queue, object: &Object) -> bool {
    let ours = on_queue_error as *const () as u64;
    let state = &queue.error_callback;
    state.reported.store(false, Relaxed);
    state.place.store(0, Relaxed);
    let Some((place, callback)) = object.error_callback() else {
        return false;
    };
    if callback != ours {
        state.original.store(callback, Relaxed);
    }
    state.place.store(place, Relaxed);
    swap(place, callback, ours);
    true
}

pub fn unwrap_error_callback(queue: &Queue) {
    let state = &queue.error_callback;
    let place = state.place.swap(0, Relaxed);
    if place != 0 {
        let ours = on_queue_error as *const () as u64;
        swap(place, ours, state.original.load(Relaxed));
    }
}

fn swap(place: u64, old: u64, new: u64) {
    // SAFETY: the place is in the object of a live queue.
    let _ = unsafe { sys::word(place) }.compare_exchange(old, new, SeqCst, Relaxed);
}

extern "C-unwind" fn on_queue_error(status: u32, address: u64, data: u64) {
    let Some(queue) = process::resident().and_then(|it| it.queues.any_at(address)) else {
        return;
    };
    let original = queue.error_callback.original.load(Relaxed) as usize;
    if let Some(process) = process::timing() {
        guard(|| report_queue_error(process, queue, status.into()));
        process.with_runtime(|runtime| runtime.drain(process));
    }
    // SAFETY: these are the arguments that the runtime meant for it.
    unsafe { call_address(original, [status.into(), address, data]) };
}

fn report_queue_error(process: &Process, queue: &Queue, code: u64) {
    if !queue.error_callback.reported.swap(true, Relaxed) {
        let fault = Fault {
            kind: Fault::QUEUE,
            agent: queue.agent().map_or(NONE, |agent| agent as u64),
            address: NONE,
            code,
            ..at_head_of(process, Some(queue))
        };
        process.emit_vital(Fault::TAG, &fault.words());
    }
}

/// Where the callback could not be wrapped: once it has returned, the runtime sets the queue's
/// inactive signal to -1.
pub fn look_for_stopped_queues(process: &Process) {
    let is_unwrapped = |queue: &&Queue| queue.error_callback.place.load(Relaxed) == 0;
    for queue in process.queues.live().filter(is_unwrapped) {
        let value = queue.gpu_ring().field(INACTIVE_SIGNAL) + signal::VALUE as u64;
        if sys::holds(value, u32::MAX) == Some(true) {
            report_queue_error(process, queue, NONE);
        }
    }
}
