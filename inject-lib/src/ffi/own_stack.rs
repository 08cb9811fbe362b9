//! Reads of the calling thread's stack, at addresses that an unwinder has worked out.

use std::cell::Cell;

use tracer_common::PAGE_BYTES;

use super::{linux, own_memory, stack};

/// Linux maps nothing else this close below the main thread's stack, so a probe cannot grow that.
const MAX_STACK_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StackRegisters {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
}

/// Those of the function that this is inlined in.
#[inline(always)]
pub fn registers() -> StackRegisters {
    let (ip, sp, bp);
    // SAFETY: it only copies registers. `rbp` is never an operand.
    unsafe {
        std::arch::asm!(
            "lea {}, [rip]", "mov {}, rsp", "mov {}, rbp",
            out(reg) ip, out(reg) sp, out(reg) bp,
            options(nomem, nostack, preserves_flags),
        );
    }
    StackRegisters { ip, sp, bp }
}

/// What is known of a thread's own stack.
#[derive(Clone, Copy)]
struct Extent {
    /// All from here to the top has been found readable.
    low: u64,
    top: u64,
    /// The stack ends above this.
    floor: u64,
}

thread_local! {
    static EXTENT: Cell<Option<Extent>> = const { Cell::new(None) };
}

/// It serves for one walk, from the thread that made it.
pub struct OwnStack {
    /// Mapped for as long as the thread lives. Empty on a fiber, whose bounds nobody can tell.
    start: u64,
    bytes: u64,
}

impl OwnStack {
    #[inline]
    pub fn of_this_thread() -> Self {
        let sp = stack::application_pointer();
        let known = EXTENT.get().filter(|it| it.low <= sp);
        let extent = known.unwrap_or_else(|| extend(sp));
        let is_own = (extent.low..extent.top).contains(&sp);
        Self {
            start: sp,
            bytes: if is_own { extent.top - sp } else { 0 },
        }
    }

    #[inline(always)]
    pub fn word(&self, address: u64) -> Option<u64> {
        let is_mapped = address.wrapping_sub(self.start) < self.bytes;
        match is_mapped && address.is_multiple_of(8) {
            // SAFETY: it is aligned, and in a live part of this thread's stack.
            true => Some(unsafe { (address as *const u64).read_volatile() }),
            false => word_elsewhere(address),
        }
    }
}

#[cold]
fn word_elsewhere(address: u64) -> Option<u64> {
    own_memory::words(address).map(|[word]| word)
}

#[cold]
fn extend(sp: u64) -> Extent {
    let mut extent = EXTENT.get().unwrap_or_else(|| {
        let top = top() & !7;
        let (low, floor) = (top, top.saturating_sub(MAX_STACK_BYTES));
        Extent { low, top, floor }
    });
    let page = sp & !(PAGE_BYTES - 1);
    if (extent.floor + 1..extent.low).contains(&page) {
        let mut pages = (page..extent.low).step_by(PAGE_BYTES as usize);
        match pages.find(|&page| !linux::is_readable(page)) {
            Some(hole) => extent.floor = hole,
            None => extent.low = page,
        }
    }
    EXTENT.set(Some(extent));
    extent
}

/// glibc keeps a thread's descriptor just above its stack. Linux leaves the auxiliary vector's
/// random bytes above the main thread's.
fn top() -> u64 {
    // SAFETY: both only ask.
    unsafe {
        match linux::is_main_thread() {
            true => libc::getauxval(libc::AT_RANDOM),
            false => libc::pthread_self(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threads_own_stack_is_loaded_from_and_a_bad_address_is_refused() {
        let check = || {
            let local = std::hint::black_box([7_u64]);
            let address = std::hint::black_box(&local).as_ptr() as u64;
            let own = OwnStack::of_this_thread();
            assert!((own.start..own.start + own.bytes).contains(&address));
            assert_eq!([own.word(address), own.word(64)], [Some(7), None]);
        };
        std::thread::spawn(check).join().unwrap();
    }
}
