//! From the beginnings and ends of roctx's ranges to whole ones, and their names by id.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_common::record::{NONE, RangeBeginRecord};

use super::range_window::RangeWindow;
use super::recent::RecentMap;
use hsatop_event::{Pid, RoctxRange};

/// A thread may end with ranges open, and a program may never stop those that it starts.
const MAX_OPEN: usize = 1 << 16;
const MAX_SHARED_NAMES: usize = 1 << 14;
/// What a push, a pop or a mark adds to its thread.
const RECORD_NS: u64 = 50;

struct OpenRange {
    range: RoctxRange,
    handle: u64,
    holds_window_open: bool,
    is_captured: bool,
}

#[derive(Default)]
pub struct Ranges {
    pub window: Option<RangeWindow>,
    /// No range that begins now is reported. Its name is still kept for the work within it.
    pub is_paused: bool,
    open: FxHashMap<u64, OpenRange>,
    /// The ids of the open ranges that were started.
    started: FxHashMap<u64, u64>,
    /// Work ends long after the range that it was launched in.
    ended_names: RecentMap<u64, Arc<str>>,
    /// Each with whether `--range` matches it.
    shared_names: FxHashMap<Arc<str>, bool>,
    records: u64,
}

impl Ranges {
    pub fn new(window: Option<RangeWindow>) -> Self {
        Self {
            window,
            ..Self::default()
        }
    }

    /// Whether `--range` lets through what happened at this host tick.
    #[inline]
    pub fn admits(&self, tick: u64) -> bool {
        self.window.as_ref().is_none_or(|it| it.contains(tick))
    }

    pub fn name_of(&self, id: u64) -> Option<Arc<str>> {
        match self.open.get(&id) {
            Some(open) => open.range.name.clone(),
            None => self.ended_names.get(&id).cloned(),
        }
    }

    fn share(&mut self, name: &str) -> (Arc<str>, bool) {
        if let Some((name, &matches)) = self.shared_names.get_key_value(name) {
            return (name.clone(), matches);
        }
        if self.shared_names.len() == MAX_SHARED_NAMES {
            self.shared_names.clear();
        }
        let matches = (self.window.as_ref()).is_some_and(|it| it.pattern.is_match(name));
        let name = Arc::<str>::from(name);
        self.shared_names.insert(name.clone(), matches);
        (name, matches)
    }

    fn captures(&self, tick: u64) -> bool {
        !self.is_paused && self.admits(tick)
    }

    /// Its name, if it is to be reported.
    pub fn mark(&mut self, name: &str, tick: u64) -> Option<Arc<str>> {
        self.records += 1;
        self.captures(tick).then(|| self.share(name).0)
    }

    /// Gives the oldest half of the open ranges, without their ends, if there were too many.
    pub fn begin(
        &mut self,
        record: &RangeBeginRecord,
        name: &str,
        tid: Pid,
        start_ns: u64,
    ) -> Vec<RoctxRange> {
        let given_up = match self.open.len() {
            MAX_OPEN.. => self.give_up(MAX_OPEN / 2, record.time),
            _ => Vec::new(),
        };
        self.records += 1;
        let (name, matches) = self.share(name);
        let &RangeBeginRecord { id, handle, .. } = record;
        // Only a lie repeats an id.
        self.close(id, record.time);
        if let Some(window) = self.window.as_mut().filter(|_| matches) {
            window.open(record.time);
        }
        if handle != NONE {
            self.started.insert(handle, id);
        }
        let range = RoctxRange {
            id,
            name: Some(name),
            tid,
            pushed: handle == NONE,
            parent: (record.parent != 0).then_some(record.parent),
            start_ns: Some(start_ns),
            end_ns: None,
        };
        let open = OpenRange {
            range,
            handle,
            holds_window_open: matches,
            is_captured: (matches && !self.is_paused) || self.captures(record.time),
        };
        self.open.insert(id, open);
        given_up
    }

    /// The range, if it is to be reported.
    pub fn end(&mut self, id: u64, tick: u64, end_ns: u64) -> Option<RoctxRange> {
        self.records += 1;
        let mut range = self.close(id, tick)?;
        range.end_ns = range.start_ns.max(Some(end_ns));
        Some(range)
    }

    /// The same by its handle. `unseen` stands for it if its beginning was not seen.
    pub fn stop(&mut self, handle: u64, tick: u64, unseen: RoctxRange) -> Option<RoctxRange> {
        match self.started.get(&handle) {
            Some(&id) => self.end(id, tick, unseen.end_ns?),
            None => self.captures(tick).then_some(unseen),
        }
    }

    fn close(&mut self, id: u64, tick: u64) -> Option<RoctxRange> {
        let open = self.open.remove(&id)?;
        self.started.remove(&open.handle);
        if let Some(window) = self.window.as_mut().filter(|_| open.holds_window_open) {
            window.close(tick);
        }
        if let Some(name) = open.range.name.clone().filter(|_| open.range.pushed) {
            self.ended_names.insert(id, name);
        }
        open.is_captured.then_some(open.range)
    }

    /// Stops following so many of the oldest open ranges, and gives them without their ends.
    pub fn give_up(&mut self, count: usize, tick: u64) -> Vec<RoctxRange> {
        let mut oldest = Vec::from_iter(self.open.iter().map(|(&id, it)| (it.range.start_ns, id)));
        oldest.sort_unstable();
        let ids = oldest.into_iter().take(count);
        ids.filter_map(|(_, id)| self.close(id, tick)).collect()
    }

    /// An estimate of what they have cost the target since this was last asked.
    pub fn take_cost_ns(&mut self) -> u64 {
        std::mem::take(&mut self.records).saturating_mul(RECORD_NS)
    }
}
