//! One process under the probes, and what is wanted of it.

use rustc_hash::FxHashMap;
use tracer_common::catalogue::Class;
use tracer_common::probe::{Control, Cookie};

use super::counts::Reported;
use super::functions::{self, Functions};
use super::handover::Counter;
use super::kernel::{Link, Maps};
use super::sampling::Sampling;
use super::sites::TableTarget;
use crate::event::{Kind, Pid};
use crate::source::process::MappedRuntime;
use crate::target::{FileId, Target as Process};

pub(super) struct Subject {
    pub(super) pid: Pid,
    /// `None` if it was gone before it could be looked at.
    pub(super) process: Option<Process>,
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
    reported: Reported,
}

impl Subject {
    pub(super) fn new(
        pid: Pid,
        process: Option<Process>,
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
            reported: Reported::default(),
        }
    }

    pub(super) fn files(&self) -> impl Iterator<Item = FileId> {
        let mapped = self.runtimes.iter().map(|runtime| runtime.file.id);
        mapped.chain(self.expected.iter().copied())
    }

    pub(super) fn all_links(&self) -> impl Iterator<Item = &Link> {
        let windows = self.sampling.groups.iter().flat_map(|group| &group.windows);
        self.links.values().map(|(link, _)| link).chain(windows)
    }

    /// Whether a probe that stays on is wanted.
    pub(super) fn wants(&self, cookie: Cookie) -> bool {
        let is_counted_inside = self.counter.is_inside() && cookie.has(Cookie::HOOKED);
        cookie.has(Cookie::FAULT | Cookie::MEMORY)
            || !(is_counted_inside || self.sampling.is_governed(cookie.function))
    }

    /// Whether it cannot bear a probe on the function that is shared by all processes.
    pub(super) fn shuns(&self, function: u16) -> bool {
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
            .filter(|_| self.shuns(function) && !must_stay)
    }

    /// Whether a call that began at `start_ns` will be seen to return.
    pub(super) fn follows(&self, function: u16, start_ns: u64) -> bool {
        start_ns
            >= self
                .since_ns
                .max(self.sampling.special_since(function).unwrap_or(0))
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
        let missed = self.sampling.estimate(&usage, now_ns);
        self.reported
            .news((self.pid, &usage), &missed, maps, functions)
    }
}
