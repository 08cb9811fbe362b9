//! The events that still hold at some point of a stream: who is running, on what, with which memory.

mod body;

use std::cmp::Reverse;
use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use self::body::{BodyWriter, LeftOut};
use hsatop_event::description::{StateKey, StateRole};
use hsatop_event::{
    Event, Fault, Kind, Loss, MemoryChange, Payload, Pid, ProcessExit, Severity,
    order_of_forgetting,
};

const MAX_ALLOCATIONS: usize = 1 << 15;
const MAX_ENDED_PROCESSES: usize = 256;
const FORGOTTEN: [&str; 2] = [Loss::ENDED_PROCESSES, Loss::FAILED_PROCESSES];

/// The order in which entries get room in a context that has to be cut short.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Machine,
    FirstFailure,
    Fault,
    Failure,
    WhoFailed,
    Live,
    Ended(Reverse<Severity>),
    Allocation(Reverse<Option<(u64, u64)>>),
    Site,
    CodeListing,
}

/// An event, after its position in the stream.
pub type ContextEntry = (u64, Event);
type Scope = FxHashMap<StateKey, ContextEntry>;

#[derive(Clone, Default)]
pub struct Context {
    /// The machine, and each live process.
    scopes: FxHashMap<Option<Pid>, Scope>,
    ended: VecDeque<(Pid, Scope)>,
    allocations: usize,
    pub left_out: LeftOut,
    /// Whether [`Self::forget_ended_processes`] has forgotten a failure, or a fault of a GPU.
    pub has_forgotten_a_failure: bool,
}

impl Context {
    #[inline(always)]
    pub fn observe(&mut self, position: u64, event: &Event) {
        if let Some((key, sets)) = event.kind.state() {
            self.change(key, sets, position, event);
        }
    }

