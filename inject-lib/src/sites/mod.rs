//! The stack that a launch, an allocation or a wait was made from.
//! `docs/internals/lines.md` has the method.
//!
//! These functions may be called on the application's stack, with no guard around them. None waits,
//! allocates or writes anything of the application's.

mod allowance;
mod guarded;
mod memo;
mod native;
mod objects;
mod rules;
mod sent;
mod tight_loop;
mod walk;

use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::sync::{Mutex, OnceLock};

use tracer_common::calls::ThreadCounters;
use tracer_common::origin::{SiteSource, SiteWord};
use tracer_common::record::{Limit, LongWaitRecord, NONE, RecordKind};
use tracer_common::shared::mode;
use tracer_common::sites::{STACK_MARK, SiteSettings, wanted};

use self::allowance::{Allowance, LONGEST_WALK};
use self::memo::{Memo, mix};
use self::sent::SentSites;
use self::tight_loop::TightLoop;
use self::walk::{Learnt, Walker};
use crate::ffi::python::PythonThread;
use crate::ffi::{linux, own_memory, stack};
use crate::output::Output;

/// So many threads can walk at once.
const WALKERS: usize = 16;
/// A wait of this many host ticks is long: about 0.1 ms of the time-stamp counter, or of the clock.
const LONG_WAIT_TICKS: [u64; 2] = [250_000, 100_000];

/// A share, in millionths, with which every launch is walked.
const WHOLE_SHARE: u32 = 1_000_000;

/// In place of a kernel's id.
const WAIT: u32 = u32::MAX;
const CALL: u32 = u32::MAX - 1;

struct Sites {
    /// Part of each key, so that no attach meets what an earlier one was told. Zero if there can
    /// be no walks.
    salt: AtomicU64,
    learnt: Learnt,
    /// The last site that was walked under each [`key`].
    latest: Memo,
    walkers: Vec<Mutex<Walker>>,
}

static SITES: OnceLock<Sites> = OnceLock::new();
static LEARNING_TICKS: AtomicU64 = AtomicU64::new(0);

struct Local {
    /// Apart, as a job that waits often would otherwise leave nothing for its launches.
    for_samples: Allowance,
    for_claims: Allowance,
    tight_loop: TightLoop,
    /// When the last walk began, and how long it took.
    last_walk: Cell<[u64; 2]>,
}

thread_local! {
    static LOCAL: Local = const {
        Local {
            for_samples: Allowance::new(),
            for_claims: Allowance::new(),
            tight_loop: TightLoop::new(),
            last_walk: Cell::new([0; 2]),
        }
    };
}

/// At the start of an attach, once its first record has been sent.
pub fn begin(output: &Output) {
    let sites = SITES.get_or_init(|| Sites {
        salt: AtomicU64::new(0),
        learnt: Learnt {
            rules: Memo::new(),
            sites: SentSites::new(),
            codes: Memo::new(),
        },
        latest: Memo::new(),
        walkers: (0..WALKERS).map(|_| Mutex::new(Walker::new())).collect(),
    });
    let is_allowed = own_memory::is_allowed();
    if !is_allowed {
        output.report_limit(Limit::NoOwnReads, NONE);
    }
    if sites.salt.load(Relaxed) != 0 {
        for memo in [&sites.learnt.rules, &sites.learnt.codes, &sites.latest] {
            memo.clear();
        }
    }
    sites.learnt.sites.clear();
    let salt = mix(sites.salt.load(Relaxed), 1) | 1 << 63;
    sites.salt.store(if is_allowed { salt } else { 0 }, Release);
}

/// Of the ticks that have been added, those of first sights, which no sampling would save.
pub fn learning_ticks() -> u64 {
    LEARNING_TICKS.load(Relaxed)
}

/// A seccomp filter may deny it.
pub fn may_read_own_memory() -> bool {
    SITES.get().is_some_and(|it| it.salt.load(Relaxed) != 0)
}

/// For each submit of kernels, before its site is asked for.
#[inline(always)]
pub fn note_launch(tick: u64) {
    LOCAL.with(|it| it.tight_loop.note_launch(tick));
}

/// The site of the launch that this thread is making, before its doorbell is rung. `kernel` is the
/// id of its first kernel, or zero for a copy.
#[inline(always)]
pub fn of_launch(output: &Output, kernel: u32) -> SiteWord {
    find(output, kernel, false)
}

/// The same for a launch of many kernels, which is always worth a walk.
#[inline(always)]
pub fn of_graph(output: &Output, kernel: u32) -> SiteWord {
    find(output, kernel, true)
}

/// The site of a call that is rare or slow, and so is always worth a walk.
#[inline(always)]
pub fn of_call(output: &Output) -> SiteWord {
    find(output, CALL, true)
}

/// At the start of a wait, which may be short.
#[inline(always)]
pub fn of_wait(output: &Output) -> SiteWord {
    find(output, WAIT, false)
}

