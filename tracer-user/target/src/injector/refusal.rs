//! Why a library was not loaded, and what the user can do about it.

use std::io;

use serde::{Deserialize, Serialize};

const AT_START: &str = "`hsatop record --attach -- COMMAND` loads the library at start instead";

/// Each message continues "cannot attach to PID: ".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    #[error("it has ended, or has started another program")]
    Gone,
    #[error(
        "ptrace is not permitted: run hsatop as root, and in a container add \
         `--cap-add SYS_PTRACE`"
    )]
    NotPermitted,
    #[error("kernel.yama.ptrace_scope is 3, which forbids ptrace until a reboot; {AT_START}")]
    PtraceDisabled,
    #[error("it is already traced by process {0}: detach that debugger or tracer first")]
    Traced(u32),
    #[error("it is stopped: continue it with `kill -CONT` first")]
    Stopped,
    #[error("its cgroup is frozen: thaw it first, as with `docker unpause`")]
    Frozen,
    #[error("it is not a 64-bit program; it can be watched without attaching")]
    Not64Bit,
    #[error(
        "it is linked statically and cannot load a library; it can be watched without attaching"
    )]
    Static,
    #[error("it uses musl, and the library needs glibc; it can be watched without attaching")]
    Musl,
    #[error("its C library is not glibc 2.28 or later; it can be watched without attaching")]
    OldGlibc,
    #[error("it has no `{0}`: link it with libdl and libpthread, as the HSA runtime is")]
    MissingFunction(String),
    #[error("it has no /proc, through which the library is opened: mount one in its container")]
    NoProc,
    #[error(
        "its threads have shadow stacks: start it with GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK, \
         or {AT_START}"
    )]
    ShadowStack,
    #[error(
        "its seccomp filter would kill it for calling {0}: allow that call, as with \
         `--security-opt seccomp=unconfined`"
    )]
    SeccompKills(String),
    #[error(
        "its seccomp filter denies {0}: allow that call, as with \
         `--security-opt seccomp=unconfined`"
    )]
    SeccompDenies(String),
    #[error(
        "it has a seccomp filter that might kill it, and that only an unconfined process with \
         CAP_SYS_ADMIN can read: run hsatop as root on the host (its service needs \
         share/hsatop/systemd/attach.conf), or start the container with \
         `--security-opt seccomp=unconfined`; {AT_START}"
    )]
    SeccompUnreadable,
    #[error("none of its libraries has room for the stub; {AT_START}")]
    NoRoom,
    #[error(
        "no thread came to a safe point, outside the allocator, the dynamic loader and signal \
         handlers: try again; {AT_START}"
    )]
    NoSafeThread,
    #[error("it cannot start a thread ({0}): raise its `ulimit -u` or its cgroup's pids.max")]
    NoThread(String),
    #[error("it did not open the files for the library: check that it is not at its `ulimit -n`")]
    NoDescriptor,
    #[error("it could not load the library: {0}")]
    Dlopen(String),
    #[error(
        "it did not load the library in time, as if blocked in a system call or in dlopen: try again"
    )]
    TimedOut,
    #[error("{0}")]
    Failed(String),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ESRCH) => Self::Gone,
            Some(libc::EPERM | libc::EACCES) => Self::NotPermitted,
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<rustix::io::Errno> for Refusal {
    fn from(errno: rustix::io::Errno) -> Self {
        io::Error::from(errno).into()
    }
}
