//! The driver's files, opened through the calls that the runtime uses, so that both see the same.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use tracer_common::inside::PcMethod;

/// The directions of an `ioctl`.
const WRITE: u8 = 1;
const READ: u8 = 2;
const READ_WRITE: u8 = 3;

/// The start of `drm_amdgpu_info_device`.
pub type DeviceInfo = [u32; 64];

/// A GPU's file in `/dev/dri`.
pub struct RenderNode(File);

impl RenderNode {
    pub fn open(minor: u64) -> Option<Self> {
        open(&format!("/dev/dri/renderD{minor}")).map(Self)
    }

    pub fn into_file(self) -> File {
        self.0
    }

    pub fn device_info(&self) -> Option<DeviceInfo> {
        const AMDGPU_INFO: u8 = 0x45;
        const DEV_INFO: u32 = 0x16;
        let mut info: DeviceInfo = [0; _];
        let (address, bytes) = (&raw mut info as u64, size_of_val(&info) as u32);
        let (low, high) = (address as u32, (address >> 32) as u32);
        let request = [low, high, bytes, DEV_INFO, 0, 0, 0, 0];
        // SAFETY: the driver writes no more than the size that is given with the address.
        unsafe { ioctl(&self.0, WRITE, b'd', AMDGPU_INFO, request) }.ok()?;
        Some(info)
    }
}

/// `AMDKFD_IOC_PROFILER`, which needs `CAP_PERFMON`.
pub struct KfdProfiler {
    /// The driver knows a process by its address space, so this is the runtime's own context.
    kfd: File,
    number: u8,
}

impl KfdProfiler {
    /// `None` if the driver has no such request.
    pub fn open() -> Option<Self> {
        const GET_VERSION: u8 = 0x01;
        const PROFILER_VERSION: u32 = 2;
        let kfd = open("/dev/kfd")?;
        // SAFETY: its argument holds no pointer.
        let version = unsafe { ioctl(&kfd, READ, b'K', GET_VERSION, [0; 2]) }.ok()?;
        // AMD's own module had it before it got its number in Linux.
        let number = if version >= [1, 23] { 0x28 } else { 0x86 };
        let profiler = Self { kfd, number };
        profiler.request([PROFILER_VERSION, 0, 0, 0]).ok()?;
        Some(profiler)
    }

    /// While it is locked, the GPU counts on every queue of every process.
    pub fn set_counters_locked(&self, gpu_id: u32, is_locked: bool) -> io::Result<()> {
        const PROFILER_PMC: u32 = 0;
        self.request([PROFILER_PMC, gpu_id, is_locked.into(), is_locked.into()])
    }

    fn request(&self, argument: [u32; 4]) -> io::Result<()> {
        // SAFETY: neither operation takes a pointer, and KFD pads the argument with zeros.
        unsafe { ioctl(&self.kfd, READ_WRITE, b'K', self.number, argument) }.map(drop)
    }
}

/// `AMDKFD_IOC_PC_SAMPLE`, which only AMD's own module has. ROCr can make these requests too, but
/// hides the driver's answers, and never recovers from a refusal.
pub struct KfdSampling {
    kfd: File,
    gpu_id: u32,
}

impl KfdSampling {
    pub fn open(gpu_id: u32) -> Option<Self> {
        let kfd = open("/dev/kfd")?;
        Some(Self { kfd, gpu_id })
    }

    /// Major and minor.
    pub fn revision(&self) -> io::Result<[u16; 2]> {
        const QUERY: u32 = 0;
        let [.., revision] = self.request(QUERY, &mut [], 0)?;
        Ok([(revision >> 16) as u16, revision as u16])
    }

    /// Gives the sampler's id. After `EEXIST`, `interval` is the one that another process uses.
    pub fn create(&self, method: PcMethod, interval: &mut u64) -> io::Result<u32> {
        const CREATE: u32 = 1;
        let mut entry = [[
            *interval,
            0,
            0,
            0,
            (method as u64 + 1) | (method as u64) << 32,
        ]];
        let answer = self.request(CREATE, &mut entry, 0);
        *interval = entry[0][0];
        answer.map(|[.., id, _, _]| id)
    }

    pub fn destroy(&self, id: u32) {
        const DESTROY: u32 = 2;
        self.request(DESTROY, &mut [], id).ok();
    }

    fn request(&self, operation: u32, entries: &mut [[u64; 5]], id: u32) -> io::Result<[u32; 8]> {
        let (address, count) = match entries.len() {
            0 => (0, 0),
            count => (entries.as_mut_ptr() as u64, count as u32),
        };
        let (low, high) = (address as u32, (address >> 32) as u32);
        let argument = [low, high, count, operation, self.gpu_id, id, 0, 0];
        // SAFETY: the driver touches no more entries than it is told of.
        unsafe { ioctl(&self.kfd, READ_WRITE, b'K', 0x85, argument) }
    }
}

fn open(device: &str) -> Option<File> {
    let path = CString::new(device).ok()?;
    // SAFETY: the path is a C string, and a descriptor that `open` returns has no other owner.
    unsafe {
        let descriptor = libc::open(path.as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))
    }
}

/// A file of sysfs, which is at most a page.
pub fn read(path: &str) -> Option<String> {
    let path = CString::new(path).ok()?;
    let mut page = vec![0_u8; 4096];
    // SAFETY: the strings are C strings, and the page has room for what is read.
    unsafe {
        let file = libc::fopen(path.as_ptr(), c"re".as_ptr());
        (!file.is_null()).then_some(())?;
        let bytes = libc::fread(page.as_mut_ptr().cast(), 1, page.len(), file);
        page.truncate(bytes);
        libc::fclose(file);
    }
    String::from_utf8(page).ok()
}

/// # Safety
/// Any pointer in the argument is valid for the request.
unsafe fn ioctl<const N: usize>(
    device: &File,
    direction: u8,
    family: u8,
    number: u8,
    mut argument: [u32; N],
) -> io::Result<[u32; N]> {
    let request = u64::from(direction) << 30
        | (4 * N as u64) << 16
        | u64::from(family) << 8
        | u64::from(number);
    // SAFETY: the driver copies no more than the size in the request.
    match unsafe { libc::ioctl(device.as_raw_fd(), request, argument.as_mut_ptr()) } {
        0 => Ok(argument),
        _ => Err(io::Error::last_os_error()),
    }
}
