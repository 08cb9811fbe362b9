//! What the keeper does. It is forked from a process with threads, so beyond the C library, which
//! is made ready for that, it uses nothing that takes a lock.

#![expect(unsafe_code, reason = "fork, and what is safe after it")]

use std::ffi::{CString, c_int, c_void};
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use nix::sys::signal::SigSet;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, send};
use nix::unistd::{ForkResult, Pid, fork, setsid};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify;
use rustix::time::ClockId;

use super::{MOST_PROBES, PATIENCE, Request};
use crate::source::probe::kernel::link::Hook;
use crate::source::probe::kernel::programs::Programs;
use crate::source::probe::worker::NICENESS;
use hsatop_event::SECOND_NS;
use hsatop_system::clock::{now_ns, read_ns};

/// An hsatop that is not stopped, but starved or stuck, is given this long. That is more than it
/// waits for a slow file.
const LONGEST_SILENCE_NS: u64 = 3 * SECOND_NS;

pub(super) fn spawn(programs: &Programs, socket: OwnedFd) -> io::Result<Pid> {
    let hsatop = File::open("/proc/self/stat")?;
    // SAFETY: see the module's comment. The child never returns.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        return Ok(child);
    }
    let _ = catch_unwind(AssertUnwindSafe(|| {
        // hsatop's handlers are not for this process, and its end is this one's signal to end.
        let _ = (SigSet::all().thread_block(), setsid());
        let _ = rustix::thread::set_name(c"probe-keeper");
        let _ = rustix::process::setpriority_process(None, NICENESS);
        let programs_kept = programs.descriptors().map(|program| program.as_raw_fd());
        close_all_but(programs_kept.chain([socket.as_raw_fd(), hsatop.as_raw_fd()]));
        let mut keeper = Keeper {
            programs,
            socket,
            hsatop,
            writes: inotify::init(inotify::CreateFlags::NONBLOCK).ok(),
            links: Vec::new(),
            removed_ns: 0,
        };
        keeper.serve();
        let links = keeper.links.drain(..);
        let closing = Vec::from_iter(links.filter_map(|link| close_aside(link.descriptor)));
        // hsatop takes the socket's closing to mean that the probes are gone.
        for thread in closing {
            // SAFETY: it is neither detached nor joined.
            unsafe { libc::pthread_join(thread, ptr::null_mut()) };
        }
        std::mem::forget(keeper);
    }));
    // SAFETY: it takes only a status.
    unsafe { libc::_exit(0) }
}

struct Link {
    key: u64,
    outlasts_stop: bool,
    /// inotify's name for its file.
    watch: Option<i32>,
    descriptor: OwnedFd,
}

