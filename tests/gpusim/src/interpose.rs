//! The libc functions through which the runtime reaches the driver.

#![expect(unsafe_code, reason = "stands in for libc")]

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_ulong, c_void};
use std::os::unix::ffi::OsStrExt;
use std::{io, mem};

use crate::driver::{self, Driver};
use crate::{kfd, render_node};

/// `DRM_IOCTL_AMDGPU_INFO`, and its query `AMDGPU_INFO_DEV_INFO`.
const AMDGPU_INFO: u32 = 0x4020_6445;
const DEV_INFO: u32 = 0x16;

/// Returns as a system call's wrapper does.
pub fn or_errno(result: io::Result<c_int>) -> c_int {
    result.unwrap_or_else(|error| {
        // SAFETY: libc returns this thread's errno.
        unsafe { *libc::__errno_location() = error.raw_os_error().unwrap_or(libc::EIO) };
        -1
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(path) }.to_str().unwrap_or_default();
    let minor = name.strip_prefix("/dev/dri/renderD");
    if let Some(minor) = minor.and_then(|minor| minor.parse().ok()) {
        return or_errno(Driver::get().open_render_node(minor));
    }
    if name == "/dev/kfd" {
        return or_errno(Driver::get().files.open_kfd());
    }
    // SAFETY: the caller's arguments, unchanged.
    unsafe { libc::open64(path, flags, mode) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    let [number, family, size, _] = (request as u32).to_le_bytes();
    // The console's requests are of the same family, but give no size.
    if family == b'K' && size != 0 {
        // SAFETY: the caller passes the structure that belongs to the request.
        return or_errno(unsafe { kfd::ioctl(number, argument) }.map(|()| 0));
    }
    if request as u32 == AMDGPU_INFO
        && let Some(gpu) = render_node::gpu_of(fd)
    {
        // SAFETY: the request begins with where the answer goes, its size and the query.
        unsafe {
            let (answer, [bytes, query]) = (
                *argument.cast::<*mut u8>(),
                *argument.add(8).cast::<[u32; 2]>(),
            );
            if query != DEV_INFO {
                return or_errno(Err(driver::errno(libc::EINVAL)));
            }
            let info = render_node::device_info(gpu);
            answer.copy_from(info.as_ptr().cast(), (bytes as usize).min(4 * info.len()));
        }
        return 0;
    }
    // SAFETY: the caller's arguments, unchanged.
    unsafe { libc::syscall(libc::SYS_ioctl, fd, request, argument) as c_int }
}

#[unsafe(no_mangle)]
extern "C" fn flock(fd: c_int, operation: c_int) -> c_int {
    match render_node::gpu_of(fd) {
        Some(gpu) => or_errno(render_node::lock(gpu, operation & libc::LOCK_UN == 0).map(|()| 0)),
        // SAFETY: it takes no pointer.
        None => unsafe { libc::syscall(libc::SYS_flock, fd, operation) as c_int },
    }
}

/// libc's own function of this name and type.
macro_rules! next {
    ($name:literal as $type:ty) => {
        mem::transmute::<*mut c_void, $type>(libc::dlsym(libc::RTLD_NEXT, $name.as_ptr()))
    };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fopen(path: *const c_char, mode: *const c_char) -> *mut libc::FILE {
    // SAFETY: the caller's arguments, unchanged.
    unsafe { fopen64(path, mode) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fopen64(path: *const c_char, mode: *const c_char) -> *mut libc::FILE {
    type Fopen = unsafe extern "C" fn(*const c_char, *const c_char) -> *mut libc::FILE;
    // SAFETY: libc has an fopen64 of this type, and the caller passes C strings.
    unsafe { next!(c"fopen64" as Fopen)(redirect(CStr::from_ptr(path)).as_ptr(), mode) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn opendir(path: *const c_char) -> *mut libc::DIR {
    type Opendir = unsafe extern "C" fn(*const c_char) -> *mut libc::DIR;
    // SAFETY: libc has an opendir of this type, and the caller passes a C string.
    unsafe { next!(c"opendir" as Opendir)(redirect(CStr::from_ptr(path)).as_ptr()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stat(path: *const c_char, status: *mut libc::stat) -> c_int {
    // SAFETY: the caller passes a C string, and room for the answer.
    unsafe {
        let path = redirect(CStr::from_ptr(path));
        libc::fstatat(libc::AT_FDCWD, path.as_ptr(), status, 0)
    }
}

fn redirect(path: &CStr) -> CString {
    let bytes = path.to_bytes();
    let is_the_drivers = bytes.starts_with(b"/sys/devices/virtual/kfd/")
        || bytes.starts_with(b"/sys/class/kfd/")
        || bytes.starts_with(b"/sys/bus/pci/") && bytes.ends_with(b"/current_compute_partition");
    if !is_the_drivers {
        return path.to_owned();
    }
    CString::new([driver::machine().as_os_str().as_bytes(), bytes].concat()).unwrap_or_default()
}
