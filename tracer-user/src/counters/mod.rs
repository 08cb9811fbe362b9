//! Hardware counters: what they are called, what is derived from them, and what to ask of a GPU.

mod args;

pub use self::args::Args;