/// At the end of the wait that `counters` show.
#[inline(never)]
pub fn after_wait(output: &Output, counters: &ThreadCounters) {
    let mut site = SiteWord(counters.wait_site.load(Relaxed));
    let ticks = output
        .now()
        .saturating_sub(counters.wait_since.load(Relaxed));
    if site.id() == 0 || ticks < LONG_WAIT_TICKS[usize::from(output.mode() & mode::TSC == 0)] {
        return;
    }
    if site.source() == Some(SiteSource::Inferred) {
        site = Some(of_call(output))
            .filter(|it| it.id() != 0)
            .unwrap_or(site);
    }
    let record = LongWaitRecord {
        site: site.0,
        ticks,
    };
    output.report(RecordKind::LongWait, &record.words());
}

/// Keeps the site of an allocating call on the stack, where the probes find it.
pub struct StackMark([AtomicU64; 2]);

impl StackMark {
    #[inline(always)]
    pub fn new() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }

    /// Once it lies where it will stay, so that it leaves no copy behind.
    #[inline(always)]
    pub fn set(&self, output: &Output) {
        self.0[1].store(of_call(output).0, Relaxed);
        self.0[0].store(STACK_MARK, Relaxed);
        black_box(self);
    }
}

impl Drop for StackMark {
    #[inline(always)]
    fn drop(&mut self) {
        self.0[0].store(0, Relaxed);
        black_box(self);
    }
}

/// How many ticks this thread's last walk took, if it began after `since`. Those are counted already.
#[inline]
pub fn walked_since(since: u64) -> u64 {
    let [start, ticks] = LOCAL.with(|local| local.last_walk.get());
    if start >= since { ticks } else { 0 }
}

#[inline(always)]
fn find(output: &Output, kernel: u32, has_claim: bool) -> SiteWord {
    if output.header.sites.wanted.load(Relaxed) == 0 {
        return SiteWord::UNKNOWN;
    }
    let request = Request::new(kernel, has_claim);
    let inferred = (!has_claim).then(|| infer(&output.header.sites, request));
    match inferred.unwrap_or_default() {
        SiteWord::UNKNOWN => on_our_stack(output, request),
        site => site,
    }
}

/// The depth of the application's stack, a kernel's id, and whether a walk is claimed: in one word,
/// as there is little room on that stack.
#[derive(Clone, Copy)]
struct Request(u64);

impl Request {
    #[inline(always)]
    fn new(kernel: u32, has_claim: bool) -> Self {
        Self(
            stack::application_pointer() >> 4 << 33 | u64::from(kernel) << 1 | u64::from(has_claim),
        )
    }

    #[inline(always)]
    fn kernel(self) -> u32 {
        (self.0 >> 1) as u32
    }

    #[inline(always)]
    fn has_claim(self) -> bool {
        self.0 & 1 != 0
    }

    /// What tells most sites apart with no walk. `place` is Python's innermost frame, or zero.
    #[inline(always)]
    fn key(self, place: u64) -> u64 {
        mix(mix(0, self.0 >> 1), place)
    }
}

/// The usual outcome of [`walk_or_infer`] outside Python, with no change of stack. If that is not
/// the outcome, this gives an unknown site and has changed nothing.
#[inline(never)]
fn infer(settings: &SiteSettings, request: Request) -> SiteWord {
    let inferred = || {
        let sites = SITES.get().filter(|_| !is_pythons_main(settings))?;
        let salt = Some(sites.salt.load(Acquire)).filter(|&it| it != 0)?;
        let id = sites.latest.get(request.key(0) ^ salt)?;
        let has_budget = settings.share.load(Relaxed) < WHOLE_SHARE;
        let is_passed =
            |it: &Local| has_budget && it.tight_loop.passes() || it.for_samples.passes();
        let passes = !settings.is_collective(request.kernel()) && LOCAL.with(is_passed);
        passes.then(|| SiteWord::new(id, SiteSource::Inferred))
    };
    inferred().unwrap_or_default()
}

/// Its frame is the deepest that a launch adds to the application's stack, so it holds little.
#[inline(never)]
fn on_our_stack(output: &Output, request: Request) -> SiteWord {
    SiteWord(stack::run_briefly(output, request.0, |output, word| {
        walk_or_infer(output, Request(word)).0
    }))
}

