//! Folds the threads that stand in the same place, so that the odd rank stands out.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use hsatop_event::{
    Pid, ProcessStacks, StackFrame, ThreadState, beyond_the_runtime, user_frame, user_line,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FoldedStack {
    /// The user's line.
    pub text: Option<String>,
    /// Those that all its threads have, innermost first.
    pub frames: Vec<StackFrame>,
    pub truncated: bool,
    pub threads: Vec<FoldedThread>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FoldedThread {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Arc<str>>,
    pub pid: Pid,
    pub rank: Option<u32>,
    pub child_of: Option<Pid>,
    pub tid: Pid,
    pub comm: String,
    pub activity: String,
}

/// Stacks of the ranks' main threads come first, then those with Python frames; of each, the rarest first.
pub fn fold(processes: &[ProcessStacks]) -> Vec<FoldedStack> {
    let (mut stacks, mut places) = (Vec::<FoldedStack>::new(), FxHashMap::default());
    for process in processes {
        for thread in &process.threads {
            let place = *places
                .entry((process.child_of.is_some(), essence(thread)))
                .or_insert(stacks.len());
            if place == stacks.len() {
                stacks.push(FoldedStack {
                    text: user_line(&thread.frames),
                    frames: thread.frames.to_vec(),
                    truncated: thread.truncated,
                    threads: Vec::new(),
                });
            }
            let stack = &mut stacks[place];
            let pairs = stack.frames.iter().rev().zip(thread.frames.iter().rev());
            let shared = pairs.take_while(|(a, b)| spot(a) == spot(b)).count();
            stack.frames.drain(..stack.frames.len() - shared);
            stack.threads.push(FoldedThread {
                host: process.host.clone(),
                child_of: process.child_of,
                pid: process.pid,
                rank: process.rank,
                tid: thread.tid,
                comm: thread.comm.clone(),
                activity: thread.activity.clone(),
            });
        }
    }
    stacks.sort_by_key(|stack| {
        let has_main = stack
            .threads
            .iter()
            .any(|it| it.tid == it.pid && it.child_of.is_none());
        let has_python = stack.frames.iter().any(StackFrame::is_python);
        (Reverse((has_main, has_python)), stack.threads.len())
    });
    stacks
}

type Spot<'a> = (&'a str, Option<&'a str>, Option<u32>);

fn spot(frame: &StackFrame) -> Spot<'_> {
    (&frame.function, frame.file.as_deref(), frame.line)
}

/// What two threads must share. Those that wait in one call are at different instructions within
/// it, so only their Python frames count, or else those from that call on.
fn essence(thread: &ThreadState) -> (Vec<Spot<'_>>, bool) {
    let frames = &*thread.frames;
    let callers = Some(beyond_the_runtime(frames)).filter(|it| user_frame(it).is_some());
    let callers = callers.unwrap_or(frames);
    let first = (callers.iter().position(StackFrame::is_python))
        .or_else(|| callers.iter().position(|frame| !frame.is_plumbing()));
    let spots = callers[first.unwrap_or(0)..].iter().map(spot);
    (spots.collect(), thread.truncated)
}
