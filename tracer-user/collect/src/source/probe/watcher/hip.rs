//! Giving each process probes on its copy of HIP.
//!
//! HIP is large, so another thread parses it. Its probes also wait until no process is starting,
//! as those on the runtime have a race to win.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Watcher;
use super::coverage::Start;
use crate::source::probe::files::ParsedFile;
use crate::source::probe::handover::CountedBy;
use hsatop_event::{Pid, SECOND_NS};
use hsatop_system::clock::now_ns;
use hsatop_target::discovery::{could_be_hip, read_hip};
use hsatop_target::{FileId, Task};

const QUIET_NS: u64 = SECOND_NS / 10;
/// Neither a start of hsatop's nor a process waits for longer, for a slow file or for quiet.
const PATIENCE_NS: u64 = 2 * SECOND_NS;
const MAX_READS: usize = 8;
const MAX_REMEMBERED: usize = 1 << 10;

/// Files are named here as `maps` names them.
#[derive(Default)]
pub(super) struct HipFiles {
    /// Since when each process has waited to be looked at, and then for which file.
    waiting: BTreeMap<Pid, (u64, Option<FileId>)>,
    reads: FxHashMap<FileId, Task<Option<ParsedFile>>>,
    /// What `stat` calls each that has been read, or `None` if it is no HIP.
    read: FxHashMap<FileId, Option<FileId>>,
    last_start_ns: u64,
}

impl HipFiles {
    /// The process may have a HIP that has no probes.
    pub(super) fn want(&mut self, pid: Pid, is_starting: bool) {
        self.waiting.entry(pid).or_insert((now_ns(), None));
        if is_starting {
            self.last_start_ns = now_ns();
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.waiting.is_empty()
    }
}

impl Watcher {
    /// Whether a process whose calls the probes count has yet to get them on its HIP.
    pub(super) fn awaits_hip(&self) -> bool {
        self.hip.waiting.iter().any(|(&pid, (since_ns, _))| {
            now_ns() < since_ns + PATIENCE_NS && self.counter(pid) == Some(CountedBy::Probes)
        })
    }

    /// Deals with one process. False if none could be.
    pub(super) fn probe_next_hip(&mut self) -> bool {
        self.take_hip_reads();
        let is_quiet = now_ns() >= self.hip.last_start_ns + QUIET_NS;
        let is_due = |&(since_ns, file): &(u64, Option<FileId>)| {
            (is_quiet || now_ns() >= since_ns + PATIENCE_NS)
                && file.is_none_or(|file| !self.hip.reads.contains_key(&file))
        };
        let Some((&pid, &(since_ns, awaited))) = self.hip.waiting.iter().find(|it| is_due(it.1))
        else {
            return false;
        };
        self.hip.waiting.remove(&pid);
        // A read that failed is not tried again for the same process.
        if let Some(file) = self.probe_hip(pid, awaited.is_none()) {
            self.hip.waiting.insert(pid, (since_ns, Some(file)));
        }
        true
    }

    fn take_hip_reads(&mut self) {
        let hip = &mut self.hip;
        hip.reads.retain(|&mapped, read| {
            if let Some(file) = read.try_answer() {
                if hip.read.len() == MAX_REMEMBERED {
                    hip.read.clear();
                }
                hip.read
                    .insert(mapped, file.as_ref().map(|it| it.runtime.id));
                if let Some((probes, file)) = self.probes.as_mut().zip(file) {
                    probes.placement.add_hip(file);
                }
            }
            read.pending() > 0
        });
    }

    /// Gives the file that has to be read first, if there is one.
    fn probe_hip(&mut self, pid: Pid, may_read: bool) -> Option<FileId> {
        let probed = self.probes.as_ref()?.processes.get(&pid)?;
        (probed.hip.is_none() && !probed.has_inherited_driver).then_some(())?;
        let (process, mappings) = self.look(pid)?;
        let mapping = mappings.into_iter().find(could_be_hip)?;
        let (probes, mapped) = (self.probes.as_mut()?, mapping.file);
        let parsed = self.hip.read.get(&mapped).copied().flatten();
        let Some(file) = parsed.filter(|&id| probes.placement.parsed.get(id).is_some()) else {
            (may_read && self.hip.reads.len() < MAX_READS).then_some(())?;
            let read =
                move || read_hip(process.open_mapped(&mapping).ok()?).map(ParsedFile::of_hip);
            (self.hip.reads.entry(mapped)).or_insert_with(|| Task::spawn(read));
            return Some(mapped);
        };
        let probed = probes.processes.get_mut(&pid)?;
        probed.hip = Some(file);
        probed.is_hip_late =
            self.starts.get(&pid) != Some(&Start::Earlier) && probed.counter == CountedBy::Probes;
        self.with_probes(Some(pid), |probes| probes.update(pid));
        self.state_coverage(pid, now_ns());
        None
    }
}
