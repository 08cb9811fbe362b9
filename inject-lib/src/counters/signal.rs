//! A hand-made completion signal for our own packets. It has no mailbox, so it raises no interrupt.

use std::sync::atomic::{AtomicU64, Ordering::*};

use tracer_common::hsa::signal;

use crate::ffi::own_memory;
use crate::ffi::rocr::{Alive, Arena, Buffer};

pub struct OwnSignal(Buffer);

impl OwnSignal {
    /// It starts as fired.
    pub fn new(alive: Alive, arena: &mut Arena) -> Option<Self> {
        let buffer = arena.take(alive, signal::BYTES)?;
        (buffer.words(alive).get(signal::KIND / 8)?).store(signal::KIND_USER as u64, Relaxed);
        Some(Self(buffer))
    }

    fn value<'a>(&'a self, alive: Alive<'a>) -> Option<&'a AtomicU64> {
        self.0.words(alive).get(signal::VALUE / 8)
    }

    /// Gives its handle.
    pub fn arm(&self, alive: Alive) -> u64 {
        self.value(alive).inspect(|value| value.store(1, Release));
        self.0.address()
    }

    /// False also if its memory is gone, as after the runtime's end.
    pub fn seems_pending(&self) -> bool {
        own_memory::words(self.0.address() + signal::VALUE as u64) == Some([1])
    }

    pub fn has_fired(&self, alive: Alive) -> bool {
        self.value(alive).is_some_and(|it| it.load(Acquire) == 0)
    }
}
