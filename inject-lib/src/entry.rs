//! The two ways in: hsatop's loader, and the runtime's `HSA_TOOLS_LIB`.

#![expect(unsafe_code, reason = "exported functions, libc handlers and a socket")]

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::{ffi::OsStrExt, net::UnixStream};
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::time::{Duration, Instant};

use tracer_common::shared::SOCKET_VARIABLE;

use crate::process::{self, Process};
use crate::{collector, guard, session, sys, table, thread};

/// How long `hsa_init` waits for the hsatop that started the process.
const ATTACH_WAIT: Duration = Duration::from_secs(5);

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
        let process = resident.map_or_else(become_resident, Ok)?;
        // SAFETY: the runtime passes its root table.
        let tables = unsafe { table::Tables::from_root(tables) };
        if resident.is_none() {
            await_launcher(process);
        }
        session::runtime_loaded_us(process, tables);
        resident.map_or_else(|| collector::start(process), |_| Ok(()))
    });
    true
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

/// Hands our memfd to the hsatop that started this process, if any, and waits for it to attach.
fn await_launcher(process: &Process) -> Option<()> {
    // SAFETY: the name is a C string, and so is the value unless it is null.
    let path = unsafe {
        let value = libc::getenv(SOCKET_VARIABLE.as_ptr());
        (!value.is_null()).then(|| CStr::from_ptr(value))?
    };
    let socket = UnixStream::connect(OsStr::from_bytes(path.to_bytes())).ok()?;
    send_descriptor(&socket, process.memory.fd()?).then_some(())?;
    // hsatop hangs up once it has made its request, and also if it dies.
    let deadline = Instant::now() + ATTACH_WAIT;
    loop {
        // A signal ends the read, and must not make the wait begin again.
        let left = deadline.checked_duration_since(Instant::now())?;
        socket.set_read_timeout(Some(left)).ok()?;
        match io::Read::read(&mut &socket, &mut [0]) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome.ok().map(drop),
        }
    }
}

fn send_descriptor(socket: &UnixStream, fd: RawFd) -> bool {
    #[repr(C)]
    struct Rights(libc::cmsghdr, RawFd);
    let header = libc::cmsghdr {
        cmsg_len: size_of::<libc::cmsghdr>() + size_of::<RawFd>(),
        cmsg_level: libc::SOL_SOCKET,
        cmsg_type: libc::SCM_RIGHTS,
    };
    let (mut rights, mut byte) = (Rights(header, fd), 0_u8);
    let mut data = libc::iovec {
        iov_base: (&raw mut byte).cast(),
        iov_len: 1,
    };
    // SAFETY: zero is a valid `msghdr`, and what it points to outlives the call.
    unsafe {
        let message = libc::msghdr {
            msg_iov: &mut data,
            msg_iovlen: 1,
            msg_control: (&raw mut rights).cast(),
            msg_controllen: size_of::<Rights>(),
            ..std::mem::zeroed()
        };
        libc::sendmsg(socket.as_raw_fd(), &message, libc::MSG_NOSIGNAL) == 1
    }
}
