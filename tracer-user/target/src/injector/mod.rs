//! Loads inject-lib into a running process, and starts it.
//!
//! One thread is stopped where it holds none of libc's locks, aimed at a stub with a single
//! register write, and released. The stub starts a new thread and puts the old one back by itself,
//! so there is no moment at which the target needs us alive. The new thread receives the library
//! through a memfd and calls `dlopen`. docs/internals/security.md has the whole argument.

mod blocked;
mod eligibility;
pub mod helper;
mod hijack;
mod mailbox;
mod objects;
mod own_filters;
mod refusal;
mod seccomp;
mod stack;
mod stub;
mod tracee;

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Signal, pidfd_send_signal};
use serde::{Deserialize, Serialize};

pub use self::own_filters::{own_filter_count, vouch_for_own_filters};
pub use self::refusal::Refusal;
use crate::{Target, with_deadline};

/// The helper ends itself after this long, which frees any thread that it is waiting for.
const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Injected {
    /// What the library's start function returned. It runs on a thread that ends when it returns,
    /// with every signal blocked but glibc's own. Two calls never overlap.
    pub result: u64,
    /// Our version of the library was there before, and was only started again.
    pub reused: bool,
    /// The longest that a thread was held stopped.
    pub longest_stop_ns: u64,
}

/// Takes some milliseconds, and at worst a little over ten seconds.
///
/// The work is done by a subprocess: a thread that never stops cannot be detached from, and is
/// freed only by its tracer's exit.
pub fn load(target: &Target) -> Result<Injected, Refusal> {
    let helper = Command::new("/proc/self/exe")
        .arg0("hsatop")
        .args([helper::SUBCOMMAND, &target.pid().to_string()])
        .args(["--start-ticks", &helper::start_ticks(target)?.to_string()])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        // Ctrl-Z must not suspend it while it holds a thread.
        .process_group(0)
        .spawn()?;
    let grace = Duration::from_secs(1);
    let pinned = Target::open(helper.id())?;
    let Some(output) = with_deadline(DEADLINE + grace, || helper.wait_with_output()) else {
        pidfd_send_signal(pinned.pidfd(), Signal::KILL)?;
        return Err(Refusal::TimedOut);
    };
    let output = output?;
    if output.status.signal() == Some(libc::SIGALRM) {
        return Err(Refusal::TimedOut);
    }
    serde_json::from_slice(&output.stdout)
        .map_err(|_| Refusal::Failed(format!("the injector ended with {}", output.status)))?
}
