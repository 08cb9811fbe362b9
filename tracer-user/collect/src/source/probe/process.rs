//! One process under the probes, and what is wanted of it.

use std::time::Duration;

use rustc_hash::FxHashMap;
use tracer_common::catalogue::Class;
use tracer_common::probe::{ACCOUNTS, Cookie, ProcessControl, Usage};

use super::bpf::{Maps, Outage, ProbeLink, called};
use super::counts::Reported;
use super::functions::{self, Functions};
use super::handover::CountedBy;
use super::health::Health;
use super::sampling::Sampling;
use super::sites::TableTarget;
use super::watcher::copies::ProbedCopies;
use hsatop_event::{Kind, Pid, is_hip};
use hsatop_system::clock::now_ns;
use hsatop_target::discovery::MappedRuntime;
use hsatop_target::{FileId, Target, Task};

const LONGEST_READ: Duration = Duration::from_millis(50);

pub(super) struct ProbedProcess {
    pub(super) pid: Pid,
    /// `None` if it was gone before it could be looked at.
    pub(super) target: Option<Target>,
    pub(super) runtimes: Vec<MappedRuntime>,
    /// Files that are probed before it is listed: those that it has from its parent, or that the
    /// command which hsatop starts is linked to.
    pub(super) expected: Vec<FileId>,
    /// Its copy of HIP, once that has been parsed.
    pub(super) hip: Option<FileId>,
    /// It has started under watch, and may have called HIP before that had probes.
    pub(super) is_hip_late: bool,
    /// It cannot use a GPU, and so gets no probes: see [`Target::has_inherited_driver`].
    pub(super) has_inherited_driver: bool,
    /// For one that was starting: when it had just got its probes, and whether it then had the
    /// driver open. If so, its first `hsa_init` had begun.
    pub(super) driver_check: Option<(u64, bool)>,
    pub(super) counter: CountedBy,
    pub(super) sampling: Sampling,
    /// The probes that stay on, each link with the time since which its file has had one.
    pub(super) links: FxHashMap<FileId, (ProbeLink, u64)>,
    pub(super) last_link_id: u8,
    /// The latest [`Cookie::generation`] on its runtimes, and on its HIP.
    pub(super) generations: [u8; 2],
    /// When its probes last changed as a whole. An earlier call may return unseen.
    pub(super) since_ns: u64,
    pub(super) health: Health,
    pub(super) copies: ProbedCopies,
    reported: Reported,
    /// A read of its memory that is taking too long.
    stalled_read: Option<Task<Option<Vec<u64>>>>,
}

impl ProbedProcess {
    pub(super) fn new(
        pid: Pid,
        target: Option<Target>,
        counter: CountedBy,
        sampling: Sampling,
    ) -> Self {
        Self {
            pid,
            target,
            runtimes: Vec::new(),
            expected: Vec::new(),
            hip: None,
            is_hip_late: false,
            has_inherited_driver: false,
            driver_check: None,
            counter,
            sampling,
            links: FxHashMap::default(),
            last_link_id: 0,
            generations: [0; 2],
            since_ns: 0,
            health: Health::default(),
            copies: ProbedCopies::default(),
            reported: Reported::default(),
            stalled_read: None,
        }
    }

    pub(super) fn hip_file(&self) -> Option<FileId> {
        self.hip.filter(|_| !self.has_inherited_driver)
    }

    /// The runtimes that are to have probes.
    pub(super) fn files(&self) -> impl Iterator<Item = FileId> {
        let mapped = self.runtimes.iter().map(|runtime| runtime.file.id);
        let files = mapped.chain(self.expected.iter().copied());
        files.filter(|_| !self.has_inherited_driver)
    }

    /// Since when it has had all its probes, if it has them.
    pub(super) fn placed_ns(&self) -> Option<u64> {
        let times = self.files().map(|id| Some(self.links.get(&id)?.1));
        times.collect::<Option<Vec<u64>>>()?.into_iter().max()
    }

    /// Call this as soon as a starting process has its probes.
    pub(super) fn check_driver(&mut self) {
        if self.driver_check.is_none() {
            let is_open = self.target.as_ref().and_then(Target::has_driver_open);
            self.driver_check = is_open.map(|is_open| (now_ns(), is_open));
        }
    }

    pub(super) fn windows(&self) -> impl Iterator<Item = &ProbeLink> {
        self.sampling.groups.iter().flat_map(|group| &group.windows)
    }

    pub(super) fn all_links(&self) -> impl Iterator<Item = &ProbeLink> {
        let steady = self.links.values().map(|(link, _)| link);
        steady.chain(self.windows())
    }

    /// Has its links placed again when they are next brought up to date.
    pub(super) fn mark_links_stale(&mut self) {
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

    /// Whether this probe belongs in its steady link.
    pub(super) fn wants(&self, cookie: Cookie) -> bool {
        let is_counted_inside = self.counter.is_inside() && cookie.has(Cookie::HOOKED);
        cookie.has(Cookie::FAULT | Cookie::MEMORY)
            || !(is_counted_inside || self.sampling.is_sampled(cookie.function))
    }

    fn is_costly(&self, function: u16) -> bool {
        self.sampling.changed_since(function).is_some()
            || functions::is_hot(function) && self.counter.is_inside()
    }

    /// Where behind the table the function is to be probed, if not on its export.
    pub(super) fn table_target(&self, function: u16) -> Option<&TableTarget> {
        // Were its probe to move, a wait in progress would return unseen, and the thread's next
        // call would be taken for the same one. A named function must be exact.
        let must_stay = self.sampling.behind_table.contains(&function)
            && functions::class(function) == Class::Wait;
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
                .max(self.sampling.changed_since(function).unwrap_or(0))
    }

    /// The words at these addresses, with 0 for one that is not mapped. `None` if the read is slow:
    /// a hung driver can hold the address space locked, and other processes must still be served.
    pub(super) fn words(&mut self, addresses: Vec<u64>) -> Option<Vec<u64>> {
        self.stalled_read
            .take_if(|read| read.try_answer().is_some() || read.pending() == 0);
        let process = self
            .target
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
        let control = ProcessControl {
            limit_ns: self
                .sampling
                .groups
                .each_ref()
                .map(|group| group.governor.limit_ns()),
            code_start: code.map_or(0, |code| code.start),
            code_end: code.map_or(0, |code| code.end),
            windows: self.sampling.open_windows(),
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
            let is_hooked = |id| {
                functions::describe(id).map_or(0, functions::inherent_flags) & Cookie::HOOKED != 0
            };
            let is_affected = |&id: &u16| {
                (outage.is_total || !functions::is_essential(id))
                    && !(self.counter.is_inside() && is_hooked(id))
                    && maps.stats(self.pid, id).is_some_and(|it| it.count > 0)
            };
            // A function's estimate, if it has one, is earlier in the list.
            missed.extend(called(&usage).filter(is_affected).map(|id| (id, 0)));
        }
        let mut kinds = (self.reported).increments((self.pid, &usage), &missed, maps, functions);
        for kind in kinds.iter_mut().filter(|_| self.is_hip_late) {
            if let Kind::CallCounts(counts) = kind {
                counts.estimated |= is_hip(&counts.function);
            }
        }
        kinds
    }
}
