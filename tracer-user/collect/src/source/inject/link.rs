//! Our side of the memfd that inject-lib shares. The target can write any of it at any time.

#![expect(unsafe_code, reason = "maps the memfd")]

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::time::{Duration, Instant};
use std::{ptr, slice, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::{SealFlags, fcntl_get_seals};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::thread::futex;
use tracer_common::ring::RecordRing;
use tracer_common::shared::{
    BULK_RING_OFFSET, BULK_RING_WORDS, CELLS_OFFSET, Chunk, FILE_BYTES, Header, MAX_CHUNKS,
    RING_OFFSET, RING_WORDS, VERSION,
};

use super::records::Rings;
use hsatop_target::Target;

/// An hsatop that was just killed holds the lock until the kernel has cleared it away.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);

const OTHER_BUILD: &str = "it holds the library of another version of hsatop, which cannot be \
                           unloaded: use that version, or restart the process";

/// Holds the lock that says who is attached.
pub struct Link {
    file: File,
    base: usize,
}

impl Link {
    pub fn claim(file: File) -> Result<Self> {
        // Were it to shrink under our mapping, we would die of SIGBUS.
        let seals = fcntl_get_seals(&file).unwrap_or(SealFlags::empty());
        ensure!(
            seals.contains(SealFlags::SHRINK),
            "the library's memory is not sealed"
        );
        ensure!(file.metadata()?.len() == FILE_BYTES as u64, OTHER_BUILD);
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, where the kernel chooses.
        let base = unsafe {
            mmap(
                ptr::null_mut(),
                FILE_BYTES,
                access,
                MapFlags::SHARED,
                &file,
                0,
            )
        };
        let base = base.context("cannot map the library's memory")? as usize;
        let link = Self { file, base };
        link.lock()?;
        let is_placed = link.exempt_from_numa_balancing();
        (link.header().settings.is_placed).store(is_placed.into(), Relaxed);
        Ok(link)
    }

    /// Linux balances only memory that has no policy of its own. A policy on shared memory belongs
    /// to the file, so the target has it too, without a call that its seccomp filter might forbid.
    fn exempt_from_numa_balancing(&self) -> bool {
        let (policy, none) = (libc::MPOL_LOCAL, 0_usize);
        // SAFETY: the range is our mapping, and a policy changes none of its content.
        let result = unsafe {
            libc::syscall(
                libc::SYS_mbind,
                self.base,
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

    fn lock(&self) -> Result<()> {
        let lock = libc::flock {
            l_type: libc::F_WRLCK as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: 0,
            l_len: 1,
            l_pid: 0,
        };
        let (control, started) = (&self.header().control, Instant::now());
        // The version is zero for a moment while the library starts.
        while control.version.load(Relaxed) != VERSION
            || fcntl(&self.file, FcntlArg::F_OFD_SETLK(&lock)).is_err()
        {
            if started.elapsed() > LOCK_PATIENCE {
                ensure!(control.version.load(Relaxed) == VERSION, OTHER_BUILD);
                let owner = control.owner.load(Relaxed);
                bail!("another hsatop (pid {owner}) is already attached: detach or quit that one");
            }
            thread::sleep(Duration::from_millis(5));
        }
        control.owner.store(std::process::id(), Relaxed);
        Ok(())
    }

    pub fn header(&self) -> &Header {
        // SAFETY: it is mapped while `self` lives, and made of atomics for which any bits are valid.
        unsafe { &*(self.base as *const Header) }
    }

    pub fn rings(&self) -> Rings<'_> {
        // SAFETY: as for the header.
        let words = |offset: usize, count| unsafe {
            slice::from_raw_parts((self.base + offset) as *const AtomicU64, count)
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
        unsafe { slice::from_raw_parts((self.base + CELLS_OFFSET) as *const Chunk, count) }
    }

    /// Asks the library to end any attach and, if `wanted`, to begin ours.
    pub fn request(&self, wanted: bool) -> u32 {
        let control = &self.header().control;
        control.wanted.store(wanted.into(), Relaxed);
        let request = control.request.fetch_add(1, Release).wrapping_add(1);
        // A failure only leaves the library to notice when it next wakes.
        let _ = futex::wake(&control.request, futex::Flags::empty(), 1);
        request
    }

    pub fn is_answered(&self, request: u32) -> bool {
        self.header().control.answered.load(Acquire) == request
    }

    /// False if the target died, or the time ran out.
    pub fn await_answer(&self, request: u32, target: &Target, deadline: Instant) -> bool {
        let answered = &self.header().control.answered;
        let step = futex::Timespec {
            tv_sec: 0,
            tv_nsec: 10_000_000,
        };
        loop {
            let seen = answered.load(Acquire);
            if seen == request || Instant::now() >= deadline || !target.is_alive() {
                return seen == request;
            }
            // However it ends, the loop looks again.
            let _ = futex::wait(answered, futex::Flags::empty(), seen, Some(&step));
        }
    }

    /// False once the target has run another program.
    pub fn is_held_by(&self, target: &Target) -> bool {
        let fd = self.header().control.descriptor.load(Relaxed) as i32;
        let inode = |file: &File| file.metadata().map(|it| it.ino()).ok();
        match target.open_memfd(fd) {
            Ok(theirs) => inode(&theirs) == inode(&self.file),
            // Such as a lack of descriptors here, which says nothing of the target.
            Err(error) => error
                .raw_os_error()
                .is_some_and(|code| code != libc::ENOENT),
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrowed `self`.
        let _ = unsafe { munmap(self.base as *mut _, FILE_BYTES) };
    }
}
