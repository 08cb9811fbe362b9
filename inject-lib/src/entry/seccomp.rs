//! Whether the library may run under this thread's seccomp filters.
//!
//! A process can neither read its filters nor try a call without the risk of dying of it. So this
//! uses only `openat`, `read` and `close`, as the dynamic loader has just done to load us.

use std::fs::File;
use std::io::Read;

use tracer_common::launch::{BOOT_ID_PATH, CHECKED_FILTERS_VARIABLE, seccomp_filters};

use crate::ffi::entry::Startup;

/// True if the thread has no filter, or only those that hsatop has checked.
pub fn is_known_to_allow_us(startup: Startup) -> bool {
    match read("/proc/thread-self/status").and_then(|status| seccomp_filters(&status)) {
        None => false,
        Some(0) => true,
        Some(count) => read(BOOT_ID_PATH).is_some_and(|boot| {
            let ours = format!("{count}@{}", boot.trim());
            startup.variable(CHECKED_FILTERS_VARIABLE) == Some(ours.as_bytes())
        }),
    }
}

fn read(path: &str) -> Option<String> {
    let mut bytes = Vec::new();
    // Without `take`, std would ask for the file's size with `statx` and `lseek`.
    let mut file = File::open(path).ok()?.take(u64::MAX);
    file.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
