//! The hand-over to the hsatop that started this process.
//!
//! The library begins the attach itself, and sends its memfd with the owner's lock already taken.
//! The kernel holds both in the socket until hsatop reads it, and drops them if hsatop dies. So a
//! stopped hsatop finds the records when it continues.

#![expect(unsafe_code, reason = "a socket, and a lock on a file")]

use std::fs::File;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Duration, Instant};

use tracer_common::launch::{CAPTURE_VARIABLE, FIRST_REQUEST};

use super::variable;
use crate::process::Process;
use crate::sys;

/// How long `hsa_init` gives hsatop to ask for counters, and to get hold of a process that may
/// soon end. It leaves room for a late wake-up within the 100 ms that are promised.
const LONGEST_WAIT: Duration = Duration::from_millis(75);

pub struct Launcher(OwnedFd);

impl Launcher {
    /// Never waits. `None` if that hsatop has ended, or has too many callers waiting.
    pub fn connect(path: &[u8]) -> Option<Self> {
        let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        // SAFETY: zero is a valid address, whose size is given, and the descriptor is new.
        unsafe {
            let mut address: libc::sockaddr_un = zeroed();
            address.sun_family = libc::AF_UNIX as _;
            for (place, &byte) in address
                .sun_path
                .get_mut(..=path.len())?
                .iter_mut()
                .zip(path)
            {
                *place = byte as _;
            }
            let fd = libc::socket(libc::AF_UNIX, kind, 0);
            let socket = (fd >= 0).then(|| OwnedFd::from_raw_fd(fd))?;
            let bytes = size_of_val(&address) as u32;
            (libc::connect(fd, (&raw const address).cast(), bytes) == 0).then_some(Self(socket))
        }
    }

    /// Leaves a request to attach for the caller to carry out, unless the hand-over fails.
    pub fn hand_over(self, process: &Process) {
        let control = &process.header.control;
        control.wanted.store(1, Relaxed);
        control.request.store(FIRST_REQUEST, Release);
        let locked = configure(process).and_then(|()| locked_copy(process.memory.fd()?));
        match locked.is_some_and(|memory| self.send(memory.as_raw_fd())) {
            true => self.await_hang_up(),
            false => control.wanted.store(0, Relaxed),
        }
    }

    fn send(&self, fd: RawFd) -> bool {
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
                ..zeroed()
            };
            libc::sendmsg(self.0.as_raw_fd(), &message, libc::MSG_NOSIGNAL) == 1
        }
    }

    /// hsatop hangs up once it has taken the memfd, and also if it dies.
    fn await_hang_up(&self) {
        let deadline = Instant::now() + LONGEST_WAIT;
        let mut socket = libc::pollfd {
            fd: self.0.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        // A signal ends the call, and must not make the wait begin again.
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            // SAFETY: it is given one valid entry.
            let ready = unsafe { libc::poll(&mut socket, 1, left.as_millis() as i32) };
            if ready >= 0 || sys::errno() != libc::EINTR {
                return;
            }
        }
    }
}

fn configure(process: &Process) -> Option<()> {
    let capture = str::from_utf8(variable(CAPTURE_VARIABLE)?).ok()?;
    let (mode, depths) = capture.split_once(',')?;
    let header = process.header;
    header.settings.mode.store(mode.parse().ok()?, Relaxed);
    for (depth, digit) in header.calls.depths.iter().zip(depths.bytes()) {
        depth.store(digit.wrapping_sub(b'0'), Relaxed);
    }
    Some(())
}

/// The lock belongs to an open file, so it needs one other than ours.
fn locked_copy(fd: RawFd) -> Option<File> {
    let path = format!("/proc/thread-self/fd/{fd}");
    let file = File::options().read(true).write(true).open(path).ok()?;
    // SAFETY: zero is a valid `flock`, which outlives the call.
    let locked = unsafe {
        let lock = libc::flock {
            l_type: libc::F_WRLCK as i16,
            l_len: 1,
            ..zeroed()
        };
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &lock) == 0
    };
    locked.then_some(file)
}
