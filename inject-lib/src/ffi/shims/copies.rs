//! Asynchronous copies.

use tracer_common::PAGE_BYTES;

use super::hooks::{Hooks, Transfer, forward};
use crate::ffi::rocr::{Alive, call, id};

/// Values of `hsa_amd_copy_direction_t` have a bit for each end that is a device.
const TO_DEVICE: u64 = 1;
const FROM_DEVICE: u64 = 2;

/// Without an engine, the last two words are whatever is on the caller's stack, and go unread.
pub unsafe extern "C-unwind" fn copy<H: Hooks, const ID: u16>(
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
    let describe = || Transfer {
        bytes,
        source,
        destination,
        signal,
    };
    // SAFETY: a shim's contract.
    unsafe { H::copy(Alive::assume(), describe, || forward::<ID, _>(arguments)) }
}

pub unsafe extern "C-unwind" fn copy_rectangle<H: Hooks, const ID: u16>(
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
    let describe = || {
        // SAFETY: the runtime is about to read these three sides too, unless there are none.
        let sides = (range >= PAGE_BYTES).then(|| unsafe { *(range as *const [u32; 3]) });
        let volume = |bytes: u64, side| bytes.saturating_mul(u64::from(side));
        let end = |bit| if direction & bit != 0 { agent } else { 0 };
        Transfer {
            bytes: sides.unwrap_or_default().into_iter().fold(1, volume),
            source: end(FROM_DEVICE),
            destination: end(TO_DEVICE),
            signal,
        }
    };
    // SAFETY: a shim's contract.
    unsafe { H::copy(Alive::assume(), describe, || forward::<ID, _>(arguments)) }
}

/// Its arguments differ between releases, so this keeps the six registers, leaves the stack as it
/// is, and jumps.
#[unsafe(naked)]
pub unsafe extern "C" fn batch_copy<H: Hooks, const ID: u16>() {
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
        before = sym before_batch_copy::<H>,
    )
}

/// Gives the function to go on to.
unsafe extern "C" fn before_batch_copy<H: Hooks>() -> usize {
    // SAFETY: a shim's contract.
    H::before_batch_copy(unsafe { Alive::assume() });
    call::next(id!(hsa_amd_memory_async_batch_copy))
}

/// HIP 6 turns copy profiling off when it has no use for it.
pub unsafe extern "C-unwind" fn set_profiling<H: Hooks, const ID: u16>(on: u64) -> u64 {
    // SAFETY: a shim's contract, and either value is valid.
    unsafe { forward::<ID, _>([if H::is_timing() { 1 } else { on }]) }
}
