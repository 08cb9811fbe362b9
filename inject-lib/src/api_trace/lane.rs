//! A thread's own counters, which it updates without an atomic instruction.
//!
//! A destructor for thread-local state would take the dynamic loader's lock. So the lanes of
//! threads that have ended are taken back by the collector instead, and keep their counts.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use tracer_common::calls::{LANES, Lane};
use tracer_common::catalogue::FunctionId;

use crate::process::Process;
use crate::thread;

const COMMON_LANE: usize = 0;
const PASSES_BETWEEN_SWEEPS: u32 = 64;

static IS_SHORT_OF_LANES: AtomicBool = AtomicBool::new(false);

struct Local {
    /// Unless its lane is the common one. A forked child has another process.
    own: Cell<Option<(&'static Process, &'static Lane)>>,
    lane: Cell<usize>,
    tid: Cell<u32>,
    correlation: Cell<u64>,
}

thread_local! {
    static LOCAL: Local = const {
        Local {
            own: Cell::new(None),
            lane: Cell::new(COMMON_LANE),
            tid: Cell::new(u32::MAX),
            correlation: Cell::new(0),
        }
    };
}

/// The id of the recorded call that this thread is in, or zero.
#[inline]
pub fn correlation() -> u64 {
    LOCAL.with(|local| local.correlation.get())
}

/// Counts a call in the thread's own lane, if it has one and `declines` is false of its count.
#[inline(always)]
pub fn count_unless(process: &Process, function: FunctionId, declines: fn(u64) -> bool) -> bool {
    let own = LOCAL.with(|local| local.own.get());
    let Some((_, lane)) = own.filter(|&(of, _)| ptr::eq(of, process)) else {
        return false;
    };
    let count = &lane.counts[usize::from(function.0)];
    let earlier = count.load(Relaxed);
    let counts = !declines(earlier);
    if counts {
        count.store(earlier.wrapping_add(1), Relaxed);
    }
    counts
}

pub struct Caller<'a> {
    lane: &'a Lane,
    index: usize,
    pub tid: u32,
}

impl<'a> Caller<'a> {
    #[inline(always)]
    pub fn this_thread(process: &'static Process) -> Self {
        let shared = &process.header.calls;
        LOCAL.with(|local| {
            // After a fork, the lane that the thread remembers was in its parent's memory.
            if shared.owners[local.lane.get() % LANES].load(Relaxed) != local.tid.get() {
                claim(process, local);
            }
            let index = local.lane.get() % LANES;
            Self {
                lane: &shared.lanes[index],
                index,
                tid: local.tid.get(),
            }
        })
    }

    #[inline(always)]
    pub fn own_lane(&self) -> Option<&'a Lane> {
        (self.index != COMMON_LANE).then_some(self.lane)
    }

    /// Returns how many calls of the function the lane had before.
    #[inline(always)]
    pub fn count(&self, function: FunctionId) -> u64 {
        self.increment(&self.lane.counts[usize::from(function.0)])
    }

    /// Makes a new id the thread's [`correlation`], until the result is dropped.
    #[inline(always)]
    pub fn correlate(&self) -> Correlation {
        let serial = self.increment(&self.lane.correlations).wrapping_add(1);
        let id = serial.wrapping_mul(LANES as u64) | self.index as u64;
        let outer = LOCAL.with(|local| local.correlation.replace(id));
        Correlation { id, outer }
    }

    #[inline(always)]
    fn increment(&self, counter: &AtomicU64) -> u64 {
        if self.index == COMMON_LANE {
            return counter.fetch_add(1, Relaxed);
        }
        let before = counter.load(Relaxed);
        counter.store(before.wrapping_add(1), Relaxed);
        before
    }
}

pub struct Correlation {
    pub id: u64,
    outer: u64,
}

impl Drop for Correlation {
    #[inline(always)]
    fn drop(&mut self) {
        LOCAL.with(|local| local.correlation.set(self.outer));
    }
}

#[cold]
fn claim(process: &'static Process, local: &Local) {
    let (shared, tid) = (&process.header.calls, thread::id());
    let take = |&index: &usize| {
        let owner = &shared.owners[index];
        owner.load(Relaxed) == 0 && owner.compare_exchange(0, tid, Acquire, Relaxed).is_ok()
    };
    let index = (COMMON_LANE + 1..LANES).find(take).unwrap_or_else(|| {
        IS_SHORT_OF_LANES.store(true, Relaxed);
        COMMON_LANE
    });
    shared.lanes_used.fetch_max(index as u32 + 1, Relaxed);
    let own = (index != COMMON_LANE).then_some((process, &shared.lanes[index]));
    local.own.set(own);
    local.lane.set(index);
    local.tid.set(tid);
}

/// Takes lanes back once they have run out. For each pass of the collector.
pub fn collect(process: &Process) {
    static PASSES: AtomicU32 = AtomicU32::new(0);
    let is_due = PASSES
        .fetch_add(1, Relaxed)
        .is_multiple_of(PASSES_BETWEEN_SWEEPS);
    if is_due && IS_SHORT_OF_LANES.swap(false, Relaxed) {
        for owner in &process.header.calls.owners {
            let tid = owner.load(Relaxed);
            if tid != 0 && has_ended(tid) {
                owner.store(0, Release);
            }
        }
    }
}

#[expect(unsafe_code, reason = "glibc 2.28 has no tgkill")]
fn has_ended(tid: u32) -> bool {
    // SAFETY: the call takes no pointer, and signal 0 is never sent.
    let result = unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), tid, 0) };
    result != 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
}
