//! Finds aqlprofile, and any other tool that may be using it.

use std::ffi::{CStr, OsStr};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tracer_common::hsa::aqlprofile::{NAMES, PLACES, SearchPlace};

use crate::ffi::aqlprofile::LibraryFile;
use crate::ffi::linux;

pub fn load(named: Option<&str>, runtime_path: &CStr) -> Result<LibraryFile, String> {
    let mut broken = None;
    for path in candidates(named.map(Path::new), runtime_path) {
        if let Some(library) = LibraryFile::open(&path) {
            return Ok(library);
        }
        // Only then is the cause asked for, as translating it may read the environment.
        if broken.is_none() && path.is_absolute() && path.exists() {
            broken = LibraryFile::last_error();
        }
    }
    Err(match (broken, named) {
        (Some(error), _) => format!("aqlprofile cannot be loaded: {error}"),
        (None, Some(path)) => format!(
            "the process finds no aqlprofile at {path}; give --aqlprofile the path that it would use"
        ),
        (None, None) => format!(
            "{} (aqlprofile) is neither beside the runtime, nor on the library path, nor in \
             /opt/rocm/lib; install the package hsa-amd-aqlprofile, or name it with --aqlprofile",
            NAMES[0]
        ),
    })
}

fn candidates(named: Option<&Path>, runtime_path: &CStr) -> Vec<PathBuf> {
    let runtime = Path::new(OsStr::from_bytes(runtime_path.to_bytes()));
    let directory = |place| match place {
        SearchPlace::BesideRuntime => runtime.parent().map(Path::to_owned),
        // A bare name has the dynamic loader search.
        SearchPlace::LibraryPath => Some(PathBuf::new()),
        SearchPlace::Prefix(name) => variable(name).map(|prefix| prefix.join("lib")),
        SearchPlace::Directory(path) => Some(path.into()),
    };
    let directories: Vec<_> = match named {
        Some(file) if !file.is_dir() => return vec![file.to_owned()],
        Some(directory) => vec![directory.to_owned()],
        None => PLACES.into_iter().filter_map(directory).collect(),
    };
    let files = |directory: PathBuf| NAMES.map(|name| directory.join(name));
    directories.into_iter().flat_map(files).collect()
}

/// As the process was started with it: `getenv` is not safe beside the application's `setenv`.
/// Nothing in a set-user-ID process, whose caller must not choose what it loads.
fn variable(name: &str) -> Option<PathBuf> {
    (!linux::is_privileged_program()).then_some(())?;
    let all = fs::read("/proc/self/environ").ok()?;
    let mut entries = all.split(|&byte| byte == 0);
    let value =
        entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    (!value.is_empty()).then(|| OsStr::from_bytes(value).into())
}

/// A profiler in this process that may program the same registers. rocprofiler-sdk alone is none:
/// PyTorch loads it, and only ever traces with it.
pub fn other_profiler() -> Option<&'static str> {
    let maps = fs::read("/proc/thread-self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let mapped = ["librocprofiler-sdk-tool", "librocprofiler64"]
        .into_iter()
        .find(|name| maps.contains(name));
    mapped.or_else(|| variable("ROCP_TOOL_LIBRARIES").map(|_| "a rocprofiler-sdk tool"))
}
