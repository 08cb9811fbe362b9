//! The events that still hold at some point of a stream: who is running, on what, with which memory.

use std::cmp::Reverse;
use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use hsatop_event::{
    DriverEventKind, Event, GpuIndex, Gravity, Kind, Loss, MemoryOp, MemorySpace, Pid,
    order_of_forgetting,
};

const MAX_ALLOCATIONS: usize = 1 << 15;
const MAX_ENDED_PROCESSES: usize = 256;
const FORGOTTEN: [&str; 2] = [Loss::ENDED_PROCESSES, Loss::FAILED_PROCESSES];

/// A later event replaces an earlier one with the same key. Among entries of one [`Need`], the
/// variants that come first get room first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    Host,
    Clocks,
    Gpu(GpuIndex),
    /// How many ended processes there was no room for: all, or those that had failed.
    Forgotten(&'static str),
    Exit,
    Fault,
    /// The first reset of a GPU, or the first fault on it.
    Driver(GpuIndex, DriverEventKind),
    Start,
    Coverage,
    Attach,
    Runtime(u64, u64),
    Agent(u64),
    Queue(u64),
    Notice(String),
    Waits,
    GpuUse,
    CodeObject(Option<GpuIndex>, u64),
    Allocation(MemorySpace, u64),
}

impl Key {
    /// The key, and whether the event sets it rather than clears it.
    #[inline]
    fn of(kind: &Kind) -> Option<(Self, bool)> {
        Some(match kind {
            Kind::Host(_) => (Self::Host, true),
            Kind::Clocks(_) => (Self::Clocks, true),
            Kind::Gpu(gpu) => (Self::Gpu(gpu.index), true),
            Kind::ProcessStart(_) => (Self::Start, true),
            Kind::ProcessExit(_) => (Self::Exit, true),
            Kind::Fault(_) => (Self::Fault, true),
            Kind::Driver(it)
                if matches!(it.event, DriverEventKind::Reset | DriverEventKind::VmFault) =>
            {
                (Self::Driver(it.gpu, it.event), true)
            }
            Kind::Loss(it) => (
                Self::Forgotten(FORGOTTEN.into_iter().find(|what| *what == it.what)?),
                true,
            ),
            Kind::Coverage(_) => (Self::Coverage, true),
            Kind::Attach(_) => (Self::Attach, true),
            Kind::Runtime(it) => (Self::Runtime(it.device, it.inode), true),
            Kind::Agent(it) => (Self::Agent(it.handle), true),
            Kind::Queue(it) => (Self::Queue(it.queue), !it.destroyed),
            Kind::Notice(it) => (Self::Notice(it.topic.clone()), !it.text.is_empty()),
            Kind::Waits(it) => (Self::Waits, !it.waits.is_empty()),
            Kind::GpuUse(_) => (Self::GpuUse, true),
            Kind::CodeObject(it) => (Self::CodeObject(it.gpu, it.load_base), !it.unloaded),
            Kind::Memory(it) => (
                Self::Allocation(it.space, it.address),
                it.op == MemoryOp::Acquire,
            ),
            _ => return None,
        })
    }

    fn outlives_its_process(&self) -> bool {
        use Key::*;
        matches!(self, Start | Exit | Fault | Driver(..) | Coverage | Attach)
    }

    fn is_allocation(&self) -> bool {
        matches!(self, Self::Allocation(..))
    }
}

/// The order in which entries get room in a context that has to be cut short.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Machine,
    FirstFailure,
    Fault,
    Failure,
    WhoFailed,
    Live,
    Ended(Reverse<Gravity>),
    Allocation(Reverse<Option<(u64, u64)>>),
}

/// An event, after its position in the stream.
pub type Entry = (u64, Event);
type Scope = FxHashMap<Key, Entry>;

#[derive(Clone, Default)]
pub struct Context {
    /// The machine, and each live process.
    scopes: FxHashMap<Option<Pid>, Scope>,
    ended: VecDeque<(Pid, Scope)>,
    allocations: usize,
    /// Live entries were left out for lack of room.
    pub is_partial: bool,
}

impl Context {
    pub fn is_state(kind: &Kind) -> bool {
        Key::of(kind).is_some()
    }

