//! RCCL's communicators, read from outside.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{GpuIndex, Operation};
use crate::description::{Described, Description, Lasts, Shown};

/// Of a process that has RCCL loaded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Communicators {
    /// `None` if none has been found, which does not prove that there is none.
    pub communicators: Option<Vec<Communicator>>,
    /// Any that the process had at this time are listed.
    pub searched_ns: u64,
}

impl Described for Communicators {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(Lasts::No, Shown::Nowhere);
}

/// One rank's part in a group of ranks that run collectives together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Communicator {
    /// RCCL's hash in hex, which is the same on every rank.
    pub id: Arc<str>,
    pub rank: u32,
    pub size: u32,
    pub gpu: Option<GpuIndex>,
    /// The ranks on this host, this one too.
    pub local_ranks: Arc<[u32]>,
    /// Since the communicator was made. `None` for an RCCL that keeps no counts.
    pub launched: Option<BTreeMap<Operation, u64>>,
    /// Its kernels that have been launched and have not ended.
    pub in_flight: Option<u32>,
    /// The first of those.
    pub waiting: Option<CollectiveWait>,
}

impl Communicator {
    /// No real job is larger.
    pub const MAX_SIZE: u32 = 1 << 18;
    /// Of one process.
    pub const MAX_LISTED: usize = 1024;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CollectiveWait {
    /// All operations share one kernel, so these two are known only from a verdict.
    pub operation: Option<Operation>,
    pub sequence: Option<u64>,
    pub queue: u64,
    /// Otherwise it is queued behind other work.
    pub at_head: bool,
    /// As for that queue.
    pub stalled_ns: u64,
    pub stalled_is_lower_bound: bool,
}
