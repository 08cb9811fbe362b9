//! Opening a process's files.
//!
//! Each is first opened with `O_PATH`, which neither blocks on a FIFO nor starts a device, and is
//! opened for real only once it is known to be a regular file.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    Dir, FileType, FsWord, MemfdFlags, Mode, OFlags, ResolveFlags, fstat, fstatfs, memfd_create,
    open, openat2, readlinkat,
};

use super::{Mapping, Target, invalid};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Their files pass for regular ones, but a read can act: `/proc/kmsg` gives each message once,
/// and amdgpu has a file in debugfs that resets the GPU.
const PSEUDO_FILE_SYSTEMS: [FsWord; 5] = [
    libc::PROC_SUPER_MAGIC,
    libc::SYSFS_MAGIC,
    libc::DEBUGFS_MAGIC,
    libc::TRACEFS_MAGIC,
    libc::SECURITYFS_MAGIC,
];

impl Target {
    /// The file behind a mapping, read-only. With `CAP_SYS_ADMIN` or `CAP_CHECKPOINT_RESTORE` it
    /// may have been deleted or replaced since.
    pub fn open_mapped(&self, mapping: &Mapping) -> io::Result<File> {
        let link = format!("map_files/{:x}-{:x}", mapping.start, mapping.end);
        match self.open_proc(&link, HANDLE) {
            Ok(handle) => reopen(&handle, OFlags::RDONLY),
            Err(_) => self.open_by_name(mapping),
        }
    }

    fn open_by_name(&self, mapping: &Mapping) -> io::Result<File> {
        // Linux prints the path from our root where it can, as for a chroot.
        let root = readlinkat(&self.0.directory, self.live("root")?, [])?;
        let inside = mapping
            .path
            .strip_prefix(OsStr::from_bytes(root.as_bytes()));
        let file = self.open_path(inside.unwrap_or(&mapping.path))?;
        // Devices are not compared: `maps` and `stat` disagree on overlayfs and btrfs.
        if file.metadata()?.ino() != mapping.file.inode {
            return Err(invalid("the file was replaced after it was mapped"));
        }
        Ok(file)
    }

    /// A regular file, read-only, as the process would name it.
    pub fn open_path(&self, path: &Path) -> io::Result<File> {
        let root = self.open_proc(&self.live("root")?, HANDLE)?;
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let handle = openat2(root, path, HANDLE, Mode::empty(), confined)?;
        if fstatfs(&handle).is_ok_and(|system| PSEUDO_FILE_SYSTEMS.contains(&system.f_type)) {
            return Err(invalid("not a stored file"));
        }
        reopen(&handle, OFlags::RDONLY)
    }

    /// The program that it runs, read-only.
    pub fn open_program(&self) -> io::Result<File> {
        reopen(&self.open_proc(&self.live("exe")?, HANDLE)?, OFlags::RDONLY)
    }

    /// Linux's name for an open file: a path, or such as `/memfd:NAME (deleted)`.
    pub fn descriptor_name(&self, fd: i32) -> io::Result<PathBuf> {
        let link = self.live(&format!("fd/{fd}"))?;
        let name = readlinkat(&self.0.directory, link, [])?;
        Ok(OsStr::from_bytes(name.as_bytes()).into())
    }

    /// The descriptors with this [`descriptor_name`](Self::descriptor_name).
    pub fn descriptors_of(&self, name: &Path) -> io::Result<Vec<i32>> {
        let directory = self.open_proc(&self.live("fd")?, OFlags::DIRECTORY)?;
        let entries = Dir::read_from(&directory)?.map_while(Result::ok);
        let matching = entries.filter(|entry| {
            readlinkat(&directory, entry.file_name(), [])
                .is_ok_and(|link| link.as_bytes() == name.as_os_str().as_bytes())
        });
        Ok(matching
            .filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok())
            .collect())
    }

    /// One of the process's memfds, as by [`reopen_memfd`].
    pub fn open_memfd(&self, fd: i32) -> io::Result<File> {
        // Its name costs no word with a file server, which may never answer.
        let name = self.descriptor_name(fd)?;
        if !name.as_os_str().as_bytes().starts_with(b"/memfd:") {
            return Err(invalid("not a memfd"));
        }
        reopen_memfd(&self.open_proc(&self.live(&format!("fd/{fd}"))?, HANDLE)?)
    }
}

/// A new open file, for reading and writing. Any but a memfd is refused: a process could otherwise
/// have root write to a file that it may only read.
pub fn reopen_memfd(handle: &OwnedFd) -> io::Result<File> {
    // All memfds are on one mount that has no path.
    let ours = memfd_create("hsatop", MemfdFlags::CLOEXEC)?;
    if fstat(handle)?.st_dev != fstat(ours)?.st_dev {
        return Err(invalid("not a memfd"));
    }
    reopen(handle, OFlags::RDWR)
}

fn reopen(handle: &OwnedFd, access: OFlags) -> io::Result<File> {
    if !FileType::from_raw_mode(fstat(handle)?.st_mode).is_file() {
        return Err(invalid("not a regular file"));
    }
    // Without NONBLOCK, the file's owner could hold the open up with a lease.
    let flags = access | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let link = format!("/proc/self/fd/{}", handle.as_raw_fd());
    Ok(open(link, flags, Mode::empty())?.into())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{FileId, this_process};

    #[test]
    fn a_fifo_is_refused_without_blocking() {
        let directory = tempfile::tempdir().unwrap();
        let fifo = directory.path().join("library.so");
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, Mode::RWXU).unwrap();
        let error = this_process().open_path(&fifo).unwrap_err();
        assert_eq!(error.to_string(), "not a regular file");
    }

    #[test]
    fn a_file_of_a_pseudo_file_system_is_not_opened() {
        for path in ["/proc/version", "/sys/devices/system/cpu/online"] {
            let error = this_process().open_path(Path::new(path)).unwrap_err();
            assert_eq!(error.to_string(), "not a stored file");
        }
    }

    #[test]
    fn a_link_through_proc_is_not_followed() {
        let error = this_process().open_path(Path::new("/proc/self/exe"));
        assert_eq!(error.unwrap_err().raw_os_error(), Some(libc::ELOOP));
    }

    #[test]
    fn a_file_swapped_in_under_a_mapped_name_is_refused() {
        let target = this_process();
        let program = std::env::current_exe().unwrap();
        let mappings = target.mappings().unwrap();
        let mapping = mappings.iter().find(|m| m.path == program).unwrap();
        assert!(target.open_by_name(mapping).is_ok());
        let file = FileId {
            inode: mapping.file.inode + 1,
            ..mapping.file
        };
        let swapped = Mapping {
            file,
            ..mapping.clone()
        };
        assert!(target.open_by_name(&swapped).is_err());
    }

    #[test]
    fn only_a_memfd_is_opened_for_writing() {
        let memfd = memfd_create("test", MemfdFlags::CLOEXEC).unwrap();
        assert!(this_process().open_memfd(memfd.as_raw_fd()).is_ok());
        let named = tempfile::NamedTempFile::new().unwrap();
        let read_only = fs::File::open(named.path()).unwrap();
        let error = this_process().open_memfd(read_only.as_raw_fd());
        assert_eq!(error.unwrap_err().to_string(), "not a memfd");
        assert!(reopen_memfd(&read_only.into()).is_err());
    }
}
