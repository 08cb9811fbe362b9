//! What the runtime itself calls: on a fault, on a queue's error, and for scratch memory.

use tracer_common::hsa::queue::ID;

use super::hooks::{Hooks, ScratchEvent, SystemEvent};
use crate::ffi::rocr::call::{ERROR, SCRATCH_EVENTS, SUCCESS, call_address, next_scratch_hook};
use crate::ffi::rocr::{Alive, QueueHandle, error_callback_of};

/// It cannot be unregistered. Success would tell the runtime that the fault is handled, and keep it
/// from aborting.
pub unsafe extern "C" fn system_event<H: Hooks>(event: &[u64; 4], _data: u64) -> u32 {
    let &[kind, agent, ref details @ ..] = event;
    let event = SystemEvent {
        kind: kind as u32,
        agent,
        details: *details,
    };
    // SAFETY: a shut-down waits for the thread that calls this.
    H::system_event(unsafe { Alive::assume() }, event);
    ERROR
}

pub unsafe extern "C-unwind" fn queue_error<H: Hooks>(status: u32, queue: u64, data: u64) {
    let Some(original) = error_callback_of(queue) else {
        return;
    };
    // SAFETY: a queue's destructor waits for the thread that calls this, and these are the
    // arguments that the runtime meant for the creator's callback.
    unsafe {
        H::queue_error(QueueHandle::named(Alive::assume(), queue), status);
        call_address(original as usize, [status.into(), queue, data]);
    }
}

/// The slots of the tools table are in pairs, a start and an end, in the order of
/// `SCRATCH_OPERATIONS`.
pub fn scratch_shims<H: Hooks>() -> [usize; SCRATCH_EVENTS] {
    [
        scratch::<H, 0>,
        scratch::<H, 1>,
        scratch::<H, 2>,
        scratch::<H, 3>,
        scratch::<H, 4>,
        scratch::<H, 5>,
    ]
    .map(|shim| shim as *const () as usize)
}

/// An event's words are its kind, its queue and flags; then, for an allocation, the index of the
/// dispatch and, at the end, the bytes.
unsafe extern "C-unwind" fn scratch<H: Hooks, const SLOT: usize>(event: *const u64) -> u64 {
    const END_OF_ALLOCATION: usize = 1;
    // SAFETY: the event has these words, and its queue exists.
    H::scratch_event(|| unsafe {
        let is_start = SLOT.is_multiple_of(2);
        ScratchEvent {
            operation: SLOT / 2,
            is_start,
            queue_id: match is_start {
                true => 0,
                false => *((*event.add(1) + ID as u64) as *const u64),
            },
            allocation: (SLOT == END_OF_ALLOCATION).then(|| [*event.add(3), *event.add(4)]),
        }
    });
    match next_scratch_hook(SLOT) {
        0 => SUCCESS.into(),
        // SAFETY: this is the event that the runtime meant for it.
        next => unsafe { call_address(next, [event as u64]) },
    }
}
