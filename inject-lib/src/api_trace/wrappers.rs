//! One entry point for each function of the catalogue.
//!
//! Every argument travels in one register or stack word, so wrappers differ only in how many words
//! they pass on. Spare registers may be passed; stack words never beyond the function's own, since
//! a callee may overwrite them.

#![expect(unsafe_code, reason = "calls what a table's slot held")]

use std::mem::transmute;

use tracer_common::catalogue::{COUNT, Class, FUNCTIONS, FunctionId, Kind, MAX_ARGUMENTS};

use crate::{hooks, table};

macro_rules! word {
    ($argument:ident) => {
        u64
    };
}

macro_rules! wrappers {
    ($($module:ident($($argument:ident)*);)*) => {$(
        mod $module {
            use super::*;

            type Forward = unsafe extern "C-unwind" fn($(word!($argument)),*) -> u64;

            pub extern "C-unwind" fn entry<const ID: u16>($($argument: u64),*) -> u64 {
                if const { is_plain_and_hot(ID) } && crate::api_trace::only_count(FunctionId(ID)) {
                    // A hook that is named here is inlined, and shares our look-up of the thread.
                    let hook = const { hooks::of_launch(FunctionId(ID)) };
                    let inner = hook.unwrap_or_else(|| table::inner(FunctionId(ID)) as _);
                    // SAFETY: as in `traced`.
                    return unsafe { transmute::<*const (), Forward>(inner)($($argument),*) };
                }
                traced($($argument,)* FunctionId(ID))
            }

            #[inline(never)]
            #[allow(clippy::too_many_arguments, reason = "as many as the runtime's function has")]
            fn traced($($argument: u64,)* id: FunctionId) -> u64 {
                let forward = || {
                    // SAFETY: a wrapper is in a slot only once `inner` is a function for that slot,
                    // and these are the words that its caller passed.
                    unsafe { transmute::<usize, Forward>(table::inner(id))($($argument),*) }
                };
                match id.function() {
                    Some(function) => crate::api_trace::trace(function, &[$($argument),*], forward),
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

/// Most calls of such a function need nothing done once they return.
const fn is_plain_and_hot(id: u16) -> bool {
    match FunctionId(id).function() {
        Some(it) => matches!(it.class, Class::Hot) && !matches!(it.returns, Kind::Status),
        None => false,
    }
}

const fn entry<const ID: u16>() -> Option<*const ()> {
    const { assert!(MAX_ARGUMENTS == 10) };
    let id = ID as usize;
    if id >= COUNT || !FUNCTIONS[id].is_wrappable() {
        return None;
    }
    Some(match FUNCTIONS[id].arguments.len() {
        ..=2 => two::entry::<ID> as _,
        3..=6 => six::entry::<ID> as _,
        7 => seven::entry::<ID> as _,
        8 => eight::entry::<ID> as _,
        9 => nine::entry::<ID> as _,
        _ => ten::entry::<ID> as _,
    })
}

macro_rules! entries {
    ($($row:literal)*) => { [$(entries!($row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    ($row:literal: $($column:literal)*) => { [$(entry::<{ $row * 16 + $column }>()),*] };
}

const ENTRIES: &[Option<*const ()>] =
    entries!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19).as_flattened();

const _: () = assert!(COUNT <= ENTRIES.len(), "add a row to ENTRIES");

/// What to put in the function's slot, if its arguments are known.
pub fn wrapper(id: FunctionId) -> Option<usize> {
    let entry = ENTRIES.get(usize::from(id.0))?;
    entry.map(|address| address as usize)
}
