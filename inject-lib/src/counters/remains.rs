//! What a collection leaves when it ends with packets of ours still in the application's queues.

use super::device::Access;
use super::signal::OwnSignal;
use super::work::CounterWork;
use crate::ffi::rocr::Alive;

pub struct Remains {
    /// Its memory, to which those packets refer.
    pub(super) work: CounterWork,
    pub(super) awaited: Vec<OwnSignal>,
    /// The last packet on each GPU whose measurement has yet to stop, and the locks on that GPU.
    pub(super) still_measured: Vec<(OwnSignal, Access)>,
}

impl Remains {
    /// Releases the GPUs that are done, and says whether all packets have run.
    pub fn settle(&mut self, alive: Alive) -> bool {
        self.still_measured.retain(|it| !it.0.has_fired(alive));
        self.awaited.retain(|signal| !signal.has_fired(alive));
        !self.is_measuring() && self.awaited.is_empty()
    }

    pub fn is_measuring(&self) -> bool {
        !self.still_measured.is_empty()
    }

    /// Whether [`Self::settle`] may have something to do. This needs no running runtime.
    pub fn may_have_changed(&self) -> bool {
        let last = self.still_measured.iter().map(|it| &it.0);
        last.chain(&self.awaited).any(|it| !it.seems_pending())
    }

    pub fn free(self, alive: Alive) {
        self.work.free(alive);
    }
}
