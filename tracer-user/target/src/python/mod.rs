//! The Python frames of a process, read from outside.
//!
//! What is read is checked before it is believed: first the [`build`], and then each walk.

mod build;
mod memory;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use tracer_common::probe::{CopiedFrames, FrameChain};
use tracer_common::python::{
    CodeCopy, MAX_CODE_WORDS, PythonLayout, PythonMemory, PythonPlace, PythonWalk,
};
use tracer_common::sites::PythonSettings;

use self::build::{Build, UNKNOWN_LAYOUT};
use self::memory::Pages;
use crate::{Mapping, ProcessMemory, Target};
use hsatop_event::{Language, Pid, StackFrame};

const MAX_FRAMES: usize = 256;
const MAX_INTERPRETERS: usize = 64;
const MAX_STATES: usize = 4096;
const MAX_CODES: usize = 2048;
/// How often a thread that moves is walked, for two walks that agree.
const MAX_TRIES: usize = 8;
/// In a thread's state.
const STATE_NEXT: u64 = 8;
const STATE_INTERPRETER: u64 = 16;
/// Where glibc for x86-64 keeps a thread's id, from its `pthread_t`.
const PTHREAD_TID: u64 = 720;

/// A process's CPython.
pub struct Interpreter {
    /// `3.12.1`, or as much of that as is known.
    pub version: Arc<str>,
    /// The path of the program or library that it is in.
    pub path: Arc<str>,
    /// Where the machine code of that lies.
    code: Range<u64>,
    /// The process is the `python` program, and does not merely embed the interpreter.
    is_program: bool,
    /// Or why its frames cannot be read.
    build: Result<Build, &'static str>,
    /// By their identity.
    codes: FxHashMap<u64, PythonCode>,
    /// By our id for each thread that was last seen to have one, its own id and its state.
    states: FxHashMap<Pid, (u32, u64)>,
}

#[derive(Clone, Debug, Default)]
pub struct PythonStack {
    /// Innermost first.
    pub frames: Vec<StackFrame>,
    pub is_truncated: bool,
}

impl Interpreter {
    /// `None` for a process that has none. This reads the process's files.
    pub fn of(target: &Target, mappings: &[Mapping]) -> Option<Self> {
        build::find(target, mappings)
    }

    /// For the user, if the build is not one that hsatop can read.
    pub fn notice(&self) -> Option<String> {
        Some(self.refusal(self.build.as_ref().err()?))
    }

    fn refusal(&self, why: &str) -> String {
        let version = &self.version;
        format!("Its stacks have no Python frames, as its Python {version} {why}.")
    }

    /// Tells the injected library how to walk it, if a walk from here bears the layout out. The
    /// error is for the user.
    pub fn prove(
        &self,
        target: &Target,
        settings: &PythonSettings,
    ) -> Result<&'static PythonLayout, String> {
        let build = self.build.as_ref().map_err(|why| self.refusal(why))?;
        let unproven = || self.refusal(UNKNOWN_LAYOUT);
        let memory = target.memory().map_err(|_| unproven())?;
        // A thread that runs may spoil a walk, but not every one.
        let is_sound = |_| {
            let states = states(build, &memory).into_iter();
            let walks: Vec<_> = states.map(|it| walk(build, &memory, it)).collect();
            let has_names = |place: &PythonPlace| {
                copy_code(build, &mut Pages::of(&memory), place.code).is_some()
            };
            walks.iter().filter_map(|it| it.0.last()).any(has_names)
                || walks.iter().all(|it| it.1 == PythonWalk::default())
        };
        (0..MAX_TRIES)
            .any(is_sound)
            .then_some(())
            .ok_or_else(unproven)?;

