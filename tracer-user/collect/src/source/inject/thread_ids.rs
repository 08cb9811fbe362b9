//! Our ids for the threads of a process that has a pid namespace of its own.

use rustc_hash::{FxHashMap, FxHashSet};

use hsatop_event::{Pid, SECOND_NS};
use hsatop_target::Target;

/// An end is noticed within this, which is sooner than Linux gives the thread's id to another.
const SWEEP_NS: u64 = 2 * SECOND_NS;
/// A kernel can outlast its thread.
const KEPT_AFTER_END_NS: u64 = 60 * SECOND_NS;

pub struct ThreadIds {
    target: Target,
    outer: FxHashMap<u32, Thread>,
    /// They have been listed in this round.
    is_fresh: bool,
    next_sweep_ns: u64,
}

#[derive(Default)]
struct Thread {
    tid: Pid,
    ended_ns: Option<u64>,
}

impl ThreadIds {
    /// `None` for a process whose ids are ours.
    pub fn of_nested(target: &Target) -> Option<Self> {
        target.status().ok()?.numbers("NSpid").nth(1)?;
        Some(Self::of(target))
    }

    fn of(target: &Target) -> Self {
        Self {
            target: target.clone(),
            outer: FxHashMap::default(),
            is_fresh: false,
            next_sweep_ns: 0,
        }
    }

    pub fn next_round(&mut self, now_ns: u64) {
        self.is_fresh = false;
        if now_ns >= self.next_sweep_ns
            && let Ok(live) = self.target.threads()
        {
            self.next_sweep_ns = now_ns + SWEEP_NS;
            let live = FxHashSet::from_iter(live);
            self.outer.retain(|_, it| {
                live.contains(&it.tid)
                    || now_ns < *it.ended_ns.get_or_insert(now_ns) + KEPT_AFTER_END_NS
            });
        }
    }

    /// Zero for a thread that ended before we could look.
    pub fn outer(&mut self, inner: u32) -> Pid {
        let is_live = self
            .outer
            .get(&inner)
            .is_some_and(|it| it.ended_ns.is_none());
        if !is_live && !std::mem::replace(&mut self.is_fresh, true) {
            self.list();
            self.outer.entry(inner).or_default();
        }
        self.outer.get(&inner).map_or(0, |it| it.tid)
    }

    fn list(&mut self) {
        for tid in self.target.threads().unwrap_or_default() {
            let status = self.target.thread_status(tid).unwrap_or_default();
            if let Some(inner) = status.numbers("NSpid").last() {
                let ended_ns = None;
                self.outer.insert(inner, Thread { tid, ended_ns });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_of_a_thread_that_has_ended_is_kept_for_a_while_unless_another_has_it() {
        let own = std::process::id();
        let mut ids = ThreadIds::of(&Target::open(own).unwrap());
        let (tid, ended_ns) = (Pid::MAX, None);
        for inner in [own, tid] {
            ids.outer.insert(inner, Thread { tid, ended_ns });
        }
        ids.next_round(0);
        assert_eq!([own, tid].map(|inner| ids.outer(inner)), [own, tid]);
        ids.next_round(KEPT_AFTER_END_NS);
        assert_eq!(ids.outer(tid), 0);
    }
}
