//! Our ids for the threads of a process that has a pid namespace of its own.

use rustc_hash::FxHashMap;

use hsatop_event::Pid;
use hsatop_target::Target;

const MAX_THREADS: usize = 1 << 16;

pub struct ThreadIds {
    target: Target,
    outer: FxHashMap<u32, Pid>,
    /// They have been listed in this round.
    is_fresh: bool,
}

impl ThreadIds {
    /// `None` for a process whose ids are ours.
    pub fn of_nested(target: &Target) -> Option<Self> {
        target.status().ok()?.numbers("NSpid").nth(1)?;
        Some(Self {
            target: target.clone(),
            outer: FxHashMap::default(),
            is_fresh: false,
        })
    }

    pub fn next_round(&mut self) {
        self.is_fresh = false;
    }

    /// Zero for a thread that ended before we could look.
    pub fn outer(&mut self, inner: u32) -> Pid {
        if !self.outer.contains_key(&inner) && !std::mem::replace(&mut self.is_fresh, true) {
            self.list();
            self.outer.entry(inner).or_insert(0);
        }
        self.outer.get(&inner).copied().unwrap_or(0)
    }

    fn list(&mut self) {
        if self.outer.len() >= MAX_THREADS {
            self.outer.clear();
        }
        for tid in self.target.threads().unwrap_or_default() {
            let status = self.target.thread_status(tid).unwrap_or_default();
            let inner = status.numbers("NSpid").last();
            self.outer.extend(inner.zip(Some(tid)));
        }
    }
}
