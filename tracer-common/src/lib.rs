//! What hsatop, its eBPF programs and its injected library agree on.

#![cfg_attr(not(test), no_std)]

pub mod catalogue;
pub mod counters;
pub mod hsa;
pub mod probe;