struct Keeper<'a> {
    programs: &'a Programs,
    socket: OwnedFd,
    /// Its `stat`.
    hsatop: File,
    /// Reports writes to the probed files.
    writes: Option<OwnedFd>,
    links: Vec<Link>,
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
            let _ = poll(&mut sources, Timespec::try_from(PATIENCE).ok().as_ref());
            let has_request = !sources[0].revents().is_empty();
            self.leave_written_files();
            if has_request {
                self.answer()?;
                heard_ns = now_ns();
            } else if self.is_hsatop_stopped()? || now_ns() - heard_ns > LONGEST_SILENCE_NS {
                let now_ns = now_ns();
                if self.remove(|link| !link.outlasts_stop) > 0 && self.removed_ns == 0 {
                    self.removed_ns = now_ns;
                }
            }
        }
    }

    /// `None` once hsatop has ended.
    fn answer(&mut self) -> Option<()> {
        let mut words = [[0_u64; 2]; 1 + MOST_PROBES];
        let (mut parts, mut rights) = (
            [IoSliceMut::new(bytemuck::cast_slice_mut(&mut words))],
            nix::cmsg_space!(RawFd),
        );
        let (socket, flags) = (self.socket.as_raw_fd(), MsgFlags::MSG_NOSIGNAL);
        let message =
            recvmsg::<()>(socket, &mut parts, Some(&mut rights), MsgFlags::empty()).ok()?;
        let file = message
            .cmsgs()
            .into_iter()
            .flatten()
            .find_map(|it| match it {
                ControlMessageOwned::ScmRights(files) => {
                    // SAFETY: the kernel has just opened it for us.
                    Some(unsafe { OwnedFd::from_raw_fd(*files.first()?) })
                }
                _ => None,
            });
        let length = message.bytes / size_of::<Request>();
        let (&request, probes) = words[..length].split_first()?;
        let request: Request = bytemuck::cast(request);
        let answer = match request.kind {
            Request::PLACE => {
                let began_ns = read_ns(ClockId::ThreadCPUTime);
                match self.place(request, file, probes) {
                    Ok(()) => read_ns(ClockId::ThreadCPUTime) - began_ns,
                    Err(error) => -i64::from(error.raw_os_error().unwrap_or(libc::EIO)) as u64,
                }
            }
            Request::CHECK_IN => std::mem::take(&mut self.removed_ns),
            _ => {
                self.remove(|link| link.key == request.key);
                return Some(());
            }
        };
        send(socket, &answer.to_ne_bytes(), flags).ok().map(drop)
    }

    fn place(
        &mut self,
        request: Request,
        file: Option<OwnedFd>,
        probes: &[[u64; 2]],
    ) -> io::Result<()> {
        let file = file.ok_or(nix::errno::Errno::EMFILE)?;
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let add_watch =
            |writes| inotify::add_watch(writes, &path, inotify::WatchFlags::MODIFY).ok();
        let watch = self.writes.as_ref().and_then(add_watch);
        let hook = Hook::ALL[usize::from(request.hook)];
        let placed = self.programs.attach(hook, &path, probes, request.pid)?;
        self.links.extend(placed.into_iter().map(|descriptor| Link {
            key: request.key,
            outlasts_stop: request.outlasts_stop != 0,
            watch,
            descriptor,
        }));
        Ok(())
    }

    /// In the new contents of a file, the old offsets would be in the middle of instructions.
    /// hsatop notices the change by itself.
    fn leave_written_files(&mut self) {
        let (mut buffer, mut written) = ([MaybeUninit::uninit(); 1024], Vec::new());
        if let Some(writes) = &self.writes {
            let mut events = inotify::Reader::new(writes, &mut buffer);
            while let Ok(event) = events.next() {
                written.push(Some(event.wd()));
            }
        }
        self.remove(|link| written.contains(&link.watch));
    }

    fn remove(&mut self, is_unwanted: impl FnMut(&mut Link) -> bool) -> usize {
        let before = self.links.len();
        let unwanted = self.links.extract_if(.., is_unwanted);
        for thread in unwanted.filter_map(|link| close_aside(link.descriptor)) {
            // SAFETY: it is neither detached nor joined.
            unsafe { libc::pthread_detach(thread) };
        }
        before - self.links.len()
    }

    /// `None` once it has ended, though some child of its may still hold the socket.
    fn is_hsatop_stopped(&self) -> Option<bool> {
        let mut stat = [0; 64];
        self.hsatop.read_at(&mut stat, 0).ok()?;
        let state = *stat.get(memchr::memrchr(b')', &stat)? + 2)?;
        (state != b'Z').then_some(matches!(state, b'T' | b't'))
    }
}

/// The kernel removes a link's probes at once, and then keeps the closing thread for tens of
/// milliseconds. So each link has a thread, and not one of Rust's, whose start takes locks.
fn close_aside(link: OwnedFd) -> Option<libc::pthread_t> {
    extern "C" fn close(link: *mut c_void) -> *mut c_void {
        // SAFETY: the descriptor was given up for this.
        unsafe { libc::close(link as c_int) };
        ptr::null_mut()
    }
    let (link, mut thread) = (link.into_raw_fd() as *mut c_void, 0);
    // SAFETY: the thread is given only a number.
    if unsafe { libc::pthread_create(&mut thread, ptr::null(), close, link) } != 0 {
        close(link);
        return None;
    }
    Some(thread)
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
