//! What hsatop, its eBPF programs and its injected library agree on.

#![cfg_attr(not(test), no_std)]

#[cfg(not(target_arch = "bpf"))]
pub mod calls;
pub mod catalogue;
#[cfg(not(target_arch = "bpf"))]
pub mod cell;
pub mod code;
#[cfg(not(target_arch = "bpf"))]
mod coded;
#[cfg(not(target_arch = "bpf"))]
pub mod counters;
pub mod hsa;
#[cfg(not(target_arch = "bpf"))]
pub mod inside;
pub mod latency;
#[cfg(not(target_arch = "bpf"))]
pub mod launch;
#[cfg(not(target_arch = "bpf"))]
pub mod origin;
pub mod probe;
#[cfg(not(target_arch = "bpf"))]
pub mod python;
#[cfg(not(target_arch = "bpf"))]
pub mod rccl;
#[cfg(not(target_arch = "bpf"))]
pub mod record;
#[cfg(not(target_arch = "bpf"))]
pub mod ring;
#[cfg(not(target_arch = "bpf"))]
pub mod shared;
#[cfg(not(target_arch = "bpf"))]
pub mod sites;

/// On x86-64, and of the GPU's fault reports.
pub const PAGE_BYTES: u64 = 4096;

/// The loom models compile `ring` and `cell` against their own module of this name.
#[cfg(not(target_arch = "bpf"))]
mod sync {
    pub use core::sync::atomic::{AtomicU64, Ordering};
}
