//! Where the library and the socket of a started command are kept.
//!
//! Their paths stay in the environment of every descendant, for longer than hsatop runs. So the
//! library is never removed, and no other user may ever be able to put anything at either path.
//! That rules out `/tmp` and the like, where a folder that is cleaned away is anyone's to make.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, iter};

use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::geteuid;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::embedded::INJECT_LIB;
use hsatop_system::accounts::Account;
use hsatop_system::privileges::invoking_ids;

const NAME: &str = "hsatop";
const WRITABLE_BY_OTHERS: u32 = 0o022;
const SEARCHABLE_BY_ALL: u32 = 0o001;

/// The usable folders, the longest lived first. Each is made only when it is asked for.
pub fn candidates() -> impl Iterator<Item = PathBuf> {
    let uid = geteuid();
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let of_account = move || Some(Account::of(uid)?.home.join(".cache"));
    let lasting = [
        Some("/var/cache".into()),
        variable("XDG_CACHE_HOME"),
        variable("HOME").map(|home| home.join(".cache")),
    ];
    let until_a_reboot = [
        Some("/run".into()),
        variable("XDG_RUNTIME_DIR"),
        variable("TMPDIR"),
    ];
    let parents = lasting.into_iter().chain(iter::once_with(of_account));
    (parents.chain(until_a_reboot).flatten()).filter_map(|parent| make_in(&parent))
}

fn make_in(parent: &Path) -> Option<PathBuf> {
    let parent = match parent.canonicalize() {
        Ok(existing) => existing,
        Err(_) => make(
            &parent.parent()?.canonicalize().ok()?,
            parent.file_name()?,
            0o700,
        )?,
    };
    let directory = make(&parent, NAME, 0o711)?;
    let is_noexec = statvfs(&directory)
        .ok()?
        .f_flag
        .contains(StatVfsMountFlags::NOEXEC);
    // The runtime splits `HSA_TOOLS_LIB` at these, and the dynamic loader expands the last.
    let is_special = |byte| b" \"\\$".contains(byte);
    let is_plain = !directory.as_os_str().as_bytes().iter().any(is_special);
    (is_plain && !is_noexec).then_some(directory)
}

/// `parent` has no link in it. Nothing is made unless all that leads there is safe.
fn make(parent: &Path, name: impl AsRef<Path>, mode: u32) -> Option<PathBuf> {
    parent.ancestors().all(is_safe).then_some(())?;
    let directory = parent.join(name);
    if DirBuilder::new().mode(mode).create(&directory).is_ok() {
        // Whatever the umask.
        fs::set_permissions(&directory, Permissions::from_mode(mode)).ok()?;
    }
    is_safe(&directory).then_some(directory)
}

/// Only we and root can change what it holds, and the command's user can pass through it.
fn is_safe(directory: &Path) -> bool {
    let is_for_another = invoking_ids().is_some_and(|(uid, _)| !uid.is_root());
    directory.symlink_metadata().is_ok_and(|it| {
        it.is_dir()
            && [0, geteuid().as_raw()].contains(&it.uid())
            && it.mode() & WRITABLE_BY_OTHERS == 0
            && (!is_for_another || it.mode() & SEARCHABLE_BY_ALL != 0)
    })
}

/// Named for its content, so that each build's commands keep their own.
pub fn install_library(directory: &Path) -> io::Result<PathBuf> {
    let digest = Sha256::digest(INJECT_LIB);
    let path = directory.join(format!("libhsatop_inject-{digest:.16x}.so"));
    if fs::read(&path).is_ok_and(|present| present == INJECT_LIB) {
        return Ok(path);
    }
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(INJECT_LIB)?;
    file.as_file()
        .set_permissions(Permissions::from_mode(0o755))?;
    file.persist(&path)?;
    Ok(path)
}
