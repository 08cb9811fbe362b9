//! Calls into the runtime that bypass our own hooks.

use std::sync::atomic::{AtomicUsize, Ordering::Acquire};

use tracer_common::catalogue::{COUNT, FunctionId};

pub const SUCCESS: u32 = 0;
pub const ERROR: u32 = 0x1000;

/// The tools table, from ROCr 6.1, has a slot for each of so many events of scratch memory.
pub const SCRATCH_EVENTS: usize = 6;
/// The catalogue's functions, and then the scratch events.
pub const SLOTS: usize = COUNT + SCRATCH_EVENTS;

/// What each slot held before us: the runtime's function, another tool's, or zero.
pub(super) static NEXT: [AtomicUsize; SLOTS] = [const { AtomicUsize::new(0) }; _];

/// The catalogue's id of a function. A wrong name fails the build.
macro_rules! id {
    ($name:ident) => {
        const { tracer_common::catalogue::named(stringify!($name)).id }
    };
}
pub(crate) use id;

/// Calls a function that returns a status. Unsafe, as [`call`] is.
macro_rules! hsa {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::ffi::rocr::call::call($crate::ffi::rocr::call::id!($name), [$($argument as u64),*]) as u32
    };
}
pub(crate) use hsa;

/// The address of what the function's slot held before us; zero if this runtime lacks it.
#[inline(always)]
pub fn next(function: FunctionId) -> usize {
    NEXT[usize::from(function.0)].load(Acquire)
}

/// Zero unless another tool also wants this scratch event.
pub fn next_scratch_hook(event: usize) -> usize {
    NEXT[COUNT + event].load(Acquire)
}

pub fn runtime_has(function: FunctionId) -> bool {
    next(function) != 0
}

/// Calls what the function's slot held before us. Gives [`ERROR`] if this runtime lacks it.
///
/// # Safety
/// The arguments must be what the function expects.
#[inline(always)]
pub unsafe fn call<const N: usize>(function: FunctionId, arguments: [u64; N]) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { call_address(next(function), arguments) }
}

/// # Safety
/// `address` must be zero, or a C function that takes these arguments, each as one word.
#[inline(always)]
pub unsafe fn call_address<const N: usize>(address: usize, arguments: [u64; N]) -> u64 {
    macro_rules! with {
        ($($index:literal)*) => {{
            type Function = unsafe extern "C-unwind" fn($(with!(@word $index)),*) -> u64;
            std::mem::transmute::<usize, Function>(address)($(word(&arguments, $index)),*)
        }};
        (@word $index:literal) => { u64 };
    }
    #[inline(always)]
    fn word(arguments: &[u64], index: usize) -> u64 {
        arguments.get(index).copied().unwrap_or(0)
    }
    const { assert!(N <= tracer_common::catalogue::MAX_ARGUMENTS) };
    if address == 0 {
        return ERROR.into();
    }
    // SAFETY: the caller's promise; in this ABI a function ignores arguments beyond its own.
    unsafe {
        match N {
            0..=2 => with!(0 1),
            3..=6 => with!(0 1 2 3 4 5),
            _ => with!(0 1 2 3 4 5 6 7 8 9),
        }
    }
}

/// An attribute of a handle, from one of the `*_get_info` functions.
///
/// # Safety
/// The handle must be live, and `T` plain data at least as large as the attribute.
pub unsafe fn info<T: Default>(function: FunctionId, handle: u64, attribute: u32) -> Option<T> {
    let mut value = T::default();
    let arguments = [handle, attribute.into(), &raw mut value as u64];
    // SAFETY: the caller's promise.
    (unsafe { call(function, arguments) } as u32 == SUCCESS).then_some(value)
}

/// The handles that one of the `*_iterate_*` functions yields. `iterate` is given the callback,
/// which takes a handle and a pointer, and that pointer.
pub fn handles(iterate: impl FnOnce(u64, u64) -> u32) -> Vec<u64> {
    extern "C" fn push(handle: u64, handles: &mut Vec<u64>) -> u32 {
        handles.push(handle);
        SUCCESS
    }
    let mut handles = Vec::new();
    iterate(push as *const () as u64, &raw mut handles as u64);
    handles
}
