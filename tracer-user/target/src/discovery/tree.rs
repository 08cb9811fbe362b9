//! Which processes exist, and who descends from whom.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Target;
use hsatop_event::{Exit, Pid};

const PF_KTHREAD: u32 = 0x0020_0000;

/// What tells whether a process needs another look.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ProcessSummary {
    pub(super) parent: Pid,
    pub(super) start_ticks: u64,
    /// Mapping a library changes it.
    pub(super) virtual_bytes: u64,
}

/// Every process but Linux's threads and hsatop.
pub(super) fn list() -> FxHashMap<Pid, ProcessSummary> {
    let processes = procfs::process::all_processes().into_iter().flatten();
    processes
        .filter_map(|process| process.ok()?.stat().ok())
        .filter(|stat| stat.flags & PF_KTHREAD == 0 && stat.pid as Pid != std::process::id())
        .map(|stat| {
            let summary = ProcessSummary {
                parent: stat.ppid as Pid,
                start_ticks: stat.starttime,
                virtual_bytes: stat.vsize,
            };
            (stat.pid as Pid, summary)
        })
        .collect()
}

/// `roots` and all their descendants.
pub(super) fn family(all: &FxHashMap<Pid, ProcessSummary>, mut roots: Vec<Pid>) -> FxHashSet<Pid> {
    let mut children = FxHashMap::<Pid, Vec<Pid>>::default();
    for (&pid, summary) in all {
        children.entry(summary.parent).or_default().push(pid);
    }
    let mut found = FxHashSet::default();
    while let Some(pid) = roots.pop() {
        if found.insert(pid) {
            roots.extend(children.remove(&pid).unwrap_or_default());
        }
    }
    found
}

/// Known only until the parent has waited for the process.
pub(super) fn zombie_status(process: &Target) -> Option<Exit> {
    // The field reads 0 for those who may not see it, so 0 proves nothing.
    let status = process.stat()?.exit_code.filter(|&status| status != 0)?;
    Some(exit_of(status))
}

/// Decodes a status in the form that `wait` gives.
pub fn exit_of(status: i32) -> Exit {
    if libc::WIFSIGNALED(status) {
        Exit::Signal(libc::WTERMSIG(status))
    } else {
        Exit::Code(libc::WEXITSTATUS(status))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_has_grandchildren_and_no_cousins() {
        let summary = |parent| ProcessSummary {
            parent,
            start_ticks: 0,
            virtual_bytes: 0,
        };
        let parents = [(2, 1), (3, 2), (4, 3), (5, 1), (6, 5)];
        let all = parents.map(|(pid, parent)| (pid, summary(parent)));
        let found = family(&all.into_iter().collect(), vec![2]);
        assert_eq!(found, [2, 3, 4].into_iter().collect());
    }
}
