//! Where AMD's aqlprofile library is looked for, unless the user names it.

pub const NAMES: [&str; 2] = ["libhsa-amd-aqlprofile64.so.1", "libhsa-amd-aqlprofile64.so"];

#[derive(Clone, Copy, Debug)]
pub enum Place {
    BesideRuntime,
    /// Wherever the dynamic loader finds a bare name.
    LibraryPath,
    /// `lib` below the directory in this environment variable.
    Prefix(&'static str),
    Directory(&'static str),
}

/// In the order in which they are tried.
pub const PLACES: [Place; 5] = [
    Place::BesideRuntime,
    Place::LibraryPath,
    Place::Prefix("ROCM_PATH"),
    Place::Directory("/opt/rocm/lib"),
    Place::Directory("/opt/rocm/hsa-amd-aqlprofile/lib"),
];
