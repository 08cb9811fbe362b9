//! The driver's lock on a GPU's counters.

#![expect(unsafe_code, reason = "asks the driver")]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use super::gpu::gpu_id;

/// `AMDKFD_IOC_PROFILER`'s hold on a GPU. The driver also drops it when the process ends.
pub struct Lock {
    driver: File,
    number: u8,
    gpu_id: u32,
}

pub enum NoLock {
    /// The driver has none.
    Absent,
    /// The process lacks `CAP_PERFMON`.
    Forbidden,
    Held,
}

const GET_VERSION: u8 = 0x01;
const PROFILER_PMC: u32 = 0;
const PROFILER_VERSION: u32 = 2;

impl Lock {
    /// With `all_queues`, the driver also enables counting on every queue of the GPU.
    pub fn take(agent: u64, all_queues: bool) -> Result<Self, NoLock> {
        let (driver, gpu_id) = open_driver().zip(gpu_id(agent)).ok_or(NoLock::Absent)?;
        let version = ioctl(&driver, 2, GET_VERSION, [0; 2]).map_err(|_| NoLock::Absent)?;
        // AMD's own module had it before it got its number in Linux.
        let number = if version >= [1, 23] { 0x28 } else { 0x86 };
        let outcome = ioctl(&driver, 3, number, [PROFILER_VERSION, 0, 0, 0]).and_then(|_| {
            ioctl(
                &driver,
                3,
                number,
                [PROFILER_PMC, gpu_id, 1, all_queues.into()],
            )
        });
        match outcome.map_err(|error| error.raw_os_error()) {
            Ok(_) => Ok(Self {
                driver,
                number,
                gpu_id,
            }),
            // The second means that another tool in this very process has it.
            Err(Some(libc::EBUSY | libc::EALREADY)) => Err(NoLock::Held),
            Err(Some(libc::EPERM | libc::EACCES)) => Err(NoLock::Forbidden),
            Err(_) => Err(NoLock::Absent),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        ioctl(
            &self.driver,
            3,
            self.number,
            [PROFILER_PMC, self.gpu_id, 0, 0],
        )
        .ok();
    }
}

/// The driver knows a process by its address space, so this is the runtime's own context.
fn open_driver() -> Option<File> {
    // SAFETY: the path is a C string, and a descriptor that `open` returns has no other owner.
    unsafe {
        let descriptor = libc::open(c"/dev/kfd".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))
    }
}

/// `direction` is 2 for `_IOR` and 3 for `_IOWR`. KFD pads an argument to its own size with zeros.
fn ioctl<const N: usize>(
    driver: &File,
    direction: u64,
    number: u8,
    mut argument: [u32; N],
) -> io::Result<[u32; N]> {
    let request = direction << 30 | (4 * N as u64) << 16 | u64::from(b'K') << 8 | u64::from(number);
    // SAFETY: the driver copies no more than the size in the request, and follows no pointer.
    match unsafe { libc::ioctl(driver.as_raw_fd(), request, argument.as_mut_ptr()) } {
        0 => Ok(argument),
        _ => Err(io::Error::last_os_error()),
    }
}
