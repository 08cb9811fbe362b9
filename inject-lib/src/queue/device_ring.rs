//! Reading a ring that is in GPU memory, which the CPU maps write-combined and never caches.
//!
//! Such a ring is never written. A locked instruction there takes a bus lock and is not atomic for
//! the GPU, and a plain store from a thread that stalled for a lap could replace a signal that the
//! application waits for.

use std::arch::x86_64::{__m128i, _mm_mfence, _mm_stream_load_si128};
use std::sync::atomic::AtomicU64;

/// Streaming loads fetch the slot in one trip over the bus, where plain ones make one each.
///
/// # Safety
/// The slot must be 16-byte aligned, and the CPU must have SSE4.1.
#[cold]
#[target_feature(enable = "sse4.1")]
pub unsafe fn read(slot: &[AtomicU64; 8]) -> [u64; 8] {
    let quarters = slot.as_ptr().cast::<__m128i>();
    // HIP's non-temporal stores may still be in this core, as may what we streamed a lap ago.
    _mm_mfence();
    // SAFETY: the slot has four aligned quarters, and any bits are valid words.
    unsafe {
        let copy = [0, 1, 2, 3].map(|quarter| _mm_stream_load_si128(quarters.add(quarter)));
        std::mem::transmute::<[__m128i; 4], [u64; 8]>(copy)
    }
}
