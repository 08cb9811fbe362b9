//! Creates files on behalf of the user, also when hsatop is root and the directory is shared.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::privileges::invoking_ids;

const FILE_MODE: u32 = 0o600;
const DIRECTORY_MODE: u32 = 0o700;

/// A new, empty file that only its owner can read, or else a character device such as `/dev/null`.
///
/// An existing file is replaced by name and never written through, so a link planted at `path`
/// cannot direct the data elsewhere.
pub fn create_file(path: &Path, overwrite: bool) -> Result<File> {
    let failure = || format!("cannot create {}", path.display());
    if fs::symlink_metadata(path).is_ok_and(|existing| existing.file_type().is_char_device()) {
        let mut options = File::options();
        let device = options
            .write(true)
            .custom_flags(libc::O_NOFOLLOW)
            .open(path)
            .with_context(failure)?;
        ensure!(device.metadata()?.file_type().is_char_device(), failure());
        return Ok(device);
    }
    make_room(path, overwrite)?;
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .create_new(true)
        .mode(FILE_MODE);
    let file = options.open(path).with_context(failure)?;
    give_to_invoking_user(&file, FILE_MODE);
    Ok(file)
}

/// Removes the file at `path`, if there is one and that is allowed.
pub fn make_room(path: &Path, overwrite: bool) -> Result<()> {
    if fs::symlink_metadata(path).is_err() {
        return Ok(());
    }
    // Such as /dev/stdout, which must be neither followed nor removed.
    let is_special = fs::metadata(path).is_ok_and(|target| !target.is_file());
    ensure!(
        !is_special && path.parent() != Some(Path::new("/dev")),
        "{} is not a regular file: name a new file",
        path.display()
    );
    ensure!(
        overwrite,
        "{} exists: name another file, or pass --force to replace it",
        path.display()
    );
    fs::remove_file(path).with_context(|| format!("cannot replace {}", path.display()))
}

/// Makes sure that `path` is a directory.
pub fn create_directory(path: &Path) -> Result<()> {
    match DirBuilder::new().mode(DIRECTORY_MODE).create(path) {
        Ok(()) => {
            let flags = libc::O_NOFOLLOW | libc::O_DIRECTORY;
            let directory = File::options().read(true).custom_flags(flags).open(path)?;
            give_to_invoking_user(&directory, DIRECTORY_MODE);
        }
        Err(_) if path.is_dir() => {}
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!(
                "{} is a file: name a directory, as several files are written",
                path.display()
            )
        }
        Err(error) => bail!("cannot create {}: {error}", path.display()),
    }
    Ok(())
}

fn give_to_invoking_user(file: &File, mode: u32) {
    // The umask may have taken away even the owner's rights.
    let _ = file.set_permissions(Permissions::from_mode(mode));
    if let Some((uid, gid)) = invoking_ids() {
        // Some file systems have no owners, or deny this to root. The data matters more.
        let _ = fchown(file, Some(uid.as_raw()), Some(gid.as_raw()));
    }
}
