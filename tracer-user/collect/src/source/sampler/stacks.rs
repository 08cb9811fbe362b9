//! Where threads are that have not changed for a while, in a process whose queues stand still.
//!
//! No probe sees a wait that began before hsatop did, but its stack shows it. Unwinding reads
//! libraries, so it has a worker of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::names::is_runtime_code;
use super::stack_sample::{self, StackSample};
use crate::source::cpu_budget::cpu_time;
use hsatop_event::{Pid, Runtime, SECOND_NS, ThreadState};
use hsatop_target::{FrameRegisters, Mapping, Service, Target, Unwinder};

pub(super) const UNCHANGED_NS: u64 = SECOND_NS;
const REQUEST_PERIOD_NS: u64 = 3 * SECOND_NS;
const MAX_THREADS_AT_ONCE: usize = 64;
const MAX_GUESSES: usize = 16;
/// The share of one core that unwinding may take, beyond a first burst.
const CPU_SHARE: f64 = 0.003;
const BURST_NS: u64 = SECOND_NS / 2;
/// After this long without a request, the libraries' tables are let go.
const KEEP_TABLES: Duration = Duration::from_secs(5);

pub(super) struct Stack {
    frames: Arc<[String]>,
    in_runtime: Option<bool>,
}

/// Each thread asked about, with no frames if it could not be unwound.
pub(super) type ThreadStacks = Vec<(Pid, Stack)>;

pub(super) struct StackRequest {
    pub(super) target: Target,
    pub(super) runtimes: Vec<Runtime>,
    /// Each with whether it runs.
    pub(super) threads: Vec<(Pid, bool)>,
}

#[derive(Default)]
pub(super) struct StackReader {
    unwinder: Unwinder,
    /// The processes that the unwinder knows.
    known: Vec<Target>,
    /// How much of the first burst has been used.
    burst_used_ns: u64,
    /// The CPU time beyond that, which is paid for by a pause before the next request.
    owed_ns: u64,
}

impl Service for StackReader {
    type Job = StackRequest;
    type Answer = (Pid, ThreadStacks);

    fn serve(&mut self, request: StackRequest) -> Self::Answer {
        thread::sleep(Duration::from_nanos(self.owed_ns).div_f64(CPU_SHARE));
        for gone in self.known.extract_if(.., |target| !target.is_alive()) {
            self.unwinder.forget(gone.pid());
        }
        let (stacks, cost_ns) = cpu_time(|| unwind(&mut self.unwinder, &request));
        let used_ns = self.burst_used_ns + cost_ns;
        self.owed_ns = used_ns.saturating_sub(BURST_NS);
        self.burst_used_ns = used_ns.min(BURST_NS);
        let pid = request.target.pid();
        self.known.retain(|target| target.pid() != pid);
        self.known.push(request.target);
        (pid, stacks)
    }

    fn idle_after(&self) -> Duration {
        KEEP_TABLES
    }

    fn idle(&mut self) {
        let earned_ns = KEEP_TABLES.mul_f64(CPU_SHARE).as_nanos() as u64;
        let used_ns = (self.burst_used_ns + self.owed_ns).saturating_sub(earned_ns);
        *self = Self {
            burst_used_ns: used_ns.min(BURST_NS),
            owed_ns: used_ns.saturating_sub(BURST_NS),
            ..Self::default()
        };
    }
}

