//! Faults.

use serde::{Deserialize, Serialize};

use super::GpuIndex;
use crate::description::{Described, Description, LastingState, Lasts, Shown, StateRole};

/// Something that the GPU or the runtime reported as fatal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fault {
    pub fault: FaultKind,
    pub gpu: Option<GpuIndex>,
    pub address: Option<u64>,
    pub reason: Option<String>,
    pub queue: Option<u64>,
    /// The kernel at that queue's head.
    pub kernel: Option<String>,
    pub scratch_bytes: Option<u32>,
}

impl Described for Fault {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|_| Some(LastingState::single(StateRole::Fault))),
        Shown::Incident(|_| "fault".to_owned()),
    );
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    #[default]
    Memory,
    HardwareException,
    QueueError,
}
