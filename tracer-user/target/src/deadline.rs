//! Work that may never end. NFS or FUSE can stall any read of a process, even of its memory.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// Work on a thread of its own. Dropping this leaves the thread behind.
pub struct Errand<T> {
    thread: JoinHandle<T>,
    /// Disconnects when the work ends.
    running: Receiver<()>,
}

impl<T: Send + 'static> Errand<T> {
    /// `None` if there is no thread to be had.
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Option<Self> {
        let (token, running) = mpsc::channel();
        let run = move || {
            let _token = token;
            work()
        };
        let thread = thread::Builder::new().spawn(run).ok()?;
        Some(Self { thread, running })
    }

    pub fn ends_within(&self, limit: Duration) -> bool {
        self.running.recv_timeout(limit) == Err(RecvTimeoutError::Disconnected)
    }

    /// Waits without a limit. `None` if the work panicked.
    pub fn outcome(self) -> Option<T> {
        self.thread.join().ok()
    }
}

/// Runs `work`, and leaves it behind if it takes longer than `limit`.
pub fn with_deadline<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let errand = Errand::start(work)?;
    errand.ends_within(limit).then(|| errand.outcome())?
}
