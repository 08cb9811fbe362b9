//! What the keeper does. It is forked from a process with threads, so beyond the C library, which
//! is made ready for that, it uses nothing that takes a lock.

#![expect(unsafe_code, reason = "fork, and what is safe after it")]

use std::ffi::CString;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify;
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, recvmsg, send};
use rustix::process::{Pid, setsid};
use rustix::time::ClockId;

use super::links::{HeldLink, Links};
use super::{Answer, MAX_PROBES, PATIENCE, Request, Tier};
use crate::source::probe::bpf::link::Hook;
use crate::source::probe::bpf::programs::Programs;
use crate::source::probe::watcher::NICENESS;
use hsatop_event::SECOND_NS;
use hsatop_system::clock::{now_ns, read_ns};

/// An hsatop that is not stopped, but starved or stuck, is given this long. That is more than it
/// waits for a slow file.
const LONGEST_SILENCE_NS: u64 = 3 * SECOND_NS;
/// How often the keeper looks whether the next queued link can be closed.
const CLOSING_PERIOD: Duration = Duration::from_millis(2);
/// Each closing takes turns at a lock that every `fork` on the machine needs. With hundreds of
/// them, a fork would wait for tens of milliseconds.
const MAX_CLOSING: usize = 16;
/// Without multi-uprobe links, closing takes a tenth of a second for each probe, under a lock that
/// placing needs too. Were a process's all closed at once, the next would wait many seconds.
const MAX_CLOSING_PERF_EVENTS: usize = 1;

pub(super) fn spawn(programs: &Programs, socket: OwnedFd) -> io::Result<Pid> {
    let hsatop = File::open("/proc/self/stat")?;
    // SAFETY: see the module's comment. The child never returns.
    match unsafe { libc::fork() } {
        0 => {}
        child => return Pid::from_raw(child.max(0)).ok_or_else(io::Error::last_os_error),
    }
    let _ = catch_unwind(AssertUnwindSafe(|| {
        // hsatop's signal handlers are not for this process, which ends when hsatop has.
        block_all_signals();
        let _ = setsid();
        let _ = rustix::thread::set_name(c"probe-keeper");
        let _ = rustix::process::setpriority_process(None, NICENESS);
        let programs_kept = programs.descriptors().map(|program| program.as_raw_fd());
        close_all_but(programs_kept.chain([socket.as_raw_fd(), hsatop.as_raw_fd()]));
        let mut keeper = Keeper {
            programs,
            socket,
            hsatop,
            writes: inotify::init(inotify::CreateFlags::NONBLOCK).ok(),
            links: Links::default(),
            removed_ns: 0,
        };
        keeper.serve();
        // hsatop takes the socket's closing to mean that the probes are gone.
        keeper.close_all();
        std::mem::forget(keeper);
    }));
    // SAFETY: it takes only a status.
    unsafe { libc::_exit(0) }
}

struct Keeper<'a> {
    programs: &'a Programs,
    socket: OwnedFd,
    /// Its `stat`.
    hsatop: File,
    /// Reports writes to the probed files.
    writes: Option<OwnedFd>,
    links: Links,
    /// When probes were taken off for a stop that hsatop has not yet been told of, or 0.
    removed_ns: u64,
}