#[inline(never)]
fn walk_or_infer(output: &Output, request: Request) -> SiteWord {
    let salted = SITES.get().map(|sites| (sites, sites.salt.load(Acquire)));
    let Some((sites, salt @ 1..)) = salted else {
        return SiteWord::UNKNOWN;
    };
    let settings = &output.header.sites;
    let wants = settings.wanted.load(Acquire);
    let key = request.key(python_place(settings).unwrap_or(0)) ^ salt;
    let latest = sites.latest.get(key);
    let (share, is_urgent) = (
        settings.share.load(Relaxed),
        latest.is_none() || settings.is_collective(request.kernel()),
    );
    let is_claimed = (request.has_claim() || is_urgent)
        && LOCAL.with(|it| it.for_claims.covers(is_urgent, share, || output.now()));
    let is_walked = is_claimed || LOCAL.with(|it| it.for_samples.draw(share, || output.now()));
    let walked = is_walked.then(|| sites.walk(output, wants, [key, salt], is_claimed));
    match (walked.flatten(), latest) {
        (Some(id), _) => {
            LOCAL.with(|it| it.tight_loop.note_walk(latest == Some(id)));
            if latest != Some(id) {
                sites.latest.set(key, id);
            }
            SiteWord::new(id, SiteSource::Walked)
        }
        (None, Some(id)) if !is_walked => SiteWord::new(id, SiteSource::Inferred),
        (None, _) => {
            output.header.totals.lost_sites.fetch_add(1, Relaxed);
            SiteWord::UNKNOWN
        }
    }
}

#[inline(always)]
fn is_pythons_main(settings: &SiteSettings) -> bool {
    settings.wanted.load(Acquire) & wanted::PYTHON != 0
        && PythonThread::may_be_main(&settings.python)
}

/// The innermost frame, on Python's main thread.
#[inline(always)]
fn python_place(settings: &SiteSettings) -> Option<u64> {
    is_pythons_main(settings).then_some(())?;
    let thread = PythonThread::this(&settings.python)?;
    thread.walker.glance(&mut thread.plain_loads?, thread.state)
}

impl Sites {
    #[inline(never)]
    fn walk(&self, output: &Output, wants: u32, keys: [u64; 2], is_claimed: bool) -> Option<u64> {
        let (start, first) = (output.now(), linux::thread_id() as usize);
        let mut turns = (first..first + WALKERS).map(|turn| &self.walkers[turn % WALKERS]);
        let mut walker = turns.find_map(|walker| walker.try_lock().ok())?;
        let id = walker.site(output, &self.learnt, wants, keys);
        let ticks = output.now().saturating_sub(start);
        LOCAL.with(|local| {
            let share = output.header.sites.share.load(Relaxed);
            let allowance = [&local.for_samples, &local.for_claims][usize::from(is_claimed)];
            allowance.earn(share, start);
            local.last_walk.set([start, ticks]);
            // There are only so many first sights, and sampling would be starved by paying for them.
            if !walker.has_learnt {
                allowance.spend(ticks);
            }
        });
        let most = if walker.has_learnt {
            u64::MAX
        } else {
            LONGEST_WALK
        };
        (output.header.totals.added_ticks).fetch_add(ticks.min(most), Relaxed);
        if walker.has_learnt {
            LEARNING_TICKS.fetch_add(ticks, Relaxed);
        }
        id
    }
}

#[cfg(test)]
mod tests {
    use tracer_common::record::SiteRecord;
    use tracer_common::sites::marked_site;

    use super::*;
    use crate::ffi::loaded;

    /// Its site, and the return addresses that glibc finds beyond its own.
    #[inline(never)]
    fn launch(output: &Output) -> (SiteWord, Vec<u64>) {
        let expected = loaded::backtrace().collect();
        (black_box(of_launch(output, 1)), expected)
    }

    #[test]
    fn each_call_has_a_site_of_its_own_which_is_sent_once_and_marks_the_stack() {
        let output = Output::for_test();
        output.header.sites.wanted.store(wanted::NATIVE, Relaxed);
        stack::prepare();
        begin(output);
        let turn = || [launch(output), black_box(launch(output))];
        let turns: Vec<_> = (0..black_box(3)).map(|_| turn()).collect();
        let records = output.take_records(RecordKind::Site);
        assert_eq!(records.len(), 2);
        for (line, record) in records.iter().enumerate() {
            let (head, addresses) = SiteRecord::parse(record).unwrap();
            let site = SiteWord::new(head.id, SiteSource::Walked);
            assert!(turns.iter().all(|turn| turn[line].0 == site) && head.truncated == 0);
            let (expected, outermost) = (&turns[0][line].1, addresses.last().unwrap());
            let callers = expected.iter().skip_while(|it| !addresses.contains(it));
            let found = callers.filter(|it| addresses.contains(it)).count();
            assert!(found + 4 >= expected.len() && expected.contains(outermost));
        }

        let copy = || {
            let mut bytes = vec![0; 2048];
            own_memory::read(stack::application_pointer(), &mut bytes).unwrap();
            marked_site(&bytes)
        };
        {
            let mark = StackMark::new();
            mark.set(output);
            assert_eq!(copy().source(), Some(SiteSource::Walked));
        }
        assert_eq!(copy(), SiteWord::UNKNOWN);
    }
}
