//! Attaching without ptrace, and before the first call: the runtime loads the library because
//! `HSA_TOOLS_LIB` names it, and the library calls on our socket from within `hsa_init`.

mod directory;

use std::ffi::{CStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context as _, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, Shutdown};
use tempfile::NamedTempFile;
use tracer_common::catalogue::FUNCTIONS;
use tracer_common::launch::{CAPTURE_VARIABLE, SOCKET_VARIABLE, seccomp_filters};
use tracer_common::shared::VERSION;

use super::attachment::mode_of;
use super::calls::depth_of;
use super::clock_map::HostClock;
use super::decoder::WorkDecoder;
use super::library::ResidentLibrary;
use super::resident::LibraryClaim;
use super::{AttachConfig, Attachment};
use hsatop_event::Pid;
use hsatop_system::privileges::invoking_ids;
use hsatop_target::injector::{own_filter_count, vouch_for_own_filters};
use hsatop_target::{Target, reopen_memfd};

const TOOLS: &str = "HSA_TOOLS_LIB";
/// Without it, a runtime that has registered with rocprofiler-sdk ignores `HSA_TOOLS_LIB`.
const BESIDE_SDK_TOOLS: &str = "HSA_TOOLS_ROCPROFILER_V1_TOOLS";

/// Each caller that waits for a stopped hsatop keeps its shared memory, even once it has ended.
const MAX_WAITING: i32 = 128;
const CALLER_PATIENCE: Duration = Duration::from_secs(2);
const CLOCK_REFRESH_MS: u16 = 500;

pub type Environment = Vec<(OsString, OsString)>;

/// What has the runtime load `library`, after any other tools, and lets that start.
pub fn tool_environment(library: &Path) -> Result<Environment> {
    let mut tools = env::var_os(TOOLS).unwrap_or_default();
    if !tools.is_empty() {
        tools.push(" ");
    }
    tools.push(library);
    let beside = env::var_os(BESIDE_SDK_TOOLS).unwrap_or("1".into());
    let mut environment = vec![(TOOLS.into(), tools), (BESIDE_SDK_TOOLS.into(), beside)];
    environment.extend(vouch_for_own_filters()?.map(|(name, value)| (name.into(), value.into())));
    Ok(environment)
}

pub struct Preload {
    /// For the command, whose descendants inherit it.
    pub environment: Environment,
    socket: NamedTempFile<UnixListener>,
    arrivals: Receiver<Result<Attachment>>,
    /// Each caller that has been accepted holds a copy until it is among the arrivals.
    admissions: Arc<()>,
}

impl Preload {
    /// The error says why the library cannot be loaded at start.
    pub fn new(config: &AttachConfig) -> Result<Self> {
        let furnish = |it: &Path| io::Result::Ok((listen_in(it)?, directory::install_library(it)?));
        let (socket, library) = directory::candidates()
            .find_map(|it| furnish(&it).ok())
            .context(
                "there is no folder for the library that is safe from other users; set \
             XDG_CACHE_HOME to one that only you can write to, outside /tmp and not mounted noexec",
            )?;
        let mut environment = tool_environment(&library)?;
        let name = |name: &CStr| OsString::from(&*name.to_string_lossy());
        environment.push((name(SOCKET_VARIABLE), socket.path().into()));
        environment.push((name(CAPTURE_VARIABLE), first_capture(config)?.into()));

        let ((arrived, arrivals), admissions) = (mpsc::channel(), Arc::new(()));
        let (callers, config) = (socket.as_file().try_clone()?, config.clone());
        let counted = Arc::downgrade(&admissions);
        thread::Builder::new().spawn(move || serve(&callers, &config, &arrived, &counted))?;
        Ok(Self {
            environment,
            socket,
            arrivals,
            admissions,
        })
    }

    /// The processes that have called `hsa_init` since the last time. They may have ended.
    pub fn accept(&mut self) -> Vec<Result<Attachment>> {
        self.arrivals.try_iter().collect()
    }

    /// Whether a process has called that is not among the arrivals yet. Until none has, one that
    /// seems to work with no attach may be that one.
    pub fn has_callers(&self) -> bool {
        is_called(self.socket.as_file(), 0) || Arc::strong_count(&self.admissions) > 1
    }

    /// The last arrivals, with those that are on their way.
    pub fn close(mut self) -> Vec<Result<Attachment>> {
        let deadline = Instant::now() + CALLER_PATIENCE;
        while self.has_callers() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        self.accept()
    }

    /// Why a descendant of the command did not attach itself.
    pub fn why_missed(pid: Pid) -> &'static str {
        let status = Target::open(pid).and_then(|target| target.read_proc("status"));
        match status.map(|status| seccomp_filters(&status) == own_filter_count()) {
            Ok(false) => {
                "it has a seccomp filter of its own, under which the library does not start until \
                 hsatop has read it"
            }
            Ok(true) => {
                "the library did not reach hsatop from its hsa_init; pass on to it HSA_TOOLS_LIB, \
                 the HSATOP_ variables and the files that they name, and add other tools to \
                 HSA_TOOLS_LIB rather than replace it"
            }
            Err(_) => {
                "it ended before hsatop could tell why; it may have lacked HSA_TOOLS_LIB, or had a \
                 seccomp filter of its own"
            }
        }
    }
}

