//! Where threads are that have not changed for a while, in a process whose queues stand still.
//!
//! No probe sees a wait that began before hsatop did, but its stack shows it. Unwinding reads
//! libraries, so it has a worker of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::thread_stacks::{self, Stack, StackRequest, ThreadStacks};
use crate::source::cpu_budget::cpu_time;
use hsatop_event::{Pid, SECOND_NS, ThreadState};
use hsatop_target::{Service, Target, Unwinder};

pub(super) const UNCHANGED_NS: u64 = SECOND_NS;
const REQUEST_PERIOD_NS: u64 = 3 * SECOND_NS;
const MAX_THREADS_AT_ONCE: usize = 64;
/// The share of one core that unwinding may take, beyond a first burst.
const CPU_SHARE: f64 = 0.003;
/// Enough to read the tables of a framework's libraries.
const BURST_NS: u64 = 2 * SECOND_NS;
/// After this long without a request, the libraries' tables are let go.
const KEEP_TABLES: Duration = Duration::from_secs(5);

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
        // Its interpreter alone is looked for only once, which is left out of the budget.
        if request.threads.is_empty() {
            let found = thread_stacks::read(&mut self.unwinder, &request);
            return (request.target.pid(), found);
        }
        thread::sleep(Duration::from_nanos(self.owed_ns).div_f64(CPU_SHARE));
        for gone in self.known.extract_if(.., |target| !target.is_alive()) {
            self.unwinder.forget(gone.pid());
        }
        let (stacks, cost_ns) = cpu_time(|| thread_stacks::read(&mut self.unwinder, &request));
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

/// One process's stacks.
#[derive(Default)]
pub(super) struct StackSampler {
    /// Each with the time at which it was asked for.
    known: HashMap<Pid, (u64, Stack)>,
    asked_ns: u64,
    is_awaited: bool,
    has_asked: bool,
    /// The version of its interpreter.
    pub(super) python: Option<Arc<str>>,
}

impl StackSampler {
    /// True once, as the interpreter is then to be looked for.
    pub(super) fn take_first_request(&mut self) -> bool {
        let is_first = !std::mem::replace(&mut self.has_asked, true);
        self.is_awaited |= is_first;
        is_first
    }

    pub(super) fn receive(&mut self, found: ThreadStacks) {
        self.python = found.python.or(self.python.take());
        let dated = |(tid, stack)| (tid, (self.asked_ns, stack));
        self.known.extend(found.stacks.into_iter().map(dated));
        self.is_awaited = false;
    }

    pub(super) fn forget(&mut self) {
        self.known.clear();
    }

    /// Adds the stacks that still hold. Gives the threads to ask about now, with whether each runs.
    ///
    /// A thread may poll, and so never be unchanged. If it `is_of_interest`, it is asked about again
    /// and again, as is one that runs.
    pub(super) fn annotate(
        &mut self,
        threads: &mut [ThreadState],
        is_of_interest: impl Fn(Pid) -> bool,
        now_ns: u64,
    ) -> Option<Vec<(Pid, bool)>> {
        let mut earlier = std::mem::take(&mut self.known);
        let mut wanted = Vec::new();
        for thread in threads {
            let is_changing = thread.unchanged_ns < UNCHANGED_NS;
            if is_changing && !is_of_interest(thread.tid) {
                continue;
            }
            let runs = thread.activity == ThreadState::RUNNING;
            let holds_ns = match is_changing {
                true => 2 * REQUEST_PERIOD_NS,
                false => thread.unchanged_ns,
            };
            let known = earlier.remove(&thread.tid);
            let known = known.filter(|(asked_ns, _)| now_ns - asked_ns <= holds_ns);
            if runs || is_changing || known.is_none() {
                wanted.push((thread.tid, runs));
            }
            if let Some((asked_ns, stack)) = known {
                stack.annotate(thread);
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
