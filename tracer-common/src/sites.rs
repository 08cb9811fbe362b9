//! What hsatop and the library share about the stacks that work is launched from.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::origin::SiteWord;

/// In one attach.
pub const MAX_SITES: usize = 1 << 14;
pub const MAX_PYTHON_FRAMES: usize = 128;
pub const MAX_NATIVE_FRAMES: usize = 96;

/// Site ids are below this, so that any reader of JSON keeps them exact.
pub const SITE_IDS: u64 = 1 << 52;

/// Bits of [`SiteSettings::wanted`].
pub mod wanted {
    pub const NATIVE: u32 = 1 << 0;
    /// Set only once hsatop has seen that the interpreter is laid out as it is said to be.
    pub const PYTHON: u32 = 1 << 1;
}

#[repr(C, align(64))]
pub struct SiteSettings {
    /// Stored last.
    pub wanted: AtomicU32,
    /// The share of a thread's time that sampled walks may take, in millionths. Those that are
    /// not left to chance may take as much again.
    pub share: AtomicU32,
    pub python: PythonSettings,
    /// A bit for each kernel id, modulo their number, whose launches are all to be walked.
    collectives: [AtomicU64; 64],
}

#[repr(C)]
pub struct PythonSettings {
    /// The 12 of 3.12.
    pub minor: AtomicU32,
    /// Nonzero if the process is the `python` program. Its interpreter is then never unloaded,
    /// and is finalised by the main thread.
    pub is_program: AtomicU32,
    /// The addresses of `PyCode_Type`, `PyGILState_GetThisThreadState` and `Py_IsFinalizing`.
    pub code_type: AtomicU64,
    pub this_state: AtomicU64,
    pub is_finalizing: AtomicU64,
    /// The aligned 32 bits in which `this_state` begins, by which it is known to be still there.
    pub this_state_code: AtomicU32,
    /// Where the interpreter's machine code lies.
    pub code_start: AtomicU64,
    pub code_end: AtomicU64,
}

impl SiteSettings {
    #[inline(always)]
    pub fn is_collective(&self, kernel: u32) -> bool {
        self.collectives[kernel as usize / 64 % 64].load(Relaxed) >> (kernel % 64) & 1 != 0
    }

    pub fn note_collective(&self, kernel: u32) {
        self.collectives[kernel as usize / 64 % 64].fetch_or(1 << (kernel % 64), Relaxed);
    }

    pub fn forget_collectives(&self) {
        for word in &self.collectives {
            word.store(0, Relaxed);
        }
    }
}

/// The probes report allocations, with a copy of the stack. So for the length of such a call, the
/// library keeps its site on the stack, after this word.
pub const STACK_MARK: u64 = u64::from_le_bytes(*b"\xffhsasite");

/// The site that the library has left in a copy of a stack, which begins at a word.
pub fn marked_site(stack: &[u8]) -> SiteWord {
    let words = stack.as_chunks().0.iter();
    let mut words = words.map(|&word| u64::from_le_bytes(word));
    let site = words.find(|&word| word == STACK_MARK).and(words.next());
    SiteWord(site.unwrap_or(0))
}
