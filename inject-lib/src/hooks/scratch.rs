//! The tools table, through which ROCr 6.1 and later tells of scratch memory. Its slots are in
//! pairs, a start and an end, in the order of `SCRATCH_OPERATIONS`.

use std::cell::Cell;

use tracer_common::hsa::queue::ID;
use tracer_common::record::{NONE, Scratch};

use super::while_timing;
use crate::hsa::{SUCCESS, call_address};
use crate::table;

pub const SCRATCH_HOOKS: usize = 6;
const ALLOCATE: usize = 0;

pub fn scratch_hooks() -> [usize; SCRATCH_HOOKS] {
    [on::<0>, on::<1>, on::<2>, on::<3>, on::<4>, on::<5>].map(|hook| hook as *const () as usize)
}

thread_local! {
    /// When each operation began. An allocation may reclaim while it is under way.
    static STARTED: [Cell<u64>; SCRATCH_HOOKS / 2] = const { [const { Cell::new(0) }; _] };
}

/// An event's words are its kind, its queue and flags; then, for an allocation, the index of the
/// dispatch and, at the end, the bytes.
extern "C-unwind" fn on<const SLOT: usize>(event: *const u64) -> u64 {
    while_timing(|process| {
        let (operation, now) = (SLOT / 2, process.now());
        let is_start = SLOT.is_multiple_of(2);
        let start = STARTED.with(|all| all[operation].replace(if is_start { now } else { 0 }));
        if is_start || start == 0 {
            return;
        }
        // SAFETY: the event has these words, and its queue is live.
        let (queue, [index, bytes]) = unsafe {
            let queue = *((*event.add(1) + ID as u64) as *const u64);
            match operation {
                ALLOCATE => (queue, [*event.add(3), *event.add(4)]),
                _ => (queue, [NONE; 2]),
            }
        };
        let operation = operation as u64;
        let record = Scratch {
            queue,
            operation,
            index,
            bytes,
            start,
            end: now,
        };
        process.report(Scratch::TAG, &record.words());
    });
    match table::next_scratch_hook(SLOT) {
        0 => SUCCESS.into(),
        // SAFETY: this is the event that the runtime meant for it.
        next => unsafe { call_address(next, [event as u64]) },
    }
}
