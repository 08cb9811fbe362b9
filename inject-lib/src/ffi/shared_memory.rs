//! Our side of the shared memfd.

use std::fs::File;
use std::io;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};

use tracer_common::ring::RecordRing;
use tracer_common::shared::{
    BULK_RING_OFFSET, BULK_RING_WORDS, CELLS_OFFSET, CHUNK_BYTES, Chunk, FILE_BYTES, MAX_CHUNKS,
    MEMFD_NAME, RING_OFFSET, RING_WORDS, SharedHeader, VERSION,
};

use super::atomics::AtomicRef;
use super::linux::KeptErrno;

/// The start of a list of all that have been made.
static LATEST: AtomicRef<SharedMemory> = AtomicRef::none();

/// Never unmapped: a hook may be using it at any time.
pub struct SharedMemory {
    base: usize,
    /// So many chunks of cells are accessible.
    chunks: AtomicUsize,
    has_bulk_ring: AtomicBool,
    fd: RawFd,
    inode: (u64, u64),
    earlier: Option<&'static Self>,
}

impl SharedMemory {
    pub fn create() -> io::Result<&'static Self> {
        let file = sealed_file()?;
        let fd = file.as_raw_fd();
        // Inaccessible until used, so that `mlockall` does not fill it.
        let (none, shared) = (libc::PROT_NONE, libc::MAP_SHARED | libc::MAP_NORESERVE);
        // SAFETY: a new mapping, where Linux chooses.
        let base = unsafe { libc::mmap(std::ptr::null_mut(), FILE_BYTES, none, shared, fd, 0) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let memory = Self {
            base: base as usize,
            inode: inode(fd).unwrap_or_default(),
            fd: file.into_raw_fd(),
            chunks: AtomicUsize::new(0),
            has_bulk_ring: AtomicBool::new(false),
            earlier: LATEST.get(),
        };
        memory.advise(0, FILE_BYTES, libc::MADV_DONTFORK);
        memory.advise(0, FILE_BYTES, libc::MADV_DONTDUMP);
        memory.expose(0, BULK_RING_OFFSET)?;
        let control = &memory.header().control;
        control.descriptor.store(fd as u32, Relaxed);
        control.version.store(VERSION, Relaxed);
        let memory = &*Box::leak(Box::new(memory));
        LATEST.set(Some(memory));
        Ok(memory)
    }

    pub fn header(&self) -> &'static SharedHeader {
        // SAFETY: it is mapped for good, and made of atomics for which any bits are valid.
        unsafe { &*(self.base as *const SharedHeader) }
    }

    pub fn ring(&self) -> RecordRing<'static> {
        let words = (self.base + RING_OFFSET) as *const AtomicU64;
        // SAFETY: as for the header.
        let words = unsafe { std::slice::from_raw_parts(words, RING_WORDS) };
        RecordRing::new(&self.header().ring, words)
    }

    /// Most processes never need it, so it is made accessible at its first use.
    pub fn bulk_ring(&self) -> Option<RecordRing<'static>> {
        if !self.has_bulk_ring.load(Acquire) {
            let _errno = KeptErrno::new();
            self.expose(BULK_RING_OFFSET, 8 * BULK_RING_WORDS).ok()?;
            self.has_bulk_ring.store(true, Release);
        }
        let words = (self.base + BULK_RING_OFFSET) as *const AtomicU64;
        // SAFETY: as for the header, now that it is accessible.
        let words = unsafe { std::slice::from_raw_parts(words, BULK_RING_WORDS) };
        Some(RecordRing::new(&self.header().bulk_ring, words))
    }

    /// Takes the ring's first page faults ahead of the hooks.
    pub fn populate_ring(&self, from_word: usize, to_word: usize) {
        let bytes = 8 * to_word.min(RING_WORDS).saturating_sub(from_word);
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
        self.chunks.fetch_max(number + 1, Release);
        self.header().chunks.store(number as u32 + 1, Relaxed);
        Some(number)
    }

    pub fn chunks(&self) -> usize {
        self.chunks.load(Relaxed)
    }

    /// `None` unless `add_chunk` has given this number.
    #[inline(always)]
    pub fn chunk(&self, number: usize) -> Option<&'static Chunk> {
        let offset = CELLS_OFFSET.wrapping_add(number.wrapping_mul(CHUNK_BYTES));
        let address = self.base.wrapping_add(offset);
        // SAFETY: as for the header, as this chunk is accessible.
        (number < self.chunks.load(Acquire)).then(|| unsafe { &*(address as *const Chunk) })
    }

    /// `None` if the application has closed it.
    pub fn fd(&self) -> Option<RawFd> {
        (inode(self.fd) == Some(self.inode)).then_some(self.fd)
    }

    /// Whether a live hsatop holds the lock.
    pub fn is_owned(&self) -> bool {
        self.fd().is_some_and(|fd| {
            let mut lock = first_byte_lock();
            // SAFETY: the query changes nothing but the description, which outlives the call.
            let result = unsafe { libc::fcntl(fd, libc::F_OFD_GETLK, &mut lock) };
            result == 0 && lock.l_type != libc::F_UNLCK as i16
        })
    }

    /// Opens the file again and takes the lock, for hsatop: a lock belongs to one open file.
    pub fn locked_copy(&self) -> Option<File> {
        let path = format!("/proc/thread-self/fd/{}", self.fd()?);
        let file = File::options().read(true).write(true).open(path).ok()?;
        // SAFETY: the description outlives the call.
        let result =
            unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &first_byte_lock()) };
        (result == 0).then_some(file)
    }

    /// After this no hsatop can find it.
    pub fn close(&self) {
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

/// A forked child has none of the mappings, and must not pass for its parent.
pub(super) fn detach_forked_child() {
    for memory in std::iter::successors(LATEST.get(), |memory| memory.earlier) {
        // A thread that forked within a hooked call returns into the hook, which writes here.
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let flags = private | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: it replaces nothing.
        unsafe { libc::mmap(memory.base as *mut _, FILE_BYTES, access, flags, -1, 0) };
        memory.close();
    }
    // The child's own children inherit those private mappings.
    LATEST.set(None);
}

fn first_byte_lock() -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: 0,
        l_len: 1,
        l_pid: 0,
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
        // Linux before 6.3 does not know the flag, and a later one may insist on it.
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
    let _errno = KeptErrno::new();
    // SAFETY: zero is a valid `stat`, and Linux checks the descriptor.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_chunk_that_was_added_can_be_had() {
        let memory = SharedMemory::create().unwrap();
        assert!(memory.chunk(0).is_none());
        assert_eq!(memory.add_chunk(), Some(0));
        assert_eq!(memory.chunk(0).unwrap().cells[0].state().0, 0);
        assert!(memory.chunk(1).is_none() && memory.chunk(usize::MAX).is_none());
    }

    #[test]
    fn it_is_owned_for_as_long_as_a_locked_copy_is_open() {
        let memory = SharedMemory::create().unwrap();
        let copy = memory.locked_copy().unwrap();
        assert!(memory.is_owned() && memory.locked_copy().is_none());
        drop(copy);
        assert!(!memory.is_owned());
    }
}
