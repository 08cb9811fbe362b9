//! Our ids for the threads of a process that has a pid namespace of its own.

use rustc_hash::{FxHashMap, FxHashSet};

use hsatop_event::{Pid, SECOND_NS};
use hsatop_target::Target;

/// An end is noticed within this, which is sooner than Linux gives the thread's id to another.
const SWEEP_NS: u64 = 2 * SECOND_NS;
/// Those that have ended are kept up to this many, as a kernel can outlast its thread.
const MAX_THREADS: usize = 1 << 16;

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
    has_ended: bool,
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
            let has_room = self.outer.len() < MAX_THREADS;
            self.outer.retain(|_, it| {
                it.has_ended |= !live.contains(&it.tid);
                has_room || !it.has_ended
            });
        }
    }

    /// Zero for a thread that ended before we could look.
    pub fn outer(&mut self, inner: u32) -> Pid {
        let is_live = self.outer.get(&inner).is_some_and(|it| !it.has_ended);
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
                let has_ended = false;
                self.outer.insert(inner, Thread { tid, has_ended });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_of_a_thread_that_has_ended_is_kept_until_another_has_it() {
        let own = std::process::id();
        let mut ids = ThreadIds::of(&Target::open(own).unwrap());
        let (tid, has_ended) = (Pid::MAX, false);
        for inner in [own, tid] {
            ids.outer.insert(inner, Thread { tid, has_ended });
        }
        ids.next_round(0);
        assert_eq!([own, tid].map(|inner| ids.outer(inner)), [own, tid]);
    }
}
