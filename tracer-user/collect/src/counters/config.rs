//! Which counters the user has asked for, and how they are to be collected.

use std::path::PathBuf;

use tracer_common::inside::DeepCapture;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CounterConfig {
    /// Counters, metrics and presets.
    pub counters: Vec<String>,
    /// For the whole GPU at an interval, rather than for each kernel.
    pub device_counters: bool,
    /// In place of counting. A stream is of `counters`.
    pub inside: Option<DeepCapture>,
    /// In milliseconds.
    pub counter_interval: Option<u32>,
    /// Add packets even to a queue whose program may keep its own copy of the write index.
    pub counters_any_queue: bool,
    /// As the target sees it.
    pub aqlprofile: Option<PathBuf>,
    /// The user's own definitions.
    pub counter_defs: Vec<PathBuf>,
}
