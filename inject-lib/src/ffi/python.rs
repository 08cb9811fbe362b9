//! The calling thread's state in the process's CPython, and two ways to read its frames.
//!
//! Only two functions of Python's are called. Neither needs the GIL, takes a lock or writes.

use std::mem::transmute;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracer_common::PAGE_BYTES;
use tracer_common::python::{PythonLayout, PythonMemory, PythonWalker};
use tracer_common::sites::PythonSettings;

use super::{linux, own_memory};

pub struct PythonThread {
    pub walker: PythonWalker,
    pub state: u64,
    /// Python's exit frees the frames of all other threads while those still run. So only the
    /// thread that finalises it may load from its own.
    pub plain_loads: Option<PlainLoads>,
}

impl PythonThread {
    /// For settings that hsatop has filled in. `None` if the thread has never run Python, or once
    /// that has begun to exit.
    #[inline(always)]
    pub fn this(settings: &PythonSettings) -> Option<Self> {
        let layout = PythonLayout::of(settings.minor.load(Relaxed).into())?;
        let is_program = settings.is_program.load(Relaxed) != 0;
        (is_program || is_still_loaded(settings)).then_some(())?;
        // SAFETY: hsatop found these in the interpreter's exports, and that is still loaded.
        let state = unsafe {
            let is_finalizing: extern "C" fn() -> i32 =
                transmute(settings.is_finalizing.load(Relaxed));
            let this_state: extern "C" fn() -> u64 = transmute(settings.this_state.load(Relaxed));
            (is_finalizing() == 0).then(|| this_state())?
        };
        let code_type = settings.code_type.load(Relaxed);
        (state != 0).then(|| Self {
            walker: PythonWalker { layout, code_type },
            state,
            plain_loads: (is_program && linux::is_main_thread()).then_some(PlainLoads::new()),
        })
    }

    /// Whether it could be the thread with [`Self::plain_loads`], at less cost.
    #[inline(always)]
    pub fn may_be_main(settings: &PythonSettings) -> bool {
        settings.is_program.load(Relaxed) != 0 && linux::is_main_thread()
    }
}

#[inline(never)]
fn is_still_loaded(settings: &PythonSettings) -> bool {
    let address = settings.this_state.load(Relaxed) & !3;
    linux::holds(address, settings.this_state_code.load(Relaxed)) == Some(true)
}

/// No address gives this page.
const NO_PAGE: u64 = 8;

/// Some of the pages that have been found readable.
static PAGES: [AtomicU64; 2048] = [const { AtomicU64::new(NO_PAGE) }; _];

/// Linux is asked before the first load from a page, so a corrupt frame ends the walk.
pub struct PlainLoads {
    /// The last that was loaded from.
    page: u64,
}

impl PlainLoads {
    #[inline(always)]
    fn new() -> Self {
        Self { page: NO_PAGE }
    }

    #[inline(always)]
    fn reach(&mut self, address: u64) -> Option<()> {
        // An address that is not aligned keeps low bits here, and so matches no page.
        let page = address & !(PAGE_BYTES - 8);
        if page != self.page {
            let known = &PAGES[(page / PAGE_BYTES) as usize % PAGES.len()];
            (known.load(Relaxed) == page || admit(known, page)).then_some(())?;
            self.page = page;
        }
        Some(())
    }
}

impl PythonMemory for PlainLoads {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        self.fields(address, [0]).map(|[word]| word)
    }

    #[inline(always)]
    fn fields<const N: usize>(&mut self, object: u64, offsets: [u64; N]) -> Option<[u64; N]> {
        // These are the same for each frame, and so are worked out once.
        let offsets = offsets.map(|offset| offset & (PAGE_BYTES - 8));
        let last = offsets.into_iter().fold(0, u64::max);
        self.reach(object)?;
        self.reach(object.wrapping_add(last))?;
        // SAFETY: each is aligned. The thread is in a C call, so its frames and their code objects
        // stay where they are. Any other address is in one of two pages that were found readable.
        let load = |offset| unsafe { (object.wrapping_add(offset) as *const u64).read_volatile() };
        Some(offsets.map(load))
    }

    fn words(&mut self, address: u64, words: &mut [u64]) -> Option<()> {
        own_memory::read_words(address, words)
    }
}

#[cold]
#[inline(never)]
fn admit(known: &AtomicU64, page: u64) -> bool {
    let is_readable = page.is_multiple_of(8) && linux::is_readable(page);
    if is_readable {
        known.store(page, Relaxed);
    }
    is_readable
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_load_from_a_bad_address_fails() {
        let (known, mut memory) = (std::hint::black_box([7_u64; 2]), PlainLoads::new());
        let address = known.as_ptr() as u64;
        for bad in [0, 1, 8, address + 1, u64::MAX - 7] {
            assert_eq!([memory.word(bad), memory.word(address)], [None, Some(7)]);
        }
    }
}
