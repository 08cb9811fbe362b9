//! Totals for each stack that work was launched from.

use std::sync::Arc;

use serde::Serialize;

use hsatop_event::{SiteId, StackFrame};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SiteStats {
    pub id: SiteId,
    /// The user's line. `None`, and there are no frames, while the stack has yet to be named.
    pub text: Option<Arc<str>>,
    /// Its outer frames are missing.
    pub truncated: bool,
    /// Innermost first.
    pub frames: Arc<[StackFrame]>,
    /// The sums over `kernels`. The time is `None` if there are some and none was timed.
    pub dispatches: u64,
    pub total_ns: Option<u64>,
    /// Some launches were passed over, and these are its shares of them.
    pub estimated: bool,
    /// The longest total first.
    pub kernels: Vec<SiteKernel>,
    pub copies: u64,
    pub copied_bytes: u64,
    /// In waits for the GPU that were long and have ended.
    pub blocked_ns: u64,
    /// An estimate of its part in the gaps in which nothing was submitted. `None` if those are unknown.
    pub starved_ns: Option<u64>,
}

/// Over all sites, these add up to what the kernel has but for its dispatches with no site.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SiteKernel {
    pub name: String,
    pub symbol: String,
    pub dispatches: u64,
    pub untimed: u64,
    /// How many of them were passed over.
    pub inferred: u64,
    pub total_ns: Option<u64>,
}
