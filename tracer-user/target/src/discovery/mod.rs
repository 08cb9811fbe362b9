//! Finding the processes that have the runtime mapped. All of this works without root, for
//! one's own processes.

mod installed;
mod list;
mod runtime;
mod tree;

use std::collections::BTreeMap;

pub use self::installed::{RUNTIME_NAME, is_runtime_name, runtimes_in};
pub use self::installed::{installed_runtimes, library_path};
pub use self::list::{GpuProcess, ProcessList};
pub use self::runtime::{
    MappedRuntime, Recogniser, RuntimeFile, could_be_hip, could_be_runtime, read_hip,
};
pub use self::tree::exit_of;
use crate::Target;
use crate::identity::identify;
use hsatop_event::{Identity, Pid};

/// Whether the process has a runtime mapped.
pub fn has_runtime(pid: Pid) -> bool {
    Target::open(pid).is_ok_and(|process| {
        let mappings = process.mappings().unwrap_or_default();
        !Recogniser::default().among(&process, &mappings).is_empty()
    })
}

/// Every process that has a runtime mapped, by pid.
pub fn runtime_users() -> BTreeMap<Pid, Identity> {
    let pids = tree::list().into_keys().filter(|&pid| has_runtime(pid));
    let targets = pids.filter_map(|pid| Target::open(pid).ok());
    targets.map(|it| (it.pid(), identify(&it))).collect()
}
