//! The few things that we ask of the kernel and of libc.

#![expect(unsafe_code, reason = "system calls")]

use std::ptr::null;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

pub use tracer_common::PAGE_BYTES;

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

pub fn boottime_ns() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid to write.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[inline]
pub fn tsc() -> u64 {
    // SAFETY: hsatop asks for it only where the kernel's own clock is built on it.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Takes its cache lines from the cores that last read them, ahead of our writing.
#[inline]
pub fn prefetch<T>(place: *const T) {
    for offset in (0..size_of::<T>()).step_by(64) {
        let line = place.cast::<u8>().wrapping_add(offset);
        // SAFETY: a prefetch changes nothing, and a processor without this one ignores it.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags))
        };
    }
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
    // SAFETY: the kernel checks the address, and writes nothing.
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

/// # Safety
/// `address` must be aligned, and mapped for as long as the result is used.
#[inline]
pub unsafe fn word<'a>(address: u64) -> &'a AtomicU64 {
    // SAFETY: the caller's promise.
    unsafe { &*(address as *const AtomicU64) }
}

/// A table that takes memory only as it is used.
pub fn zeroed_words<const N: usize>() -> Box<[AtomicU64; N]> {
    // SAFETY: zero is a valid atomic.
    unsafe { Box::new_zeroed().assume_init() }
}

/// Spreads an address over `1 << bits` places.
#[inline]
pub fn spread(address: u64, bits: u32) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits)) as usize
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
    // The kernel then shows no program. Asking that first spares a live process our descriptors.
    if std::fs::read_link("/proc/self/exe").is_ok() {
        return false;
    }
    let stat = std::fs::read("/proc/self/stat").unwrap_or_default();
    let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    let mut fields = after_name.trim_ascii().split(|&byte| byte == b' ');
    fields.next() == Some(b"Z") && fields.nth(16) == Some(b"2")
}
