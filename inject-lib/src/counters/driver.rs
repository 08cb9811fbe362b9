//! The driver's files, opened through the calls that the runtime uses, so that both see the same.

#![expect(unsafe_code, reason = "asks the driver")]

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

/// The directions of an `ioctl`.
pub const WRITE: u8 = 1;
pub const READ: u8 = 2;
pub const READ_WRITE: u8 = 3;

pub fn open(device: &str) -> Option<File> {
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
pub unsafe fn ioctl<const N: usize>(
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
