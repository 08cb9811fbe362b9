//! Stacks of our own, for all but the shortest work of a hook.
//!
//! An application may launch from a fiber whose stack has no room to spare, and there is no way to
//! ask how much room is left.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};

use tracer_common::PAGE_BYTES;

use super::loaded;
use crate::guard::guard;
use crate::hash::spread;

const STACKS: usize = 16;
/// With a guard page. The application's signal handlers may run here too.
const STACK_BYTES: usize = 256 << 10;
const GUARD_BYTES: usize = PAGE_BYTES as usize;

/// Each has a cache line to itself.
#[repr(align(64))]
struct Spare {
    is_taken: AtomicBool,
    /// The end of the stack that it was entered from, which has `rbp` and then a return address.
    entered_from: AtomicU64,
}

static SPARES: [Spare; STACKS] = [const {
    Spare {
        is_taken: AtomicBool::new(false),
        entered_from: AtomicU64::new(0),
    }
}; _];
/// Where the stacks begin, or zero while they are not to be used.
static BASE: AtomicUsize = AtomicUsize::new(0);

/// At the start of an attach.
pub fn prepare() {
    // These garbage collectors stop a thread by a signal, and scan from where its stack pointer
    // is to where its own stack ends.
    let scanners = [c"GC_get_stack_base", c"thread_suspendAll"];
    if BASE.load(Relaxed) == 0
        && !loaded::any(|object| scanners.iter().any(|name| object.symbol(name).is_some()))
    {
        BASE.store(map().unwrap_or(0), Release);
    }
}

fn map() -> Option<usize> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
    let (bytes, access) = (STACKS * STACK_BYTES, libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: a new mapping, where Linux chooses, and parts of it.
    unsafe {
        let base = libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0);
        let open = |stack: usize| {
            let start = base.byte_add(stack * STACK_BYTES + GUARD_BYTES);
            libc::mprotect(start, STACK_BYTES - GUARD_BYTES, access) == 0
        };
        (base != libc::MAP_FAILED && (0..STACKS).all(open)).then_some(base as usize)
    }
}

/// Runs `work` on one of our stacks, or where it is if all are in use. `None` if it panicked.
#[inline(always)]
pub fn run<T, F: FnOnce() -> T>(work: F) -> Option<T> {
    extern "C" fn call<T, F: FnOnce() -> T>(job: *mut ()) {
        // SAFETY: `run` passes its job, and waits for us.
        let (work, result) = unsafe { &mut *job.cast::<(Option<F>, Option<T>)>() };
        *result = work.take().and_then(guard);
    }
    let mut job = (Some(work), None);
    call_on_spare(call::<T, F>, (&raw mut job).cast());
    job.1
}

#[inline(always)]
fn pointer() -> u64 {
    let sp;
    // SAFETY: it only copies a register.
    unsafe {
        std::arch::asm!("mov {}, rsp", out(reg) sp, options(nomem, nostack, preserves_flags))
    };
    sp
}

#[inline(always)]
fn is_ours(address: u64) -> bool {
    let base = BASE.load(Relaxed);
    let offset = (address as usize).wrapping_sub(base);
    base != 0 && offset < STACKS * STACK_BYTES
}

/// If the thread is on one of our stacks, where it has left the application's: the address of its
/// `rbp`, which a return address follows.
#[inline(always)]
pub fn entered_from() -> Option<u64> {
    let sp = pointer();
    let stack = (sp as usize).wrapping_sub(BASE.load(Relaxed)) / STACK_BYTES;
    Some(
        SPARES
            .get(stack)
            .filter(|_| is_ours(sp))?
            .entered_from
            .load(Relaxed),
    )
}

/// How far the thread has got on the application's stack, even if it is now on one of ours.
#[inline(always)]
pub fn application_pointer() -> u64 {
    entered_from().unwrap_or_else(pointer)
}

/// As [`run`], with the least that can be left on the application's stack. A thread that is on one
/// of our stacks already stays there. Zero if `work` panicked.
#[inline(always)]
pub fn run_briefly<A, F: Fn(&A, u64) -> u64>(subject: &A, word: u64, work: F) -> u64 {
    extern "C" fn call<A, F: Fn(&A, u64) -> u64>(job: *mut ()) {
        // SAFETY: `run_briefly` passes its job, and waits for us.
        let (subject, word, work) = unsafe { &mut *job.cast::<(&A, u64, F)>() };
        *word = guard(|| work(subject, *word)).unwrap_or(0);
    }
    let mut job = (subject, word, work);
    match is_ours(pointer()) {
        true => call::<A, F>((&raw mut job).cast()),
        false => call_on_spare(call::<A, F>, (&raw mut job).cast()),
    }
    job.1
}

#[inline(never)]
fn call_on_spare(function: extern "C" fn(*mut ()), job: *mut ()) {
    let base = BASE.load(Acquire);
    // Each thread tends to get the same stack, which is then in its cache.
    let first = spread(job as u64 >> 16, STACKS.ilog2());
    for turn in 0..if base == 0 { 0 } else { STACKS } {
        let stack = (first + turn) % STACKS;
        let spare = &SPARES[stack];
        if !spare.is_taken.swap(true, Acquire) {
            // SAFETY: the stack is mapped for good, and is ours until it is given back.
            unsafe {
                call_at(
                    job,
                    function,
                    base + (stack + 1) * STACK_BYTES,
                    &spare.entered_from,
                )
            };
            return spare.is_taken.store(false, Release);
        }
    }
    function(job);
}

/// The directives let a debugger follow the frames back to the application's stack.
///
/// # Safety
/// `top` must be the aligned end of a stack that nothing else is using.
#[unsafe(naked)]
unsafe extern "C" fn call_at(
    job: *mut (),
    function: extern "C" fn(*mut ()),
    top: usize,
    from: &AtomicU64,
) {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov [rcx], rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_runs_on_a_stack_of_ours_which_a_panic_gives_back() {
        prepare();
        for _ in 0..STACKS {
            assert_eq!(run(|| panic!("on purpose")), None::<()>);
        }
        let place = run(|| {
            let local = std::hint::black_box(0_u8);
            std::hint::black_box(&raw const local).addr()
        });
        assert!(place.unwrap().wrapping_sub(BASE.load(Relaxed)) < STACKS * STACK_BYTES);
    }
}
