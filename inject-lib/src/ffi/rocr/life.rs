//! Proof that the runtime is running, and that it is the same life of it as earlier.
//!
//! A life lasts from a first `hsa_init` to the last `hsa_shut_down`, which frees every queue,
//! signal and allocation. The next life gives out the same addresses and handles again.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::*};

/// The present life while our hooks would see it end, and otherwise zero.
static WATCHED: AtomicU64 = AtomicU64::new(0);

/// The runtime will not shut down during `'a`.
#[derive(Clone, Copy)]
pub struct Alive<'a>(PhantomData<(&'a (), *const ())>);

impl Alive<'_> {
    /// # Safety
    /// For as long as the result is used, this thread must be in a call to or from the runtime, or
    /// keep it from shutting down in another way.
    #[inline(always)]
    pub unsafe fn assume() -> Self {
        Self(PhantomData)
    }
}

/// Whatever keeps something of the runtime's beyond one call keeps this with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life(pub(super) u64);

impl Life {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    /// Whether what was made in this life is still there. Between attaches that is not known.
    #[inline(always)]
    pub fn is_current(self, _: Alive) -> bool {
        self.0 != 0 && self.0 == WATCHED.load(Acquire)
    }

    pub(super) fn set_watched(life: Option<Self>) {
        WATCHED.store(life.map_or(0, |life| life.0), Release);
    }
}