impl Keeper<'_> {
    fn serve(&mut self) -> Option<()> {
        let mut heard_ns = now_ns();
        loop {
            let sources = [Some(&self.socket), self.writes.as_ref()]
                .into_iter()
                .flatten();
            let mut sources = Vec::from_iter(sources.map(|it| PollFd::new(it, PollFlags::IN)));
            let timeout = match self.links.is_closing() {
                true => CLOSING_PERIOD,
                false => PATIENCE,
            };
            let _ = poll(&mut sources, Timespec::try_from(timeout).ok().as_ref());
            let has_request = !sources[0].revents().is_empty();
            self.close_links_on_written_files();
            if has_request {
                self.answer()?;
                heard_ns = now_ns();
                continue;
            }
            let is_silent = now_ns() - heard_ns > LONGEST_SILENCE_NS;
            if (self.is_hsatop_stopped()? || is_silent)
                && self.links.queue(|link| link.tier != Tier::Essential)
                && self.removed_ns == 0
            {
                self.removed_ns = now_ns();
            }
            self.links
                .close_queued(match self.programs.has_multi_links() {
                    true => MAX_CLOSING,
                    false => MAX_CLOSING_PERF_EVENTS,
                });
        }
    }

    fn close_all(&mut self) {
        self.links.queue(|_| true);
        while self.links.is_closing() {
            self.close_links_on_written_files();
            self.links.close_queued(MAX_CLOSING);
            std::thread::sleep(CLOSING_PERIOD);
        }
    }

    /// `None` once hsatop has ended.
    fn answer(&mut self) -> Option<()> {
        let mut words = [[0_u64; 2]; 1 + MAX_PROBES];
        let mut parts = [IoSliceMut::new(bytemuck::cast_slice_mut(&mut words))];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        let message = recvmsg(&self.socket, &mut parts, &mut rights, RecvFlags::empty()).ok()?;
        let file = rights.drain().find_map(|it| match it {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        let length = message.bytes / size_of::<Request>();
        let (&request, probes) = words[..length].split_first()?;
        let request: Request = bytemuck::cast(request);
        let value = match request.kind {
            Request::PLACE => {
                let began_ns = read_ns(ClockId::ThreadCPUTime);
                match self.place(request, file, probes) {
                    Ok(()) => read_ns(ClockId::ThreadCPUTime) - began_ns,
                    Err(error) => -i64::from(error.raw_os_error().unwrap_or(libc::EIO)) as u64,
                }
            }
            Request::CHECK_IN => std::mem::take(&mut self.removed_ns),
            _ => {
                match self.programs.has_multi_links() {
                    true => self.links.close(|link| link.key == request.key),
                    false => drop(self.links.queue(|link| link.key == request.key)),
                }
                return Some(());
            }
        };
        let time_ns = now_ns();
        let answer = Answer { value, time_ns };
        let sent = send(
            &self.socket,
            bytemuck::bytes_of(&answer),
            SendFlags::NOSIGNAL,
        );
        sent.ok().map(drop)
    }

    fn place(
        &mut self,
        request: Request,
        file: Option<OwnedFd>,
        probes: &[[u64; 2]],
    ) -> io::Result<()> {
        let file = file.ok_or(Errno::MFILE)?;
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let add_watch =
            |writes| inotify::add_watch(writes, &path, inotify::WatchFlags::MODIFY).ok();
        let watch = self.writes.as_ref().and_then(add_watch);
        let hook = Hook::ALL[usize::from(request.hook)];
        let placed = self.programs.attach(hook, &path, probes, request.pid)?;
        self.links
            .wanted
            .extend(placed.into_iter().map(|descriptor| HeldLink {
                key: request.key,
                tier: Tier::ALL[usize::from(request.tier)],
                watch,
                descriptor,
            }));
        Ok(())
    }

    /// In the new contents of a file, the old offsets would be in the middle of instructions.
    /// hsatop notices the change by itself.
    fn close_links_on_written_files(&mut self) {
        let (mut buffer, mut written) = ([MaybeUninit::uninit(); 1024], Vec::new());
        if let Some(writes) = &self.writes {
            let mut events = inotify::Reader::new(writes, &mut buffer);
            while let Ok(event) = events.next() {
                written.push(Some(event.wd()));
            }
        }
        self.links.close(|link| written.contains(&link.watch));
    }

    /// `None` once it has ended, though some child of its may still hold the socket.
    fn is_hsatop_stopped(&self) -> Option<bool> {
        let mut stat = [0; 64];
        self.hsatop.read_at(&mut stat, 0).ok()?;
        let state = *stat.get(memchr::memrchr(b')', &stat)? + 2)?;
        (state != b'Z').then_some(matches!(state, b'T' | b't'))
    }
}

fn block_all_signals() {
    let mut all = MaybeUninit::uninit();
    // SAFETY: the set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), ptr::null_mut());
    }
}

fn close_all_but(kept: impl Iterator<Item = RawFd>) {
    let mut kept = Vec::from_iter(kept);
    kept.sort_unstable();
    let mut first = 0;
    for next in kept.into_iter().chain([RawFd::MAX]) {
        if first < next {
            // SAFETY: this process never uses or drops what owns the others.
            unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) };
        }
        first = next.saturating_add(1);
    }
}
