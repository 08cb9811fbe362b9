//! Keeps a panic of ours from reaching the application.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, OnceLock, TryLockError};

static AFTER_PANIC: OnceLock<fn()> = OnceLock::new();

/// From now on a panic prints nothing, and [`guard`] calls `after_panic` once it has caught one.
pub fn silence_panics(after_panic: fn()) {
    std::panic::set_hook(Box::new(|_| {}));
    AFTER_PANIC.get_or_init(|| after_panic);
}

/// `None` if `work` panicked.
#[inline(always)]
pub fn guard<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work))
        .map_err(|_| note_panic())
        .ok()
}

#[cold]
fn note_panic() {
    AFTER_PANIC.get().inspect(|after_panic| after_panic());
}

/// State that only the holder of the library's lock uses, and that so never has to be waited for.
#[derive(Default)]
pub struct UnderLock<T>(Mutex<T>);

impl<T> UnderLock<T> {
    /// # Panics
    /// If it is in use. That ends the attach, where waiting could hang the application.
    pub fn get(&self) -> MutexGuard<'_, T> {
        match self.0.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(state)) => state.into_inner(),
            Err(TryLockError::WouldBlock) => panic!("it is used without the lock, or twice"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_that_is_used_twice_panics_rather_than_hangs_and_stays_usable() {
        let state = UnderLock::<u32>::default();
        let twice = || {
            let mut first = state.get();
            *first = 7;
            *state.get()
        };
        assert_eq!(guard(twice), None);
        assert_eq!(guard(|| *state.get()), Some(7));
    }
}
