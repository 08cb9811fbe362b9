//! What the library exports, and the handlers that libc calls.

use std::ffi::CStr;
use std::sync::OnceLock;

use super::rocr::{self, Alive, Tables};
use super::{linux, shared_memory};

/// What the rest of the library does at each way in. None of these may unwind.
pub trait Entry {
    /// For hsatop's injector. Gives zero or an errno.
    fn start() -> u64;
    /// Within each first `hsa_init`, if `HSA_TOOLS_LIB` names the library.
    fn loaded_by_runtime(startup: Startup);
    fn in_forked_child();
    fn at_exit();
}

/// Defines the library's exports, which call the [`Entry`] with this path below the crate's root.
macro_rules! export_entry_points {
    ($($entry:ident)::+) => {
        #[expect(unsafe_code, reason = "exports symbols by name")]
        mod exports {
            use $crate::ffi::entry::{Entry, Startup};

            #[unsafe(export_name = "hsatop_version")]
            static VERSION: u64 = tracer_common::shared::VERSION;

            #[unsafe(no_mangle)]
            extern "C" fn hsatop_start() -> u64 {
                <$crate::$($entry)::+>::start()
            }

            #[unsafe(no_mangle)]
            extern "C" fn OnLoad(root: u64, _version: u64, _failed: u64, _names: u64) -> bool {
                // SAFETY: the runtime passes its root table, from within `hsa_init`.
                <$crate::$($entry)::+>::loaded_by_runtime(unsafe { Startup::new(root) });
                true
            }
        }
    };
}
pub(crate) use export_entry_points;

/// The runtime's call of `OnLoad`, for as long as it lasts.
#[derive(Clone, Copy)]
pub struct Startup<'a> {
    root: u64,
    pub alive: Alive<'a>,
}

impl<'a> Startup<'a> {
    /// # Safety
    /// The runtime must be calling `OnLoad` with this root table.
    pub unsafe fn new(root: u64) -> Self {
        // SAFETY: `hsa_init` holds a lock that keeps `hsa_shut_down` out.
        let alive = unsafe { Alive::assume() };
        Self { root, alive }
    }

    /// Waits for the dynamic loader, so our lock must not be held.
    pub fn tables(self) -> Tables {
        // SAFETY: the promise given to `new`.
        unsafe { Tables::from_root(self.root) }
    }

    /// `getenv` is not safe beside a `setenv` on another thread, so the library has no other way to
    /// it. Here it adds no risk: `hsa_init` has just read dozens of variables itself.
    pub fn variable(self, name: &CStr) -> Option<&'a [u8]> {
        // SAFETY: the name is a C string, and so is the value unless it is null. glibc frees none.
        unsafe {
            let value = libc::getenv(name.as_ptr());
            (!value.is_null()).then(|| CStr::from_ptr(value).to_bytes())
        }
    }
}

static EXIT_HANDLER: OnceLock<extern "C" fn()> = OnceLock::new();

/// Has our exit handler run before the destructors of what has been loaded or set up since.
pub fn renew_exit_handler() {
    if let Some(&handler) = EXIT_HANDLER.get() {
        // SAFETY: the library is never unloaded, so its functions stay callable.
        unsafe { libc::atexit(handler) };
    }
}

/// Has libc call `E` at a fork and at the exit. False if it does so already, as in a forked child.
pub fn register_handlers<E: Entry>() -> bool {
    extern "C" fn in_forked_child<E: Entry>() {
        E::in_forked_child();
        shared_memory::detach_forked_child();
        linux::forget_thread_id();
        // SAFETY: libc calls this in a child that has only this thread.
        unsafe { rocr::detach_forked_child() };
    }
    extern "C" fn at_exit<E: Entry>() {
        E::at_exit();
    }
    let is_first = EXIT_HANDLER.set(at_exit::<E>).is_ok();
    if is_first {
        // SAFETY: the library is never unloaded, so its functions stay callable.
        unsafe {
            libc::pthread_atfork(None, None, Some(in_forked_child::<E>));
            libc::atexit(at_exit::<E>);
        }
    }
    is_first
}
