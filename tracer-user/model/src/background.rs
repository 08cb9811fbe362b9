//! A value that another thread may be working on. Whoever needs it waits for that.

use std::panic::resume_unwind;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

#[derive(Debug, Default)]
pub struct Background<T>(Mutex<(T, Option<JoinHandle<T>>)>);

impl<T: Default + Send + 'static> Background<T> {
    fn joined(&self) -> MutexGuard<'_, (T, Option<JoinHandle<T>>)> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(worker) = state.1.take() {
            state.0 = worker.join().unwrap_or_else(|panic| resume_unwind(panic));
        }
        state
    }

    pub fn get_mut(&mut self) -> &mut T {
        drop(self.joined());
        &mut self.0.get_mut().unwrap_or_else(PoisonError::into_inner).0
    }

    pub fn start(&mut self, work: impl FnOnce(&mut T) + Send + 'static) {
        let mut state = self.joined();
        let mut value = std::mem::take(&mut state.0);
        state.1 = Some(thread::spawn(move || {
            work(&mut value);
            value
        }));
    }
}

impl<T: Clone + Default + Send + 'static> Clone for Background<T> {
    fn clone(&self) -> Self {
        Self(Mutex::new((self.joined().0.clone(), None)))
    }
}
