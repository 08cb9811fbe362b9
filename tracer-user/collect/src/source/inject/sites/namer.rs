//! Names the return addresses of a site. That reads the target's libraries, so it is on a worker.

use std::time::Duration;

use hsatop_event::StackFrame;
use hsatop_target::{Service, Target, Unwinder};

pub(super) struct SiteNamer {
    target: Target,
    unwinder: Unwinder,
    has_begun: bool,
}

impl SiteNamer {
    pub(super) fn of(target: &Target) -> Self {
        Self {
            target: target.clone(),
            unwinder: Unwinder::default(),
            has_begun: false,
        }
    }
}

impl Service for SiteNamer {
    type Job = Vec<u64>;
    type Answer = Vec<StackFrame>;

    fn serve(&mut self, addresses: Vec<u64>) -> Vec<StackFrame> {
        self.unwinder.note_libraries_of(&self.target, &addresses);
        self.unwinder.frames(&self.target, &addresses)
    }

    fn idle_after(&self) -> Duration {
        match self.has_begun {
            true => Duration::MAX,
            false => Duration::ZERO,
        }
    }

    /// Its first launch may be the death of the process, and its libraries cannot be opened then.
    fn idle(&mut self) {
        self.has_begun = true;
        self.unwinder.note_libraries(&self.target);
    }
}
