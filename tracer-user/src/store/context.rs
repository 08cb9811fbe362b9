//! The events that still hold at some point of a stream: who is running, on what, with which memory.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::event::{Event, Exit, GpuIndex, Kind, MemoryOp, MemorySpace, Pid};

const MAX_ALLOCATIONS: usize = 1 << 15;
const MAX_ENDED_PROCESSES: usize = 256;

/// A later event replaces an earlier one with the same key. A context that has to be cut short
/// keeps the variants that come first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    Host,
    Clocks,
    Gpu(GpuIndex),
    Start,
    Exit,
    Fault,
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

    fn is_allocation(&self) -> bool {
        matches!(self, Self::Allocation(..))
    }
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
            Some(_) if !matches!(key, Key::Fault | Key::Exit | Key::Attach) => return,
            Some((_, scope)) => scope,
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
        scope.retain(|key, _| *key <= Key::Attach);
        scope.shrink_to_fit();
        self.ended.push_back((pid, scope));
        if self.ended.len() > MAX_ENDED_PROCESSES {
            let oldest_success = self.ended.iter().position(|(_, scope)| succeeded(scope));
            self.ended.remove(oldest_success.unwrap_or(0));
        }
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

    pub fn forget_ended_processes(&mut self) {
        self.ended.clear();
    }

    /// The most needed first.
    fn ranked(&self) -> Vec<&Entry> {
        let scopes = self
            .scopes
            .values()
            .chain(self.ended.iter().map(|(_, scope)| scope));
        let mut entries: Vec<_> = scopes.flatten().collect();
        entries.sort_by_key(|&(key, entry)| {
            let size = allocation_rank(entry);
            (size.is_some(), std::cmp::Reverse(size), key, entry.0)
        });
        entries.into_iter().map(|(_, entry)| entry).collect()
    }

    /// In the order in which they happened.
    pub fn entries(&self) -> Vec<&Entry> {
        let mut entries = self.ranked();
        entries.sort_by_key(|(position, _)| position);
        entries
    }

    /// The body of a context chunk, of at most about `max_bytes`: a line of JSON for each entry,
    /// then `true` if there should have been more.
    pub fn to_body(&self, max_bytes: usize) -> Vec<u8> {
        let mut body = Vec::new();
        let mut is_partial = self.is_partial;
        for entry in self.ranked() {
            let length = body.len();
            if serde_json::to_writer(&mut body, entry).is_err() || body.len() > max_bytes {
                body.truncate(length);
                is_partial = true;
                break;
            }
            body.push(b'\n');
        }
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

fn succeeded(scope: &Scope) -> bool {
    let exit = scope.get(&Key::Exit).map(|(_, event)| &event.kind);
    matches!(exit, Some(Kind::ProcessExit(exit)) if exit.status == Some(Exit::Code(0)))
}
