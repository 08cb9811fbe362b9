//! Lets hsatop quit at once on a kernel that takes a tenth of a second to remove each probe.

#![expect(unsafe_code, reason = "fork")]

use std::io::{self, PipeWriter};
use std::os::fd::{AsRawFd, RawFd};

use nix::unistd::{ForkResult, fork};

/// Forks a child that shares every link. Close hsatop's own copies, which is then quick, and drop
/// the pipe: the child exits, and it is that exit which waits for the kernel.
pub(super) fn fork_heir() -> io::Result<PipeWriter> {
    let (release, releaser) = io::pipe()?;
    let mut kept = links()?;
    kept.push(release.as_raw_fd());
    kept.sort_unstable();
    // SAFETY: the child only makes system calls.
    if let ForkResult::Child = unsafe { fork() }? {
        // SAFETY: the child uses none of the descriptors that it closes, and never returns.
        unsafe {
            let mut first = 0;
            for next in kept.iter().copied().chain([RawFd::MAX]) {
                libc::syscall(libc::SYS_close_range, first, next - 1, 0);
                first = next.saturating_add(1);
            }
            libc::read(release.as_raw_fd(), [0_u8].as_mut_ptr().cast(), 1);
            libc::_exit(0);
        }
    }
    Ok(releaser)
}

fn links() -> io::Result<Vec<RawFd>> {
    let descriptors = std::fs::read_dir("/proc/self/fd")?.filter_map(|entry| {
        let path = entry.ok()?.path();
        let is_link = path.read_link().ok()?.as_os_str() == "anon_inode:bpf_link";
        path.file_name()?.to_str()?.parse().ok().filter(|_| is_link)
    });
    Ok(descriptors.collect())
}
