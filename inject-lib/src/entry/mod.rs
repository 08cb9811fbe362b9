//! The two ways in: hsatop's loader, and the runtime's `HSA_TOOLS_LIB`.

#![expect(unsafe_code, reason = "exported functions and libc's handlers")]

mod launcher;
mod seccomp;

use std::ffi::CStr;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::*};

use tracer_common::launch::SOCKET_VARIABLE;

use self::launcher::Launcher;
use crate::process::{self, Process};
use crate::{collector, guard, session, sys, table, thread};

/// Makes the library resident and dormant. Gives zero or an errno.
#[unsafe(no_mangle)]
extern "C" fn hsatop_start() -> u64 {
    let start = || match process::resident() {
        Some(process) if process.memory.fd().is_none() => Err(libc::EBADF),
        Some(_) => Ok(()),
        None => become_resident()
            .and_then(|process| collector::start(process).inspect_err(|_| process::abandon()))
            .map_err(|error| error.raw_os_error().unwrap_or(libc::EIO)),
    };
    guard(start).unwrap_or(Err(libc::EIO)).err().unwrap_or(0) as u64
}

/// Called by the runtime within each first `hsa_init`.
#[unsafe(no_mangle)]
extern "C" fn OnLoad(tables: u64, _version: u64, _failed: u64, _failed_names: u64) -> bool {
    let _errno = sys::KeptErrno::new();
    guard(|| {
        let resident = process::resident();
        let process = resident.or_else(start_unasked)?;
        // SAFETY: the runtime passes its root table.
        session::runtime_loaded_us(process, unsafe { table::Tables::from_root(tables) });
        if resident.is_none() && collector::start(process).is_err() {
            session::end(process);
        }
        Some(())
    });
    true
}

/// `None` leaves the library doing nothing at all. hsatop's loader can still start it, having
/// read the filters first.
fn start_unasked() -> Option<&'static Process> {
    seccomp::is_known_to_allow_us().then_some(())?;
    let Some(socket) = variable(SOCKET_VARIABLE) else {
        return become_resident().ok();
    };
    let launcher = Launcher::connect(socket)?;
    let process = become_resident().ok()?;
    launcher.hand_over(process);
    Some(process)
}

fn become_resident() -> io::Result<&'static Process> {
    // A forked child inherits the handlers.
    static HAS_HANDLERS: AtomicBool = AtomicBool::new(false);
    if !HAS_HANDLERS.swap(true, Relaxed) {
        std::panic::set_hook(Box::new(|_| {}));
        // SAFETY: the library is never unloaded, so its functions stay callable.
        unsafe {
            libc::pthread_atfork(None, None, Some(in_forked_child));
            libc::atexit(at_exit);
        }
    }
    Process::create()
}

extern "C" fn in_forked_child() {
    process::abandon();
    thread::forget_id();
    crate::timing::forget_reservations();
    table::restore();
}

extern "C" fn at_exit() {
    if let Some(process) = process::resident() {
        session::exiting(process);
    }
}

fn variable(name: &CStr) -> Option<&'static [u8]> {
    // SAFETY: the name is a C string, and so is the value unless it is null. glibc frees none.
    unsafe {
        let value = libc::getenv(name.as_ptr());
        (!value.is_null()).then(|| CStr::from_ptr(value).to_bytes())
    }
}
