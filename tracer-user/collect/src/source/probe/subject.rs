//! One process under the probes, and what is wanted of it.

use std::time::Duration;

use rustc_hash::FxHashMap;
use tracer_common::catalogue::Class;
use tracer_common::probe::{ACCOUNTS, Control, Cookie, Usage};

use super::counts::Reported;
use super::functions::{self, Functions};
use super::handover::Counter;
use super::health::Health;
use super::kernel::{Link, Maps, Outage, called};
use super::sampling::Sampling;
use super::sites::TableTarget;
use hsatop_event::{Kind, Pid};
use hsatop_system::clock::now_ns;
use hsatop_target::discovery::MappedRuntime;
use hsatop_target::{FileId, Target, Task};

const LONGEST_READ: Duration = Duration::from_millis(50);

pub(super) struct Subject {
    pub(super) pid: Pid,
    /// `None` if it was gone before it could be looked at.
    pub(super) process: Option<Target>,
    pub(super) runtimes: Vec<MappedRuntime>,
    /// Files that are probed in case it loads one of them.
    pub(super) expected: Vec<FileId>,
    pub(super) counter: Counter,
    pub(super) sampling: Sampling,
    /// Its own probes that stay on, each with when the file's first were placed.
    pub(super) links: FxHashMap<FileId, (Link, u64)>,
    pub(super) last_link_id: u8,
    /// No call that began earlier is sure to have its return seen.
    pub(super) since_ns: u64,
    pub(super) health: Health,
    reported: Reported,
    /// A read of its memory that has overrun.
    stalled_read: Option<Task<Option<Vec<u64>>>>,
}

impl Subject {
    pub(super) fn new(
        pid: Pid,
        process: Option<Target>,
        counter: Counter,
        sampling: Sampling,
    ) -> Self {
        Self {
            pid,
            process,
            runtimes: Vec::new(),
            expected: Vec::new(),
            counter,
            sampling,
            links: FxHashMap::default(),
            last_link_id: 0,
            since_ns: 0,
            health: Health::default(),
            reported: Reported::default(),
            stalled_read: None,
        }
    }

    pub(super) fn files(&self) -> impl Iterator<Item = FileId> {
        let mapped = self.runtimes.iter().map(|runtime| runtime.file.id);
        mapped.chain(self.expected.iter().copied())
    }

    pub(super) fn windows(&self) -> impl Iterator<Item = &Link> {
        self.sampling.groups.iter().flat_map(|group| &group.windows)
    }

    pub(super) fn all_links(&self) -> impl Iterator<Item = &Link> {
        let steady = self.links.values().map(|(link, _)| link);
        steady.chain(self.windows())
    }

    /// Has its own links placed again when they are next brought up to date.
    pub(super) fn doubt_links(&mut self) {
        for (link, _) in self.links.values_mut() {
            link.is_stale = true;
        }
    }

    /// Its counts until now may lack calls, and its waits may have ended.
    pub(super) fn note_outage(&mut self, outage: Outage, usage: Option<&Usage>) {
        self.since_ns = now_ns();
        self.health.note_outage(outage, usage);
        let spent_ns = usage.map_or([0; ACCOUNTS], |usage| usage.cost_ns);
        self.sampling.interrupt(outage.since_ns, now_ns(), spent_ns);
    }

    /// Whether a probe that stays on is wanted.
    pub(super) fn wants(&self, cookie: Cookie) -> bool {
        let is_counted_inside = self.counter.is_inside() && cookie.has(Cookie::HOOKED);
        cookie.has(Cookie::FAULT | Cookie::MEMORY)
            || !(is_counted_inside || self.sampling.is_governed(cookie.function))
    }

    /// Whether it cannot bear a probe on the function that is shared by all processes.
    pub(super) fn shuns(&self, function: u16) -> bool {
        self.sampling.untimed.contains(&function) || self.is_costly(function)
    }

    fn is_costly(&self, function: u16) -> bool {
        self.sampling.special_since(function).is_some()
            || functions::is_hot(function) && self.counter.is_inside()
    }

    /// Where behind the table the function is to be probed, if not on its export.
    pub(super) fn table_target(&self, function: u16) -> Option<&TableTarget> {
        // Were its probe to move, a wait in progress would return unseen, and the thread's next
        // call would be taken for the same one. A named function must be exact.
        let must_stay =
            self.sampling.promoted.contains(&function) && functions::class(function) == Class::Wait;
        let table = self.sampling.table.as_ref()?;
        table
            .get(&function)
            .filter(|_| self.is_costly(function) && !must_stay)
    }

    /// Whether a call that began at `start_ns` will be seen to return.
    pub(super) fn follows(&self, function: u16, start_ns: u64) -> bool {
        start_ns
            >= self
                .since_ns
                .max(self.sampling.special_since(function).unwrap_or(0))
    }

    /// The words at these addresses, with 0 for one that is not mapped. `None` if the read is slow:
    /// a hung driver can hold the address space locked, and other processes must still be served.
    pub(super) fn words(&mut self, addresses: Vec<u64>) -> Option<Vec<u64>> {
        self.stalled_read
            .take_if(|read| read.try_answer().is_some() || read.pending() == 0);
        let process = self
            .process
            .clone()
            .filter(|_| self.stalled_read.is_none())?;
        let mut read = Task::spawn(move || {
            let memory = process.memory().ok()?;
            let words = addresses.iter().map(|&at| memory.u64(at).unwrap_or(0));
            Some(words.collect()).filter(|_| memory.is_current())
        });
        let words = read.answer_within(LONGEST_READ);
        self.stalled_read = (read.pending() > 0).then_some(read);
        words?
    }

    pub(super) fn write_control(&self, maps: &mut Maps) {
        let code = self.runtimes.first().map(|runtime| &runtime.code);
        let control = Control {
            limit_ns: self
                .sampling
                .groups
                .each_ref()
                .map(|group| group.governor.limit_ns()),
            code_start: code.map_or(0, |code| code.start),
            code_end: code.map_or(0, |code| code.end),
            windows: self.sampling.gates(),
            ..self.counter.control()
        };
        maps.set_control(self.pid, control);
    }

    /// What has been counted, lost and spent since the last report.
    pub(super) fn report(&mut self, maps: &Maps, functions: &Functions, now_ns: u64) -> Vec<Kind> {
        let Some(usage) = maps.usage(self.pid) else {
            return Vec::new();
        };
        let mut missed = self.sampling.estimate(&usage, now_ns);
        if let Some(outage) = self.health.take_outage() {
            let is_hooked =
                |id| functions::describe(id).map_or(0, functions::nature) & Cookie::HOOKED != 0;
            let is_affected = |&id: &u16| {
                (outage.is_total || !functions::is_essential(id))
                    && !(self.counter.is_inside() && is_hooked(id))
                    && maps.stats(self.pid, id).is_some_and(|it| it.count > 0)
            };
            // A function's estimate, if it has one, is earlier in the list.
            missed.extend(called(&usage).filter(is_affected).map(|id| (id, 0)));
        }
        self.reported
            .news((self.pid, &usage), &missed, maps, functions)
    }
}
