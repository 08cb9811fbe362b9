//! `--timing sampled`: launches are timed in windows, and passed over in between.
//!
//! Windows are counted in launches. Were they counted in time, a window would hold too few, as
//! being timed slows a launch down. Whichever launch ends a stretch begins the next, and the
//! collector only revises the plan.

mod planner;
mod schedule;

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, Ordering::*};
use std::sync::{Mutex, MutexGuard};

use tracer_common::origin::SampleMark;

pub use self::planner::{Planner, Spending};
use self::schedule::{ENDLESS, LaunchStretch, Plan, Schedule};
use crate::ffi::atomics::AtomicRef;
use crate::ffi::cpu;
use crate::ffi::hip::ProfilingBit;
use crate::output::Output;

/// Bits of [`STATE`], which is zero unless the attach samples.
const IS_ON: u32 = 1 << 0;
/// A launch is a doorbell, rather than a call of HIP's.
const COUNTS_DOORBELLS: u32 = 1 << 1;
/// Between windows, with the hooks doing nothing.
const IS_PASSING: u32 = 1 << 2;
/// Between windows, with the hooks still looking for the reuse of a borrowed signal.
const IS_GUARDING: u32 = 1 << 3;

static STATE: AtomicU32 = AtomicU32::new(0);
static MARK: AtomicU32 = AtomicU32::new(0);
/// How often a window has followed launches that were passed over.
static OPENINGS: AtomicU32 = AtomicU32::new(0);
static NEEDS_GUARD: AtomicBool = AtomicBool::new(false);

/// Each launch writes it, so it has a cache line to itself.
#[repr(align(64))]
struct LaunchesLeft(AtomicI64);

static LEFT: LaunchesLeft = LaunchesLeft(AtomicI64::new(0));
/// A hook only ever tries it. A forked child makes its own, as it may inherit this one locked.
static GATE: AtomicRef<Mutex<Option<Gate>>> = AtomicRef::none();

struct Gate {
    schedule: Schedule,
    stretch: LaunchStretch,
    /// What [`LEFT`] was when the launches were last added to the totals.
    counted_at: i64,
    counts_doorbells: bool,
    hip: Option<ProfilingBit>,
}

#[inline(always)]
pub fn are_used() -> bool {
    STATE.load(Relaxed) != 0
}

/// Whether launches are being timed, as they always are in an attach that does not sample.
#[inline(always)]
pub fn is_open() -> bool {
    STATE.load(Relaxed) & (IS_PASSING | IS_GUARDING) == 0 && !is_overrun()
}

/// The stretch has had its launches, and whoever holds the gate has yet to begin the next. A launch
/// that was timed now would count for a window's weight too much.
#[inline(always)]
fn is_overrun() -> bool {
    LEFT.0.load(Relaxed) < 0
}

#[inline(always)]
pub fn is_passing() -> bool {
    STATE.load(Relaxed) & IS_PASSING != 0
}

/// Whether a doorbell needs nothing but its timing.
#[inline(always)]
pub fn allow_fast_path() -> bool {
    STATE.load(Relaxed) <= IS_ON && !is_overrun()
}

#[inline(always)]
pub fn openings() -> u32 {
    OPENINGS.load(Relaxed)
}

#[inline(always)]
pub fn mark() -> SampleMark {
    SampleMark(MARK.load(Relaxed))
}

/// Counts a launch of HIP's if it can be passed over with no more ado, and says so.
#[inline(always)]
pub fn pass_hip_launch() -> bool {
    STATE.load(Relaxed) == IS_ON | IS_PASSING && cpu::count_down(&LEFT.0)
}

/// The same for a doorbell.
#[inline(always)]
pub fn pass_doorbell() -> bool {
    let state = STATE.load(Relaxed);
    state & IS_PASSING != 0 && (state & COUNTS_DOORBELLS == 0 || cpu::count_down(&LEFT.0))
}

/// Counts any other launch, and says whether [`advance`] is due.
#[inline(always)]
pub fn count_launch(is_doorbell: bool) -> bool {
    let wanted = IS_ON | if is_doorbell { COUNTS_DOORBELLS } else { 0 };
    STATE.load(Relaxed) & (IS_ON | COUNTS_DOORBELLS) == wanted && !cpu::count_down(&LEFT.0)
}

/// A signal has been borrowed whose owner may reset it through a pointer and submit it again.
/// HIP always asks first whether it is done.
#[inline]
pub fn note_unguarded_borrow() {
    if are_used() && !NEEDS_GUARD.load(Relaxed) {
        NEEDS_GUARD.store(true, Relaxed);
    }
}