impl Drop for Preload {
    fn drop(&mut self) {
        // This fails the thread's `accept`.
        let _ = net::shutdown(self.socket.as_file(), Shutdown::Both);
    }
}

/// For the command's user alone. The name goes when it is dropped.
fn listen_in(directory: &Path) -> io::Result<NamedTempFile<UnixListener>> {
    let mut names = tempfile::Builder::new();
    let socket = (names.prefix("socket-")).make_in(directory, |path| UnixListener::bind(path))?;
    fs::set_permissions(socket.path(), Permissions::from_mode(0o600))?;
    let user = invoking_ids().map(|(uid, _)| uid.as_raw());
    chown(socket.path(), user, None)?;
    net::listen(socket.as_file(), MAX_WAITING)?;
    Ok(socket)
}

/// The value of [`CAPTURE_VARIABLE`]: the settings with which any attach begins.
fn first_capture(config: &AttachConfig) -> Result<String> {
    let decoder = WorkDecoder::new(&Target::open(std::process::id())?, &config.args);
    let mode = mode_of(&decoder, false);
    let digit = |function| char::from(b'0' + depth_of(function, &config.calls));
    let depths: String = FUNCTIONS.iter().map(digit).collect();
    Ok(format!("v{VERSION},{mode},{depths}"))
}

/// Each caller has a thread, as a job's ranks come together and each waits until we hang up.
fn serve(
    listener: &UnixListener,
    config: &AttachConfig,
    arrived: &Sender<Result<Attachment>>,
    admissions: &Weak<()>,
) {
    // What a library recorded while hsatop was stopped needs readings from before the stop.
    let mut clock = HostClock::new();
    loop {
        if !is_called(listener, CLOCK_REFRESH_MS) {
            clock.refresh();
            continue;
        }
        let admission = admissions.upgrade();
        let served = listener.accept().and_then(|(caller, _)| {
            let (config, arrived, clock) = (config.clone(), arrived.clone(), clock.clone());
            thread::Builder::new().spawn(move || {
                let arrival = admit(&caller, &config, clock).transpose();
                if let Some(arrival) = arrival {
                    drop(arrived.send(arrival));
                }
                drop(admission);
            })
        });
        match served {
            Ok(_) => {}
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => return,
            // Such as a lack of descriptors, which may pass.
            Err(_) => thread::sleep(Duration::from_millis(10)),
        }
    }
}

fn is_called(listener: &UnixListener, within_ms: u16) -> bool {
    let limit = Timespec::try_from(Duration::from_millis(within_ms.into())).ok();
    poll(&mut [PollFd::new(listener, PollFlags::IN)], limit.as_ref()) == Ok(1)
}

/// `None` for the library of another version, which `HSA_TOOLS_LIB` may name beside ours. It goes
/// dormant when we hang up.
fn admit(
    caller: &UnixStream,
    config: &AttachConfig,
    clock: HostClock,
) -> Result<Option<Attachment>> {
    let pid = pid_of(caller)?;
    let attach = || {
        // Its records outlive a process that came and went while hsatop was stopped.
        let target = Target::open(pid).or_else(|error| {
            match Path::new(&format!("/proc/{pid}")).exists() {
                true => Err(error),
                false => Target::ended(pid),
            }
        })?;
        // This very open file has the lock. The other only proves that it is a memfd.
        let Some(memory) = receive(caller)? else {
            return Ok(None);
        };
        reopen_memfd(&memory).context("cannot open the library's memory")?;
        let library = ResidentLibrary::open(File::from(memory))?;
        let adopt =
            |library| Attachment::adopt(target, LibraryClaim::of_caller(library)?, config, clock);
        (library.is_our_version().then(|| adopt(library))).transpose()
    };
    attach().with_context(|| format!("cannot attach to process {pid}"))
}

/// Zero for a caller outside our pid namespace, which rustix's own type for this cannot hold.
#[expect(unsafe_code, reason = "asks Linux who is at the other end")]
fn pid_of(caller: &UnixStream) -> io::Result<Pid> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let (mut bytes, place) = (size_of_val(&peer) as u32, (&raw mut peer).cast());
    let (fd, level, name) = (caller.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: Linux writes no more than the size that it is given.
    match unsafe { libc::getsockopt(fd, level, name, place, &mut bytes) } {
        0 => Ok(peer.pid as Pid),
        _ => Err(io::Error::last_os_error()),
    }
}

/// `None` if the caller hung up without sending a file.
fn receive(caller: &UnixStream) -> Result<Option<OwnedFd>> {
    caller.set_read_timeout(Some(CALLER_PATIENCE))?;
    // Linux closes any files for which there is no room, and the buffer those that are not taken.
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
    let data = &mut [IoSliceMut::new(&mut byte)];
    net::recvmsg(caller, data, &mut control, RecvFlags::CMSG_CLOEXEC)?;
    Ok(control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(files) => files.reduce(|_, later| later),
        _ => None,
    }))
}
