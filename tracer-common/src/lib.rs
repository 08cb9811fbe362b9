//! What hsatop, its eBPF programs and its injected library agree on.

#![cfg_attr(not(test), no_std)]

pub mod calls;
pub mod catalogue;
pub mod cell;
pub mod counters;
pub mod hsa;
pub mod probe;
pub mod record;
pub mod ring;
pub mod shared;

/// The loom models compile `ring` and `cell` against their own module of this name.
mod sync {
    pub use core::sync::atomic::{AtomicU64, Ordering};
}