    /// False for the JSON of the bulkiest events that are no state, which a seek need not parse.
    pub fn may_be_state(line: &[u8]) -> bool {
        const BULKY: [&str; 6] = [
            "call_counts",
            "queues",
            "threads",
            "head_samples",
            "gpu_sample",
            "kernel_counters",
        ];
        let start = String::from_utf8_lossy(&line[..line.len().min(80)]);
        let kind = start
            .split_once(r#""type":""#)
            .and_then(|(_, rest)| rest.split_once('"'));
        kind.is_none_or(|(kind, _)| !BULKY.contains(&kind))
    }

    #[inline(always)]
    pub fn observe(&mut self, position: u64, event: &Event) {
        if !matches!(event.kind, Kind::Dispatch(_) | Kind::Submit(_))
            && let Some((key, sets)) = Key::of(&event.kind)
        {
            self.change(key, sets, position, event);
        }
    }

    fn change(&mut self, key: Key, sets: bool, position: u64, event: &Event) {
        let is_live = key == Key::Start || self.scopes.contains_key(&event.pid);
        let ended = self.ended.iter_mut().rev();
        let scope = match ended
            .take_while(|_| !is_live)
            .find(|(pid, _)| Some(*pid) == event.pid)
        {
            Some(_) if !key.outlives_its_process() => return,
            Some((_, scope)) => scope,
            // The driver also speaks of processes that are not being recorded, and never end here.
            None if !is_live && matches!(key, Key::Driver(..)) => {
                self.scopes.entry(None).or_default()
            }
            None => self.scopes.entry(event.pid).or_default(),
        };
        let (is_allocation, is_exit, before) = (key.is_allocation(), key == Key::Exit, scope.len());
        match scope.get_mut(&key) {
            _ if !sets => drop(scope.remove(&key)),
            // The first fault is the cause, and the rest are its consequences.
            Some((_, first)) if key == Key::Fault => {
                // The runtime may tell of the same fault again, with its address.
                if !has_address(first) && has_address(event) {
                    first.kind = event.kind.clone();
                }
            }
            Some(_) if matches!(key, Key::Driver(..)) => {}
            // A new identity keeps the place of the old, ahead of the process's other events.
            Some((_, start)) if key == Key::Start => start.kind = event.kind.clone(),
            _ => drop(scope.insert(key, (position, event.clone()))),
        }
        if is_allocation {
            self.allocations = self.allocations + scope.len() - before;
            if self.allocations > MAX_ALLOCATIONS {
                self.forget_small_allocations();
            }
        }
        if is_exit && let Some(pid) = event.pid {
            self.end(pid);
        }
    }

    fn end(&mut self, pid: Pid) {
        let Some(mut scope) = self.scopes.remove(&Some(pid)) else {
            return;
        };
        self.allocations -= scope.keys().filter(|key| key.is_allocation()).count();
        scope.retain(|key, _| key.outlives_its_process());
        scope.shrink_to_fit();
        self.ended.push_back((pid, scope));
        if self.ended.len() > MAX_ENDED_PROCESSES {
            let gravities: Vec<_> = self.ended.iter().map(|(_, scope)| gravity(scope)).collect();
            let least_needed = order_of_forgetting(&gravities)[0];
            self.ended.remove(least_needed);
            for entry in self.forgotten_with(&[gravities[least_needed]]) {
                self.observe(entry.0, &entry.1);
            }
        }
    }

    /// The counts of forgotten processes, with these added. They stand last in any stream.
    fn forgotten_with(&self, more: &[Gravity]) -> Vec<Entry> {
        let failed = more.iter().filter(|gravity| gravity.is_failure()).count();
        let exits = self.ended.iter().filter_map(|(_, it)| it.get(&Key::Exit));
        let time_ns = exits.map(|(_, exit)| exit.time_ns).max().unwrap_or(0);
        let counts = FORGOTTEN.into_iter().zip([more.len(), failed]);
        let total = |(what, more): (&'static str, usize)| {
            let known = self
                .scopes
                .get(&None)
                .and_then(|it| it.get(&Key::Forgotten(what)));
            let count = match known.map(|(_, event)| &event.kind) {
                Some(Kind::Loss(known)) => known.count.saturating_add(more as u64),
                _ => more as u64,
            };
            let event = Event::of_machine(time_ns, Kind::Loss(Loss::new(what, count)));
            (count > 0).then_some((u64::MAX, event))
        };
        counts.filter_map(total).collect()
    }

    /// Keeps the larger half, which holds most of the bytes.
    fn forget_small_allocations(&mut self) {
        let entries = self.scopes.values().flat_map(Scope::values);
        let mut sizes: Vec<_> = entries.filter_map(allocation_rank).collect();
        let middle = sizes.len() / 2;
        let smallest_kept = *sizes.select_nth_unstable(middle).1;
        for scope in self.scopes.values_mut() {
            scope
                .retain(|_, entry| allocation_rank(entry).is_none_or(|rank| rank >= smallest_kept));
        }
        self.allocations = sizes.iter().filter(|&&rank| rank >= smallest_kept).count();
        self.is_partial = true;
    }

    /// Leaves what a window that begins now has to know.
    pub fn forget_ended_processes(&mut self) {
        self.ended.clear();
        if let Some(machine) = self.scopes.get_mut(&None) {
            machine.retain(|key, _| !matches!(key, Key::Forgotten(_) | Key::Driver(..)));
        }
    }

    fn all_scopes(&self) -> impl Iterator<Item = &Scope> {
        let ended = self.ended.iter().map(|(_, scope)| scope);
        self.scopes.values().chain(ended)
    }

    /// The most needed first, each with how its process ended, or will end at best.
    fn ranked(&self) -> Vec<(&Key, &Entry, Gravity)> {
        let failed = self.ended.iter().filter(|(_, it)| gravity(it).is_failure());
        let first_failure = failed.map(|(_, scope)| scope).next();
        let mut ranked = Vec::new();
        for scope in self.all_scopes() {
            let (gravity, has_ended) = (gravity(scope), scope.contains_key(&Key::Exit));
            let is_first = first_failure.is_some_and(|first| std::ptr::eq(first, scope));
            for (key, entry) in scope {
                let need = match key {
                    Key::Host | Key::Clocks | Key::Gpu(_) | Key::Driver(..) => Need::Machine,
                    // How it failed comes before who it was, which can take 16 KiB.
                    Key::Exit | Key::Fault if is_first => Need::FirstFailure,
                    Key::Exit | Key::Fault if gravity == Gravity::Faulted => Need::Fault,
                    Key::Exit if gravity.is_failure() => Need::Failure,
                    Key::Start if gravity.is_failure() => Need::WhoFailed,
                    Key::Allocation(..) => Need::Allocation(Reverse(allocation_rank(entry))),
                    _ if has_ended => Need::Ended(Reverse(gravity)),
                    _ => Need::Live,
                };
                ranked.push((need, key, entry, gravity));
            }
        }
        ranked.sort_by_key(|&(need, key, entry, _)| (need, key, entry.0));
        let ranked = ranked.into_iter();
        ranked
            .map(|(_, key, entry, gravity)| (key, entry, gravity))
            .collect()
    }

    /// In the order in which they happened.
    pub fn entries(&self) -> Vec<&Entry> {
        let mut entries: Vec<_> = self.all_scopes().flatten().collect();
        entries.sort_by_key(|&(key, (position, _))| (position, key));
        entries.into_iter().map(|(_, entry)| entry).collect()
    }

    /// The body of a context chunk, of at most about `max_bytes`: a line of JSON for each entry,
    /// then `true` if there should have been more.
    pub fn to_body(&self, max_bytes: usize) -> Vec<u8> {
        let mut body = Vec::new();
        let mut write = |entry: &Entry, max_bytes| {
            let length = body.len();
            let fits = serde_json::to_writer(&mut body, entry).is_ok() && body.len() <= max_bytes;
            match fits {
                true => body.push(b'\n'),
                false => body.truncate(length),
            }
            fits
        };
        let mut ranked = self.ranked();
        ranked.retain(|(key, ..)| !matches!(key, Key::Forgotten(_)));
        let written = ranked
            .iter()
            .take_while(|(_, entry, _)| write(entry, max_bytes))
            .count();
        let exits = ranked[written..]
            .iter()
            .filter(|(key, ..)| **key == Key::Exit);
        let left_out: Vec<_> = exits.map(|&(.., gravity)| gravity).collect();
        for entry in self.forgotten_with(&left_out) {
            write(&entry, usize::MAX);
        }
        let is_partial = self.is_partial || written < ranked.len();
        body.extend_from_slice(format!("{is_partial}\n").as_bytes());
        body
    }

    pub fn from_body(body: &[u8]) -> Self {
        let lines = body.split(|&byte| byte == b'\n');
        let mut entries: Vec<Entry> = lines
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect();
        entries.sort_by_key(|(position, _)| *position);
        let mut context = Self {
            is_partial: body.ends_with(b"true\n"),
            ..Self::default()
        };
        for (position, event) in &entries {
            context.observe(*position, event);
        }
        context
    }
}

fn has_address(event: &Event) -> bool {
    matches!(&event.kind, Kind::Fault(fault) if fault.address.is_some())
}

fn allocation_rank((position, event): &Entry) -> Option<(u64, u64)> {
    match &event.kind {
        Kind::Memory(change) => Some((change.bytes.unwrap_or(0), *position)),
        _ => None,
    }
}

fn gravity(scope: &Scope) -> Gravity {
    let exit = match scope.get(&Key::Exit).map(|(_, event)| &event.kind) {
        Some(Kind::ProcessExit(exit)) => exit.status,
        _ => None,
    };
    let is_fault = |key: &Key| matches!(key, Key::Fault | Key::Driver(_, DriverEventKind::VmFault));
    Gravity::of(exit, scope.keys().any(is_fault))
}
