//! Who counts a process's calls: the probes, or inject-lib.
//!
//! The change cannot be timed from outside to within a call. So while it is under way the probes
//! stay on, and look at a slot of the API table to see whether inject-lib's hooks are in.

use tracer_common::probe::Control;

/// A slot that inject-lib hooks, and what it holds without the hook.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Sentinel {
    pub(super) address: u64,
    pub(super) unhooked: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Counter {
    Probes,
    /// The hooks are about to go in.
    Leaving(Sentinel),
    /// Without a sentinel if the hooks were in from the start.
    Inside(Option<Sentinel>),
    /// The hooks are about to come out.
    Returning(Sentinel),
}

impl Counter {
    pub(super) fn is_inside(self) -> bool {
        matches!(self, Self::Inside(_))
    }

    pub(super) fn control(self) -> Control {
        match self {
            Self::Probes => Control::default(),
            Self::Inside(_) => Control {
                inside: 1,
                ..Control::default()
            },
            Self::Leaving(sentinel) | Self::Returning(sentinel) => Control {
                sentinel_address: sentinel.address,
                sentinel_unhooked: sentinel.unhooked,
                ..Control::default()
            },
        }
    }
}
