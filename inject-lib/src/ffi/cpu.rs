//! Single instructions of x86-64.

use std::arch::x86_64::{__m128i, _mm_mfence, _mm_sfence, _mm_stream_load_si128, _rdtsc};
use std::sync::atomic::{AtomicI64, AtomicU64};

/// The time-stamp counter.
#[inline]
pub fn tsc() -> u64 {
    // SAFETY: hsatop asks for it only where Linux's own clock is built on it.
    unsafe { _rdtsc() }
}

/// Subtracts one, and says whether that leaves zero or more. It takes no lock, so of two threads that
/// do this at once one may have no effect. A thread that is preempted never stores a stale value.
#[inline(always)]
pub fn count_down(counter: &AtomicI64) -> bool {
    let is_negative: u8;
    // SAFETY: the counter is an aligned word, which is only ever read and written whole.
    unsafe {
        std::arch::asm!(
            "dec qword ptr [{}]",
            "sets {}",
            in(reg) counter.as_ptr(),
            lateout(reg_byte) is_negative,
            options(nostack),
        )
    };
    is_negative == 0
}

/// Takes its cache lines from the cores that last read them, ahead of our writing.
#[inline]
pub fn prefetch<T>(place: *const T) {
    for offset in (0..size_of::<T>()).step_by(64) {
        let line = place.cast::<u8>().wrapping_add(offset);
        // SAFETY: a prefetch changes nothing, and a processor without this one ignores it.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags))
        };
    }
}

/// Orders stores to GPU memory, which the CPU would otherwise combine.
pub fn store_fence() {
    // SAFETY: every x86-64 has it.
    unsafe { _mm_sfence() };
}

/// Before [`stream_slot`]: HIP's non-temporal stores may still be in this core, as may what we
/// streamed a lap ago.
#[inline]
pub fn full_fence() {
    // SAFETY: every x86-64 has it.
    unsafe { _mm_mfence() };
}

/// Reads a slot of a ring in GPU memory, which the CPU maps write-combined and never caches.
/// Streaming loads fetch it in one trip over the bus, where plain ones make one each.
///
/// # Safety
/// The slot must be 16-byte aligned, and the CPU must have SSE4.1.
#[target_feature(enable = "sse4.1")]
pub unsafe fn stream_slot(slot: &[AtomicU64; 8]) -> [u64; 8] {
    let quarters = slot.as_ptr().cast::<__m128i>();
    // SAFETY: the slot has four aligned quarters, and any bits are valid words.
    unsafe {
        let copy = [0, 1, 2, 3].map(|quarter| _mm_stream_load_si128(quarters.add(quarter)));
        std::mem::transmute::<[__m128i; 4], [u64; 8]>(copy)
    }
}
