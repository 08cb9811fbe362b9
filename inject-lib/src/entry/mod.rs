//! The two ways in: hsatop's injector, and the runtime's `HSA_TOOLS_LIB`.

mod launcher;
mod seccomp;

use std::io;

use tracer_common::launch::{CAPTURE_VARIABLE, SOCKET_VARIABLE};

use self::launcher::Capture;
use crate::ffi::entry::{self, Entry, Startup};
use crate::ffi::linux::KeptErrno;
use crate::ffi::socket::Socket;
use crate::ffi::{rocr, shims};
use crate::guard::{guard, silence_panics};
use crate::hooks::Tracing;
use crate::process::{self, ProcessState};
use crate::{collector, session, timing};

pub struct Library;

impl Entry for Library {
    /// Makes the library resident and dormant.
    fn start() -> u64 {
        let start = || match process::resident() {
            Some(process) if process.output().memory.fd().is_none() => Err(libc::EBADF),
            Some(_) => Ok(()),
            None => become_resident()
                .and_then(|process| collector::start(process).inspect_err(|_| leave(process)))
                .map_err(|error| error.raw_os_error().unwrap_or(libc::EIO)),
        };
        guard(start).unwrap_or(Err(libc::EIO)).err().unwrap_or(0) as u64
    }

    fn loaded_by_runtime(startup: Startup) {
        let _errno = KeptErrno::new();
        guard(|| {
            let resident = process::resident();
            let process = resident.or_else(|| start_unasked(startup))?;
            session::runtime_loaded_us(process, startup.alive, startup.tables());
            if resident.is_none() && collector::start(process).is_err() {
                session::end(process);
            }
            Some(())
        });
    }

    fn in_forked_child() {
        process::abandon();
        timing::forget_reservations();
    }

    fn at_exit() {
        process::resident().inspect(|process| session::exiting(process));
    }
}

/// `None` leaves the library doing nothing at all. hsatop's injector can still start it, having
/// read the seccomp filters first.
fn start_unasked(startup: Startup) -> Option<&'static ProcessState> {
    seccomp::is_known_to_allow_us(startup).then_some(())?;
    let capture = startup.variable(CAPTURE_VARIABLE).and_then(Capture::parse);
    let Some((path, capture)) = startup.variable(SOCKET_VARIABLE).zip(capture) else {
        return become_resident().ok();
    };
    let socket = Socket::connect(path)?;
    let process = become_resident().ok()?;
    launcher::hand_over(&capture, &socket, process.output());
    Some(process)
}

fn become_resident() -> io::Result<&'static ProcessState> {
    if entry::register_handlers::<Library>() {
        silence_panics(process::give_up);
    }
    rocr::create_lock(shims::calling::<Tracing>());
    ProcessState::create()
}

/// Without a collector, nobody would answer an hsatop that found the shared memory.
fn leave(process: &ProcessState) {
    process::abandon();
    process.output().memory.close();
}
