//! The stack of every thread, once and whatever it is doing.

use std::time::Duration;

use anyhow::Result;

use super::thread_stacks::{self, StackRequest};
use super::threads::ThreadWatch;
use hsatop_event::{Ancestor, Identity, Notice, Pid, ProcessStacks, Runtime, ThreadState};
use hsatop_system::clock;
use hsatop_target::discovery::{ProcessList, Recogniser, has_runtime};
use hsatop_target::identity::identify;
use hsatop_target::rccl::{FoundCommunicator, RcclLibrary};
use hsatop_target::{Service, Target, Unwinder, Worker};

/// For one process, whose files or memory may never answer.
const PATIENCE: Duration = Duration::from_secs(30);
const UNREADABLE: &str = "Its memory may not be read; sudo would show its stacks.";
const STALLED: &str = "Its memory or one of its libraries did not answer, so it has no stacks.";

/// Of the processes with a runtime: among `pids` and their descendants, or with none, all. Where
/// there is no such process, of `pids` themselves.
pub fn read_stacks(pids: &[Pid]) -> Result<Vec<ProcessStacks>> {
    let (mut list, mut recogniser) = (ProcessList::new(pids)?, Recogniser::default());
    for process in (list.scan().into_iter()).filter_map(|pid| Target::open(pid).ok()) {
        let runtimes = recogniser.among(&process, &process.mappings().unwrap_or_default());
        list.update(&process, runtimes, 0, &mut Vec::new());
    }
    let found = list.targets();
    let stands_for_itself = |root: &&Target| {
        let mut found = found.iter();
        !found.any(|it| it.pid == root.pid() || it.ancestors.contains(&root.pid()))
    };
    let roots = list.roots().iter().filter(stands_for_itself);
    let roots = roots.map(|root| (root.clone(), Vec::new()));
    let with_runtime =
        (found.iter()).filter_map(|it| Some((Target::open(it.pid).ok()?, it.runtimes.to_vec())));
    let mut chosen: Vec<_> = with_runtime.chain(roots).collect();
    chosen.sort_by_key(|(process, _)| process.pid());
    chosen.dedup_by_key(|(process, _)| process.pid());

    let start = || Worker::start("stacks", AllThreads::default());
    let mut worker = start();
    let read = |job: (Target, Vec<Runtime>)| {
        let pid = job.0.pid();
        worker.send(job);
        worker.answer_within(PATIENCE).unwrap_or_else(|| {
            worker = start();
            ProcessStacks {
                pid,
                notices: vec![Notice::new("stacks", STALLED)],
                ..ProcessStacks::default()
            }
        })
    };
    Ok(chosen.into_iter().map(read).collect())
}

/// The rank that the launcher gave it, or else the one that it has in its largest communicator.
fn rank_of(target: &Target, identity: &Identity) -> Option<u32> {
    identity.rank.or_else(|| {
        let (memory, mappings) = (target.memory().ok()?, target.mappings().ok()?);
        let library =
            RcclLibrary::read(target, mappings.iter().find(|it| RcclLibrary::is_code(it))?)?;
        let listed = RcclLibrary::listed(&memory, library.find_list(&memory, &mappings)?)?;
        let found = listed
            .into_iter()
            .filter_map(|it| FoundCommunicator::at(&memory, &mappings, it, None));
        Some(found.max_by_key(|it| (it.size, it.id()))?.rank)
    })
}

/// Ranks share their libraries, which are so read once.
#[derive(Default)]
struct AllThreads(Unwinder);

impl Service for AllThreads {
    type Job = (Target, Vec<Runtime>);
    type Answer = ProcessStacks;

    fn serve(&mut self, (target, runtimes): Self::Job) -> ProcessStacks {
        let threads = ThreadWatch::default().read(&target, clock::now_ns());
        let identity = identify(&target);
        let rank = rank_of(&target, &identity);
        let has_given_rank = |ancestor: &&Ancestor| {
            let Some(parent) = Target::open(ancestor.pid)
                .ok()
                .filter(|it| has_runtime(it.pid()))
            else {
                return false;
            };
            let theirs = identify(&parent);
            theirs.rank_source == identity.rank_source && rank_of(&parent, &theirs) == rank
        };
        let parent = identity
            .ancestors
            .first()
            .filter(|_| rank.is_some())
            .filter(has_given_rank);
        let mut process = ProcessStacks {
            pid: target.pid(),
            child_of: parent.map(|it| it.pid),
            comm: identity.comm,
            rank,
            threads: threads.unwrap_or_default().threads,
            ..ProcessStacks::default()
        };
        if target.memory().is_err() && target.is_alive() {
            process.notices.push(Notice::new("stacks", UNREADABLE));
            return process;
        }
        let runs = |it: &ThreadState| (it.tid, it.activity == ThreadState::RUNNING);
        let request = StackRequest {
            target,
            runtimes,
            threads: process.threads.iter().map(runs).collect(),
        };
        let found = thread_stacks::read(&mut self.0, &request);
        for (thread, (_, stack)) in process.threads.iter_mut().zip(&found.stacks) {
            stack.annotate(thread);
        }
        process.python = found.python;
        let notice = found
            .python_notice
            .map(|it| Notice::new(Notice::PYTHON, it));
        process.notices.extend(notice);
        process
    }
}
