//! The C functions that the runtime is given. Each turns its arguments into handles, calls
//! [`Hooks`], and has the call passed on with its arguments unchanged.
//!
//! Arguments are taken and passed on as whole registers, whatever their C types.
//!
//! Every shim is an `unsafe fn` with the same contract: it is called only as the function that it
//! stands in for, with arguments that are valid for that. Such a call also shows that the runtime
//! will not shut down before it returns.

mod callbacks;
mod copies;
mod hooks;
mod lifecycle;
mod queues;
mod signals;
mod table;
mod wrappers;

pub use self::hooks::{Forward, Hooks, ScratchEvent, SystemEvent, Transfer};
pub(super) use self::wrappers::word;
use crate::ffi::rocr::slots::Shims;

/// The shims that call `H`.
pub fn calling<H: Hooks>() -> Shims {
    Shims {
        wrapper: wrappers::wrapper_of::<H>,
        hook: |function| table::hook_of::<H>(function).map(|hook| hook as usize),
        scratch_events: callbacks::scratch_shims::<H>(),
        system_event: callbacks::system_event::<H> as *const () as usize,
        queue_error: callbacks::queue_error::<H> as *const () as usize,
    }
}
