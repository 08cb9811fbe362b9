//! aya's loader, without its slow start.
//!
//! aya 0.14 parses the kernel's type information whenever it makes a loader, which takes a third
//! of hsatop's start and half of its memory. The programs have no relocation that needs it. aya
//! 0.15 parses it only on demand, but needs Rust 1.98.

#![expect(unsafe_code, reason = "unshare")]

use aya::EbpfLoader;
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// Makes the loader on a thread that cannot see `/sys`. Without the privilege it is only slower.
pub(super) fn without_kernel_types<'a>() -> EbpfLoader<'a> {
    let make = || {
        // SAFETY: only unsharing descriptors is unsafe, and the thread ends with this closure.
        let unshared = unsafe { unshare_unsafe(UnshareFlags::FS) };
        let _ = unshared.and_then(|()| rustix::process::chroot("/proc/self/fdinfo"));
        EbpfLoader::new()
    };
    std::thread::scope(|scope| scope.spawn(make).join()).unwrap_or_default()
}
