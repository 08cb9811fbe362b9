//! Where AMD's aqlprofile library is looked for, unless the user names it.

pub const NAMES: [&str; 2] = ["libhsa-amd-aqlprofile64.so.1", "libhsa-amd-aqlprofile64.so"];

#[derive(Clone, Copy, Debug)]
pub enum SearchPlace {
    BesideRuntime,
    /// Wherever the dynamic loader finds a bare name.
    LibraryPath,
    /// `lib` below the directory in this environment variable.
    Prefix(&'static str),
    Directory(&'static str),
}

/// In the order in which they are tried.
pub const PLACES: [SearchPlace; 5] = [
    SearchPlace::BesideRuntime,
    SearchPlace::LibraryPath,
    SearchPlace::Prefix("ROCM_PATH"),
    SearchPlace::Directory("/opt/rocm/lib"),
    SearchPlace::Directory("/opt/rocm/hsa-amd-aqlprofile/lib"),
];
