//! Whether the library can run under hsatop's own seccomp filters, which its children inherit.
//!
//! A confined process, as in most containers, cannot read filters. So a child that may be spared
//! makes each call. Where filters are known to test an argument, it has the library's own value;
//! any other is invalid, so that the call does nothing.

#![expect(unsafe_code, reason = "makes raw system calls in a forked child")]

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail};
use libc::c_long;
use tracer_common::launch::{BOOT_ID_PATH, CHECKED_FILTERS_VARIABLE, seccomp_filters};

use super::seccomp;

const INVALID: c_long = -1;

/// The variable that tells the library that these filters are safe, or `None` if there are none.
pub fn vouch_for_own_filters() -> Result<Option<(String, String)>> {
    let count = match own_filter_count() {
        Some(0) => return Ok(None),
        Some(count) => count,
        None => bail!("hsatop runs under seccomp filters that this Linux does not count"),
    };
    if let Some(call) = first_fatal_call().context("cannot try hsatop's seccomp filter")? {
        bail!("hsatop runs under a seccomp filter that would kill a job for calling {call}");
    }
    let boot = fs::read_to_string(BOOT_ID_PATH).context("cannot read the boot id")?;
    let name = CHECKED_FILTERS_VARIABLE.to_string_lossy().into_owned();
    Ok(Some((name, format!("{count}@{}", boot.trim()))))
}

pub fn own_filter_count() -> Option<u32> {
    let status = fs::read("/proc/thread-self/status").ok()?;
    seccomp_filters(&String::from_utf8_lossy(&status))
}

fn first_fatal_call() -> io::Result<Option<&'static str>> {
    // hsatop's own threads start and end by these.
    let is_proven = |number| matches!(number, libc::SYS_clone | libc::SYS_exit);
    let calls = move || seccomp::calls_of_a_preload().filter(move |call| !is_proven(call.1));
    let (mut survived, report) = io::pipe()?;
    let try_each = move || {
        let no_core = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: the limit outlives the call.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &no_core) };
        for (_, number) in calls() {
            let [a, b, c] = leading_arguments(number);
            // SAFETY: none is given a valid pointer, and this child runs nothing else.
            unsafe { libc::syscall(number, a, b, c, INVALID, INVALID, INVALID) };
            (&report).write_all(&[0])?;
        }
        // SAFETY: it ends this child, which has nothing to flush.
        unsafe { libc::_exit(0) }
    };
    let mut child = Command::new("/proc/self/exe");
    // SAFETY: the closure only makes system calls; it neither allocates nor locks.
    unsafe { child.pre_exec(try_each) }.status()?;
    drop(child);
    let passed = survived.read_to_end(&mut Vec::new())?;
    Ok(calls().nth(passed).map(|(name, _)| name))
}

fn leading_arguments(number: c_long) -> [c_long; 3] {
    let stream = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    let writable = libc::PROT_READ | libc::PROT_WRITE;
    match number {
        libc::SYS_socket => [libc::AF_UNIX.into(), stream.into(), 0],
        libc::SYS_prctl => [libc::PR_SET_NAME.into(), INVALID, 0],
        libc::SYS_mmap | libc::SYS_mprotect => [INVALID, INVALID, writable.into()],
        libc::SYS_fcntl => [INVALID, libc::F_OFD_SETLK.into(), INVALID],
        _ => [INVALID; 3],
    }
}
