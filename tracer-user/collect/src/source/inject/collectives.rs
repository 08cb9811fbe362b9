//! Puts collectives together from RCCL's calls and the kernels that those launch.
//!
//! A call outside a group launches its own kernel, and the last `ncclGroupEnd` launches those of a
//! group. So a kernel belongs to the call that its thread was in when it was submitted. A call that
//! launches nothing is being captured into a graph, and is no collective.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tracer_common::catalogue::{Function, FunctionId};
use tracer_common::rccl::COUNTERS;
use tracer_common::record::{RcclCallRecord, RcclCountersRecord};

use super::RecordContext;
use hsatop_event::{Collective, DATATYPES, Dispatch, Event, Kind, Loss, Operation, is_rccl_kernel};
use hsatop_target::rccl::FoundCommunicator;
use hsatop_target::{Target, Task};

const MAX_THREADS: usize = 1024;
const MAX_COMMUNICATORS: usize = 4096;
/// Of one thread's group; and of all that wait for their kernels, or for an id.
const MAX_GROUPED: usize = 1 << 14;
const MAX_HELD: usize = 1 << 16;
/// How many of a thread's kernels are kept that ended before the call that launched them did.
const MAX_EARLY: usize = 64;
/// How long a detach waits for the id of a communicator.
const LAST_WAIT: Duration = Duration::from_millis(200);

/// With the address of its communicator.
type Unnamed = (u64, Collective);

pub struct Collectives {
    target: Target,
    /// Until then, dispatches need not be looked at.
    pub has_rccl: bool,
    threads: FxHashMap<u32, CallingThread>,
    /// By the thread, and the tick at which its call began.
    launches: BTreeMap<(u32, u64), Launch>,
    in_launches: usize,
    ids: FxHashMap<u64, CommunicatorId>,
    /// Those whose kernels have ended, in that order.
    ended: VecDeque<Unnamed>,
    lost: u64,
}

#[derive(Default)]
struct CallingThread {
    group_depth: u32,
    grouped: Vec<Unnamed>,
    counters: FxHashMap<u64, [u64; COUNTERS]>,
    /// Each with the tick of its submit. `None` for one that is not captured.
    early: VecDeque<(u64, Option<Dispatch>)>,
}

struct Launch {
    end_tick: u64,
    awaited_kernels: u64,
    collectives: Vec<Unnamed>,
    kernels: Vec<Dispatch>,
}

enum CommunicatorId {
    /// Reading the target's memory can block.
    Reading(Task<Option<Arc<str>>>),
    Read(Option<Arc<str>>),
}

impl Collectives {
    pub fn new(target: &Target) -> Self {
        Self {
            target: target.clone(),
            has_rccl: false,
            threads: FxHashMap::default(),
            launches: BTreeMap::new(),
            in_launches: 0,
            ids: FxHashMap::default(),
            ended: VecDeque::new(),
            lost: 0,
        }
    }

    fn thread(&mut self, tid: u32) -> &mut CallingThread {
        if self.threads.len() >= MAX_THREADS && !self.threads.contains_key(&tid) {
            self.threads.clear();
        }
        self.threads.entry(tid).or_default()
    }

    pub fn counters(&mut self, words: &[u64]) -> Option<()> {
        let (record, counters) = RcclCountersRecord::parse(words)?;
        let known = &mut self.thread(record.tid as u32).counters;
        (known.len() < MAX_COMMUNICATORS).then_some(())?;
        known.insert(record.communicator, counters.try_into().ok()?);
        Some(())
    }

