//! The runtime's attribute numbers, and the memory layouts that it shares with the GPU: packets,
//! queues and signals.
//!
//! Each type decodes a copy of the bytes, so that it serves both inside a target and for what
//! is read from outside.

pub mod aqlprofile;
pub mod attribute;
pub mod packet;
pub mod queue;
pub mod signal;

/// The little-endian word at `offset`.
fn word(bytes: &[u8], offset: usize) -> u64 {
    let mut word = [0; 8];
    word.copy_from_slice(&bytes[offset..offset + 8]);
    u64::from_le_bytes(word)
}
