//! What hsatop tells, through the environment, a library that `HSA_TOOLS_LIB` loads.

use core::ffi::CStr;

/// Names the socket to which the library sends its memfd.
pub const SOCKET_VARIABLE: &CStr = c"HSATOP_SOCKET";

/// `vVERSION,MODE,DEPTHS`: hsatop's [version](crate::shared::VERSION) and the
/// [mode](crate::shared::mode) in decimal, then one digit for the [depth](crate::calls::depth) of
/// each function. With these a library of that version begins by itself, so neither the process nor
/// its first kernels have to wait for hsatop. Any other library stays dormant.
pub const CAPTURE_VARIABLE: &CStr = c"HSATOP_CAPTURE";

/// `COUNT@BOOT_ID`: hsatop had this many seccomp filters, and has tried the library's system calls
/// under them. A descendant with as many has the same ones. The boot id keeps the claim from
/// following the environment to another host.
pub const CHECKED_FILTERS_VARIABLE: &CStr = c"HSATOP_SECCOMP_CHECKED";

pub const BOOT_ID_PATH: &str = "/proc/sys/kernel/random/boot_id";

/// The request that the library makes on behalf of the hsatop that started its process.
pub const FIRST_REQUEST: u32 = 1;

/// How many seccomp filters a thread has, by the text of its `status` in /proc. `None` if it has
/// some and Linux does not say how many, as before Linux 5.9.
pub fn seccomp_filters(status: &str) -> Option<u32> {
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
    match field("Seccomp:").map(str::trim) {
        None | Some("0") => Some(0),
        Some("2") => field("Seccomp_filters:")?.trim().parse().ok(),
        Some(_) => None,
    }
}
