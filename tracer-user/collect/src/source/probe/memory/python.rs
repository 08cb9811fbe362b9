//! The Python line of an allocation in a process that is only watched.

use std::time::{Duration, Instant};

use tracer_common::probe::{CopiedFrames, FrameChain};

use crate::source::outside_sites::OutsideSites;
use hsatop_event::{FromSite, Kind, Pid, SiteBasis};
use hsatop_target::Target;
use hsatop_target::python::Interpreter;

/// Some threads that allocate never run Python.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub(super) struct PythonCallers {
    interpreter: Interpreter,
    sites: OutsideSites,
    /// When a thread was last looked for.
    looked: Option<Instant>,
}

impl PythonCallers {
    pub(super) fn of(process: &Target) -> Option<Self> {
        Some(Self {
            interpreter: Interpreter::of(process, &process.mappings().ok()?)?,
            sites: OutsideSites::default(),
            looked: None,
        })
    }

    /// What the probes need to copy each thread's frames.
    pub(super) fn note_threads(&mut self, process: &Target) -> Vec<(Pid, FrameChain)> {
        self.interpreter.note_threads(process);
        self.interpreter.frame_chains()
    }

    /// The same after an allocation with no frames, as the thread may be new.
    pub(super) fn look_again(&mut self, process: &Target) -> Vec<(Pid, FrameChain)> {
        if self
            .looked
            .is_some_and(|at| at.elapsed() < LOOK_AGAIN_AFTER)
        {
            return Vec::new();
        }
        self.looked = Some(Instant::now());
        self.note_threads(process)
    }

    /// With what must be told of it.
    pub(super) fn site(
        &mut self,
        process: &Target,
        tid: Pid,
        copy: &CopiedFrames,
    ) -> Option<(FromSite, Option<Kind>)> {
        let stack = (self.interpreter).copied_stack(&process.memory().ok()?, tid, copy)?;
        (!stack.frames.is_empty()).then_some(())?;
        let (site, new) = self.sites.id_of(stack.frames, stack.is_truncated);
        let from = FromSite {
            site,
            site_basis: site.and(Some(SiteBasis::Walked)),
        };
        Some((from, new))
    }
}
