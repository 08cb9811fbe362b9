//! Processes: who they are, what is seen of them and how they end.

use serde::{Deserialize, Serialize};

use super::Pid;
use crate::description::{Described, Description, LastingState, Lasts, Shown, StateRole};

/// A process came into view. Sent again for a live process, it updates the identity.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessStart {
    #[serde(flatten)]
    pub identity: Identity,
}

impl Described for ProcessStart {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|_| Some(LastingState::single(StateRole::Identity))),
        Shown::Nowhere,
    );
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    pub comm: String,
    /// With its secrets masked.
    #[serde(deserialize_with = "super::secrets::deserialize_command")]
    pub command: Vec<String>,
    pub user: Option<String>,
    pub uid: Option<u32>,
    pub started_ns: Option<u64>,
    /// The pid in the process's own namespace, where that is not ours.
    pub inner_pid: Option<Pid>,
    pub container: Option<String>,
    pub pod: Option<String>,
    pub slurm_job: Option<String>,
    /// What its launcher calls the job, the same on every host.
    pub job: Option<String>,
    pub rank: Option<u32>,
    /// The variable that gave the rank, `title` or `rccl`.
    pub rank_source: Option<String>,
    /// The parent first, then its parent, and so on.
    pub ancestors: Vec<Ancestor>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ancestor {
    pub pid: Pid,
    pub comm: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessExit {
    /// `None` when the process is gone and its status could not be had.
    pub status: Option<Exit>,
}

impl Described for ProcessExit {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|_| Some(LastingState::single(StateRole::Exit))),
        Shown::Incident(|_| "exit".to_owned()),
    );
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

/// A copy of the HSA runtime that a process has mapped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Runtime {
    /// As the process sees it.
    pub path: String,
    pub device: u64,
    pub inode: u64,
    pub deleted: bool,
}

impl Described for Runtime {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|it| Some(LastingState::keyed(StateRole::Live, [it.device, it.inode]))),
        Shown::Nowhere,
    );
}

/// What the probes see of a process from now on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Coverage {
    pub calls: bool,
    pub allocations: bool,
    /// The probes were in place before the process's first call.
    pub from_start: bool,
    /// HIP's allocations and waits. In a snapshot, this and the rest also tell of [`Hooked`].
    pub hip: bool,
    pub ranges: bool,
    pub collectives: bool,
}

impl Described for Coverage {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|_| Some(LastingState::single(StateRole::Observation))),
        Shown::Nowhere,
    );
}

/// inject-lib became active in the process, paused its capture, or left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attach {
    pub attached: bool,
    pub paused: bool,
    /// Only batches are timed: no dispatch will be reported.
    pub submits_only: bool,
    /// A capture window or a kernel filter leaves dispatches out.
    pub filtered: bool,
    /// Only as many launches are timed as the budget allows, so totals are estimates.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sampled: bool,
}

impl Described for Attach {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|_| Some(LastingState::single(StateRole::Observation))),
        Shown::Nowhere,
    );
}

/// What inject-lib follows of the libraries above the runtime, for as long as it is attached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hooked {
    pub hip: bool,
    pub ranges: bool,
    pub collectives: bool,
}

impl Described for Hooked {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|_| Some(LastingState::single(StateRole::Observation))),
        Shown::Nowhere,
    );
}
