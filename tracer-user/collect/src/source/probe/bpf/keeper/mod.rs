//! The keeper: a child process that places the probes and holds their links.
//!
//! A probe stays on until its link is closed, and a stopped hsatop can close nothing. The keeper
//! has a session of its own, so it runs on when hsatop's process group is stopped, and takes the
//! costly probes off. When hsatop ends, it removes the rest and ends too.
//! This is hsatop's end of their socket.

mod links;
mod process;

use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown,
    SocketFlags, SocketType, recv, sendmsg, shutdown, socketpair,
};
use rustix::process::{Signal, WaitOptions, kill_process, waitpid};

use super::link::Hook;
use super::programs::Programs;
use hsatop_event::Pid;
use hsatop_system::clock::now_ns;

/// A message is whole or not sent, so a stop never leaves the keeper waiting for the rest of one.
const MAX_PROBES: usize = 1024;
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
    tier: u8,
}

impl Request {
    /// The answer's value is the processor time that it took, or an error's number negated.
    const PLACE: u16 = 0;
    /// It has no answer.
    const REMOVE: u16 = 1;
    /// The answer's value is 0, or the time at which probes were taken off since the last one.
    const CHECK_IN: u16 = 2;
}

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Answer {
    value: u64,
    /// When the keeper had carried the request out.
    time_ns: u64,
}

pub(super) struct Placing {
    /// The keeper's processor time.
    pub(super) cpu_ns: u64,
    pub(super) ended_ns: u64,
}

/// What a link's probes are for. Links of a later tier are closed sooner.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    /// Faults, and the functions that are never sampled. These stay on while hsatop is stopped.
    Essential,
    Other,
    /// Functions that may be called for every launch, and those in a window.
    Frequent,
}

impl Tier {
    const ALL: [Self; 3] = [Self::Essential, Self::Other, Self::Frequent];
}

pub(super) struct ProbeBatch {
    pub(super) hook: Hook,
    pub(super) tier: Tier,
    /// Each one's offset and cookie.
    pub(super) probes: Vec<[u64; 2]>,
}

pub(super) struct Keeper {
    socket: OwnedFd,
    pid: rustix::process::Pid,
}

impl Keeper {
    pub(super) fn start(programs: &Programs) -> io::Result<Self> {
        let (kind, flags) = (SocketType::SEQPACKET, SocketFlags::CLOEXEC);
        let (socket, theirs) = socketpair(AddressFamily::UNIX, kind, flags, None)?;
        let pid = process::spawn(programs, theirs)?;
        Ok(Self { socket, pid })
    }

    pub(super) fn place(
        &self,
        key: u64,
        file: &File,
        pid: Pid,
        batches: &[ProbeBatch],
    ) -> io::Result<Placing> {
        let mut sent = 0;
        for batch in batches {
            let request = Request {
                key,
                pid,
                kind: Request::PLACE,
                hook: batch.hook as u8,
                tier: batch.tier as u8,
            };
            for probes in batch.probes.chunks(MAX_PROBES) {
                self.send(request, probes, &[file.as_fd()])?;
                sent += 1;
            }
        }
        let answers: Vec<Answer> = (0..sent).map(|_| self.answer()).collect::<Result<_, _>>()?;
        let cpu_ns = answers.iter().map(|answer| match answer.value as i64 {
            0.. => Ok(answer.value),
            code => Err(io::Error::from_raw_os_error(-code as i32)),
        });
        Ok(Placing {
            cpu_ns: cpu_ns.sum::<io::Result<_>>()?,
            ended_ns: answers.last().map_or_else(now_ns, |answer| answer.time_ns),
        })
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
        Ok(Some(self.answer()?.value).filter(|&removed_ns| removed_ns != 0))
    }

    pub(super) fn finish(&self, waits: bool) {
        let _ = shutdown(&self.socket, Shutdown::Write);
        if waits {
            // No answer comes: this returns when the keeper has ended.
            let _ = self.answer();
        }
    }

    fn send(&self, request: Request, probes: &[[u64; 2]], files: &[BorrowedFd]) -> io::Result<()> {
        let parts = [bytemuck::bytes_of(&request), bytemuck::cast_slice(probes)].map(IoSlice::new);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        rights.push(SendAncillaryMessage::ScmRights(files));
        self.wait_for(PollFlags::OUT);
        sendmsg(&self.socket, &parts, &mut rights, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    fn answer(&self) -> io::Result<Answer> {
        let mut answer = Answer::default();
        self.wait_for(PollFlags::IN);
        let bytes = bytemuck::bytes_of_mut(&mut answer);
        match recv(&self.socket, bytes, RecvFlags::empty())? {
            (0, _) => Err(Errno::PIPE.into()),
            _ => Ok(answer),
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
            let _ = kill_process(self.pid, Signal::CONT);
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = waitpid(Some(self.pid), WaitOptions::NOHANG);
    }
}
