//! Hardware counters.

use serde::{Deserialize, Serialize};

/// Counters over one dispatch, or one submit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelCounters {}

/// Counters of a whole GPU over one interval.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceCounters {}
