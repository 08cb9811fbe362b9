//! aqlprofile's file, once the dynamic loader has opened it.

use std::ffi::{CStr, CString, c_void};
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// It is never closed.
pub struct LibraryFile {
    handle: *mut c_void,
    pub path: String,
}

impl LibraryFile {
    /// Runs the library's constructors, which may call our hooks, so no lock of ours may be held.
    pub fn open(path: &Path) -> Option<Self> {
        let name = CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: the name is a C string.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        (!handle.is_null()).then(|| Self {
            handle,
            path: path.display().to_string(),
        })
    }

    /// Why `open` has just failed on this thread.
    pub fn last_error() -> Option<String> {
        // SAFETY: `dlerror` gives null or a C string.
        let error = unsafe { libc::dlerror().as_ref().map(|text| CStr::from_ptr(text)) };
        error.map(|text| text.to_string_lossy().into_owned())
    }

    /// # Safety
    /// `F` is a pointer to a function with the symbol's signature.
    pub unsafe fn function<F>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the handle is open, and the caller vouches for the type.
        unsafe {
            let address = libc::dlsym(self.handle, name.as_ptr());
            (!address.is_null()).then(|| mem::transmute_copy(&address))
        }
    }
}