    pub fn call(&mut self, words: &[u64], context: &mut RecordContext) -> Option<()> {
        let (record, words) = RcclCallRecord::parse(words)?;
        let (tid, function) = (
            (record.who >> 32) as u32,
            FunctionId(record.who as u16).function()?,
        );
        let communicator = function
            .communicator_word()
            .and_then(|it| words.get(it).copied());
        let asked =
            describe(function, words).filter(|_| !function.id.fails_with(record.result as u32));
        self.has_rccl = true;
        if let ("ncclCommDestroy" | "ncclCommAbort", Some(address)) = (function.name, communicator)
        {
            // Its address may go to another.
            self.name_ended();
            self.ids.remove(&address);
        }
        let thread = self.thread(tid);
        match function.name {
            "ncclGroupStart" => thread.group_depth = thread.group_depth.saturating_add(1),
            "ncclGroupEnd" => thread.group_depth = thread.group_depth.saturating_sub(1),
            _ => {}
        }
        let has_room = thread.grouped.len() < MAX_GROUPED;
        let is_lost = asked.is_some() && !has_room;
        thread
            .grouped
            .extend(communicator.zip(asked).filter(|_| has_room));
        if thread.group_depth == 0 || record.dispatches > 0 {
            let thread = std::mem::take(thread);
            self.launch(tid, &record, thread, context);
        }
        self.lost += u64::from(is_lost);
        Some(())
    }

    fn launch(
        &mut self,
        tid: u32,
        call: &RcclCallRecord,
        mut thread: CallingThread,
        context: &mut RecordContext,
    ) {
        if call.dispatches == 0 || thread.grouped.is_empty() {
            return;
        }
        let group_size = thread.grouped.len() as u64;
        for (address, collective) in thread.grouped.iter_mut().rev() {
            let place = Operation::COUNTED
                .iter()
                .position(|&it| it == collective.operation);
            if let Some((counters, place)) = thread.counters.get_mut(address).zip(place) {
                collective.sequence = Some(counters[place]).filter(|&it| it > 0);
                counters[place] = counters[place].saturating_sub(1);
            }
            (collective.tid, collective.group_size) = (context.tid(tid), group_size);
            collective.submit_ns = context.host_ns(call.start);
            self.read_id(*address);
        }
        self.in_launches += thread.grouped.len();
        let launch = Launch {
            end_tick: call.end,
            awaited_kernels: call.dispatches,
            collectives: thread.grouped,
            kernels: Vec::new(),
        };
        self.launches.insert((tid, call.start), launch);
        for (submit, dispatch) in thread.early {
            self.add_to_launch(tid, submit, dispatch);
        }
        // A kernel that is filtered out, or whose record was lost, never comes.
        while self.in_launches > MAX_HELD
            && let Some((_, oldest)) = self.launches.pop_first()
        {
            self.end(oldest);
        }
    }

    /// Takes every dispatch that has ended, with `None` for one that is not captured.
    pub fn kernel_ended(&mut self, tid: u32, submit: u64, dispatch: Option<&Dispatch>) {
        let dispatch = dispatch.filter(|it| it.kernel.communicates()).cloned();
        if let Some(unclaimed) = self.add_to_launch(tid, submit, dispatch) {
            let early = &mut self.thread(tid).early;
            early.drain(..(early.len() + 1).saturating_sub(MAX_EARLY));
            early.push_back((submit, unclaimed));
        }
    }

    /// Gives the dispatch back if no call that is known has launched it.
    fn add_to_launch(
        &mut self,
        tid: u32,
        submit: u64,
        dispatch: Option<Dispatch>,
    ) -> Option<Option<Dispatch>> {
        let latest = self
            .launches
            .range_mut((tid, 0)..=(tid, submit))
            .next_back();
        let Some((&key, launch)) = latest.filter(|it| submit <= it.1.end_tick) else {
            return Some(dispatch);
        };
        launch.kernels.extend(dispatch);
        launch.awaited_kernels -= 1;
        if launch.awaited_kernels == 0 {
            let launch = self.launches.remove(&key)?;
            self.end(launch);
        }
        None
    }

    fn end(&mut self, launch: Launch) {
        self.in_launches -= launch.collectives.len();
        // A lone rank only copies.
        let Some(first) = launch.kernels.first() else {
            return;
        };
        let spans: Option<Vec<_>> = launch.kernels.iter().map(Dispatch::span).collect();
        let span = (spans
            .filter(|_| launch.awaited_kernels == 0)
            .into_iter()
            .flatten())
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        // MSCCL's kernels leave the counters alone.
        let is_counted = launch
            .kernels
            .iter()
            .all(|it| is_rccl_kernel(&it.kernel.name));
        let gpus = BTreeSet::from_iter(launch.kernels.iter().map(|it| it.gpu));
        for (address, asked) in launch.collectives {
            let collective = Collective {
                sequence: asked.sequence.filter(|_| is_counted),
                gpu: first.gpu.filter(|_| gpus.len() == 1),
                submit_ns: span.map_or(asked.submit_ns, |it| it.0.min(asked.submit_ns)),
                start_ns: span.map(|it| it.0),
                end_ns: span.map(|it| it.1),
                origin: first.origin.clone(),
                ..asked
            };
            self.ended.push_back((address, collective.with_sizes()));
        }
    }