fn unwind(unwinder: &mut Unwinder, request: &StackRequest) -> ThreadStacks {
    let StackRequest {
        target, runtimes, ..
    } = request;
    // A framework's tables can be larger than all the rest of hsatop.
    unwinder.skip_large_files(true);
    unwinder.note_libraries(target);
    let mappings = target.mappings().unwrap_or_default();
    let is_runtime = |&address: &u64| {
        Mapping::at(&mappings, address).is_some_and(|code| is_runtime_code(code, runtimes))
    };
    let of_thread = |&(tid, runs): &(Pid, bool)| {
        let sample = if runs {
            stack_sample::of_running_thread(tid)
        } else {
            stack_sample::of_sleeping_thread(target, tid)
        };
        let walked = sample.map(|sample| walk(unwinder, target, &mappings, &sample));
        let (addresses, certain) = walked.unwrap_or_default();
        let (known, guessed) = addresses.split_at(certain);
        let mut frames = unwinder.describe(target, known).to_vec();
        let guessed = unwinder.describe(target, guessed);
        frames.extend(guessed.iter().map(|frame| format!("{frame} (guessed)")));
        let is_inside = addresses.iter().any(is_runtime);
        let stack = Stack {
            frames: frames.into(),
            // Every thread has two frames below its own code, so fewer is a stack cut short.
            in_runtime: (is_inside || addresses.len() > 2).then_some(is_inside),
        };
        (tid, stack)
    };
    request.threads.iter().map(of_thread).collect()
}

/// Linux does not tell a sleeping thread's frame pointer, and some frames need it. It points
/// just below a return address, so the nearest of those that takes the walk further is used.
/// Also gives how many of the frames rest on no guess.
fn walk(
    unwinder: &mut Unwinder,
    target: &Target,
    mappings: &[Mapping],
    sample: &StackSample,
) -> (Vec<u64>, usize) {
    let StackSample { registers, stack } = sample;
    let plain = unwinder.unwind(target, *registers, stack);
    let is_code =
        |address| Mapping::at(mappings, address).is_some_and(|mapping| mapping.executable);
    let words = stack
        .as_chunks()
        .0
        .iter()
        .skip(1)
        .zip((registers.sp..).step_by(8));
    let guesses =
        words.filter(|(word, _)| registers.bp == 0 && is_code(u64::from_le_bytes(**word)));
    let mut walks = guesses
        .take(MAX_GUESSES)
        .map(|(_, bp)| unwinder.unwind(target, FrameRegisters { bp, ..*registers }, stack));
    let is_better = |walk: &Vec<u64>| {
        walk.len() > plain.len() + 1
            && walk.starts_with(&plain)
            && walk.iter().all(|&address| is_code(address))
    };
    let (better, certain) = (walks.find(is_better), plain.len());
    (better.unwrap_or(plain), certain)
}

/// One process's stacks.
#[derive(Default)]
pub(super) struct StackSampler {
    /// Each with the time at which it was asked for.
    known: HashMap<Pid, (u64, Stack)>,
    asked_ns: u64,
    is_awaited: bool,
}

impl StackSampler {
    pub(super) fn receive(&mut self, stacks: ThreadStacks) {
        let dated = |(tid, stack)| (tid, (self.asked_ns, stack));
        self.known.extend(stacks.into_iter().map(dated));
        self.is_awaited = false;
    }

    pub(super) fn forget(&mut self) {
        self.known.clear();
    }

    /// Adds the stacks that still hold. Gives the threads to ask about now, with whether each runs.
    pub(super) fn annotate(
        &mut self,
        threads: &mut [ThreadState],
        now_ns: u64,
    ) -> Option<Vec<(Pid, bool)>> {
        let mut earlier = std::mem::take(&mut self.known);
        let mut wanted = Vec::new();
        for thread in threads
            .iter_mut()
            .filter(|thread| thread.unchanged_ns >= UNCHANGED_NS)
        {
            let runs = thread.activity == ThreadState::RUNNING;
            let known = earlier.remove(&thread.tid);
            let known = known.filter(|(asked_ns, _)| now_ns - asked_ns <= thread.unchanged_ns);
            if runs || known.is_none() {
                wanted.push((thread.tid, runs));
            }
            if let Some((asked_ns, stack)) = known {
                thread.in_runtime = stack.in_runtime;
                thread.stack = Arc::clone(&stack.frames);
                self.known.insert(thread.tid, (asked_ns, stack));
            }
        }
        if wanted.is_empty() || self.is_awaited || now_ns < self.asked_ns + REQUEST_PERIOD_NS {
            return None;
        }
        wanted.truncate(MAX_THREADS_AT_ONCE);
        (self.asked_ns, self.is_awaited) = (now_ns, true);
        Some(wanted)
    }
}
