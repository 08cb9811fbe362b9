//! Conclusions, in words.

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// One sentence with its evidence, naming only the culprit.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    Fault,
    Stalled,
    Leak,
    LaunchBound,
    GpuBound,
}

impl FindingKind {
    /// Something is wrong, rather than worth knowing.
    pub fn is_alarm(self) -> bool {
        matches!(self, Self::Fault | Self::Stalled | Self::Leak)
    }
}
