//! One entry point for each of HSA's functions.
//!
//! Every argument travels in one register or stack word, so wrappers differ only in how many words
//! they pass on. Spare registers may be passed; stack words never beyond the function's own, since
//! a callee may overwrite them.

use std::marker::PhantomData;
use std::mem::transmute;

use tracer_common::catalogue::{Class, FUNCTIONS, FunctionId, HSA_COUNT, MAX_ARGUMENTS, ValueKind};

use super::hooks::Hooks;
use super::table::{hook_of, launch_hook_of};
use crate::ffi::rocr::{Alive, SignalHandle, call, id, slots};

/// The type of any argument.
macro_rules! word {
    ($argument:ident) => {
        u64
    };
}
pub(crate) use word;

macro_rules! wrappers {
    ($($module:ident($($argument:ident)*);)*) => {$(
        mod $module {
            use super::*;

            type Forward = unsafe extern "C-unwind" fn($(word!($argument)),*) -> u64;

            pub unsafe extern "C-unwind" fn entry<H: Hooks, const ID: u16>($($argument: u64),*) -> u64 {
                if const { is_part_of_launch(ID) } && !H::counts_launches() {
                    let function = FunctionId(ID);
                    let has_hook = const { hook_of::<H>(FunctionId(ID)).is_some() };
                    // SAFETY: the first argument of a store is its signal.
                    let stored = const { is_store(ID) }.then(|| unsafe { SignalHandle::named(Alive::assume(), [$($argument),*][0]) });
                    let onward = match !has_hook || H::passes_over(stored) {
                        true => call::next(function),
                        false => slots::inner(function),
                    };
                    // SAFETY: as in `traced`.
                    return unsafe { transmute::<usize, Forward>(onward)($($argument),*) };
                }
                // SAFETY: a shim's contract.
                unsafe { counted::<H, ID>($($argument),*) }
            }

            /// Apart, so that a call that is passed over has no registers to save.
            #[inline(never)]
            unsafe extern "C-unwind" fn counted<H: Hooks, const ID: u16>($($argument: u64),*) -> u64 {
                if const { is_plain_and_hot(ID) } && H::only_count(FunctionId(ID)) {
                    // A hook that is named here is inlined, and shares our look-up of the thread.
                    let hook = const { launch_hook_of::<H>(FunctionId(ID)) };
                    let inner = hook.unwrap_or_else(|| slots::inner(FunctionId(ID)) as _);
                    // SAFETY: as in `traced`.
                    return unsafe { transmute::<*const (), Forward>(inner)($($argument),*) };
                }
                // SAFETY: a shim's contract.
                unsafe { traced::<H>($($argument,)* FunctionId(ID)) }
            }

            #[inline(never)]
            #[allow(clippy::too_many_arguments, reason = "as many as the runtime's function has")]
            unsafe fn traced<H: Hooks>($($argument: u64,)* id: FunctionId) -> u64 {
                let forward = || {
                    // SAFETY: a wrapper is in a slot only once `inner` is a function for that slot,
                    // and these are the words that its caller passed.
                    unsafe { transmute::<usize, Forward>(slots::inner(id))($($argument),*) }
                };
                match id.function() {
                    Some(function) => H::trace(function, &[$($argument),*], forward),
                    None => forward(),
                }
            }
        }
    )*};
}

wrappers! {
    two(a b);
    six(a b c d e f);
    seven(a b c d e f g);
    eight(a b c d e f g h);
    nine(a b c d e f g h i);
    ten(a b c d e f g h i j);
}

const fn is_part_of_launch(id: u16) -> bool {
    matches!(FunctionId(id).function(), Some(it) if it.is_part_of_launch())
}

const fn is_store(id: u16) -> bool {
    id == id!(hsa_signal_store_relaxed).0 || id == id!(hsa_signal_store_screlease).0
}

/// Most calls of such a function need nothing done once they return.
const fn is_plain_and_hot(id: u16) -> bool {
    match FunctionId(id).function() {
        Some(it) => matches!(it.class, Class::Hot) && !matches!(it.returns, ValueKind::Status),
        None => false,
    }
}

const fn entry<H: Hooks, const ID: u16>() -> Option<*const ()> {
    const { assert!(MAX_ARGUMENTS == 10) };
    let id = ID as usize;
    if id >= HSA_COUNT || !FUNCTIONS[id].is_wrappable() {
        return None;
    }
    Some(match FUNCTIONS[id].arguments.len() {
        ..=2 => two::entry::<H, ID> as _,
        3..=6 => six::entry::<H, ID> as _,
        7 => seven::entry::<H, ID> as _,
        8 => eight::entry::<H, ID> as _,
        9 => nine::entry::<H, ID> as _,
        _ => ten::entry::<H, ID> as _,
    })
}

macro_rules! entries {
    ($($row:literal)*) => { [$(entries!($row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    ($row:literal: $($column:literal)*) => { [$(entry::<H, { $row * 16 + $column }>()),*] };
}

struct Entries<H>(PhantomData<H>);

impl<H: Hooks> Entries<H> {
    const ALL: [[Option<*const ()>; 16]; ROWS] =
        entries!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19);
}

const ROWS: usize = 20;
const _: () = assert!(HSA_COUNT <= 16 * ROWS, "add a row to Entries::ALL");

/// What to put in the function's slot, if its arguments are known.
pub fn wrapper_of<H: Hooks>(id: FunctionId) -> Option<usize> {
    let entry = const { &Entries::<H>::ALL }.as_flattened();
    entry
        .get(usize::from(id.0))?
        .map(|address| address as usize)
}
