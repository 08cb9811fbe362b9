//! What each of the application's threads remembers.

#![expect(unsafe_code, reason = "asks the kernel for the thread's id")]

use std::cell::Cell;

thread_local! {
    static ID: Cell<u32> = const { Cell::new(0) };
}

/// In the target's own pid namespace.
#[inline(always)]
pub fn id() -> u32 {
    match ID.get() {
        0 => learn_id(),
        id => id,
    }
}

#[cold]
fn learn_id() -> u32 {
    // SAFETY: it takes no argument and cannot fail.
    ID.set(unsafe { libc::syscall(libc::SYS_gettid) } as u32);
    ID.get()
}

/// For the one thread of a forked child.
pub fn forget_id() {
    ID.set(0);
}