    fn read_id(&mut self, address: u64) {
        if self.ids.len() < MAX_COMMUNICATORS && !self.ids.contains_key(&address) {
            let target = self.target.clone();
            let read = move || {
                let (memory, mappings) = (target.memory().ok()?, target.mappings().ok()?);
                Some(FoundCommunicator::at(&memory, &mappings, address, None)?.id())
            };
            self.ids
                .insert(address, CommunicatorId::Reading(Task::spawn(read)));
        }
    }

    /// Gives those that have ended the ids that have been read.
    fn name_ended(&mut self) {
        for id in self.ids.values_mut() {
            id.look(Duration::ZERO);
        }
        for (address, collective) in &mut self.ended {
            if let Some(CommunicatorId::Read(id)) = self.ids.get(address) {
                (collective.communicator, *address) = (id.clone(), 0);
            }
        }
    }

    pub fn report(&mut self, now_ns: u64, out: &mut Vec<Event>) {
        self.name_ended();
        let mut emit = |time_ns: u64, kind| {
            out.push(Event::of_process(
                time_ns.min(now_ns),
                self.target.pid(),
                kind,
            ))
        };
        let is_ready = |(address, _): &mut Unnamed| !self.ids.contains_key(address);
        let overflow = self.ended.len().saturating_sub(MAX_HELD);
        let ready = self
            .ended
            .iter_mut()
            .skip(overflow)
            .map(is_ready)
            .take_while(|&it| it)
            .count();
        for (_, it) in self.ended.drain(..overflow + ready) {
            emit(
                it.end_ns.unwrap_or(it.submit_ns),
                Kind::Collective(Arc::new(it)),
            );
        }
        if let lost @ 1.. = std::mem::take(&mut self.lost) {
            emit(now_ns, Kind::Loss(Loss::new("collectives", lost)));
        }
    }

    pub fn finish(&mut self, now_ns: u64, out: &mut Vec<Event>) {
        for launch in std::mem::take(&mut self.launches).into_values() {
            self.end(launch);
        }
        self.ids.values_mut().for_each(|id| id.look(LAST_WAIT));
        self.name_ended();
        self.ids.clear();
        self.report(now_ns, out);
    }
}

impl CommunicatorId {
    fn look(&mut self, patience: Duration) {
        if let Self::Reading(task) = self {
            let id = task.answer_within(patience).flatten();
            if task.pending() == 0 {
                *self = Self::Read(id);
            }
        }
    }
}

/// What the call asks for, if it is one of the operations.
fn describe(function: &Function, words: &[u64]) -> Option<Collective> {
    let operation = match function.name.strip_prefix("nccl")? {
        "AllGather" => Operation::AllGather,
        "AllReduce" | "AllReduceWithBias" => Operation::AllReduce,
        "AllToAll" | "AllToAllv" => Operation::AllToAll,
        "Broadcast" => Operation::Broadcast,
        "Gather" => Operation::Gather,
        "Recv" => Operation::Recv,
        "Reduce" => Operation::Reduce,
        "ReduceScatter" => Operation::ReduceScatter,
        "Scatter" => Operation::Scatter,
        "Send" => Operation::Send,
        _ => return None,
    };
    let argument = |name| {
        let mut named = function.arguments.iter().zip(function.values(words));
        Some(named.find(|it| it.0.name == name)?.1)
    };
    let datatype = argument("datatype").and_then(|it| DATATYPES.get(it as usize));
    Some(Collective {
        operation,
        count: argument("count"),
        datatype: datatype.map(|it| it.0.into()),
        peer: (argument("peer").or(argument("root"))).and_then(|it| it.try_into().ok()),
        ..Collective::default()
    })
}
