//! Children that have the runtime from their parent, and so never map it themselves.
//!
//! Most are helpers that soon exec, and are not worth listing. But one that was forked before its
//! parent's `hsa_init` may be a worker that is about to call it, so it is probed at once.

use std::collections::VecDeque;

use super::Watcher;
use super::arrivals::Arrival;
use hsatop_event::{Pid, SECOND_NS};
use hsatop_system::clock::now_ns;
use hsatop_target::{FileId, Target};

/// A child that has not exec'd by then is listed.
const SETTLES_AFTER_NS: u64 = SECOND_NS / 2;
/// On average one child in this time is probed at once, and the rest when they have settled.
const PROBING_PERIOD_NS: u64 = SECOND_NS / 2;
const PROBING_BURST: u64 = 32;

struct Child {
    pid: Pid,
    forked_ns: u64,
    files: Vec<FileId>,
}

#[derive(Default)]
pub(super) struct Children {
    /// Those that are not listed yet, oldest first.
    unsettled: VecDeque<Child>,
    /// When the children that were probed at once will have been paid for.
    paid_ns: u64,
}

impl Children {
    /// Gives when it was forked, if it is one of them.
    pub(super) fn remove(&mut self, pid: Pid) -> Option<u64> {
        let index = self.unsettled.iter().rposition(|child| child.pid == pid)?;
        Some(self.unsettled.remove(index)?.forked_ns)
    }

    fn may_probe(&mut self, now_ns: u64) -> bool {
        let paid_ns = self.paid_ns.max(now_ns) + PROBING_PERIOD_NS;
        let may = paid_ns <= now_ns + PROBING_BURST * PROBING_PERIOD_NS;
        if may {
            self.paid_ns = paid_ns;
        }
        may
    }
}

impl Watcher {
    /// A child of `vfork` has no memory of its own, and can do nothing but exec.
    pub(super) fn on_fork(&mut self, pid: Pid, parent: Pid, forked_ns: u64, has_own_memory: bool) {
        if !self.listed.roots().is_empty() {
            self.followed.insert(pid);
        }
        let files: Vec<FileId> = match self.listed.members().get(&parent) {
            Some(parent) => parent.runtimes.iter().map(|it| it.file.id).collect(),
            None => {
                let parent = self.children.unsettled.iter().find(|it| it.pid == parent);
                parent.map(|it| it.files.clone()).unwrap_or_default()
            }
        };
        if files.is_empty() || !has_own_memory {
            return;
        }
        let is_cheap = (self.probes.as_ref()).is_some_and(|it| !it.placement.lacks_multi_links());
        if is_cheap
            && let Ok(child) = Target::open(pid)
            && !child.has_inherited_driver()
            && child.is_forked_copy()
            && self.children.may_probe(forked_ns)
        {
            self.with_probes(None, |probes| probes.expect(&child, files.clone()));
            self.check_driver(pid);
        }
        let child = Child {
            pid,
            forked_ns,
            files,
        };
        self.children.unsettled.push_back(child);
    }

    pub(super) fn list_settled_children(&mut self) {
        let has_settled = |child: &mut Child| child.forked_ns + SETTLES_AFTER_NS <= now_ns();
        while let Some(child) = self.children.unsettled.pop_front_if(has_settled) {
            if !self.listed.members().contains_key(&child.pid) {
                self.inspect(child.pid, Arrival::Forked(child.forked_ns), now_ns());
            }
        }
    }

    /// Work on its queues shows that a child which was taken to have no use of a GPU has one.
    pub(super) fn probe_if_passed_over(&mut self, pid: Pid) {
        if let Some(probes) = &mut self.probes
            && let Some(probed) = probes.processes.get_mut(&pid)
            && std::mem::take(&mut probed.has_inherited_driver)
        {
            self.with_probes(Some(pid), |probes| probes.update(pid));
            self.on_call_before_init(pid, now_ns());
            self.state_coverage(pid, now_ns());
        }
    }
}
