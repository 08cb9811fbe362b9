//! KFD's events, on which the runtime sleeps. The rules are those of `kfd_events.c`.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::driver::errno;

pub const SIGNAL: u32 = 0;
pub const HARDWARE_EXCEPTION: u32 = 3;
pub const MEMORY_FAULT: u32 = 8;
const DEBUG: u32 = 5;
/// The slots of the event page; other kinds of event are numbered from `FIRST_OTHER_ID`.
const SIGNAL_SLOTS: u32 = 4096;
const FIRST_OTHER_ID: u32 = 1 << 30;

/// `struct kfd_event_data`. A signal event's `data` starts with the age that the waiter last saw.
#[repr(C)]
pub struct Awaited {
    data: [u64; 4],
    extension: u64,
    id: u32,
    pad: u32,
}

struct Event {
    kind: u32,
    auto_reset: bool,
    is_set: bool,
    /// One more than the times that it has been set.
    age: u64,
    waiters: u32,
    data: [u64; 4],
}

type Table = BTreeMap<u32, Event>;

#[derive(Default)]
pub struct Events {
    table: Mutex<Table>,
    changed: Condvar,
}

impl Events {
    fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_mailbox(kind: u32) -> bool {
        matches!(kind, SIGNAL | DEBUG)
    }

    pub fn create(&self, kind: u32, auto_reset: bool) -> io::Result<u32> {
        let mut table = self.lock();
        let ids = if Self::has_mailbox(kind) {
            1..SIGNAL_SLOTS
        } else {
            FIRST_OTHER_ID..u32::MAX
        };
        let mut taken = table.range(ids.clone()).map(|(id, _)| *id);
        let id = ids
            .into_iter()
            .find(|id| taken.next() != Some(*id))
            .ok_or_else(|| errno(libc::ENOSPC))?;
        table.insert(
            id,
            Event {
                kind,
                auto_reset,
                is_set: false,
                age: 1,
                waiters: 0,
                data: [0; 4],
            },
        );
        Ok(id)
    }

    pub fn destroy(&self, id: u32) {
        if self
            .lock()
            .remove(&id)
            .is_some_and(|event| event.waiters > 0)
        {
            self.changed.notify_all();
        }
    }

    pub fn set(&self, id: u32) {
        if self.lock().get_mut(&id).is_some_and(Event::set) {
            self.changed.notify_all();
        }
    }

    pub fn reset(&self, id: u32) {
        if let Some(event) = self.lock().get_mut(&id) {
            event.is_set = false;
        }
    }

    /// Sets every event of one kind, and gives its waiters `data`.
    pub fn raise(&self, kind: u32, data: [u64; 4]) {
        for event in self.lock().values_mut().filter(|event| event.kind == kind) {
            event.data = data;
            event.set();
        }
        self.changed.notify_all();
    }

    /// Returns whether the events came in time.
    pub fn wait(&self, awaited: &mut [Awaited], all: bool, timeout: Duration) -> io::Result<bool> {
        let mut table = self.lock();
        if !awaited.iter().all(|one| table.contains_key(&one.id)) {
            return Err(errno(libc::EINVAL));
        }
        let enlist = |one: &Awaited| table.get_mut(&one.id).map_or(0, |event| event.enlist(one));
        let ages: Vec<u64> = awaited.iter().map(enlist).collect();
        let is_complete = |table: &Table| {
            let has_come = |(one, age): (&Awaited, &u64)| {
                table.get(&one.id).is_none_or(|event| event.age != *age)
            };
            let mut come = awaited.iter().zip(&ages).map(has_come);
            if all {
                come.all(|come| come)
            } else {
                come.any(|come| come)
            }
        };
        let woken = self
            .changed
            .wait_timeout_while(table, timeout, |table| !is_complete(table));
        let (mut table, _) = woken.unwrap_or_else(PoisonError::into_inner);
        let completed = is_complete(&table);
        let mut result = Ok(completed);
        for (one, age) in awaited.iter_mut().zip(ages) {
            match table.get_mut(&one.id) {
                Some(event) => event.discharge(one, completed && event.age != age),
                None => result = Err(errno(libc::EIO)),
            }
        }
        result
    }
}

impl Event {
    /// Returns whether anyone waits.
    fn set(&mut self) -> bool {
        self.is_set = !self.auto_reset || self.waiters == 0;
        self.age += 1;
        self.waiters > 0
    }

    /// Returns an age from which the event's differs once it has come for this waiter.
    fn enlist(&mut self, waiter: &Awaited) -> u64 {
        let was_missed = self.kind == SIGNAL && ![0, self.age].contains(&waiter.data[0]);
        let has_come = self.is_set || was_missed;
        self.is_set &= !self.auto_reset;
        self.waiters += 1;
        if has_come { 0 } else { self.age }
    }

    fn discharge(&mut self, waiter: &mut Awaited, has_come: bool) {
        self.waiters = self.waiters.saturating_sub(1);
        match self.kind {
            SIGNAL if has_come && waiter.data[0] != 0 => waiter.data[0] = self.age,
            MEMORY_FAULT | HARDWARE_EXCEPTION if has_come => waiter.data = self.data,
            _ => {}
        }
    }
}
