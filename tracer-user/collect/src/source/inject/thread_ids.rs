//! Our ids for the threads of a process that has a pid namespace of its own.

use rustc_hash::{FxHashMap, FxHashSet};

use hsatop_event::{Pid, SECOND_NS};
use hsatop_target::Target;

/// A thread is forgotten one or two of these after its end: later than its last records come, and
/// sooner than Linux gives its id to another.
const SWEEP_NS: u64 = 2 * SECOND_NS;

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
            self.outer
                .retain(|_, it| !std::mem::replace(&mut it.has_ended, !live.contains(&it.tid)));
        }
    }

    /// Zero for a thread that ended before we could look.
    pub fn outer(&mut self, inner: u32) -> Pid {
        if !self.outer.contains_key(&inner) && !std::mem::replace(&mut self.is_fresh, true) {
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
    fn the_id_of_a_thread_that_has_ended_goes_to_the_next_that_has_it() {
        let own = std::process::id();
        let mut ids = ThreadIds::of(&Target::open(own).unwrap());
        let (tid, has_ended) = (Pid::MAX, false);
        ids.outer.insert(own, Thread { tid, has_ended });
        let seen = [0, 1, 2].map(|sweep| {
            ids.next_round(sweep * SWEEP_NS);
            ids.outer(own)
        });
        assert_eq!(seen, [tid, own, own]);
    }
}
