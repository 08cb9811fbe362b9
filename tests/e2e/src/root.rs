//! Runs a command in another distribution's root, as a container does.
//!
//! It gets that root's `/usr` and `/etc`, and keeps the test's processes, devices, `/tmp` and
//! checkout. The root is named in the command's environment, so that it outlasts
//! [`under`](crate::Launch::under), whose wrapper then runs inside too.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::{env, ffi::CString, io};

use crate::{Launch, repository};

pub(crate) const VARIABLE: &str = "E2E_ROOT";

/// Takes the root, an empty directory, and the directories to keep.
const BUILD_NAMESPACE: &str = r#"
    root=$1 new=$2; shift 2
    mount -t tmpfs -o mode=755 root "$new"
    cp -P "$root/bin" "$root/sbin" "$root/lib" "$root/lib64" "$new"
    mkdir -p "$new/root" "$new/run" "$new/old"
    for own in usr etc opt var; do
        mkdir "$new/$own" && mount --bind -o ro "$root/$own" "$new/$own"
    done
    for kept in /proc /sys /dev /tmp "$@"; do
        mkdir -p "$new$kept" && mount --rbind "$kept" "$new$kept"
    done
    cd "$new" && pivot_root . old && umount -l /old
    echo ready && cat
"#;

/// The root that a command is to run in.
pub(crate) fn of(command: &Command) -> Option<&Path> {
    let mut variables = command.get_envs();
    variables.find_map(|(name, value)| value.filter(|_| name == VARIABLE).map(Path::new))
}

/// Makes the mount namespace, says `ready`, and holds it. Further arguments are directories to keep.
pub(crate) fn builder(root: &Path) -> Command {
    let cache = repository().join(".cache").canonicalize();
    let mut builder = Command::new("unshare");
    builder
        .args(["--mount", "sh", "-ec", BUILD_NAMESPACE, "sh"])
        .args([root, &root.join("mnt"), repository()])
        .arg(cache.expect("the root is in it"));
    builder
}

/// A descriptor of the mount namespace that all of this program's commands in `root` share.
pub(crate) fn namespace(root: &Path) -> RawFd {
    static NAMESPACES: Mutex<BTreeMap<PathBuf, File>> = Mutex::new(BTreeMap::new());
    let mut namespaces = NAMESPACES.lock().unwrap_or_else(PoisonError::into_inner);
    let namespace = namespaces.entry(root.to_owned()).or_insert_with(|| {
        let mut builder = builder(root).start();
        assert_eq!(builder.line(), "ready");
        File::open(format!("/proc/{}/ns/mnt", builder.pid())).expect("the builder is waiting")
    });
    namespace.as_raw_fd()
}

/// Has the command enter its root, if it has one, when it is spawned. [`Launch`] does this itself.
#[expect(unsafe_code, reason = "std cannot enter a namespace")]
pub fn enter_root(command: &mut Command) -> &mut Command {
    let Some(namespace) = of(command).map(namespace) else {
        return command;
    };
    let directory = command.get_current_dir().map(Path::to_owned);
    let directory = directory.unwrap_or_else(|| env::current_dir().expect("it exists"));
    let directory = CString::new(directory.into_os_string().into_vec()).expect("it is a path");
    // SAFETY: these calls may be made between fork and exec, and the descriptor is never closed.
    unsafe {
        command.pre_exec(move || {
            if libc::setns(namespace, libc::CLONE_NEWNS) != 0 {
                return Err(io::Error::last_os_error());
            }
            // Where the root has no such directory, the command starts at its top.
            libc::chdir(directory.as_ptr());
            Ok(())
        })
    }
}
