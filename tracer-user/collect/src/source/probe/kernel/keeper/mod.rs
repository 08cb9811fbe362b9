//! The keeper: a child process that places the probes and holds their links.
//!
//! A probe stays on until its link is closed, and a stopped hsatop can close nothing. The keeper
//! has a session of its own, so it runs on when hsatop's process group is stopped, and takes the
//! costly probes off. It ends when hsatop does. This is hsatop's end of their socket.

mod process;

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{
    AddressFamily, ControlMessage, MsgFlags, Shutdown, SockFlag, SockType, recv, sendmsg, shutdown,
    socketpair,
};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::link::Hook;
use super::programs::Programs;
use hsatop_event::Pid;

/// A message is whole or not sent, so a stop never leaves the keeper waiting for the rest of one.
const MOST_PROBES: usize = 1024;
const PATIENCE: Duration = Duration::from_millis(250);

/// Begins each message. To place probes, they follow it and their file comes with it.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Request {
    /// Names the links of one placing.
    key: u64,
    pid: Pid,
    kind: u16,
    hook: u8,
    outlasts_stop: u8,
}

impl Request {
    /// The answer is the processor time that it took, or an error's number negated.
    const PLACE: u16 = 0;
    /// It has no answer.
    const REMOVE: u16 = 1;
    /// The answer is 0, or when probes were taken off since the last one.
    const CHECK_IN: u16 = 2;
}

pub(super) struct Batch {
    pub(super) hook: Hook,
    pub(super) outlasts_stop: bool,
    /// Each one's offset and cookie.
    pub(super) probes: Vec<[u64; 2]>,
}

pub(super) struct Keeper {
    socket: OwnedFd,
    pid: unistd::Pid,
}

impl Keeper {
    pub(super) fn start(programs: &Programs) -> io::Result<Self> {
        let (kind, flags) = (SockType::SeqPacket, SockFlag::SOCK_CLOEXEC);
        let (socket, theirs) = socketpair(AddressFamily::Unix, kind, None, flags)?;
        let pid = process::spawn(programs, theirs)?;
        Ok(Self { socket, pid })
    }

    /// Gives the processor time that it took the keeper.
    pub(super) fn place(
        &self,
        key: u64,
        file: &File,
        pid: Pid,
        batches: &[Batch],
    ) -> io::Result<u64> {
        let mut sent = 0;
        for batch in batches {
            let request = Request {
                key,
                pid,
                kind: Request::PLACE,
                hook: batch.hook as u8,
                outlasts_stop: batch.outlasts_stop.into(),
            };
            for probes in batch.probes.chunks(MOST_PROBES) {
                self.send(request, probes, &[file.as_raw_fd()])?;
                sent += 1;
            }
        }
        let answers: Vec<u64> = (0..sent).map(|_| self.answer()).collect::<Result<_, _>>()?;
        let took_ns = answers.into_iter().map(|answer| match answer as i64 {
            0.. => Ok(answer),
            code => Err(io::Error::from_raw_os_error(-code as i32)),
        });
        took_ns.sum()
    }

    pub(super) fn remove(&self, key: u64) {
        let request = Request {
            key,
            kind: Request::REMOVE,
            ..Request::default()
        };
        // If the keeper is gone, so are its links.
        let _ = self.send(request, &[], &[]);
    }

    /// Gives when it took probes off, if it has since the last time. An error if it has ended.
    pub(super) fn check_in(&self) -> io::Result<Option<u64>> {
        let request = Request {
            kind: Request::CHECK_IN,
            ..Request::default()
        };
        self.send(request, &[], &[])?;
        Ok(Some(self.answer()?).filter(|&removed_ns| removed_ns != 0))
    }

    pub(super) fn finish(&self, waits: bool) {
        let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Write);
        if waits {
            // It ends in an error, once the keeper has.
            let _ = self.answer();
        }
    }

    fn send(&self, request: Request, probes: &[[u64; 2]], files: &[RawFd]) -> io::Result<()> {
        let parts = [bytemuck::bytes_of(&request), bytemuck::cast_slice(probes)].map(IoSlice::new);
        let (rights, flags) = ([ControlMessage::ScmRights(files)], MsgFlags::MSG_NOSIGNAL);
        self.wait_for(PollFlags::OUT);
        sendmsg::<()>(self.socket.as_raw_fd(), &parts, &rights, flags, None)?;
        Ok(())
    }

    fn answer(&self) -> io::Result<u64> {
        let mut answer = [0; 8];
        self.wait_for(PollFlags::IN);
        match recv(self.socket.as_raw_fd(), &mut answer, MsgFlags::empty())? {
            0 => Err(Errno::EPIPE.into()),
            _ => Ok(u64::from_ne_bytes(answer)),
        }
    }

    fn wait_for(&self, readiness: PollFlags) {
        let patience = Timespec::try_from(PATIENCE).ok();
        while poll(
            &mut [PollFd::new(&self.socket, readiness)],
            patience.as_ref(),
        ) != Ok(1)
        {
            // Someone may have stopped both processes, and continued only hsatop.
            let _ = kill(self.pid, Signal::SIGCONT);
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = waitpid(self.pid, Some(WaitPidFlag::WNOHANG));
    }
}
