//! Recordings in other formats.

pub mod jsonl;
pub mod lines;
