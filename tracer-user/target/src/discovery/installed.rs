//! Where a runtime is likely to be loaded from, so that it can be probed before it is.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub const RUNTIME_NAME: &str = "libhsa-runtime64.so.1";

const SYSTEM_DIRECTORIES: [&str; 5] = [
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/usr/local/lib",
    "/usr/local/lib64",
];

/// The runtimes on `LD_LIBRARY_PATH`, under `ROCM_PATH` and `/opt/rocm*`, and the system's.
pub fn installed_runtimes() -> Vec<PathBuf> {
    let releases = entries(Path::new("/opt")).filter(|path| has_prefix(path, "rocm"));
    let prefixes = env::var_os("ROCM_PATH").map(PathBuf::from).into_iter();
    runtimes_in(
        named_directories()
            .chain(prefixes.chain(releases).map(|prefix| prefix.join("lib")))
            .chain(SYSTEM_DIRECTORIES.map(PathBuf::from)),
    )
}

/// Where the dynamic loader looks by default.
pub fn library_path() -> impl Iterator<Item = PathBuf> {
    named_directories().chain(SYSTEM_DIRECTORIES.map(PathBuf::from))
}

fn named_directories() -> impl Iterator<Item = PathBuf> {
    let path = env::var_os("LD_LIBRARY_PATH");
    Vec::from_iter(path.iter().flat_map(env::split_paths)).into_iter()
}

/// Each once, by its real path.
pub fn runtimes_in(directories: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let names = [RUNTIME_NAME, "libhsa-runtime64.so"];
    let candidates = directories.flat_map(|directory| names.map(|name| directory.join(name)));
    let mut found = Vec::new();
    for path in candidates.filter_map(|path| path.canonicalize().ok()) {
        if !found.contains(&path) {
            found.push(path);
        }
    }
    found
}

/// Only a hint: a runtime is known by what it exports.
pub fn is_runtime_name(path: &Path) -> bool {
    has_prefix(path, "libhsa-runtime")
}

fn has_prefix(path: &Path, prefix: &str) -> bool {
    let name = path.file_name().map(OsStr::as_encoded_bytes);
    name.is_some_and(|name| name.starts_with(prefix.as_bytes()))
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let listing = directory.read_dir().into_iter().flatten();
    listing.filter_map(|entry| Some(entry.ok()?.path()))
}
