//! The memfd that a library of ours shares, mapped. The target can write any of it at any time.

#![expect(unsafe_code, reason = "maps the memfd, and locks it")]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{ptr, slice};

use anyhow::{Context, Result, ensure};
use rustix::fs::{SealFlags, fcntl_get_seals};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use tracer_common::ring::RecordRing;
use tracer_common::shared::{
    AttachControl, BULK_RING_OFFSET, BULK_RING_WORDS, CELLS_OFFSET, Chunk, FILE_BYTES, MAX_CHUNKS,
    RING_OFFSET, RING_WORDS, SharedHeader,
};

use super::records::Rings;

/// The first `BYTES` of the file.
pub struct MappedMemfd<const BYTES: usize>(usize);

/// The part that is the same in every version.
pub type MappedControl = MappedMemfd<{ size_of::<AttachControl>() }>;
/// All of a file of our own version.
pub type MappedWhole = MappedMemfd<FILE_BYTES>;

impl<const BYTES: usize> MappedMemfd<BYTES> {
    pub fn new(file: &File) -> Result<Self> {
        // Were it to shrink under our mapping, we would die of SIGBUS.
        let seals = fcntl_get_seals(file).unwrap_or(SealFlags::empty());
        ensure!(
            seals.contains(SealFlags::SHRINK),
            "the library's memory is not sealed"
        );
        ensure!(
            file.metadata()?.len() >= BYTES as u64,
            "the library's memory is too small"
        );
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, where Linux chooses.
        let base = unsafe { mmap(ptr::null_mut(), BYTES, access, MapFlags::SHARED, file, 0) };
        Ok(Self(
            base.context("cannot map the library's memory")? as usize
        ))
    }
}

impl MappedControl {
    pub fn control(&self) -> &AttachControl {
        // SAFETY: it is mapped while `self` lives, and made of atomics for which any bits are
        // valid.
        unsafe { &*(self.0 as *const AttachControl) }
    }
}

impl MappedWhole {
    pub fn header(&self) -> &SharedHeader {
        // SAFETY: it is mapped while `self` lives, and made of atomics for which any bits are
        // valid.
        unsafe { &*(self.0 as *const SharedHeader) }
    }

    pub fn rings(&self) -> Rings<'_> {
        // SAFETY: as for the header.
        let words = |offset: usize, count| unsafe {
            slice::from_raw_parts((self.0 + offset) as *const AtomicU64, count)
        };
        let header = self.header();
        Rings {
            main: RecordRing::new(&header.ring, words(RING_OFFSET, RING_WORDS)),
            bulk: RecordRing::new(&header.bulk_ring, words(BULK_RING_OFFSET, BULK_RING_WORDS)),
        }
    }

    pub fn chunks(&self) -> &[Chunk] {
        let count = MAX_CHUNKS.min(self.header().chunks.load(Relaxed) as usize);
        // SAFETY: as for the header.
        unsafe { slice::from_raw_parts((self.0 + CELLS_OFFSET) as *const Chunk, count) }
    }

    /// Linux balances only memory that has no policy of its own. A policy on shared memory belongs
    /// to the file, so the target has it too, without a call that its seccomp filter might forbid.
    pub fn exempt_from_numa_balancing(&self) -> bool {
        let (policy, none) = (libc::MPOL_LOCAL, 0_usize);
        // SAFETY: the range is our mapping, and a policy changes none of its content.
        let result = unsafe {
            libc::syscall(
                libc::SYS_mbind,
                self.0,
                FILE_BYTES,
                policy,
                none,
                none,
                none,
            )
        };
        let balancing = || std::fs::read_to_string("/proc/sys/kernel/numa_balancing");
        result == 0 || !balancing().is_ok_and(|setting| setting.trim() != "0")
    }
}

impl<const BYTES: usize> Drop for MappedMemfd<BYTES> {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrowed `self`.
        let _ = unsafe { munmap(self.0 as *mut _, BYTES) };
    }
}

/// Locks the first byte for as long as this open file lives. False if another holds the lock.
pub fn try_lock(file: &File) -> bool {
    let lock = libc::flock {
        l_type: libc::F_WRLCK as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: 0,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: the description outlives the call. rustix has only the locks of a whole process.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &lock) == 0 }
}
