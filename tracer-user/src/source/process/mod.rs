//! Finding the processes that have the runtime mapped. All of this works without root, for
//! one's own processes.

mod installed;
mod roster;
mod runtime;
mod tree;

pub(super) use self::installed::{RUNTIME_NAME, is_runtime_name, runtimes_in};
pub use self::installed::{installed_runtimes, library_path};
pub(super) use self::roster::Roster;
pub(super) use self::runtime::{MappedRuntime, Recogniser, RuntimeFile, could_be_runtime};
pub(super) use self::tree::exit_of;
use crate::event::Pid;
use crate::target::Target as Process;

/// Whether the process has a runtime mapped.
pub fn has_runtime(pid: Pid) -> bool {
    Process::open(pid).is_ok_and(|process| {
        let mappings = process.mappings().unwrap_or_default();
        !Recogniser::default().among(&process, &mappings).is_empty()
    })
}
