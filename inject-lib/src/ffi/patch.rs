//! One function pointer of another library's that we stand in front of.

use std::sync::atomic::{AtomicU64, Ordering::*};

use super::atomics::AtomicRef;

/// It serves one slot for the life of the process, as a call may be on its way through at any time.
pub struct Patch {
    slot: AtomicRef<AtomicU64>,
    next: AtomicU64,
    /// What we put in the slot, for as long as it may be called from there.
    ours: AtomicU64,
}

impl Patch {
    pub const fn new() -> Self {
        Self {
            slot: AtomicRef::none(),
            next: AtomicU64::new(0),
            ours: AtomicU64::new(0),
        }
    }

    /// What the slot held before us.
    #[inline(always)]
    pub fn next(&self) -> u64 {
        self.next.load(Acquire)
    }

    /// Whether it serves this slot, which it does from now on if it had none.
    pub fn claim(&self, slot: &'static AtomicU64) -> bool {
        if self.slot.get().is_none() {
            self.slot.set(Some(slot));
        }
        self.slot.get().is_some_and(|it| std::ptr::eq(it, slot))
    }

    /// Puts `ours` in the slot, unless it is there or behind another tool: wrapping that one in
    /// turn would have the two call each other. `skips_us` says of a function that it cannot be
    /// such a wrapper. True if `ours` had been put out.
    pub fn take(&self, ours: u64, skips_us: impl Fn(u64) -> bool) -> bool {
        let Some(slot) = self.slot.get() else {
            return false;
        };
        let (present, was_in) = (slot.load(Acquire), self.ours.load(Relaxed) != 0);
        if present == ours || (was_in && present != self.next() && !skips_us(present)) {
            return false;
        }
        self.next.store(present, Release);
        let is_taken = slot
            .compare_exchange(present, ours, SeqCst, Relaxed)
            .is_ok();
        self.ours.store(if is_taken { ours } else { 0 }, Relaxed);
        was_in
    }

    /// Gives the slot back, if it is still ours.
    pub fn restore(&self) {
        let ours = self.ours.load(Relaxed);
        if let Some(slot) = self.slot.get().filter(|_| ours != 0)
            && (slot.compare_exchange(ours, self.next(), SeqCst, Relaxed)).is_ok()
        {
            self.ours.store(0, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORIGINAL: u64 = 1;
    const OURS: u64 = 2;
    const TOOL: u64 = 3;

    #[test]
    fn a_tool_that_has_wrapped_us_is_never_wrapped_in_turn() {
        let (patch, slot) = (
            Patch::new(),
            &*Box::leak(Box::new(AtomicU64::new(ORIGINAL))),
        );
        let take = || patch.take(OURS, |it| it == ORIGINAL);
        assert!(patch.claim(slot) && !take());
        assert_eq!(slot.swap(TOOL, Relaxed), OURS);
        patch.restore();
        assert!(!take());
        assert_eq!((slot.load(Relaxed), patch.next()), (TOOL, ORIGINAL));

        // It leaves by putting back what the library had.
        slot.store(ORIGINAL, Relaxed);
        assert!(take());
        patch.restore();
        assert_eq!(slot.load(Relaxed), ORIGINAL);
    }
}
