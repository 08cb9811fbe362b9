//! Whose queues an eviction or a restore is about.
//!
//! Older drivers name the process by its pid on the host, and newer ones by its pid in its own
//! namespace, which the processes of other containers may have too. Then the event waits until the
//! accounts show whose evicted time has grown.

use std::collections::{HashMap, VecDeque};

use hsatop_event::{DriverEvent, Event, GpuIndex, Kind, Pid, SECOND_NS};

/// Evicted time grows only when the eviction ends, and most end within this.
const SETTLES_NS: u64 = 2 * SECOND_NS;
/// An event is read a little after it happens, and the accounts may have been read in between.
const READ_WITHIN_NS: u64 = SECOND_NS / 2;
const MAX_WAITING: usize = 4096;

/// A process that may use a GPU.
pub(super) struct User {
    pub(super) pid: Pid,
    pub(super) gpu: GpuIndex,
    /// Those by which the driver may name it.
    pub(super) numbers: [u32; 2],
    /// Read only where another process shares one of its numbers.
    pub(super) evicted_ms: Option<u64>,
}

#[derive(Default)]
pub(super) struct Evictions {
    users: Vec<User>,
    /// When each user's evicted time was last seen to grow.
    grown_ns: HashMap<(Pid, GpuIndex), u64>,
    /// Each with its time, and the processes that it may be about.
    waiting: VecDeque<(u64, DriverEvent, Vec<Pid>)>,
}

impl Evictions {
    /// Gives the event back unless it must wait.
    pub(super) fn add(&mut self, time_ns: u64, event: DriverEvent, number: u32) -> Option<Event> {
        let users = self.users.iter();
        let named = users.filter(|user| user.gpu == event.gpu && user.numbers.contains(&number));
        let pids: Vec<Pid> = named.map(|user| user.pid).collect();
        if pids.len() > 1 && self.waiting.len() < MAX_WAITING {
            self.waiting.push_back((time_ns, event, pids));
            return None;
        }
        Some(of_only(time_ns, event, &pids))
    }

    /// Takes a reading of the accounts, and gives the events that have waited long enough.
    pub(super) fn update(&mut self, now_ns: u64, users: Vec<User>) -> Vec<Event> {
        let key = |user: &User| (user.pid, user.gpu);
        let earlier: HashMap<_, _> = self
            .users
            .iter()
            .map(|it| (key(it), it.evicted_ms))
            .collect();
        self.grown_ns.retain(|user, _| earlier.contains_key(user));
        for user in &users {
            if matches!(earlier.get(&key(user)), Some(&ms @ Some(_)) if user.evicted_ms > ms) {
                self.grown_ns.insert(key(user), now_ns);
            }
        }
        self.users = users;
        let is_due = |(time_ns, ..): &mut (u64, _, _)| *time_ns + SETTLES_NS <= now_ns;
        let mut events = Vec::new();
        while let Some((time_ns, event, mut pids)) = self.waiting.pop_front_if(is_due) {
            let since_ns = time_ns.saturating_sub(READ_WITHIN_NS);
            pids.retain(|&pid| self.grown_ns.get(&(pid, event.gpu)) >= Some(&since_ns));
            events.push(of_only(time_ns, event, &pids));
        }
        events
    }
}

/// Unless there is just one process, the event is the GPU's alone.
fn of_only(time_ns: u64, event: DriverEvent, pids: &[Pid]) -> Event {
    Event {
        time_ns,
        pid: pids.first().copied().filter(|_| pids.len() == 1),
        kind: Kind::Driver(event),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whose an eviction of pid 1 is, when two containers' first processes gain so much time.
    fn owner(gains_ms: [u64; 2]) -> Option<Pid> {
        let users = |evicted_ms: [u64; 2]| {
            let user = |(pid, ms)| User {
                pid,
                gpu: 0,
                numbers: [pid, 1],
                evicted_ms: Some(50 + ms),
            };
            [70, 80].into_iter().zip(evicted_ms).map(user).collect()
        };
        let mut evictions = Evictions::default();
        evictions.update(SECOND_NS, users([0, 0]));
        assert!(
            evictions
                .add(2 * SECOND_NS, DriverEvent::default(), 1)
                .is_none()
        );
        assert!(evictions.update(3 * SECOND_NS, users(gains_ms)).is_empty());
        evictions.update(4 * SECOND_NS, users(gains_ms))[0].pid
    }

    #[test]
    fn a_shared_pid_goes_to_the_only_process_whose_time_grew() {
        assert_eq!([[0, 9], [9, 9], [0, 0]].map(owner), [Some(80), None, None]);
    }
}
