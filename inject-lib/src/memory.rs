//! Our side of the shared memfd.

#![expect(unsafe_code, reason = "makes and maps the memfd")]

use std::io;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use tracer_common::ring::Ring;
use tracer_common::shared::{
    CELLS_OFFSET, CHUNK_BYTES, Chunk, FILE_BYTES, Header, MAX_CHUNKS, MEMFD_NAME, RING_OFFSET,
    RING_WORDS, VERSION,
};

use crate::sys;

/// Never unmapped: a hook may be using it at any time.
pub struct Memory {
    base: usize,
    fd: RawFd,
    inode: (u64, u64),
    chunks: AtomicUsize,
}

impl Memory {
    pub fn create() -> io::Result<Self> {
        let file = sealed_file()?;
        let fd = file.as_raw_fd();
        // Inaccessible until used, so that `mlockall` does not fill it.
        let (none, shared) = (libc::PROT_NONE, libc::MAP_SHARED | libc::MAP_NORESERVE);
        // SAFETY: a new mapping, where the kernel chooses.
        let base = unsafe { libc::mmap(std::ptr::null_mut(), FILE_BYTES, none, shared, fd, 0) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let memory = Self {
            base: base as usize,
            inode: inode(fd).unwrap_or_default(),
            fd: file.into_raw_fd(),
            chunks: AtomicUsize::new(0),
        };
        memory.advise(0, FILE_BYTES, libc::MADV_DONTFORK);
        memory.advise(0, FILE_BYTES, libc::MADV_DONTDUMP);
        memory.expose(0, CELLS_OFFSET)?;
        let control = &memory.header().control;
        control.descriptor.store(fd as u32, Relaxed);
        control.version.store(VERSION, Relaxed);
        Ok(memory)
    }

    pub fn header(&self) -> &'static Header {
        // SAFETY: it is mapped for good, and made of atomics for which any bits are valid.
        unsafe { &*(self.base as *const Header) }
    }

    pub fn ring(&self) -> Ring<'static> {
        let words = (self.base + RING_OFFSET) as *const AtomicU64;
        // SAFETY: as for the header.
        let words = unsafe { std::slice::from_raw_parts(words, RING_WORDS) };
        Ring::new(&self.header().ring, words)
    }

    /// Takes the ring's first page faults ahead of the hooks.
    pub fn populate_ring(&self, from_word: usize, to_word: usize) {
        let bytes = 8 * (to_word - from_word);
        self.advise(
            RING_OFFSET + 8 * from_word,
            bytes,
            libc::MADV_POPULATE_WRITE,
        );
    }

    /// Makes one more chunk usable, and gives its number.
    pub fn add_chunk(&self) -> Option<usize> {
        let number = Some(self.chunks()).filter(|&next| next < MAX_CHUNKS)?;
        let offset = CELLS_OFFSET + number * CHUNK_BYTES;
        self.expose(offset, CHUNK_BYTES).ok()?;
        self.advise(offset, CHUNK_BYTES, libc::MADV_POPULATE_WRITE);
        self.chunks.store(number + 1, Relaxed);
        self.header().chunks.store(number as u32 + 1, Relaxed);
        Some(number)
    }

    pub fn chunks(&self) -> usize {
        self.chunks.load(Relaxed)
    }

    /// `number` must have come from `add_chunk`.
    #[inline]
    pub fn chunk(&self, number: usize) -> &'static Chunk {
        let offset = CELLS_OFFSET + number % MAX_CHUNKS * CHUNK_BYTES;
        // SAFETY: as for the header.
        unsafe { &*((self.base + offset) as *const Chunk) }
    }

    /// `None` if the application has closed it.
    pub fn fd(&self) -> Option<RawFd> {
        (inode(self.fd) == Some(self.inode)).then_some(self.fd)
    }

    /// Whether a live hsatop holds the lock.
    pub fn is_owned(&self) -> bool {
        // SAFETY: zero is a valid `flock`, and the query changes nothing else.
        self.fd().is_some_and(|fd| unsafe {
            let mut lock = libc::flock {
                l_type: libc::F_WRLCK as i16,
                l_len: 1,
                ..zeroed()
            };
            libc::fcntl(fd, libc::F_OFD_GETLK, &mut lock) == 0
                && lock.l_type != libc::F_UNLCK as i16
        })
    }

    /// For a forked child, which has no mapping and must not pass for its parent.
    pub fn close(&self) {
        // A thread that forked within a hooked call returns into the hook, which writes here.
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let flags = private | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: it replaces nothing.
        unsafe { libc::mmap(self.base as *mut _, FILE_BYTES, access, flags, -1, 0) };
        if let Some(fd) = self.fd() {
            // SAFETY: the descriptor is still ours.
            unsafe { libc::close(fd) };
        }
    }

    fn expose(&self, offset: usize, bytes: usize) -> io::Result<()> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the range is within our mapping.
        check(unsafe { libc::mprotect((self.base + offset) as *mut _, bytes, access) }).map(drop)
    }

    /// All our advice may go unheeded.
    fn advise(&self, offset: usize, bytes: usize, advice: i32) {
        // SAFETY: the range is within our mapping, and none of the advice changes its content.
        unsafe { libc::madvise((self.base + offset) as *mut _, bytes, advice) };
    }
}

fn sealed_file() -> io::Result<OwnedFd> {
    // SAFETY: each call is given valid pointers, and descriptors that were just made.
    unsafe {
        // Going past this limit would raise SIGXFSZ.
        let mut limit: libc::rlimit = zeroed();
        check(libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit))?;
        if limit.rlim_cur < FILE_BYTES as u64 {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        let create = |flags| check(libc::memfd_create(MEMFD_NAME.as_ptr(), flags));
        // Kernels before 6.3 do not know the flag; later ones may insist on it.
        let first = create(flags | libc::MFD_NOEXEC_SEAL).or_else(|_| create(flags))?;
        let first = OwnedFd::from_raw_fd(first);
        // A daemon's closed standard streams must not become our memory.
        let fd = check(libc::fcntl(first.as_raw_fd(), libc::F_DUPFD_CLOEXEC, 3))?;
        let file = OwnedFd::from_raw_fd(fd);
        check(libc::ftruncate(fd, FILE_BYTES as i64))?;
        let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
        check(libc::fcntl(fd, libc::F_ADD_SEALS, seals))?;
        Ok(file)
    }
}

fn inode(fd: RawFd) -> Option<(u64, u64)> {
    let _errno = sys::KeptErrno::new();
    // SAFETY: zero is a valid `stat`, and the kernel checks the descriptor.
    unsafe {
        let mut stat: libc::stat = zeroed();
        (libc::syscall(libc::SYS_fstat, fd, &mut stat) == 0).then_some((stat.st_dev, stat.st_ino))
    }
}

fn check(result: i32) -> io::Result<i32> {
    match result {
        0.. => Ok(result),
        _ => Err(io::Error::last_os_error()),
    }
}
