//! Where threads are that have not changed for a while, in a process whose queues stand still.
//!
//! No probe sees a wait that began before hsatop did, but its stack shows it. Unwinding reads
//! libraries, so it has a thread of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread;
use std::time::Duration;

use super::glimpse::{self, Glimpse};
use super::names::is_runtime_code;
use crate::source::pace::cpu_time;
use crate::source::probe::Unwinder;
use hsatop_event::SECOND_NS;
use hsatop_event::{Pid, Runtime, ThreadState};
use hsatop_target::{Mapping, Registers, Target};

pub(super) const UNCHANGED_NS: u64 = SECOND_NS;
const REQUEST_PERIOD_NS: u64 = 3 * SECOND_NS;
const MOST_THREADS_AT_ONCE: usize = 64;
const MOST_GUESSES: usize = 16;
/// The share of one core that unwinding may take, beyond a first burst.
const CPU_SHARE: f64 = 0.003;
const BURST_NS: u64 = SECOND_NS / 2;
/// After this long without a request, the libraries' tables are let go.
const KEEP_TABLES: Duration = Duration::from_secs(5);

struct Stack {
    frames: Arc<[String]>,
    in_runtime: Option<bool>,
}

/// Each thread asked about, with no frames if it could not be unwound.
type Answer = Vec<(Pid, Stack)>;

struct Request {
    target: Target,
    runtimes: Vec<Runtime>,
    /// Each with whether it runs.
    threads: Vec<(Pid, bool)>,
    answer: Sender<Answer>,
}

/// A handle on the thread, which ends with the last of them.
#[derive(Clone)]
pub(super) struct StackReader(Sender<Request>);

impl StackReader {
    pub(super) fn start() -> Self {
        let (requests, requested) = mpsc::channel();
        thread::spawn(move || serve(&requested));
        Self(requests)
    }
}

fn serve(requests: &Receiver<Request>) {
    let (mut unwinder, mut burst_ns) = (Unwinder::default(), BURST_NS);
    let mut met: Vec<Target> = Vec::new();
    loop {
        for gone in met.extract_if(.., |target| !target.is_alive()) {
            unwinder.forget(gone.pid());
        }
        match requests.recv_timeout(KEEP_TABLES) {
            Ok(request) => {
                let (answer, cost_ns) = cpu_time(|| unwind(&mut unwinder, &request));
                request.answer.send(answer).ok();
                met.retain(|target| target.pid() != request.target.pid());
                met.push(request.target);
                let owed_ns = cost_ns.saturating_sub(burst_ns);
                burst_ns = burst_ns.saturating_sub(cost_ns);
                thread::sleep(Duration::from_nanos(owed_ns).div_f64(CPU_SHARE));
            }
            Err(RecvTimeoutError::Timeout) => {
                (unwinder, met) = Default::default();
                burst_ns =
                    BURST_NS.min(burst_ns + KEEP_TABLES.mul_f64(CPU_SHARE).as_nanos() as u64);
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

fn unwind(unwinder: &mut Unwinder, request: &Request) -> Answer {
    let Request {
        target, runtimes, ..
    } = request;
    // A framework's tables can be larger than all the rest of hsatop.
    unwinder.set_frugal(true);
    unwinder.meet(target);
    let mappings = target.mappings().unwrap_or_default();
    let is_runtime = |&address: &u64| {
        Mapping::at(&mappings, address).is_some_and(|code| is_runtime_code(code, runtimes))
    };
    let of_thread = |&(tid, runs): &(Pid, bool)| {
        let glimpse = if runs {
            glimpse::of_runner(tid)
        } else {
            glimpse::of_sleeper(target, tid)
        };
        let walked = glimpse.map(|glimpse| walk(unwinder, target, &mappings, &glimpse));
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

/// The kernel does not tell a sleeping thread's frame pointer, and some frames need it. It points
/// just below a return address, so the nearest of those that takes the walk further is used.
/// Also gives how many of the frames rest on no guess.
fn walk(
    unwinder: &mut Unwinder,
    target: &Target,
    mappings: &[Mapping],
    glimpse: &Glimpse,
) -> (Vec<u64>, usize) {
    let Glimpse { registers, stack } = glimpse;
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
        .take(MOST_GUESSES)
        .map(|(_, bp)| unwinder.unwind(target, Registers { bp, ..*registers }, stack));
    let is_better = |walk: &Vec<u64>| {
        walk.len() > plain.len() + 1
            && walk.starts_with(&plain)
            && walk.iter().all(|&address| is_code(address))
    };
    let (better, certain) = (walks.find(is_better), plain.len());
    (better.unwrap_or(plain), certain)
}

/// One process's stacks.
pub(super) struct Stacks {
    reader: StackReader,
    /// Each with the time at which it was asked for.
    known: HashMap<Pid, (u64, Stack)>,
    asked_ns: u64,
    awaited: Option<Receiver<Answer>>,
}

impl Stacks {
    pub(super) fn new(reader: StackReader) -> Self {
        Self {
            reader,
            known: HashMap::new(),
            asked_ns: 0,
            awaited: None,
        }
    }

    pub(super) fn forget(&mut self) {
        self.known.clear();
    }

    /// Adds the stacks that still hold, and asks for the missing ones.
    pub(super) fn annotate(
        &mut self,
        target: &Target,
        runtimes: &[Runtime],
        threads: &mut [ThreadState],
        now_ns: u64,
    ) {
        self.collect();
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
        if !wanted.is_empty()
            && self.awaited.is_none()
            && now_ns >= self.asked_ns + REQUEST_PERIOD_NS
        {
            wanted.truncate(MOST_THREADS_AT_ONCE);
            let (answer, awaited) = mpsc::channel();
            self.reader
                .0
                .send(Request {
                    target: target.clone(),
                    runtimes: runtimes.to_vec(),
                    threads: wanted,
                    answer,
                })
                .ok();
            (self.asked_ns, self.awaited) = (now_ns, Some(awaited));
        }
    }

    fn collect(&mut self) {
        match self.awaited.as_ref().map(Receiver::try_recv) {
            None | Some(Err(TryRecvError::Empty)) => return,
            Some(answer) => {
                let stacks = answer.unwrap_or_default().into_iter();
                self.known
                    .extend(stacks.map(|(tid, stack)| (tid, (self.asked_ns, stack))));
            }
        }
        self.awaited = None;
    }
}
