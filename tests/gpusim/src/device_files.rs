//! Sparse files that stand in for `/dev/kfd` and the render nodes, so that `mmap` needs no hook.
//!
//! Root gets them on a tmpfs of the process's own that is mounted nowhere; `/proc` then shows
//! them under the devices' own names. Other users get memfds, shown as `/memfd:/dev/kfd`.

#![expect(unsafe_code, reason = "system calls that std lacks")]

use std::ffi::{CStr, c_long};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, RawFd};

use gpusim_machine::gpu::Gpu;

/// As in KFD, a doorbell page's offset has the `gpu_id` from this bit up. KFD also sets bits 62
/// and 63, which no ordinary file allows.
pub const GPU_ID_SHIFT: u32 = 46;
pub const RENDER_NODE_BYTES: u64 = 1 << 40;

pub struct DeviceFiles {
    /// Doorbells and registers.
    pub kfd: File,
    /// One for each GPU, but all the same file: every buffer has its own offset in it.
    pub render_nodes: Vec<File>,
}

impl DeviceFiles {
    pub fn new(gpus: &[Gpu]) -> io::Result<Self> {
        let mut files = Self::on_tmpfs(gpus).or_else(|_| Self::in_memfds(gpus))?;
        files.kfd.set_len(1 << (GPU_ID_SHIFT + 16))?;
        for (index, node) in files.render_nodes.iter_mut().enumerate() {
            node.set_len(RENDER_NODE_BYTES)?;
            node.seek(SeekFrom::Start(index as u64))?;
        }
        Ok(files)
    }

    fn on_tmpfs(gpus: &[Gpu]) -> io::Result<Self> {
        let mount = unattached_tmpfs()?;
        let dev = format!("{}/dev", path_of(&mount));
        fs::create_dir_all(format!("{dev}/dri"))?;
        let memory = format!("{dev}/memory");
        File::create_new(&memory)?;
        let render_node = |gpu: &Gpu| {
            let path = format!("{dev}/dri/renderD{}", gpu.render_minor());
            fs::hard_link(&memory, &path)?;
            open(&path)
        };
        Ok(Self {
            kfd: File::create_new(format!("{dev}/kfd"))?,
            render_nodes: gpus.iter().map(render_node).collect::<io::Result<_>>()?,
        })
    }

    fn in_memfds(gpus: &[Gpu]) -> io::Result<Self> {
        let memory = memfd(c"/dev/dri/renderD128")?;
        Ok(Self {
            kfd: memfd(c"/dev/kfd")?,
            render_nodes: gpus
                .iter()
                .map(|_| open(&path_of(&memory)))
                .collect::<io::Result<_>>()?,
        })
    }

    pub fn open_kfd(&self) -> io::Result<RawFd> {
        Ok(self.kfd.try_clone()?.into_raw_fd())
    }

    pub fn open_render_node(&self, gpu: usize) -> io::Result<RawFd> {
        Ok(self.render_nodes[gpu].try_clone()?.into_raw_fd())
    }

    /// A descriptor that the caller must not close.
    pub fn shared_render_node(&self, gpu: usize) -> RawFd {
        self.render_nodes[gpu].as_raw_fd()
    }
}

/// A descriptor that stands for a buffer.
pub fn dmabuf(handle: u64) -> io::Result<RawFd> {
    let mut file = memfd(c"dmabuf")?;
    file.seek(SeekFrom::Start(handle))?;
    Ok(file.into_raw_fd())
}

/// A render node's GPU or a dmabuf's buffer. It is kept as the file position, which every
/// duplicate of the descriptor shares and nothing else uses.
pub fn tag_of(fd: RawFd) -> u64 {
    // SAFETY: it only asks.
    unsafe { libc::lseek(fd, 0, libc::SEEK_CUR) as u64 }
}

/// Gives the pages back, so that the range reads as zeros.
pub fn discard(file: &File, offset: u64, length: u64) {
    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    // SAFETY: it takes no pointer.
    unsafe { libc::fallocate(file.as_raw_fd(), mode, offset as i64, length as i64) };
}

fn unattached_tmpfs() -> io::Result<File> {
    const CLOEXEC: c_long = 1;
    const FSCONFIG_CMD_CREATE: c_long = 6;
    const NONE: c_long = 0;
    // SAFETY: the one pointer is a C string, and fsopen and fsmount return new descriptors.
    unsafe {
        let context = own(libc::syscall(libc::SYS_fsopen, c"tmpfs".as_ptr(), CLOEXEC))?;
        libc::syscall(
            libc::SYS_fsconfig,
            context.as_raw_fd(),
            FSCONFIG_CMD_CREATE,
            NONE,
            NONE,
            NONE,
        );
        own(libc::syscall(
            libc::SYS_fsmount,
            context.as_raw_fd(),
            CLOEXEC,
            NONE,
        ))
    }
}

fn memfd(name: &CStr) -> io::Result<File> {
    // SAFETY: it takes a C string and returns a new descriptor.
    unsafe { own(libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC).into()) }
}

/// # Safety
/// `result` is a new descriptor, or -1 with errno set.
unsafe fn own(result: c_long) -> io::Result<File> {
    match result {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: nothing else owns it.
        fd => Ok(unsafe { File::from_raw_fd(fd as RawFd) }),
    }
}

fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

fn open(path: &str) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).open(path)
}
