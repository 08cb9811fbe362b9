//! What ranks do together: their jobs, their collectives, and who keeps whom waiting.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::Spread;
use hsatop_event::{Communicator, Operation, Pid, SiteId};

/// Two or more processes that work together on GPUs, on one host or several.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Job {
    /// What its launcher calls it, or else its largest communicator, or else its first process.
    pub id: String,
    pub members: Vec<JobMember>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobMember {
    pub host: String,
    pub pid: Pid,
    pub rank: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CommunicatorState {
    #[serde(flatten)]
    pub communicator: Communicator,
    /// The process has destroyed it. The rest is as it last was.
    pub destroyed: bool,
}

/// One verdict for each communicator in which ranks are stalled, those with a culprit first.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CollectiveVerdicts {
    pub collectives: Arc<[CollectiveVerdict]>,
}

/// The ranks are the communicator's own, while `text` has those of the job.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CollectiveVerdict {
    pub communicator: Arc<str>,
    pub size: u32,
    pub cause: HangCause,
    pub operation: Option<Operation>,
    pub sequence: Option<u64>,
    pub text: String,
    /// How long all of `waiting` have.
    pub stalled_ns: u64,
    pub waiting: Vec<u32>,
    /// Those that the others are waiting for.
    pub absent: Vec<u32>,
    /// Nothing is known of these.
    pub unseen: Vec<u32>,
    /// All who waited have since ended.
    pub past: bool,
}

/// Those that explain most come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HangCause {
    Ended,
    NotEntered,
    /// A rank has called another operation, or ranks wait for each other in a circle.
    Mismatch,
    /// A rank has launched it behind other work, which is stuck.
    Queued,
    /// A rank has no kernel pending, and the counts cannot tell why.
    Idle,
    Unseen,
    AllEntered,
    /// Too few are waiting to tell whom for.
    Unknown,
    /// A rank is waiting in another communicator, whose verdict says more.
    WaitsElsewhere,
}

/// One operation of one communicator, seen from inside.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CollectiveTotals {
    pub communicator: Option<Arc<str>>,
    pub operation: Operation,
    pub count: u64,
    pub untimed: u64,
    pub bytes: Option<u64>,
    /// Each of a group has an equal part of its time.
    pub total_ns: Option<u64>,
    pub duration: Option<Spread>,
    /// Of those that were launched alone, over their whole kernels.
    pub bytes_per_second: Option<f64>,
    /// The one that launched the most.
    pub site: Option<SiteId>,
    /// By their numbers, the times of some. Every rank samples the same ones.
    #[serde(skip)]
    pub sampled_ns: Arc<BTreeMap<u64, u64>>,
}

/// The times in which kernels of each sort ran. Both include `overlap_ns`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct CommunicationTime {
    pub compute_ns: u64,
    pub communication_ns: u64,
    pub overlap_ns: u64,
}
