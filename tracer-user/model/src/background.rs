//! A value that another thread may be working on. Whoever needs it waits for that.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;

/// The one thread that decodes a recording keeps no more than these busy.
const MOST_WORKERS: usize = 4;
/// Some jobs take several times as long as the rest, and should not hold up the caller.
const QUEUED_JOBS: usize = 8;

type Job = Box<dyn FnOnce() + Send>;

static WORKERS: LazyLock<Vec<SyncSender<Job>>> = LazyLock::new(|| {
    let start = |_| {
        let (sender, jobs) = mpsc::sync_channel::<Job>(QUEUED_JOBS);
        thread::spawn(move || jobs.into_iter().for_each(|job| job()));
        sender
    };
    (0..MOST_WORKERS).map(start).collect()
});
static ASSIGNED: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug, Default)]
pub struct Background<T> {
    state: Mutex<State<T>>,
    /// Always the same one, so that jobs run in order.
    worker: Option<usize>,
}

#[derive(Debug, Default)]
struct State<T> {
    value: T,
    /// Where the value comes from instead, once the last job is done.
    coming: Option<Receiver<T>>,
}

impl<T> State<T> {
    #[expect(clippy::expect_used, reason = "it passes on a job's panic")]
    fn wait(&mut self) {
        if let Some(coming) = self.coming.take() {
            self.value = coming.recv().expect("a worker has panicked");
        }
    }
}

impl<T: Default + Send + 'static> Background<T> {
    fn awaited(&self) -> MutexGuard<'_, State<T>> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.wait();
        state
    }

    fn state(&mut self) -> &mut State<T> {
        self.state.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.state().wait();
        &mut self.state().value
    }

    /// `work` runs after all that was started earlier.
    pub fn start(&mut self, work: impl FnOnce(&mut T) + Send + 'static) {
        let (done, coming) = mpsc::sync_channel(1);
        let mut earlier = std::mem::take(self.state());
        self.state().coming = Some(coming);
        let assign = || ASSIGNED.fetch_add(1, Ordering::Relaxed) % MOST_WORKERS;
        // If the worker is gone, the next to wait learns of it.
        let _ = WORKERS[*self.worker.get_or_insert_with(assign)].send(Box::new(move || {
            earlier.wait();
            work(&mut earlier.value);
            let _ = done.send(earlier.value);
        }));
    }
}

impl<T: Clone + Default + Send + 'static> Clone for Background<T> {
    fn clone(&self) -> Self {
        let mut copy = Self::default();
        copy.state().value = self.awaited().value.clone();
        copy
    }
}