        let ([this_state, is_finalizing], walker) = (build.functions, build.walker);
        let code = memory.u64(this_state & !3).map_err(|_| unproven())?;
        settings.minor.store(walker.layout.minor.into(), Relaxed);
        settings.is_program.store(self.is_program.into(), Relaxed);
        settings.code_type.store(walker.code_type, Relaxed);
        settings.this_state.store(this_state, Relaxed);
        settings.is_finalizing.store(is_finalizing, Relaxed);
        settings.this_state_code.store(code as u32, Relaxed);
        settings.code_start.store(self.code.start, Relaxed);
        settings.code_end.store(self.code.end, Relaxed);
        Ok(walker.layout)
    }

    /// Finds out which threads have run Python, for [`Self::stack`].
    pub fn note_threads(&mut self, target: &Target) {
        self.states.clear();
        let (Ok(build), Ok(memory)) = (&self.build, target.memory()) else {
            return;
        };
        let ids = outer_ids(target);
        for state in states(build, &memory) {
            let inner = thread_id(build, &memory, state);
            let Some((inner, &tid)) = inner.and_then(|it| Some((it, ids.get(&it)?))) else {
                continue;
            };
            // A thread has a state in each interpreter that it has entered.
            if !self.states.contains_key(&tid) || walk(build, &memory, state).1.frames != 0 {
                self.states.insert(tid, (inner, state));
            }
        }
    }

    /// For the probes, of each thread that was noted.
    pub fn frame_chains(&self) -> Vec<(Pid, FrameChain)> {
        let Ok(build) = &self.build else {
            return Vec::new();
        };
        let layout = build.walker.layout;
        let chain = |state| FrameChain {
            state,
            state_frame: layout.state_frame as u16,
            cframe_frame: (layout.cframe_frame).map_or(FrameChain::NO_CFRAME, |it| it as u16),
            previous: layout.frame_previous as u16,
            code: layout.frame_code as u16,
            position: layout.frame_position as u16,
            owner_word: layout.frame_owner as u16 & !7,
            padding: 0,
        };
        let states = self.states.iter();
        states
            .map(|(&tid, &(_, state))| (tid, chain(state)))
            .collect()
    }

    /// `None` for a thread that was not noted, or is running no Python code.
    pub fn stack(&mut self, memory: &ProcessMemory, tid: Pid) -> Option<PythonStack> {
        let (build, state) = self.build.as_ref().ok().zip(self.state_of(memory, tid))?;
        let stack = describe(
            build,
            memory,
            steady_walk(build, memory, state),
            &mut self.codes,
        );
        (stack.is_truncated || !stack.frames.is_empty()).then_some(stack)
    }

    /// The same of frames that a probe has copied.
    pub fn copied_stack(
        &mut self,
        memory: &ProcessMemory,
        tid: Pid,
        copy: &CopiedFrames,
    ) -> Option<PythonStack> {
        // A thread that has ended may have left its id to another.
        (self.state_of(memory, tid)? == copy.state).then_some(())?;
        let (build, frames) = (
            self.build.as_ref().ok()?,
            copy.frames.get(..copy.count as usize)?,
        );
        let mut places = vec![PythonPlace::default(); frames.len()];
        let walk = (build.walker).walk_copy(
            &mut Pages::of(memory),
            (frames, copy.next == 0),
            &mut places,
        );
        places.truncate(walk.frames);
        Some(describe(build, memory, (places, walk), &mut self.codes))
    }

    fn state_of(&self, memory: &ProcessMemory, tid: Pid) -> Option<u64> {
        let (build, &(inner, state)) = self.build.as_ref().ok().zip(self.states.get(&tid))?;
        (thread_id(build, memory, state) == Some(inner)).then_some(state)
    }
}

/// In the process's own namespace.
fn thread_id(build: &Build, memory: &ProcessMemory, state: u64) -> Option<u32> {
    let thread = memory.u64(state.wrapping_add(build.walker.layout.state_thread));
    let id = memory.u64(thread.ok()?.wrapping_add(PTHREAD_TID));
    Some(id.ok()? as u32)
}

/// From each thread's id in its own namespace to ours.
fn outer_ids(target: &Target) -> FxHashMap<u32, Pid> {
    let is_nested = (target.status()).is_ok_and(|it| it.numbers("NSpid").count() > 1);
    let with_inner = |tid| match is_nested {
        true => Some((
            target.thread_status(tid).ok()?.numbers("NSpid").last()?,
            tid,
        )),
        false => Some((tid, tid)),
    };
    let threads = target.threads().unwrap_or_default().into_iter();
    threads.take(MAX_STATES).filter_map(with_inner).collect()
}

fn states(build: &Build, memory: &ProcessMemory) -> Vec<u64> {
    let link = |from: u64, offset| {
        let next = memory.u64(from.wrapping_add(offset)).ok();
        next.filter(|&next| next != 0)
    };
    let list = |first, offset| std::iter::successors(first, move |&it| link(it, offset));
    let interpreters = list(link(build.interpreters, 0), build.interpreter_next);
    let of_interpreter = |interpreter| {
        list(link(interpreter, build.interpreter_threads), STATE_NEXT)
            .take_while(move |&state| link(state, STATE_INTERPRETER) == Some(interpreter))
    };
    let states = interpreters.take(MAX_INTERPRETERS).flat_map(of_interpreter);
    states.take(MAX_STATES).collect()
}

