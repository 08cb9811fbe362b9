//! The native and Python frames of a process's threads, taken without stopping them.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::names::is_runtime_code;
use super::stack_sample::{self, StackSample};
use hsatop_event::{Pid, Runtime, StackFrame, ThreadState};
use hsatop_system::clock;
use hsatop_target::python::{Interpreter, join_frames};
use hsatop_target::{FrameRegisters, Mapping, NativeWalk, Target, Unwinder};

const MAX_GUESSES: usize = 16;
/// A thread may wake, or fall asleep, just as it is sampled.
const MAX_SAMPLES: usize = 3;

pub(super) struct StackRequest {
    pub(super) target: Target,
    pub(super) runtimes: Vec<Runtime>,
    /// Each with whether it runs. With none, only the interpreter is looked for.
    pub(super) threads: Vec<(Pid, bool)>,
}

#[derive(Default)]
pub(super) struct ThreadStacks {
    /// The version of its interpreter, and why that cannot be read.
    pub(super) python: Option<Arc<str>>,
    pub(super) python_notice: Option<String>,
    pub(super) read_ns: u64,
    /// Each thread asked about, with no frames if it could not be unwound.
    pub(super) stacks: Vec<(Pid, Stack)>,
}

pub(super) struct Stack {
    described: Arc<[String]>,
    frames: Arc<[StackFrame]>,
    is_truncated: bool,
    in_runtime: Option<bool>,
}

impl Stack {
    pub(super) fn annotate(&self, thread: &mut ThreadState) {
        thread.in_runtime = self.in_runtime;
        thread.stack = Arc::clone(&self.described);
        thread.frames = Arc::clone(&self.frames);
        thread.truncated = self.is_truncated;
    }
}

pub(super) fn read(unwinder: &mut Unwinder, request: &StackRequest) -> ThreadStacks {
    let StackRequest {
        target,
        runtimes,
        threads,
    } = request;
    let mappings = target.mappings().unwrap_or_default();
    let mut interpreter = Interpreter::of(target, &mappings);
    let mut found = ThreadStacks {
        python: interpreter.as_ref().map(|it| it.version.clone()),
        python_notice: interpreter.as_ref().and_then(Interpreter::notice),
        read_ns: clock::now_ns(),
        stacks: Vec::new(),
    };
    if threads.is_empty() {
        return found;
    }
    // Before any library is read, so that both kinds of frame are of nearly the same moment.
    let samples: Vec<_> = threads.iter().map(|&it| sample(target, it)).collect();
    let mut python = FxHashMap::default();
    if let (Some(interpreter), Ok(memory)) = (&mut interpreter, target.memory()) {
        interpreter.note_threads(target);
        let stack = |&(tid, _): &(Pid, bool)| Some((tid, interpreter.stack(&memory, tid)?));
        python.extend(threads.iter().filter_map(stack));
    }
    let home = interpreter.as_ref().map_or("", |it| &it.path);

    unwinder.note_libraries(target);
    let is_runtime = |&address: &u64| {
        Mapping::at(&mappings, address).is_some_and(|code| is_runtime_code(code, runtimes))
    };
    for (&(tid, _), sample) in threads.iter().zip(samples) {
        let walked = sample.map(|sample| walk(unwinder, target, &sample));
        let (walk, certain) = walked.unwrap_or_default();
        let (known, guessed) = walk.addresses.split_at(certain);
        let mut described = unwinder.describe(target, known).to_vec();
        let guesses = unwinder.describe(target, guessed);
        described.extend(guesses.iter().map(|frame| format!("{frame} (guessed)")));
        let frames = frames(unwinder, target, known, guessed);
        let python = python.remove(&tid);
        let is_inside = walk.addresses.iter().any(is_runtime);
        let stack = Stack {
            described: described.into(),
            is_truncated: python.as_ref().map_or(!walk.is_whole, |it| it.is_truncated),
            frames: join_frames(frames, python.unwrap_or_default().frames, home).into(),
            // Every thread has two frames below its own code, so fewer is a stack cut short.
            in_runtime: (is_inside || walk.addresses.len() > 2).then_some(is_inside),
        };
        found.stacks.push((tid, stack));
    }
    found
}

/// One thread's native frames, and whether the outer ones are missing.
pub(crate) fn native_stack(
    unwinder: &mut Unwinder,
    target: &Target,
    thread: (Pid, bool),
) -> Option<(Vec<StackFrame>, bool)> {
    let (walk, certain) = walk(unwinder, target, &sample(target, thread)?);
    let (known, guessed) = walk.addresses.split_at(certain);
    Some((frames(unwinder, target, known, guessed), !walk.is_whole))
}

fn frames(
    unwinder: &mut Unwinder,
    target: &Target,
    known: &[u64],
    guessed: &[u64],
) -> Vec<StackFrame> {
    let (mut frames, mut guesses) = (
        unwinder.frames(target, known),
        unwinder.frames(target, guessed),
    );
    guesses.iter_mut().for_each(|frame| frame.guessed = true);
    frames.append(&mut guesses);
    frames
}

fn sample(target: &Target, (tid, runs): (Pid, bool)) -> Option<StackSample> {
    let ways = [runs, !runs].into_iter().cycle();
    ways.take(MAX_SAMPLES).find_map(|runs| match runs {
        true => stack_sample::of_running_thread(tid),
        false => stack_sample::of_sleeping_thread(target, tid),
    })
}

/// Linux does not tell a sleeping thread's frame pointer, and some frames need it. It points
/// just below a return address, so the nearest of those that takes the walk further is used.
/// Also gives how many of the frames rest on no guess.
fn walk(unwinder: &mut Unwinder, target: &Target, sample: &StackSample) -> (NativeWalk, usize) {
    let StackSample { registers, stack } = sample;
    let plain = unwinder.unwind(target, *registers, stack);
    let words = stack
        .as_chunks()
        .0
        .iter()
        .skip(1)
        .zip((registers.sp..).step_by(8));
    let is_return = |word: &[u8; 8]| unwinder.is_code(target, u64::from_le_bytes(*word));
    let guesses = words.filter(|(word, _)| registers.bp == 0 && is_return(word));
    let guesses: Vec<_> = guesses.take(MAX_GUESSES).collect();
    let better = guesses.into_iter().find_map(|(_, bp)| {
        let walk = unwinder.unwind(target, FrameRegisters { bp, ..*registers }, stack);
        let addresses = &walk.addresses;
        let is_better = addresses.len() > plain.addresses.len() + 1
            && addresses.starts_with(&plain.addresses)
            && addresses.iter().all(|&it| unwinder.is_code(target, it));
        is_better.then_some(walk)
    });
    let certain = plain.addresses.len();
    (better.unwrap_or(plain), certain)
}
