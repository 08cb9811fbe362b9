//! Packets whose signal field HIP reads again after the doorbell.
//!
//! HIP's graph path of 2026 looks at the last slot of a batch once it has rung it. If that packet
//! has a system-wide fence and any signal, HIP takes the signal for its own and leaves out the
//! barrier behind it, so a later synchronisation would return before the kernels end. A batch of
//! one looks like any other launch, so every such packet that ends a doorbell is lent nothing.

use crate::ffi::hip;
use crate::ffi::rocr::{id, runtime_has};

/// The header bits that say `HSA_FENCE_SCOPE_SYSTEM`.
const SYSTEM_ACQUIRE: u16 = 1 << 10;
const SYSTEM_RELEASE: u16 = 1 << 12;

/// The header bits of which such a packet has one, or zero if no HIP here reads any back. HIP
/// gives its version only by initialising, so it is dated by the runtime's functions that it needs.
pub fn fences() -> u16 {
    if !runtime_has(id!(hsa_amd_memory_async_batch_copy)) || !hip::is_loaded() {
        0
    } else if runtime_has(id!(hsa_amd_queue_create)) {
        SYSTEM_RELEASE
    } else {
        // Until then, a batch of one got only the first of the two fences that HIP counted on.
        SYSTEM_ACQUIRE | SYSTEM_RELEASE
    }
}

/// On RDNA4 HIP gives every dispatch a system-wide acquire.
pub fn covers_every_launch(fences: u16, gfx: &str) -> bool {
    fences & SYSTEM_ACQUIRE != 0 && gfx.starts_with("gfx120")
}