fn walk(build: &Build, memory: &ProcessMemory, state: u64) -> (Vec<PythonPlace>, PythonWalk) {
    let mut places = vec![PythonPlace::default(); MAX_FRAMES];
    let walk = (build.walker).walk(&mut Pages::of(memory), state, &mut places);
    places.truncate(walk.frames);
    (places, walk)
}

fn steady_walk(
    build: &Build,
    memory: &ProcessMemory,
    state: u64,
) -> (Vec<PythonPlace>, PythonWalk) {
    let walk = || walk(build, memory, state);
    // A thread that runs changes its frames under us. Its innermost one may have moved on.
    let agree = |(one, _): &(Vec<PythonPlace>, PythonWalk), (other, _): &(Vec<PythonPlace>, _)| {
        let code = |places: &[PythonPlace]| places.first().map(|it| it.identity);
        code(one) == code(other) && one.get(1..) == other.get(1..)
    };
    let mut earlier: Vec<_> = vec![walk()];
    let agreed = (0..MAX_TRIES).find_map(|_| {
        let later = walk();
        let is_repeated = earlier
            .iter()
            .any(|it| it.1 == later.1 && agree(it, &later));
        earlier.push(later);
        earlier.pop_if(|_| is_repeated)
    });
    let unsteady = PythonWalk {
        frames: 0,
        is_truncated: true,
    };
    agreed.unwrap_or((Vec::new(), unsteady))
}

fn describe(
    build: &Build,
    memory: &ProcessMemory,
    (places, walk): (Vec<PythonPlace>, PythonWalk),
    codes: &mut FxHashMap<u64, PythonCode>,
) -> PythonStack {
    if codes.len() >= MAX_CODES {
        codes.clear();
    }
    let mut stack = PythonStack {
        frames: Vec::new(),
        is_truncated: walk.is_truncated,
    };
    let mut pages = Pages::of(memory);
    for place in places {
        if !codes.contains_key(&place.identity) {
            codes.extend(copy_code(build, &mut pages, place.code).map(|it| (place.identity, it)));
        }
        let Some(code) = codes.get(&place.identity) else {
            stack.is_truncated = true;
            break;
        };
        stack
            .frames
            .push(code.frame(build.walker.layout, place.position));
    }
    stack
}

fn copy_code(build: &Build, memory: &mut impl PythonMemory, code: u64) -> Option<PythonCode> {
    let mut words = vec![0; MAX_CODE_WORDS];
    let length = build.walker.copy_code(memory, code, &mut words)?;
    PythonCode::parse(&words[..length])
}

/// A code object's names and lines, which outlast it.
pub struct PythonCode {
    name: Arc<str>,
    file: Arc<str>,
    copy: Box<[u64]>,
}

impl PythonCode {
    /// From the words of a [`CodeCopy`].
    pub fn parse(words: &[u64]) -> Option<Self> {
        let copy = CodeCopy::parse(words).filter(|_| words.len() <= MAX_CODE_WORDS)?;
        Some(Self {
            name: String::from_iter(copy.name.chars()).into(),
            file: String::from_iter(copy.file.chars()).into(),
            copy: words.into(),
        })
    }

    pub fn frame(&self, layout: &PythonLayout, position: i64) -> StackFrame {
        StackFrame {
            language: Language::Python,
            function: self.name.clone(),
            file: Some(self.file.clone()),
            line: CodeCopy::parse(&self.copy).and_then(|copy| copy.line(layout, position)),
            ..StackFrame::default()
        }
    }
}

/// One stack of both kinds of frame. The Python frames take the place of the interpreter's, which
/// is at `interpreter`, and of all that lies beyond the innermost one that runs bytecode.
pub fn join_frames(
    mut native: Vec<StackFrame>,
    python: Vec<StackFrame>,
    interpreter: &str,
) -> Vec<StackFrame> {
    if !python.is_empty() {
        let runs_bytecode = |frame: &StackFrame| {
            let names = ["_PyEval_Eval", "PyEval_Eval", "_TAIL_CALL_"];
            names.iter().any(|name| frame.function.starts_with(name))
        };
        native.truncate(native.iter().position(runs_bytecode).unwrap_or(usize::MAX));
        native.retain(|frame| frame.library.as_deref() != Some(interpreter));
    }
    native.extend(python);
    native
}
