//! The thread that reads the targets.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use super::observer::{Pass, Watched};
use crate::source::pace::cpu_time;
use hsatop_event::SECOND_NS;
use hsatop_system::clock;

/// The mean time between samples, and the share of one core that they may take.
const STEADY: (u64, f64) = (10_000_000, 0.004);
/// The same while a process has only just begun, as it may end as soon.
const EAGER: (u64, f64) = (1_000_000, 0.05);

/// How long the end of an interval waits for a fresh reading before it takes the last one.
const DETAIL_WAIT: Duration = Duration::from_millis(15);
/// A read blocks while the target holds its address space's lock, as it may in a hung driver.
const STUCK_AFTER_NS: u64 = 2 * SECOND_NS;

#[derive(Default)]
struct State {
    watched: Arc<[Arc<Watched>]>,
    /// Detailed passes asked for, and the last of them that was made.
    asked: u64,
    answered: u64,
    /// When the reading of one process that is under way began.
    busy_since_ns: Option<u64>,
    /// A thread ends once this is no longer the one that it began with.
    generation: u64,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    /// False for a thread that has been replaced.
    fn begin_step(&self, generation: u64) -> bool {
        let mut state = self.state();
        let is_current = state.generation == generation;
        if is_current {
            state.busy_since_ns = Some(clock::now_ns());
        }
        is_current
    }

    fn wait_while(
        &self,
        limit: Duration,
        holds: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(self.state(), limit, holds);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

pub(super) struct Sampler(Arc<Shared>);

impl Sampler {
    pub(super) fn start() -> Self {
        let sampler = Self(Arc::default());
        sampler.spawn(0);
        sampler
    }

    fn spawn(&self, generation: u64) {
        let shared = Arc::clone(&self.0);
        thread::spawn(move || sample(&shared, generation));
    }

    pub(super) fn set(&self, watched: Arc<[Arc<Watched>]>) {
        self.0.update(|state| state.watched = watched);
    }

    pub(super) fn read_in_detail(&self) {
        self.0.update(|state| state.asked += 1);
        drop(
            self.0
                .wait_while(DETAIL_WAIT, |state| state.answered < state.asked),
        );
    }

    /// The stuck thread keeps its one observer locked, and the new thread passes that one by.
    pub(super) fn replace_if_stuck(&self, now_ns: u64) {
        let mut state = self.0.state();
        let is_overdue = |since_ns: &mut u64| now_ns > *since_ns + STUCK_AFTER_NS;
        if state.busy_since_ns.take_if(is_overdue).is_some() {
            state.generation += 1;
            self.spawn(state.generation);
        }
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.0.update(|state| state.generation += 1);
    }
}

fn sample(shared: &Shared, generation: u64) {
    let random = RandomState::new();
    let mut watched: Arc<[Arc<Watched>]> = Arc::default();
    let (mut pause, mut last_cost_ns) = (Duration::ZERO, 0);
    loop {
        let state = shared.wait_while(pause, |state| {
            let is_same = state.generation == generation && Arc::ptr_eq(&state.watched, &watched);
            is_same && state.answered == state.asked
        });
        if state.generation != generation {
            return;
        }
        let now_ns = clock::now_ns();
        let (asked, detailed) = (state.asked, state.answered < state.asked);
        watched = Arc::clone(&state.watched);
        drop(state);

        let pass = Pass {
            detailed,
            processes: watched.len(),
        };
        let observe = |work: fn(&Watched, Pass)| {
            for one in watched.iter().take_while(|_| shared.begin_step(generation)) {
                work(one, pass);
            }
        };
        // First of all: the longer we have held a core, the more we disturb what we sample.
        let ((), cost_ns) = cpu_time(|| observe(Watched::read_queues));
        observe(Watched::find_queues);
        observe(Watched::read_threads);
        shared.update(|state| {
            if state.generation == generation {
                (state.answered, state.busy_since_ns) = (asked, None);
            }
        });

        // The lesser of two, as looking up a new name makes one pass far dearer than the next.
        let usual_cost_ns = std::mem::replace(&mut last_cost_ns, cost_ns).min(cost_ns);
        let any_new = watched.iter().any(|one| one.is_newborn(now_ns));
        let (shortest_ns, share) = if any_new { EAGER } else { STEADY };
        let mean_ns = shortest_ns
            .max((usual_cost_ns as f64 / share) as u64)
            .min(SECOND_NS);
        // Even steps would fall into step with a periodic load, and see only one phase of it.
        pause = match watched.len() {
            0 => Duration::from_secs(3600),
            _ => Duration::from_nanos(random.hash_one(now_ns) % (2 * mean_ns)),
        };
    }
}
