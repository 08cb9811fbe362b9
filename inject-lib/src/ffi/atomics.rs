//! Two things of atomics that `std` offers only through `unsafe`.

use std::ptr::{self, null_mut};
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::*};

/// An `Option<&'static T>` that any thread may replace.
pub struct AtomicRef<T: Sync + 'static>(AtomicPtr<T>);

impl<T: Sync> AtomicRef<T> {
    pub const fn none() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: only `set` writes here.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub fn set(&self, value: Option<&'static T>) {
        let pointer = value.map_or(null_mut(), |value| ptr::from_ref(value).cast_mut());
        self.0.store(pointer, SeqCst);
    }
}

impl<T: Sync> Default for AtomicRef<T> {
    fn default() -> Self {
        Self::none()
    }
}

/// A table that takes memory only as it is used.
pub fn zeroed_words<const N: usize>() -> Box<[AtomicU64; N]> {
    // SAFETY: zero is a valid atomic.
    unsafe { Box::new_zeroed().assume_init() }
}

/// # Safety
/// `address` must be aligned, and mapped for as long as the result is used.
#[inline(always)]
pub unsafe fn word_at<'a>(address: u64) -> &'a AtomicU64 {
    // SAFETY: the caller's promise.
    unsafe { &*(address as *const AtomicU64) }
}
