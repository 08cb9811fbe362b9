//! The GPUs and CPUs that a process sees.

use serde::{Deserialize, Serialize};

use super::GpuIndex;
use crate::description::{Described, Description, LastingState, Lasts, Shown, StateRole};

/// An agent as the target's runtime describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Agent {
    pub handle: u64,
    /// `None` for a CPU.
    pub gpu: Option<GpuIndex>,
    pub name: String,
    pub pools: Vec<Pool>,
}

impl Described for Agent {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|it| Some(LastingState::keyed(StateRole::Live, [it.handle, 0]))),
        Shown::Nowhere,
    );
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pool {
    pub handle: u64,
    pub label: String,
    pub bytes: u64,
}
