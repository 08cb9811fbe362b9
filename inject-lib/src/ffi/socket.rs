//! The socket to the hsatop that started this process. `std` cannot connect without waiting, nor
//! send a file.

use std::fs::File;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use super::linux::errno;

pub struct Socket(OwnedFd);

impl Socket {
    /// Never waits. `None` if nobody listens, or too many callers are waiting.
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

    pub fn send(&self, file: &File) -> bool {
        #[repr(C)]
        struct Rights(libc::cmsghdr, RawFd);
        let header = libc::cmsghdr {
            cmsg_len: size_of::<libc::cmsghdr>() + size_of::<RawFd>(),
            cmsg_level: libc::SOL_SOCKET,
            cmsg_type: libc::SCM_RIGHTS,
        };
        let (mut rights, mut byte) = (Rights(header, file.as_raw_fd()), 0_u8);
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

    pub fn await_hang_up(&self, limit: Duration) {
        let deadline = Instant::now() + limit;
        let mut socket = libc::pollfd {
            fd: self.0.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        // A signal ends the call, and must not make the wait begin again.
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            // SAFETY: it is given one valid entry.
            let ready = unsafe { libc::poll(&mut socket, 1, left.as_millis() as i32) };
            if ready >= 0 || errno() != libc::EINTR {
                return;
            }
        }
    }
}
