//! Conclusions, in words.

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// One sentence with its evidence, naming only the culprit.
    pub text: String,
    /// The user's line that it comes from, which `text` has too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
    /// It held until a process ended, and no longer does. It stays to explain that end.
    pub past: bool,
}

impl Finding {
    pub fn at(self, line: Option<String>) -> Self {
        Self { line, ..self }
    }

    /// Something is wrong now.
    pub fn is_alarm(&self) -> bool {
        self.kind.is_grave() && !self.past
    }
}

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    Fault,
    Reset,
    CollectiveMismatch,
    Straggler,
    Stalled,
    Leak,
    Evicted,
    Oversubscribed,
    Throttled,
    FailingCalls,
    TwoRuntimes,

    OutOfMemory,
    Growing,
    Spinning,
    LateRank,
    CommunicationBound,
    CopyBound,
    SyncBound,
    HostBound,
    LaunchBound,
    TakingTurns,
    GpuBound,
    Queued,
    SharedGpu,
    BusyElsewhere,
    PowerLimited,
    UnownedMemory,
}

impl FindingKind {
    /// Something is wrong, rather than worth knowing.
    pub fn is_grave(self) -> bool {
        self <= Self::TwoRuntimes
    }

    /// It says what sets the job's pace.
    pub fn is_about_pace(self) -> bool {
        (Self::LateRank..=Self::Queued).contains(&self)
    }

    pub fn saying(self, text: String) -> Finding {
        Finding {
            kind: self,
            text,
            line: None,
            past: false,
        }
    }
}