    fn change(&mut self, key: StateKey, sets: bool, position: u64, event: &Event) {
        let is_live = key.role == StateRole::Identity || self.scopes.contains_key(&event.pid);
        let ended = self.ended.iter_mut().rev();
        let scope = match ended
            .take_while(|_| !is_live)
            .find(|(pid, _)| Some(*pid) == event.pid)
        {
            Some(_) if !key.role.outlives_its_process() => return,
            Some((_, scope)) => scope,
            // The driver also speaks of processes that are not being recorded, and never end here.
            None if !is_live && key.role.is_from_driver() => self.scopes.entry(None).or_default(),
            None => self.scopes.entry(event.pid).or_default(),
        };
        let (is_allocation, is_exit, before) = (
            key.role == StateRole::Allocation,
            key.role == StateRole::Exit,
            scope.len(),
        );
        match scope.get_mut(&key) {
            _ if !sets => drop(scope.remove(&key)),
            // The first fault is the cause, and the rest are its consequences.
            Some((_, first)) if key.role == StateRole::Fault => {
                // The runtime may tell of the same fault again, with its address.
                if !has_address(first) && has_address(event) {
                    first.kind = event.kind.clone();
                }
            }
            Some(_) if key.role.is_from_driver() => {}
            // A new identity keeps the place of the old, ahead of the process's other events.
            Some((_, start)) if key.role == StateRole::Identity => start.kind = event.kind.clone(),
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
        self.allocations -= scope
            .keys()
            .filter(|key| key.role == StateRole::Allocation)
            .count();
        scope.retain(|key, _| key.role.outlives_its_process());
        scope.shrink_to_fit();
        self.ended.push_back((pid, scope));
        if self.ended.len() > MAX_ENDED_PROCESSES {
            let severities: Vec<_> = self
                .ended
                .iter()
                .map(|(_, scope)| severity(scope))
                .collect();
            let least_needed = order_of_forgetting(&severities)[0];
            self.ended.remove(least_needed);
            for entry in self.forgotten_with(&[severities[least_needed]]) {
                self.observe(entry.0, &entry.1);
            }
        }
    }

    /// The counts of forgotten processes, with these added. They stand last in any stream.
    fn forgotten_with(&self, more: &[Severity]) -> Vec<ContextEntry> {
        let failed = more.iter().filter(|severity| severity.is_failure()).count();
        let exits = self.ended.iter().filter_map(|(_, it)| exit(it));
        let time_ns = exits.map(|(_, exit)| exit.time_ns).max().unwrap_or(0);
        let counts = FORGOTTEN.into_iter().zip([more.len(), failed]);
        let total = |(what, more): (&'static str, usize)| {
            let machine = self.scopes.get(&None).into_iter().flat_map(Scope::values);
            let mut known = machine.filter_map(|(_, event)| Loss::of(&event.kind));
            let known = known.find(|it| it.what == what).map_or(0, |it| it.count);
            let count = known.saturating_add(more as u64);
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
        self.left_out.anything_else = true;
    }

    /// A window that begins now has no part in failures that are over.
    pub fn forget_ended_processes(&mut self) {
        self.has_forgotten_a_failure = self.ended.iter().any(|it| severity(&it.1).is_failure());
        self.ended.clear();
        if let Some(machine) = self.scopes.get_mut(&None) {
            self.has_forgotten_a_failure |= machine.keys().any(|key| key.role.is_from_driver());
            machine.retain(|key, _| key.role != StateRole::Forgotten && !key.role.is_from_driver());
        }
    }

    fn all_scopes(&self) -> impl Iterator<Item = &Scope> {
        let ended = self.ended.iter().map(|(_, scope)| scope);
        self.scopes.values().chain(ended)
    }

    /// The most needed entries first, each with the severity of its process so far.
    fn ranked(&self) -> Vec<(&StateKey, &ContextEntry, Severity)> {
        let failed = self
            .ended
            .iter()
            .filter(|(_, it)| severity(it).is_failure());
        let first_failure = failed.map(|(_, scope)| scope).next();
        let mut ranked = Vec::new();
        for scope in self.all_scopes() {
            let (severity, has_ended) = (severity(scope), exit(scope).is_some());
            let is_first = first_failure.is_some_and(|first| std::ptr::eq(first, scope));
            for (key, entry) in scope {
                let need = match key.role {
                    StateRole::Machine | StateRole::DriverFault | StateRole::Reset => Need::Machine,
                    // How it failed comes before who it was, which can take 16 KiB.
                    StateRole::Exit | StateRole::Fault if is_first => Need::FirstFailure,
                    StateRole::Exit | StateRole::Fault if severity == Severity::Faulted => {
                        Need::Fault
                    }
                    StateRole::Exit if severity.is_failure() => Need::Failure,
                    StateRole::Identity if severity.is_failure() => Need::WhoFailed,
                    StateRole::Allocation => Need::Allocation(Reverse(allocation_rank(entry))),
                    StateRole::Site if matches!(entry.1.kind, Kind::Site(_)) => Need::Site,
                    StateRole::Site => Need::CodeListing,
                    StateRole::Forgotten
                    | StateRole::Exit
                    | StateRole::Fault
                    | StateRole::Identity
                    | StateRole::Observation
                    | StateRole::Live => match has_ended {
                        true => Need::Ended(Reverse(severity)),
                        false => Need::Live,
                    },
                };
                ranked.push((need, key, entry, severity));
            }
        }
        ranked.sort_by_key(|&(need, key, entry, _)| (need, key, entry.0));
        let ranked = ranked.into_iter();
        ranked
            .map(|(_, key, entry, severity)| (key, entry, severity))
            .collect()
    }

    /// In the order in which they happened.
    pub fn entries(&self) -> Vec<&ContextEntry> {
        let mut entries: Vec<_> = self.all_scopes().flatten().collect();
        entries.sort_by_key(|&(key, (position, _))| (position, key));
        entries.into_iter().map(|(_, entry)| entry).collect()
    }

    /// The body of a context chunk, of at most about `max_bytes`.
    pub fn to_body(&self, max_bytes: usize) -> Vec<u8> {
        let mut ranked = self.ranked();
        ranked.retain(|(key, ..)| key.role != StateRole::Forgotten);
        let mut body = BodyWriter::default();
        let written = ranked
            .iter()
            .take_while(|(_, entry, _)| body.entry(entry, max_bytes))
            .count();
        let exits = ranked[written..]
            .iter()
            .filter(|(key, ..)| key.role == StateRole::Exit);
        let severities: Vec<_> = exits.map(|&(.., severity)| severity).collect();
        let forgotten = self.forgotten_with(&severities);
        for entry in &forgotten {
            body.entry(entry, usize::MAX);
        }
        let mut left_out = self.left_out;
        for (key, ..) in &ranked[written..] {
            match key.role {
                StateRole::Site => left_out.sites += 1,
                _ => left_out.anything_else = true,
            }
        }
        body.finish(left_out)
    }

    pub fn from_body(body: &[u8]) -> Self {
        let (mut entries, left_out) = body::read(body);
        entries.sort_by_key(|(position, _)| *position);
        let mut context = Self {
            left_out,
            ..Self::default()
        };
        for (position, event) in &entries {
            context.observe(*position, event);
        }
        context
    }
}

fn has_address(event: &Event) -> bool {
    Fault::of(&event.kind).is_some_and(|fault| fault.address.is_some())
}

fn allocation_rank((position, event): &ContextEntry) -> Option<(u64, u64)> {
    Some((MemoryChange::of(&event.kind)?.bytes.unwrap_or(0), *position))
}

fn exit(scope: &Scope) -> Option<&ContextEntry> {
    scope.get(&StateKey {
        role: StateRole::Exit,
        kind: ProcessExit::KIND,
        id: [0, 0],
    })
}

fn severity(scope: &Scope) -> Severity {
    let status = exit(scope).and_then(|(_, event)| ProcessExit::of(&event.kind)?.status);
    let is_fault = |key: &StateKey| matches!(key.role, StateRole::Fault | StateRole::DriverFault);
    Severity::of(status, scope.keys().any(is_fault))
}
