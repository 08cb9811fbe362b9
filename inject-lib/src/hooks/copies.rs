//! Asynchronous copies.

use tracer_common::record::{Limit, Limited, NONE};

use super::{forward, while_timing};
use crate::hsa::SUCCESS;
use crate::timing::Transfer;
use crate::{process, sys, table};

/// Values of `hsa_amd_copy_direction_t` have a bit for each end that is a device.
const TO_DEVICE: u64 = 1;
const FROM_DEVICE: u64 = 2;

#[inline(always)]
fn timed<const ID: u16>(arguments: [u64; 10], describe: impl FnOnce() -> Transfer) -> u64 {
    let begun = while_timing(|process| process.copies.begin(process, &describe()));
    let status = forward::<ID, _>(arguments);
    if let Some(begun) = begun.flatten().filter(|_| status as u32 != SUCCESS) {
        while_timing(|process| begun.cancel(process));
    }
    status
}

/// Without an engine, the last two words are whatever is on the caller's stack, and go unread.
pub extern "C-unwind" fn copy<const ID: u16>(
    to: u64,
    destination: u64,
    from: u64,
    source: u64,
    bytes: u64,
    count: u64,
    dependencies: u64,
    signal: u64,
    engine: u64,
    force: u64,
) -> u64 {
    let arguments = [
        to,
        destination,
        from,
        source,
        bytes,
        count,
        dependencies,
        signal,
        engine,
        force,
    ];
    timed::<ID>(arguments, || Transfer {
        bytes,
        source,
        destination,
        signal,
    })
}

pub extern "C-unwind" fn copy_rectangle<const ID: u16>(
    to: u64,
    to_offset: u64,
    from: u64,
    from_offset: u64,
    range: u64,
    agent: u64,
    direction: u64,
    count: u64,
    dependencies: u64,
    signal: u64,
) -> u64 {
    let arguments = [
        to,
        to_offset,
        from,
        from_offset,
        range,
        agent,
        direction,
        count,
        dependencies,
        signal,
    ];
    timed::<ID>(arguments, || {
        // SAFETY: the runtime is about to read these three sides too, unless there are none.
        let sides = (range >= sys::PAGE_BYTES).then(|| unsafe { *(range as *const [u32; 3]) });
        let volume = |bytes: u64, side| bytes.saturating_mul(u64::from(side));
        let end = |bit| if direction & bit != 0 { agent } else { 0 };
        Transfer {
            bytes: sides.unwrap_or_default().into_iter().fold(1, volume),
            source: end(FROM_DEVICE),
            destination: end(TO_DEVICE),
            signal,
        }
    })
}

/// Its arguments differ between releases, so this keeps the six registers, leaves the stack as it
/// is, and jumps.
#[unsafe(naked)]
pub extern "C" fn batch_copy<const ID: u16>() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "call {before}",
        "mov r11, rax",
        ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "jmp r11",
        ".cfi_endproc",
        before = sym before_batch_copy,
    )
}

/// Gives the function to go on to. We cannot tell which signals the copies will stamp, and HIP
/// resets signals through pointers. So the stamps of all work that has ended are read first.
extern "C" fn before_batch_copy() -> usize {
    while_timing(|process| {
        process.with_runtime(|runtime| runtime.harvest.catch_up(process));
        if process.capturing() {
            let (limit, queue) = (Limit::BatchCopy as u64, NONE);
            process.report(Limited::TAG, &Limited { limit, queue }.words());
        }
    });
    table::next(id!(hsa_amd_memory_async_batch_copy))
}

/// HIP 6 turns copy profiling off when it has no use for it.
pub extern "C-unwind" fn set_profiling<const ID: u16>(enable: u64) -> u64 {
    forward::<ID, _>([process::timing().map_or(enable, |_| 1)])
}
