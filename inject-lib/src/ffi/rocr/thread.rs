//! A thread for calls of the runtime's that wait for a GPU, and so may never return.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use super::call::hsa;
use super::life::Alive;
use crate::ffi::linux;
use crate::guard::guard;

const PATIENCE: Duration = Duration::from_secs(1);

/// It must be finished or dropped before the runtime may shut down. Either waits a little, and
/// keeps the runtime from ever shutting down if the thread is stuck.
pub struct RuntimeThread<T> {
    stop: Option<Sender<()>>,
    /// `None` once the thread is known to have ended.
    result: Option<Receiver<T>>,
    /// A forked child has none of its parent's threads.
    pid: u32,
}

pub struct StopRequest(Receiver<()>);

impl StopRequest {
    /// Sleeps until it comes, for at most `limit`.
    pub fn comes_within(&self, limit: Duration) -> bool {
        self.0.recv_timeout(limit) == Err(RecvTimeoutError::Disconnected)
    }
}

impl<T: Send + 'static> RuntimeThread<T> {
    pub fn spawn(
        _: Alive,
        work: impl FnOnce(Alive, &StopRequest) -> T + Send + 'static,
    ) -> Option<Self> {
        let ((stop, request), (answer, result)) = (mpsc::channel(), mpsc::channel());
        let run = move || {
            // SAFETY: as the type's comment says.
            let alive = unsafe { Alive::assume() };
            guard(|| answer.send(work(alive, &StopRequest(request))));
        };
        linux::spawn(run).ok()?;
        Some(Self {
            stop: Some(stop),
            result: Some(result),
            pid: std::process::id(),
        })
    }
}

impl<T> RuntimeThread<T> {
    pub fn ask_to_stop(&mut self) {
        self.stop = None;
    }

    /// What it gave, if it ends within `limit`. The inner `None` is for a panic.
    fn outcome_within(&mut self, limit: Duration) -> Option<Option<T>> {
        let outcome = self.result.as_ref()?.recv_timeout(limit);
        if matches!(outcome, Err(RecvTimeoutError::Timeout)) {
            return None;
        }
        self.result = None;
        Some(outcome.ok())
    }

    /// Does not wait, and gives an outcome only once.
    pub fn outcome(&mut self) -> Option<Option<T>> {
        self.outcome_within(Duration::ZERO)
    }

    /// `None` if it is stuck, or has panicked.
    pub fn finish(&mut self) -> Option<T> {
        self.ask_to_stop();
        (self.result.is_some() && self.pid == std::process::id()).then_some(())?;
        let outcome = self.outcome_within(PATIENCE);
        if self.result.take().is_some() {
            // SAFETY: it takes no argument. No shut-down has begun, so it only counts a reference.
            unsafe { hsa!(hsa_init()) };
        }
        outcome?
    }
}

impl<T> Drop for RuntimeThread<T> {
    fn drop(&mut self) {
        self.finish();
    }
}
