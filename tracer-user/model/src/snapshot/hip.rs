//! What HIP and roctx tell of a process.

use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;

use serde::Serialize;

use hsatop_event::{Call, GpuIndex};

/// The kernels of one stream on one GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct StreamTotals {
    /// `None` for the sum of those that there was no room for.
    pub stream: Option<NonZeroU32>,
    pub gpu: Option<GpuIndex>,
    /// The untimed included.
    pub dispatches: u64,
    pub untimed: u64,
    /// `None` if none was timed.
    pub total_ns: Option<u64>,
}

/// The ranges of one name, and the kernels of which such a range was the innermost.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct RangeTotals {
    /// `None` for those whose beginning was not seen.
    pub name: Option<Arc<str>>,
    /// Those that have ended, or were open when hsatop left.
    pub count: u64,
    /// Of those that were seen from beginning to end; `None` if there is none.
    pub host_ns: Option<u64>,
    /// `None` where no kernel can be told to be in them, as in a range that was started.
    pub dispatches: Option<u64>,
    pub untimed: Option<u64>,
    pub total_ns: Option<u64>,
}

/// The latest call of one HIP function that failed with one status.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HipError {
    pub time_ns: u64,
    /// The name of its status.
    pub error: String,
    /// For a lack of memory: an allocation has succeeded since.
    pub recovered: bool,
    #[serde(flatten)]
    pub call: Call,
}

/// Where a process has lately been blocked the longest.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    pub function: Arc<str>,
    pub site: Option<NonZeroU64>,
}
