//! What each of the application's threads remembers.

#![expect(unsafe_code, reason = "asks the kernel for the thread's id")]

use std::cell::Cell;

thread_local! {
    static ID: Cell<u32> = const { Cell::new(0) };
}

/// In the target's own pid namespace.
#[inline]
pub fn id() -> u32 {
    ID.with(|id| {
        if id.get() == 0 {
            // SAFETY: it takes no argument and cannot fail.
            id.set(unsafe { libc::syscall(libc::SYS_gettid) } as u32);
        }
        id.get()
    })
}

/// For the one thread of a forked child.
pub fn forget_id() {
    ID.set(0);
}
