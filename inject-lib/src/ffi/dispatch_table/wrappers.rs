//! One entry point for each of HIP's and RCCL's functions.
//!
//! As with HSA's, a wrapper passes on whole registers, and no stack word beyond the function's own.

use std::marker::PhantomData;
use std::mem::{forget, transmute};

use tracer_common::catalogue::hip::{CONFIG_STREAM_OFFSET, MAX_WORDS, StreamSource};
use tracer_common::catalogue::{Function, LIBRARY_FUNCTIONS};

use crate::ffi::patch::Patch;
use crate::ffi::shims::word;

const COUNT: usize = LIBRARY_FUNCTIONS.len();

pub(super) static PATCHES: [Patch; COUNT] = [const { Patch::new() }; _];

/// Each is called whether or not hsatop is attached, on the caller's stack, and must not panic.
///
/// They are apart so that no frame of theirs lies under HIP's own, as a fiber has little stack.
pub trait CallHooks: 'static {
    /// Whether a launch of HIP's can be passed on at once. It must make no call.
    fn passes_launch() -> bool;
    /// For any other launch, before `begin`. False if it is to be passed on after all.
    fn follows_launch() -> bool;
    /// Whether the call is followed, and so has an `end`. `stream` is the handle that it works on,
    /// with null resolved; or zero for none.
    fn begin(function: &Function, words: &[u64], stream: u64) -> bool;
    /// Gives back `result`.
    fn end(function: &Function, result: u64) -> u64;
    /// In place of `end`, if the call is left by unwinding.
    fn abandon(function: &Function);
}

struct Unwinding<H: CallHooks, const PLACE: usize>(PhantomData<H>);

impl<H: CallHooks, const PLACE: usize> Drop for Unwinding<H, PLACE> {
    fn drop(&mut self) {
        H::abandon(&LIBRARY_FUNCTIONS[PLACE % COUNT]);
    }
}

macro_rules! wrappers {
    ($($module:ident($($argument:ident)*);)*) => {$(
        mod $module {
            use super::*;

            type Next = unsafe extern "C-unwind" fn($(word!($argument)),*) -> u64;

            /// It ends in a tail call, so its frame is gone by the time that HIP runs.
            pub unsafe extern "C-unwind" fn entry<H: CallHooks, const PLACE: usize>($($argument: u64),*) -> u64 {
                // SAFETY: it is called only as the function whose slot it is in.
                unsafe {
                    let is_launch = const { LIBRARY_FUNCTIONS[PLACE % COUNT].launches() };
                    if is_launch && H::passes_launch() {
                        return next(PLACE)($($argument),*);
                    }
                    if is_launch {
                        return launch::<H, PLACE>($($argument),*);
                    }
                    let stream = stream::<PLACE>(&[$($argument),*]);
                    begin::<H>($($argument,)* stream, PLACE, follow::<H, PLACE>)($($argument),*)
                }
            }

            /// Apart, so that a launch that is passed on has no registers to save.
            #[inline(never)]
            unsafe extern "C-unwind" fn launch<H: CallHooks, const PLACE: usize>($($argument: u64),*) -> u64 {
                // SAFETY: as in `entry`.
                unsafe {
                    if !H::follows_launch() {
                        return next(PLACE)($($argument),*);
                    }
                    let stream = stream::<PLACE>(&[$($argument),*]);
                    begin::<H>($($argument,)* stream, PLACE, follow::<H, PLACE>)($($argument),*)
                }
            }

            /// Gives the function to go on to. A direct call of `follow` would be no tail call, as the
            /// compiler would give that another calling convention.
            #[inline(never)]
            #[allow(clippy::too_many_arguments, reason = "a pointer to them would rule out a tail call")]
            unsafe fn begin<H: CallHooks>($($argument: u64,)* stream: u64, place: usize, follow: Next) -> Next {
                match H::begin(&LIBRARY_FUNCTIONS[place % COUNT], &[$($argument),*], stream) {
                    true => follow,
                    // SAFETY: only that place's wrapper calls this.
                    false => unsafe { next(place) },
                }
            }

            #[inline(never)]
            unsafe extern "C-unwind" fn follow<H: CallHooks, const PLACE: usize>($($argument: u64),*) -> u64 {
                let unwinding = Unwinding::<H, PLACE>(PhantomData);
                // SAFETY: these are the words that the function's caller passed.
                let result = unsafe { next(PLACE)($($argument),*) };
                forget(unwinding);
                H::end(&LIBRARY_FUNCTIONS[PLACE % COUNT], result)
            }

            /// # Safety
            /// The wrapper for this place must have been called.
            #[inline(always)]
            unsafe fn next(place: usize) -> Next {
                // SAFETY: a wrapper is in a slot only once `next` is a function for that slot.
                unsafe { transmute::<u64, Next>(PATCHES[place % COUNT].next()) }
            }
        }
    )*};
}

wrappers! {
    six(a b c d e f);
    seven(a b c d e f g);
    eight(a b c d e f g h);
    nine(a b c d e f g h i);
    ten(a b c d e f g h i j);
    eleven(a b c d e f g h i j k);
    fourteen(a b c d e f g h i j k l m n);
}

/// # Safety
/// These must be the application's own words for this function.
#[inline(always)]
unsafe fn stream<const PLACE: usize>(words: &[u64]) -> u64 {
    let word = |index: usize| words.get(index).copied().unwrap_or(0);
    let handle = match const { LIBRARY_FUNCTIONS[PLACE % COUNT].stream_source() } {
        StreamSource::None => return 0,
        StreamSource::Implied => 0,
        StreamSource::Word(index) => word(index),
        StreamSource::Config(index) if word(index) == 0 => return 0,
        // SAFETY: HIP is about to read the same.
        StreamSource::Config(index) => unsafe {
            (word(index).wrapping_add(CONFIG_STREAM_OFFSET) as *const u64).read_unaligned()
        },
    };
    match handle {
        0 => const { LIBRARY_FUNCTIONS[PLACE % COUNT].null_stream() },
        _ => handle,
    }
}

const fn entry<H: CallHooks, const PLACE: usize>() -> *const () {
    if PLACE >= COUNT {
        return std::ptr::null();
    }
    let function = &LIBRARY_FUNCTIONS[PLACE];
    match function.words_of(function.arguments.len()) {
        ..=6 => six::entry::<H, PLACE> as _,
        7 => seven::entry::<H, PLACE> as _,
        8 => eight::entry::<H, PLACE> as _,
        9 => nine::entry::<H, PLACE> as _,
        10 => ten::entry::<H, PLACE> as _,
        11 => eleven::entry::<H, PLACE> as _,
        MAX_WORDS => fourteen::entry::<H, PLACE> as _,
        _ => panic!("add a wrapper for so many words"),
    }
}

macro_rules! entries {
    ($($row:literal)*) => { [$(entries!($row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    ($row:literal: $($column:literal)*) => { [$(entry::<H, { $row * 16 + $column }>()),*] };
}

struct Entries<H>(PhantomData<H>);

impl<H: CallHooks> Entries<H> {
    const ALL: [[*const (); 16]; COUNT.div_ceil(16)] =
        entries!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
}

/// What to put in the slot of the function with this place in `LIBRARY_FUNCTIONS`.
pub(super) fn wrapper_of<H: CallHooks>(place: usize) -> u64 {
    const { &Entries::<H>::ALL }.as_flattened()[place] as u64
}
