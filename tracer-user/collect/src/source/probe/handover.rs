//! Who counts a process's calls: the probes, or inject-lib.
//!
//! The change cannot be timed from outside to within a call. So while it is under way the probes
//! stay on, and look at a slot of the API table to see whether inject-lib's hooks are in.

use tracer_common::probe::ProcessControl;

/// A slot that inject-lib hooks, and what it held before the change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Sentinel {
    pub(super) address: u64,
    pub(super) value: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CountedBy {
    Probes,
    /// The hooks are about to go in.
    Leaving(Sentinel),
    Inside,
    /// The hooks are about to come out.
    Returning(Sentinel),
}

impl CountedBy {
    pub(super) fn is_inside(self) -> bool {
        self == Self::Inside
    }

    pub(super) fn control(self) -> ProcessControl {
        let (inside, sentinel) = match self {
            Self::Probes => (false, None),
            Self::Leaving(sentinel) => (false, Some(sentinel)),
            Self::Inside => (true, None),
            Self::Returning(sentinel) => (true, Some(sentinel)),
        };
        ProcessControl {
            inside: inside.into(),
            sentinel_address: sentinel.map_or(0, |it| it.address),
            sentinel_value: sentinel.map_or(0, |it| it.value),
            ..ProcessControl::default()
        }
    }
}
