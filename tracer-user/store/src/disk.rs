//! Keeps a recording synced, and stops it before it fills the disk that the job writes to.

use std::fs::File;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use rustix::fs::fstatvfs;

/// Left to itself, Linux writes data back after half a minute, which a machine that locks up would lose.
const SYNC_PERIOD: Duration = Duration::from_secs(2);
/// Free space left for the job's checkpoints. A smaller recording leaves as much as its own size.
const LARGEST_RESERVE_BYTES: u64 = 16 << 30;

pub struct Disk {
    file: File,
    /// Dropping it ends the thread that syncs.
    _syncing: Sender<()>,
}

impl Disk {
    /// Has `file` written back regularly, on a thread of its own, as a busy disk makes that slow.
    pub fn of(file: &File) -> io::Result<Self> {
        let ((syncing, ended), copy) = (mpsc::channel(), file.try_clone()?);
        thread::Builder::new().name("sync".into()).spawn(move || {
            while ended.recv_timeout(SYNC_PERIOD) == Err(RecvTimeoutError::Timeout) {
                // A device such as /dev/null cannot be synced, and a failing disk fails the writes too.
                let _ = copy.sync_data();
            }
        })?;
        Ok(Self {
            file: file.try_clone()?,
            _syncing: syncing,
        })
    }

    /// Fails before the file takes the last space, without which the job's own writes would.
    pub fn check_reserve(&self) -> io::Result<()> {
        let reserve = self.file.metadata()?.len().min(LARGEST_RESERVE_BYTES);
        // Some file systems report no size at all.
        let space = fstatvfs(&self.file).ok().filter(|it| it.f_blocks > 0);
        match space.is_some_and(|it| it.f_bavail.saturating_mul(it.f_frsize) < reserve) {
            true => Err(io::Error::new(
                io::ErrorKind::StorageFull,
                "the last of the space is left to other programs",
            )),
            false => Ok(()),
        }
    }
}