/// Begins the next stretch. `before_opening` runs if a window is to follow a gap.
pub fn advance(output: &Output, before_opening: impl FnOnce()) {
    if let Some(Ok(mut gate)) = GATE.get().map(Mutex::try_lock)
        && let Some(gate) = gate.as_mut().filter(|_| is_overrun())
    {
        gate.advance(output, before_opening);
    }
}

/// What the collector knows of the process.
pub struct Circumstances {
    pub counts_doorbells: bool,
    /// Some signal that needs the guard is still borrowed.
    pub has_unguarded_borrows: bool,
}

/// For each pass of the collector. `plan` is told of the launches that were timed and passed over.
pub fn revise(
    output: &Output,
    now_ns: u64,
    circumstances: Circumstances,
    plan: impl FnOnce([u64; 2]) -> Plan,
    before_opening: impl FnOnce(),
) {
    if GATE.get().is_none() {
        GATE.set(Some(Box::leak(Box::default())));
    }
    let Some(mut gate) = lock() else { return };
    let gate = gate.get_or_insert_with(|| Gate::new(output.now()));
    gate.counts_doorbells = circumstances.counts_doorbells;
    if !is_open() && !circumstances.has_unguarded_borrows {
        NEEDS_GUARD.store(false, Relaxed);
    }
    let launches = gate.count_launches(output);
    if gate.schedule.revise(plan(launches), now_ns) {
        gate.advance(output, before_opening);
    } else {
        gate.publish();
    }
}

/// Has the windows switch HIP's profiling from now on, or no longer.
pub fn switch_hip(bit: Option<ProfilingBit>) {
    if let Some(mut gate) = lock()
        && let Some(gate) = gate.as_mut()
    {
        if let Some(earlier) = gate.hip.filter(|&it| Some(it) != bit) {
            earlier.set(false);
        }
        gate.hip = bit;
        gate.publish();
    }
}

/// From now on every launch is timed.
pub fn stop(output: &Output, before_opening: impl FnOnce()) {
    if let Some(mut gate) = lock().and_then(|mut gate| gate.take()) {
        gate.hip.take().inspect(|bit| bit.set(false));
        gate.schedule.abandon_block(Plan::Whole);
        if !gate.stretch.mark.is_whole() {
            gate.advance(output, before_opening);
        }
        gate.count_launches(output);
    }
    // The hooks keep these in their cache while they are not written.
    if are_used() {
        open_for_good();
    }
}

fn open_for_good() {
    STATE.store(0, Relaxed);
    LEFT.0.store(ENDLESS, Relaxed);
}

/// At the start of an attach.
pub fn forget_mark() {
    MARK.store(0, Relaxed);
}

/// For the one thread of a forked child.
pub fn abandon() {
    GATE.set(None);
    open_for_good();
}

fn lock() -> Option<MutexGuard<'static, Option<Gate>>> {
    GATE.get()?.lock().ok()
}

impl Gate {
    fn new(seed: u64) -> Self {
        let schedule = Schedule::new(seed, mark());
        let stretch = schedule.whole();
        LEFT.0.store(stretch.launches, Relaxed);
        Self {
            schedule,
            counted_at: stretch.launches,
            stretch,
            counts_doorbells: false,
            hip: None,
        }
    }

    /// Adds the latest to the shared totals, and gives those.
    fn count_launches(&mut self, output: &Output) -> [u64; 2] {
        let left = LEFT.0.load(Relaxed).max(-1);
        let done = std::mem::replace(&mut self.counted_at, left) - left;
        let totals = &output.header.totals.launches;
        totals[usize::from(!self.stretch.is_open)].fetch_add(done.max(0) as u64, Relaxed);
        totals.each_ref().map(|total| total.load(Relaxed))
    }

    fn advance(&mut self, output: &Output, before_opening: impl FnOnce()) {
        self.count_launches(output);
        // This thread may be preempted at any step, so nothing is timed until the last.
        LEFT.0.store(-1, Relaxed);
        let was_open = std::mem::replace(&mut self.stretch, self.schedule.next()).is_open;
        if self.stretch.is_open && !was_open {
            before_opening();
            OPENINGS.fetch_add(1, Relaxed);
        }
        self.counted_at = self.stretch.launches - 1;
        MARK.store(self.stretch.mark.0, Relaxed);
        self.publish();
        LEFT.0.store(self.counted_at, Release);
    }

    fn publish(&self) {
        let phase = match self.stretch.is_open {
            true => 0,
            false if NEEDS_GUARD.load(Relaxed) => IS_GUARDING,
            false => IS_PASSING,
        };
        self.hip.inspect(|bit| bit.set(self.stretch.is_open));
        let state = IS_ON | phase | (COUNTS_DOORBELLS * u32::from(self.counts_doorbells));
        // The hooks keep it in their cache while it is not written.
        if STATE.load(Relaxed) != state {
            STATE.store(state, Release);
        }
    }
}
