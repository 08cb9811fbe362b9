//! Which of our processes the driver means by a number.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::files;
use hsatop_event::Pid;

#[derive(Default)]
pub(super) struct Owners {
    /// From the driver's pids to ours.
    pids: BTreeMap<u32, Pid>,
    /// A fault names the thread that opened the GPU, and its process may be gone before the fault
    /// is read. So these are the threads that each process had when it was first seen.
    threads: HashMap<Pid, Vec<u32>>,
}

impl Owners {
    pub(super) fn update(&mut self, pids: BTreeMap<u32, Pid>) {
        // The driver numbers threads as we do only where it numbers processes so.
        let is_plain = |pid: &Pid| pids.get(pid) == Some(pid);
        self.threads.retain(|pid, _| is_plain(pid));
        for pid in pids.values().copied().filter(is_plain) {
            self.threads.entry(pid).or_insert_with(|| threads_of(pid));
        }
        self.pids = pids;
    }

    pub(super) fn pids(&self) -> impl Iterator<Item = Pid> {
        self.pids.values().copied()
    }

    /// The process with this pid, or with this thread.
    pub(super) fn of(&self, number: u32) -> Option<Pid> {
        self.pids.get(&number).copied().or_else(|| {
            let mut processes = self.threads.iter();
            processes.find_map(|(&pid, threads)| threads.contains(&number).then_some(pid))
        })
    }
}

fn threads_of(pid: Pid) -> Vec<u32> {
    let threads = files::numbered(Path::new(&format!("/proc/{pid}/task")), "");
    threads.into_iter().map(|(thread, _)| thread).collect()
}
