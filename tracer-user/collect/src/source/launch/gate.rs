//! What a child does between fork and exec.

#![expect(unsafe_code, reason = "pre_exec")]

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::thread::{Gid, Uid, set_thread_gid, set_thread_groups, set_thread_uid};

#[derive(Clone)]
pub(super) struct Credentials {
    pub(super) uid: Uid,
    pub(super) gid: Gid,
    pub(super) groups: Vec<Gid>,
}

/// Keeps hsatop's privileges from the child, be they root's or ambient capabilities.
pub(super) fn become_user(command: &mut Command, credentials: Option<Credentials>) {
    let change = move || {
        rustix::thread::clear_ambient_capability_set()?;
        if let Some(Credentials { uid, gid, groups }) = &credentials {
            // After a fork, this thread is the whole process.
            set_thread_groups(groups)?;
            set_thread_gid(*gid)?;
            set_thread_uid(*uid)?;
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(change) };
}

/// The child writes its pid to the first pipe, then waits for a byte on the second.
pub(super) fn hold(command: &mut Command) -> io::Result<(PipeReader, PipeWriter)> {
    let (report, reporter) = io::pipe()?;
    let (waiter, gate) = io::pipe()?;
    let inherited_gate = gate.as_raw_fd();
    let wait = move || {
        // SAFETY: this is the child's copy, which nothing there uses. With it closed, the read
        // below ends if hsatop dies.
        unsafe { libc::close(inherited_gate) };
        (&reporter).write_all(&std::process::id().to_ne_bytes())?;
        (&waiter).read_exact(&mut [0])
    };
    // SAFETY: the closure only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(wait) };
    Ok((report, gate))
}
