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
use hsatop_system::clock;
use hsatop_target::{Service, Target, Unwinder};

pub(super) const UNCHANGED_NS: u64 = SECOND_NS;
const REQUEST_PERIOD_NS: u64 = 3 * SECOND_NS;
const MAX_THREADS_AT_ONCE: usize = 64;
/// While the next is awaited, the stack of a thread that polls is shown for up to this long.
const LONGEST_HOLD_NS: u64 = 5 * REQUEST_PERIOD_NS;
/// The shares of one core that unwinding may take beyond a first burst: for the processes that
/// have no queues, and for those that have. A data loader's many workers so hold up no rank.
pub(super) const CPU_SHARES: [f64; 2] = [0.002, 0.01];
/// Enough to read the tables of a framework's libraries.
const BURST_NS: u64 = 2 * SECOND_NS;
/// After this long without a request, the libraries' tables are let go.
const KEEP_TABLES: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct StackReader {
    cpu_share: f64,
    unwinder: Unwinder,
    /// The processes that the unwinder knows.
    known: Vec<Target>,
    /// When its share of the time will have paid for the work so far.
    paid_ns: u64,
}

impl StackReader {
    pub(super) fn new(cpu_share: f64) -> Self {
        Self {
            cpu_share,
            ..Self::default()
        }
    }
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
        let cpu_share = self.cpu_share;
        let earning_ns = |ns: u64| (ns as f64 / cpu_share) as u64;
        let debt_ns = (self.paid_ns).saturating_sub(clock::now_ns() + earning_ns(BURST_NS));
        thread::sleep(Duration::from_nanos(debt_ns));
        for gone in self.known.extract_if(.., |target| !target.is_alive()) {
            self.unwinder.forget(gone.pid());
        }
        let (stacks, cost_ns) = cpu_time(|| thread_stacks::read(&mut self.unwinder, &request));
        self.paid_ns = self.paid_ns.max(clock::now_ns()) + earning_ns(cost_ns);
        let pid = request.target.pid();
        self.known.retain(|target| target.pid() != pid);
        self.known.push(request.target);
        (pid, stacks)
    }

    fn idle_after(&self) -> Duration {
        KEEP_TABLES
    }

    fn idle(&mut self) {
        (self.unwinder, self.known) = Default::default();
    }
}

/// One process's stacks.
#[derive(Default)]
pub(super) struct StackSampler {
    /// Each with the time at which it was read.
    known: HashMap<Pid, (u64, Stack)>,
    asked_ns: u64,
    last_asked: Pid,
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
        let dated = |(tid, stack)| (tid, (found.read_ns, stack));
        self.known.extend(found.stacks.into_iter().map(dated));
        self.is_awaited = false;
    }

    pub(super) fn known_count(&self) -> usize {
        self.known.len()
    }

    pub(super) fn forget(&mut self) {
        self.known.clear();
    }

    /// Adds the stacks that still hold. Gives the threads to ask about now, with whether each runs.
    ///
    /// A thread may poll, and so never be unchanged. If it is the main one, or the process
    /// `has_work`, it is asked about again and again, as is one that runs.
    pub(super) fn annotate(
        &mut self,
        threads: &mut [ThreadState],
        main_thread: Pid,
        has_work: bool,
        now_ns: u64,
    ) -> Option<Vec<(Pid, bool)>> {
        let mut earlier = std::mem::take(&mut self.known);
        let mut wanted = Vec::new();
        for thread in threads {
            let is_changing = thread.unchanged_ns < UNCHANGED_NS;
            if is_changing && !has_work && thread.tid != main_thread {
                continue;
            }
            let runs = thread.activity == ThreadState::RUNNING;
            let holds_ns = match is_changing {
                true if self.is_awaited => LONGEST_HOLD_NS,
                true => 2 * REQUEST_PERIOD_NS,
                false => thread.unchanged_ns,
            };
            let known = earlier.remove(&thread.tid);
            let known = known.filter(|(read_ns, _)| now_ns.saturating_sub(*read_ns) <= holds_ns);
            if runs || is_changing || known.is_none() {
                wanted.push((thread.tid, runs));
            }
            if let Some((read_ns, stack)) = known {
                stack.annotate(thread);
                self.known.insert(thread.tid, (read_ns, stack));
            }
        }
        if wanted.is_empty() || self.is_awaited || now_ns < self.asked_ns + REQUEST_PERIOD_NS {
            return None;
        }
        // The main thread each time, and the others in turn.
        wanted.sort_unstable_by_key(|&(tid, _)| (tid != main_thread, tid <= self.last_asked, tid));
        wanted.truncate(MAX_THREADS_AT_ONCE);
        self.last_asked = wanted.last()?.0;
        (self.asked_ns, self.is_awaited) = (now_ns, true);
        Some(wanted)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn more_polling_threads_than_one_request_holds_are_asked_about_in_turn() {
        let polling = |tid| ThreadState {
            tid,
            ..ThreadState::default()
        };
        let mut threads = Vec::from_iter((1..=180).map(polling));
        let (mut sampler, mut asked) = (StackSampler::default(), BTreeSet::new());
        for turn in 1..=3 {
            let wanted = sampler.annotate(&mut threads, 100, true, turn * REQUEST_PERIOD_NS);
            let wanted = wanted.unwrap();
            assert_eq!(wanted[0].0, 100);
            asked.extend(wanted.into_iter().map(|it| it.0));
            sampler.receive(ThreadStacks::default());
        }
        assert_eq!(asked.len(), 180);
    }
}
