//! What the driver knows of one process, in a file that both it and the tests map.

#![expect(unsafe_code, reason = "maps and locks a file")]

use std::fs::{File, OpenOptions};
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::{io, ptr};

use crate::gpu::MAX_GPUS;

pub const MAX_QUEUES: usize = 256;

#[repr(C)]
pub struct Status {
    /// In the process's own namespace.
    pub pid: AtomicU32,
    /// In the tests' namespace; zero until they have noticed the process.
    pub host_pid: AtomicU32,
    /// Records in the log.
    pub logged: AtomicU64,
    /// Finished kernels of the application, as opposed to the runtime's copy kernels.
    pub kernels: AtomicU64,
    pub queues_created: AtomicU64,
    /// The `delay` option, which tests may change.
    pub delay_ns: AtomicU64,
    pub gpus: [GpuStatus; MAX_GPUS],
    /// By KFD's queue id.
    pub queues: [QueueStatus; MAX_QUEUES],
}

#[repr(C)]
pub struct GpuStatus {
    pub vram_bytes: AtomicU64,
    pub gtt_bytes: AtomicU64,
    /// The sum over finished kernels.
    pub busy_ns: AtomicU64,
    pub sdma_ns: AtomicU64,
    pub running_kernels: AtomicU64,
    /// PC samples that were stored, and those for which the buffer had no room.
    pub samples: AtomicU64,
    pub dropped_samples: AtomicU64,
    /// How often a sample went to the other half of the buffer than the one before.
    pub sample_swaps: AtomicU64,
    /// The process has a sampler, a thread trace that is on, or the counters' stream.
    pub is_capturing: AtomicBool,
    /// Written by tests, as are the next two.
    pub evicted_ns: AtomicU64,
    pub is_evicted: AtomicBool,
    pub reset_pending: AtomicBool,
    pub is_open: AtomicBool,
}

#[repr(C)]
pub struct QueueStatus {
    /// Zero for no queue.
    pub gpu_id: AtomicU32,
    /// KFD's `enum kfd_queue_type`: 0 compute, 1 SDMA.
    pub kind: AtomicU32,
    pub ring_bytes: AtomicU32,
    /// KFD's, from 0 to 15.
    pub priority: AtomicU32,
    /// Its first 32 bits; zero until one is set.
    pub cu_mask: AtomicU32,
}

/// The process holds a POSIX lock on its file: no child inherits that, it goes however the
/// process ends, and the kernel names its holder in the namespace of whoever asks.
pub struct StatusFile {
    file: File,
    status: Mapping,
}

impl StatusFile {
    pub fn create(process: &Path) -> io::Result<Self> {
        let file = File::create_new(process.join("status"))?;
        lock(&file, libc::F_SETLK)?;
        file.set_len(size_of::<Status>() as u64)?;
        Self::map(file)
    }

    pub fn open(process: &Path) -> io::Result<Self> {
        Self::map(
            OpenOptions::new()
                .read(true)
                .write(true)
                .open(process.join("status"))?,
        )
    }

    fn map(file: File) -> io::Result<Self> {
        if file.metadata()?.len() != size_of::<Status>() as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let status = Mapping::new(&file, 0, size_of::<Status>())?;
        Ok(Self { file, status })
    }

    /// The pid of the process, if it lives and is not the caller.
    pub fn holder(&self) -> Option<u32> {
        let found = lock(&self.file, libc::F_GETLK).ok()?;
        (i32::from(found.l_type) != libc::F_UNLCK).then_some(found.l_pid as u32)
    }
}

impl Deref for StatusFile {
    type Target = Status;

    fn deref(&self) -> &Status {
        // SAFETY: the mapping is aligned and large enough, and a Status is all atomics.
        unsafe { &*self.status.address().cast() }
    }
}

fn lock(file: &File, command: i32) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: libc::F_WRLCK as i16,
        l_whence: 0,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    // SAFETY: both commands take a pointer to a flock.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
        0 => Ok(lock),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Part of a file, mapped shared and writable.
pub struct Mapping {
    address: usize,
    length: usize,
}

impl Mapping {
    pub fn new(file: &File, offset: u64, length: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED | libc::MAP_NORESERVE;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let address = unsafe {
            libc::mmap(
                ptr::null_mut(),
                length,
                access,
                flags,
                file.as_raw_fd(),
                offset as i64,
            )
        };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the range is the mapping just made, and the advice changes none of its bytes.
        unsafe { libc::madvise(address, length, libc::MADV_DONTDUMP) };
        Ok(Self {
            address: address as usize,
            length,
        })
    }

    pub fn address(&self) -> *mut u8 {
        self.address as *mut u8
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this value's own.
        unsafe { libc::munmap(self.address().cast(), self.length) };
    }
}
