//! Reading a process that we do not trust.
//!
//! hsatop is root and the process chooses its own memory, names and files. So every read here has
//! a bound, no path is followed out of the process's root, and nothing of it is mapped.

pub mod discovery;
mod driver_file;
mod elf;
mod files;
pub mod identity;
pub mod injector;
mod listing;
mod maps;
mod memory;
pub mod python;
pub mod rccl;
pub mod rocr;
mod status;
mod syscall;
mod unwind;
mod worker;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use procfs::FromRead;
use procfs::process::Stat;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Dir, Mode, OFlags, open, openat};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

pub use self::elf::{
    DynamicSection, DynamicSymbol, Elf, ElfReader, ElfSource, LoadedImage, Segment,
};
pub use self::files::reopen_memfd;
pub use self::listing::PageMap;
pub use self::maps::{FileId, Mapping};
pub use self::memory::{LinkMapEntry, ProcessMemory, link_map};
pub use self::status::Status;
pub use self::syscall::{Parked, Syscall};
pub use self::unwind::{
    FileLine, FrameRegisters, NativeWalk, SourceLines, Step, UnwindIndex, UnwindTables, Unwinder,
};
pub use self::worker::{Service, Task, Worker, with_deadline};

/// Room for the `maps` of a process with half a million mappings.
const MAX_PROC_FILE_BYTES: u64 = 64 << 20;

/// A process, pinned: once it is gone every call fails, even if its pid is used again.
#[derive(Clone, Debug)]
pub struct Target(Arc<Pinned>);

#[derive(Debug)]
struct Pinned {
    pid: u32,
    pidfd: OwnedFd,
    directory: OwnedFd,
}

impl Target {
    pub fn open(pid: u32) -> io::Result<Self> {
        let id = i32::try_from(pid).ok().and_then(Pid::from_raw);
        let pidfd = pidfd_open(id.ok_or_else(gone)?, PidfdFlags::empty())?;
        let directory = open(format!("/proc/{pid}"), DIRECTORY, Mode::empty())?;
        Ok(Self(Arc::new(Pinned {
            pid,
            pidfd,
            directory,
        })))
    }

    /// Stands for a process that was gone before it could be pinned.
    pub fn ended(pid: u32) -> io::Result<Self> {
        // It is always readable, as a dead process's pidfd is, and has no files below it.
        let nothing = || File::open("/dev/null").map(OwnedFd::from);
        Ok(Self(Arc::new(Pinned {
            pid,
            pidfd: nothing()?,
            directory: nothing()?,
        })))
    }

    pub fn pid(&self) -> u32 {
        self.0.pid
    }

    /// Becomes readable when the process has ended.
    pub fn pidfd(&self) -> BorrowedFd<'_> {
        self.0.pidfd.as_fd()
    }

    pub fn is_alive(&self) -> bool {
        let mut ended = [PollFd::from_borrowed_fd(self.pidfd(), PollFlags::IN)];
        poll(&mut ended, Some(&Timespec::default())) != Ok(1)
    }

    /// Thread ids, oldest first.
    pub fn threads(&self) -> io::Result<Vec<u32>> {
        let tasks = openat(&self.0.directory, "task", DIRECTORY, Mode::empty())?;
        let names = Dir::new(tasks)?.map_while(Result::ok);
        Ok(names
            .filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok())
            .collect())
    }

    /// The first thread that still has the address space. The main thread may have left through
    /// `pthread_exit`, and Linux then shows no memory, files or root under the pid.
    pub fn live_thread(&self) -> io::Result<u32> {
        let has_memory = |tid: &u32| self.pages_of(*tid).is_some();
        if has_memory(&self.pid()) {
            return Ok(self.pid());
        }
        let mut threads = self.threads()?.into_iter();
        threads.find(has_memory).ok_or_else(gone)
    }

    /// The size of its address space.
    pub fn mapped_pages(&self) -> io::Result<u64> {
        let of_another = || self.pages_of(self.live_thread().ok()?);
        let pages = self.pages_of(self.pid()).or_else(of_another);
        pages.ok_or_else(gone)
    }

    fn pages_of(&self, tid: u32) -> Option<u64> {
        let statm = self.read_proc(&format!("task/{tid}/statm")).ok()?;
        let pages = statm.split(' ').next()?.parse().ok();
        pages.filter(|&pages| pages != 0)
    }

    /// A text file below `/proc/PID`, such as `status` or `task/7/stat`.
    pub fn read_proc(&self, name: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read_proc_bytes(name)?).into_owned())
    }

    pub fn stat(&self) -> Option<Stat> {
        self.read_stat("stat")
    }

    pub fn thread_stat(&self, tid: u32) -> Option<Stat> {
        self.read_stat(&format!("task/{tid}/stat"))
    }

    fn read_stat(&self, name: &str) -> Option<Stat> {
        Stat::from_read(self.read_proc(name).ok()?.as_bytes()).ok()
    }

    pub fn read_proc_bytes(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        File::from(self.open_proc(name, OFlags::RDONLY)?)
            .take(MAX_PROC_FILE_BYTES)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// All of them in address order, or none if the process is ending.
    pub fn mappings(&self) -> io::Result<Vec<Mapping>> {
        let file = File::from(self.open_proc(&self.live("maps")?, OFlags::RDONLY)?);
        let mut bytes = Vec::with_capacity(4096);
        (&file).take(MAX_PROC_FILE_BYTES).read_to_end(&mut bytes)?;
        // If its memory goes between two reads, the list just ends there, with no error.
        let was_cut_short = file.read_at(&mut [0], 0)? == 0;
        Ok(maps::parse(if was_cut_short { &[] } else { &bytes }))
    }

    pub fn memory(&self) -> io::Result<ProcessMemory> {
        let file = self.open_proc(&self.live("mem")?, OFlags::RDONLY)?;
        Ok(ProcessMemory::new(file.into()))
    }

    fn live(&self, name: &str) -> io::Result<String> {
        Ok(format!("task/{}/{name}", self.live_thread()?))
    }

    fn open_proc(&self, name: &str, flags: OFlags) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::CLOEXEC;
        Ok(openat(&self.0.directory, name, flags, Mode::empty())?)
    }
}

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

fn gone() -> io::Error {
    io::Error::from_raw_os_error(libc::ESRCH)
}

fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

#[cfg(test)]
fn this_process() -> Target {
    Target::open(std::process::id()).expect("this process exists")
}
