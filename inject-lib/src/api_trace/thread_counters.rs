//! A thread's own counts of calls, which it updates without an atomic instruction.
//!
//! A destructor for thread-local state would take the dynamic loader's lock. So the collector takes
//! back the counters of threads that have ended, and another thread then adds to the same counts.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use tracer_common::calls::{MAX_THREADS, ThreadCounters};
use tracer_common::catalogue::FunctionId;

use crate::ffi::linux;
use crate::output::Output;

/// The index of the counters that threads share once there are no others left.
const COMMON: usize = 0;
/// While all are taken, a sweep is unlikely to free any.
const PASSES_BETWEEN_SWEEPS: u32 = 64;

/// A thread has been given counters in the upper half.
static ARE_RUNNING_OUT: AtomicBool = AtomicBool::new(false);
static HAVE_RUN_OUT: AtomicBool = AtomicBool::new(false);

struct Local {
    /// Unless it uses the common ones. A forked child has another output.
    own: Cell<Option<(&'static Output, &'static ThreadCounters)>>,
    index: Cell<usize>,
    tid: Cell<u32>,
    correlation: Cell<u64>,
}

thread_local! {
    static LOCAL: Local = const {
        Local {
            own: Cell::new(None),
            index: Cell::new(COMMON),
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

/// Counts a call in the thread's own counters, if it has any and `declines` is false of the count
/// so far.
#[inline(always)]
pub fn count_unless(output: &Output, function: FunctionId, declines: fn(u64) -> bool) -> bool {
    let own = LOCAL.with(|local| local.own.get());
    let Some((_, counters)) = own.filter(|&(of, _)| ptr::eq(of, output)) else {
        return false;
    };
    let count = &counters.counts[usize::from(function.0)];
    let earlier = count.load(Relaxed);
    let counts = !declines(earlier);
    if counts {
        count.store(earlier.wrapping_add(1), Relaxed);
    }
    counts
}

pub struct Caller<'a> {
    counters: &'a ThreadCounters,
    index: usize,
    pub tid: u32,
}

impl<'a> Caller<'a> {
    #[inline(always)]
    pub fn this_thread(output: &'static Output) -> Self {
        let shared = &output.header.calls;
        LOCAL.with(|local| {
            // After a fork, the counters that the thread remembers were in its parent's memory.
            if shared.owners[local.index.get() % MAX_THREADS].load(Relaxed) != local.tid.get() {
                claim(output, local);
            }
            let index = local.index.get() % MAX_THREADS;
            Self {
                counters: &shared.threads[index],
                index,
                tid: local.tid.get(),
            }
        })
    }

    #[inline(always)]
    pub fn own_counters(&self) -> Option<&'a ThreadCounters> {
        (self.index != COMMON).then_some(self.counters)
    }

    /// Returns how many calls of the function these counters had before.
    #[inline(always)]
    pub fn count(&self, function: FunctionId) -> u64 {
        self.increment(&self.counters.counts[usize::from(function.0)])
    }

    /// One that no other call or range of the process has.
    #[inline(always)]
    pub fn new_id(&self) -> u64 {
        let serial = self.increment(&self.counters.correlations).wrapping_add(1);
        serial.wrapping_mul(MAX_THREADS as u64) | self.index as u64
    }

    /// Makes a new id the thread's [`correlation`], until the result is dropped.
    #[inline(always)]
    pub fn correlate(&self) -> CorrelationScope {
        let id = self.new_id();
        let outer = LOCAL.with(|local| local.correlation.replace(id));
        CorrelationScope { id, outer }
    }

    #[inline(always)]
    fn increment(&self, counter: &AtomicU64) -> u64 {
        if self.index == COMMON {
            return counter.fetch_add(1, Relaxed);
        }
        let before = counter.load(Relaxed);
        counter.store(before.wrapping_add(1), Relaxed);
        before
    }
}

pub struct CorrelationScope {
    pub id: u64,
    outer: u64,
}

impl Drop for CorrelationScope {
    #[inline(always)]
    fn drop(&mut self) {
        LOCAL.with(|local| local.correlation.set(self.outer));
    }
}

#[cold]
fn claim(output: &'static Output, local: &Local) {
    let (shared, tid) = (&output.header.calls, linux::thread_id());
    let take = |&index: &usize| {
        let owner = &shared.owners[index];
        owner.load(Relaxed) == 0 && owner.compare_exchange(0, tid, Acquire, Relaxed).is_ok()
    };
    let index = (COMMON + 1..MAX_THREADS).find(take).unwrap_or_else(|| {
        HAVE_RUN_OUT.store(true, Relaxed);
        COMMON
    });
    if index >= MAX_THREADS / 2 {
        ARE_RUNNING_OUT.store(true, Relaxed);
    }
    shared.threads_used.fetch_max(index as u32 + 1, Relaxed);
    let own = (index != COMMON).then_some((output, &shared.threads[index]));
    local.own.set(own);
    local.index.set(index);
    local.tid.set(tid);
}

/// Takes counters back before they run out, as a wait needs its thread's own to be shown.
pub fn collect(output: &Output) {
    static PASSES: AtomicU32 = AtomicU32::new(0);
    let is_due = PASSES
        .fetch_add(1, Relaxed)
        .is_multiple_of(PASSES_BETWEEN_SWEEPS);
    if ARE_RUNNING_OUT.swap(false, Relaxed) || is_due && HAVE_RUN_OUT.swap(false, Relaxed) {
        for owner in &output.header.calls.owners {
            let tid = owner.load(Relaxed);
            if tid != 0 && linux::thread_has_ended(tid) {
                owner.store(0, Release);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_come_and_go_between_passes_all_have_counters_of_their_own() {
        let output = Output::for_test();
        let has_own = move || Caller::this_thread(output).own_counters().is_some();
        for _ in 0..20 {
            assert!((0..50).all(|_| std::thread::spawn(has_own).join().unwrap()));
            collect(output);
        }
    }
}
