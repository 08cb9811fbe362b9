//! Attaching without ptrace, and before the first call: the runtime loads the library because
//! `HSA_TOOLS_LIB` names it, and the library calls on our socket from within `hsa_init`.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use nix::sys::socket::{self, ControlMessageOwned, MsgFlags, Shutdown, sockopt};
use rustix::fs::{StatVfsMountFlags, statvfs};
use tempfile::TempDir;
use tracer_common::shared::SOCKET_VARIABLE;

use super::{AttachConfig, Attachment};
use crate::embedded::INJECT_LIB;
use crate::privileges::invoking_ids;
use crate::target::{Target, reopen_memfd};

const LIBRARY: &str = "libhsatop_inject.so";
const SOCKET: &str = "socket";
const TOOLS: &str = "HSA_TOOLS_LIB";
/// Without it, a runtime that finds a rocprofiler-sdk tool ignores `HSA_TOOLS_LIB`.
const BESIDE_SDK_TOOLS: &str = "HSA_TOOLS_ROCPROFILER_V1_TOOLS";

pub struct Preload {
    directory: TempDir,
    listener: UnixListener,
    arrivals: Receiver<Result<Attachment>>,
}

impl Preload {
    pub fn new(config: &AttachConfig) -> Result<Self> {
        let directory = directory()?;
        let (library, socket) = (
            directory.path().join(LIBRARY),
            directory.path().join(SOCKET),
        );
        fs::write(&library, INJECT_LIB)
            .with_context(|| format!("cannot write {}", library.display()))?;
        fs::set_permissions(&library, Permissions::from_mode(0o755))?;
        let listener = UnixListener::bind(&socket)
            .with_context(|| format!("cannot listen on {}", socket.display()))?;
        fs::set_permissions(&socket, Permissions::from_mode(0o600))?;
        chown(&socket, invoking_ids().map(|(uid, _)| uid.as_raw()), None)?;
        fs::set_permissions(&directory, Permissions::from_mode(0o711))?;

        let (arrived, arrivals) = mpsc::channel();
        let (callers, config) = (listener.try_clone()?, config.clone());
        thread::Builder::new().spawn(move || serve(&callers, &config, &arrived))?;
        Ok(Self {
            directory,
            listener,
            arrivals,
        })
    }

    /// For the command, whose descendants inherit it. Our library comes after any others.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        let mut tools = env::var_os(TOOLS).unwrap_or_default();
        if !tools.is_empty() {
            tools.push(" ");
        }
        tools.push(self.directory.path().join(LIBRARY));
        let socket = OsStr::from_bytes(SOCKET_VARIABLE.to_bytes());
        let beside = env::var_os(BESIDE_SDK_TOOLS).unwrap_or("1".into());
        vec![
            (TOOLS.into(), tools),
            (socket.into(), self.directory.path().join(SOCKET).into()),
            (BESIDE_SDK_TOOLS.into(), beside),
        ]
    }

    /// The processes that have called `hsa_init` since the last time. They may have ended.
    pub fn accept(&mut self) -> Vec<Result<Attachment>> {
        self.arrivals.try_iter().collect()
    }
}

impl Drop for Preload {
    fn drop(&mut self) {
        // This fails the thread's `accept`.
        let _ = socket::shutdown(self.listener.as_raw_fd(), Shutdown::Both);
    }
}

/// Somewhere that the command's user can reach and map code from, whose name needs no quoting in
/// `HSA_TOOLS_LIB` and fits a socket's address.
fn directory() -> Result<TempDir> {
    let suits = |path: &Path| {
        let name = path.as_os_str().as_bytes();
        let is_open = |it: &Path| it.metadata().is_ok_and(|it| it.mode() & 1 != 0);
        path.is_absolute()
            && name.len() < 80
            && !name.iter().any(|byte| b" \"\\".contains(byte))
            && path.ancestors().all(is_open)
            && statvfs(path).is_ok_and(|it| !it.f_flag.contains(StatVfsMountFlags::NOEXEC))
    };
    let usual = ["/tmp", "/var/tmp", "/dev/shm", "/run"].map(PathBuf::from);
    let candidates = [env::temp_dir()].into_iter().chain(usual);
    (candidates.filter(|path| suits(path)))
        .find_map(|path| TempDir::with_prefix_in("hsatop-", path).ok())
        .context("no directory for the library: set TMPDIR to one that is not mounted noexec")
}

/// The library waits until we hang up, so it is attached before its process goes on.
fn serve(listener: &UnixListener, config: &AttachConfig, arrived: &Sender<Result<Attachment>>) {
    for caller in listener.incoming() {
        let arrival = match caller {
            Ok(caller) => admit(&caller, config),
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => return,
            // Such as a lack of descriptors. Were we to give up, each later caller would wait.
            Err(_) => {
                thread::sleep(Duration::from_millis(10));
                continue;
            }
        };
        if arrived.send(arrival).is_err() {
            return;
        }
    }
}

fn admit(caller: &UnixStream, config: &AttachConfig) -> Result<Attachment> {
    let pid = socket::getsockopt(caller, sockopt::PeerCredentials)?.pid() as u32;
    let attach = || {
        // The lock belongs to an open file, so we need our own.
        let memory = reopen_memfd(&receive(caller)?).context("cannot open the library's memory")?;
        Attachment::begin(Target::open(pid)?, memory, config)
    };
    attach().with_context(|| format!("cannot attach to process {pid}"))
}

#[expect(unsafe_code, reason = "takes ownership of received descriptors")]
fn receive(caller: &UnixStream) -> Result<OwnedFd> {
    caller.set_read_timeout(Some(Duration::from_secs(2)))?;
    // As many as a message can hold, so that none is received and left open.
    let (mut space, mut byte) = (nix::cmsg_space!([RawFd; 253]), [0]);
    let (data, flags) = (
        &mut [IoSliceMut::new(&mut byte)],
        MsgFlags::MSG_CMSG_CLOEXEC,
    );
    let message = socket::recvmsg::<()>(caller.as_raw_fd(), data, Some(&mut space), flags)?;
    let descriptors = message.cmsgs()?.flat_map(|control| match control {
        ControlMessageOwned::ScmRights(descriptors) => descriptors,
        _ => Vec::new(),
    });
    // SAFETY: the kernel has just opened each of these for us.
    let owned = descriptors.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) });
    owned
        .reduce(|_, later| later)
        .context("its library sent no memory")
}
