//! The few things that we ask of Linux and of libc.

use std::cell::Cell;
use std::ptr::null;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

/// Puts `errno` back when dropped.
pub struct KeptErrno(i32);

impl KeptErrno {
    pub fn new() -> Self {
        Self(errno())
    }
}

impl Drop for KeptErrno {
    fn drop(&mut self) {
        // SAFETY: this thread's errno is always there.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

pub fn errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

/// Never inlined: a hook that has passed the address of a local cannot end in a tail call, and so
/// would stay on the application's stack.
#[inline(never)]
pub fn boottime_ns() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid to write.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Sleeps while a futex in shared memory holds `value`, for at most `limit`.
pub fn wait(futex: &AtomicU32, value: u32, limit: Duration) {
    let limit = libc::timespec {
        tv_sec: limit.as_secs() as i64,
        tv_nsec: limit.subsec_nanos().into(),
    };
    // SAFETY: both pointers are valid for the call.
    unsafe { libc::syscall(libc::SYS_futex, futex, libc::FUTEX_WAIT, value, &limit) };
}

pub fn wake(futex: &AtomicU32) {
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::syscall(libc::SYS_futex, futex, libc::FUTEX_WAKE, i32::MAX) };
}

/// Whether the 32 bits at `address` equal `value`, or `None` if they cannot be read. A futex
/// requeue of no waiters does just this, cannot fault, and passes any seccomp filter that lets
/// threads work.
pub fn holds(address: u64, value: u32) -> Option<bool> {
    let _errno = KeptErrno::new();
    let operation = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
    let none = null::<u8>();
    // SAFETY: Linux checks the address, and writes nothing.
    match unsafe { libc::syscall(libc::SYS_futex, address, operation, 0, none, address, value) } {
        0.. => Some(true),
        _ => (errno() == libc::EAGAIN).then_some(false),
    }
}

pub fn is_readable(address: u64) -> bool {
    holds(address, 0).is_some()
}

/// The aligned word at `address`, if that is readable.
///
/// # Safety
/// If it is readable, nobody may be about to unmap it.
pub unsafe fn probe_word(address: u64) -> Option<u64> {
    // SAFETY: it is aligned and readable, and stays so by the caller's promise.
    (address.is_multiple_of(8) && is_readable(address))
        .then(|| unsafe { (address as *const u64).read_volatile() })
}

thread_local! {
    static THREAD_ID: Cell<u32> = const { Cell::new(0) };
    static IS_MAIN: Cell<bool> = const { Cell::new(false) };
}

/// In the target's own pid namespace.
#[inline(always)]
pub fn thread_id() -> u32 {
    match THREAD_ID.get() {
        0 => learn_thread_id(),
        id => id,
    }
}

#[inline(always)]
pub fn is_main_thread() -> bool {
    thread_id() != 0 && IS_MAIN.get()
}

#[cold]
fn learn_thread_id() -> u32 {
    // SAFETY: it takes no argument and cannot fail.
    THREAD_ID.set(unsafe { libc::syscall(libc::SYS_gettid) } as u32);
    IS_MAIN.set(THREAD_ID.get() == std::process::id());
    THREAD_ID.get()
}

/// For the one thread of a forked child.
pub fn forget_thread_id() {
    THREAD_ID.set(0);
}

pub fn thread_has_ended(tid: u32) -> bool {
    // SAFETY: the call takes no pointer, and signal 0 is never sent. glibc 2.28 has no `tgkill`.
    let result = unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), tid, 0) };
    result != 0 && errno() == libc::ESRCH
}

/// Whether the program is set-user-ID or the like, so that its environment is not to be trusted.
pub fn is_privileged_program() -> bool {
    // SAFETY: it only asks.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Starts a thread that takes none of the application's signals. glibc keeps its own two
/// unblocked, which `setuid` needs.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let builder = std::thread::Builder::new().name("hsatop".to_owned());
    // SAFETY: both sets are written before they are read.
    unsafe {
        let (mut all, mut old) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut old);
        let spawned = builder.stack_size(1 << 20).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, std::ptr::null_mut());
        spawned.map(drop)
    }
}

/// Whether the main thread has left through `pthread_exit`, and all others but this one too.
pub fn is_last_thread() -> bool {
    // Linux then shows no program. This is asked first, as it needs no file descriptor.
    if std::fs::read_link("/proc/self/exe").is_ok() {
        return false;
    }
    let stat = std::fs::read("/proc/self/stat").unwrap_or_default();
    let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    let mut fields = after_name.trim_ascii().split(|&byte| byte == b' ');
    fields.next() == Some(b"Z") && fields.nth(16) == Some(b"2")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_compared_without_a_fault_and_errno_is_kept() {
        let word = std::hint::black_box(Box::new(7_u32));
        let address = &raw const *word as u64;
        assert!(std::fs::read("/no such file").is_err());
        assert_eq!(
            [holds(address, 7), holds(address, 8), holds(64, 0)],
            [Some(true), Some(false), None]
        );
        assert_eq!(errno(), libc::ENOENT);
    }
}
