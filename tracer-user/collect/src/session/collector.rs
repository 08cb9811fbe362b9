//! All live sources, polled in rounds and merged by time.

use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};

use super::attachments::Attachments;
use super::driver_only::DriverOnly;
use super::observer::Observer;
use super::{Scope, SourceConfig, is_in_tree};
use crate::CallFilter;
use crate::source::Round;
use crate::source::driver::Driver;
use crate::source::inject::{AttachConfig, Preload};
use crate::source::peek::Peek;
use crate::source::probe::{WatchConfig, Watcher};
use hsatop_event::Control;
use hsatop_event::{Event, GpuInfo, Kind, Notice, Pid};
use hsatop_system::clock::now_ns;
use hsatop_target::discovery::GpuProcess;
use hsatop_target::discovery::has_runtime;

const WATCHING_ROUND_NS: u64 = 20_000_000;
/// A round costs something for each, so with more than this there are half as many rounds.
const MANY_TARGETS: usize = 32;
/// Rings fill quickly.
const ATTACHED_ROUND_NS: u64 = 4_000_000;
/// How long full rings, which are read in portions, may keep the other sources waiting.
const LONGEST_CATCH_UP_NS: u64 = 100_000_000;

/// A command that has been started and is held until the probes are in place.
#[derive(Default)]
pub struct Launched {
    pub expected_runtimes: Vec<PathBuf>,
    pub preload: Option<Preload>,
}

pub struct Collector {
    roots: Vec<Pid>,
    calls: CallFilter,
    observer: Observer,
    watcher: Watcher,
    driver: Driver,
    gpus: Vec<GpuInfo>,
    driver_only: DriverOnly,
    peek: Peek,
    attachments: Attachments,
    targets: Vec<GpuProcess>,
    /// Those that came between rounds.
    pending: Vec<Event>,
    last_round_ns: u64,
    catching_up_since_ns: Option<u64>,
}

impl Collector {
    /// Returns once the probes and any attach are in place.
    pub fn start(
        scope: &Scope,
        args: &SourceConfig,
        interval: Duration,
        launched: Option<Launched>,
    ) -> Result<Self> {
        let attaches_now = launched.is_none() && scope.attaches(args);
        let mut collector = Self::open(scope, args, interval, launched)?;
        if attaches_now {
            collector.attach_to_all()?;
        } else {
            collector.poll(false);
        }
        collector.observer.begin_first_interval();
        Ok(collector)
    }

    /// As [`Self::start`], but leaves reading the processes to the first round. With many, that
    /// would hold up a screen that can already list them.
    pub fn start_for_a_screen(
        scope: &Scope,
        args: &SourceConfig,
        interval: Duration,
    ) -> Result<Self> {
        if scope.attaches(args) {
            return Self::start(scope, args, interval, None);
        }
        let mut collector = Self::open(scope, args, interval, None)?;
        collector.watcher.collect(&mut collector.pending);
        collector.driver.introduce(now_ns(), &mut collector.pending);
        collector.last_round_ns = now_ns();
        collector.observer.begin_first_interval();
        Ok(collector)
    }

    fn open(
        scope: &Scope,
        args: &SourceConfig,
        interval: Duration,
        launched: Option<Launched>,
    ) -> Result<Self> {
        let attach = scope.attaches(args);
        let is_running = launched.is_none();
        let launched = launched.unwrap_or_default();
        let mut pending = Vec::new();
        let observer =
            Observer::start(interval, args.title.clone(), args.stall_after, &mut pending);
        let began_ns = now_ns();
        let preloaded = launched.preload.is_some();
        let mut attachments = Attachments::new(Self::attach_config(args), attach, launched.preload);
        // Unless all are sure to be targets, a mistake has to be reported before any is touched.
        let goes_ahead = is_running && attach && scope.pids.iter().all(|&pid| has_runtime(pid));
        let attached = if goes_ahead {
            scope.pids.clone()
        } else {
            Vec::new()
        };
        attachments.start_ahead(&attached);
        let driver = Driver::new(&args.roots);
        Ok(Self {
            roots: scope.pids.clone(),
            calls: args.calls.clone(),
            observer,
            watcher: Watcher::start(WatchConfig {
                pids: scope.pids.clone(),
                calls: args.calls.clone(),
                budget: args.budget,
                expected_runtimes: launched.expected_runtimes,
                preloaded,
                attached,
                began_ns,
            })?,
            gpus: driver.gpus().to_vec(),
            driver,
            driver_only: DriverOnly::default(),
            peek: Peek::new(),
            attachments,
            targets: Vec::new(),
            pending,
            last_round_ns: 0,
            catching_up_since_ns: None,
        })
    }

    pub fn attach_config(args: &SourceConfig) -> AttachConfig {
        AttachConfig {
            args: args.capture.clone(),
            calls: args.calls.clone(),
        }
    }

    fn attach_to_all(&mut self) -> Result<()> {
        for &root in &self.roots {
            if self.tree(root).is_empty() {
                bail!(
                    "cannot attach to process {root}: neither it nor a descendant has the HSA \
                     runtime (libhsa-runtime64) loaded, or it cannot be read without sudo; \
                     `sudo hsatop` lists the processes that use a GPU"
                );
            }
        }
        for target in self.watcher.targets() {
            self.attachments.request(target.pid);
        }
        self.poll(false);
        while self.attachments.is_joining() {
            thread::sleep(Duration::from_millis(1));
            self.poll(false);
        }
        self.check_refusals()
    }

    /// Of a whole machine, some processes may refuse; of those that were named, none may.
    fn check_refusals(&mut self) -> Result<()> {
        let is_excused = self.roots.is_empty() && self.attachments.ever_attached;
        let refusal = self.attachments.first_refusal.take();
        refusal.filter(|_| !is_excused).map_or(Ok(()), Err)
    }

    /// The processes with a runtime, from `root` down.
    fn tree(&self, root: Pid) -> Vec<Pid> {
        let pids = self.watcher.targets().iter().map(|target| target.pid);
        pids.filter(|&pid| is_in_tree(pid, root)).collect()
    }

    /// Waits for the next round, and fills `batch` with its events in time order, or with a
    /// portion of the rings that are too full for a round. True if it ended an interval.
    pub fn next_round(&mut self, batch: &mut Vec<Event>) -> bool {
        let period_ns = match self.attachments.is_active() {
            true => ATTACHED_ROUND_NS,
            false if self.targets.len() > MANY_TARGETS => 2 * WATCHING_ROUND_NS,
            false => WATCHING_ROUND_NS,
        };
        let interval_ends_ns = self.observer.interval_ends_ns();
        let due_ns = interval_ends_ns.min(self.last_round_ns + period_ns);
        thread::sleep(Duration::from_nanos(due_ns.saturating_sub(now_ns())));
        let since_ns = *self.catching_up_since_ns.get_or_insert_with(now_ns);
        if self.pending.is_empty()
            && now_ns() < since_ns + LONGEST_CATCH_UP_NS
            && self.attachments.catch_up(&mut self.pending)
        {
            // Portions overlap in time, so sorting each would not put the stream in order.
            batch.clear();
            std::mem::swap(&mut self.pending, batch);
            return false;
        }
        self.catching_up_since_ns = None;

        let ends_interval = now_ns() >= interval_ends_ns;
        self.poll(ends_interval);
        merge(&mut self.pending, batch);
        if ends_interval {
            self.observer.end_interval(batch);
        }
        ends_interval
    }

    fn poll(&mut self, ends_interval: bool) {
        let now_ns = now_ns();
        self.last_round_ns = now_ns;
        self.refresh_targets(now_ns, ends_interval);
        let round = Round {
            now_ns,
            ends_interval,
            targets: &self.targets,
            gpus: &self.gpus,
        };
        let events = &mut self.pending;
        let probed_from = events.len();
        self.watcher.poll(&round, events);
        self.attachments
            .poll(&round, &mut self.watcher, events, probed_from);
        self.peek.poll(&round, events);
        let before = events.len();
        self.driver.poll(&round, events);
        if events.len() > before {
            (self.peek).expect_queues(|pid| self.driver.compute_queues(pid));
        }
    }

    fn refresh_targets(&mut self, now_ns: u64, ends_interval: bool) {
        self.watcher.targets().clone_into(&mut self.targets);
        for target in &mut self.targets {
            target.packets = self.peek.packets(target.pid);
        }
        if ends_interval {
            for pid in self.driver.pids() {
                let is_new = self.targets.iter().all(|target| target.pid != pid);
                let is_under = |&root: &Pid| is_in_tree(pid, root);
                if is_new && (self.roots.is_empty() || self.roots.iter().any(is_under)) {
                    self.driver_only.adopt(pid, now_ns, &mut self.pending);
                }
            }
        }
        self.driver_only
            .add_to(&mut self.targets, now_ns, &mut self.pending);
    }

    /// Carries out what concerns the sources.
    pub fn apply(&mut self, control: &Control) {
        match control {
            Control::Attach(root) => {
                let tree = self.tree(*root);
                if tree.is_empty() {
                    let text = format!(
                        "process {root} cannot be attached: it has ended, or reading it needs sudo"
                    );
                    self.notify(Notice::new("attach_request", text));
                }
                tree.into_iter()
                    .for_each(|pid| self.attachments.request(pid));
            }
            Control::Detach(root) => {
                for pid in self.tree(*root) {
                    self.attachments
                        .release(pid, &mut self.watcher, &mut self.pending);
                }
            }
            Control::PauseCapture(root, paused) => {
                for pid in self.tree(*root) {
                    self.attachments.set_paused(pid, *paused);
                }
            }
            Control::Counters(pid, names) => self.attachments.set_counters(*pid, names.clone()),
            Control::LogAllCalls(all) => {
                let calls = if *all {
                    CallFilter::all()
                } else {
                    self.calls.clone()
                };
                self.watcher.set_calls(calls.clone());
                self.attachments.set_calls(calls);
            }
            Control::SaveRecent => {}
        }
    }

    /// Fills `batch` with what has been found so far, without a round.
    pub fn take_pending(&mut self, batch: &mut Vec<Event>) {
        merge(&mut self.pending, batch);
    }

    pub fn notify(&mut self, notice: Notice) {
        let event = Event::of_machine(now_ns(), Kind::Notice(notice));
        self.pending.push(event);
    }

    /// Never so for a whole machine.
    pub fn targets_are_gone(&self) -> bool {
        !self.watcher.roots_alive()
    }

    pub fn has_captured_all(&self) -> bool {
        self.attachments.has_captured_all()
    }

    /// Leaves every process, and fills `batch` with the last events.
    /// Fails if an attach that was asked for on the command line was refused since the start.
    pub fn finish(mut self, batch: &mut Vec<Event>) -> Result<()> {
        self.poll(false);
        let mut last = Vec::new();
        self.attachments.detach_all(&mut last);
        // The stream ends on what held while we were looking.
        last.retain(|event| !matches!(event.kind, Kind::Attach(attach) if !attach.attached));
        self.pending.append(&mut last);
        self.poll(true);
        let outcome = self.check_refusals();
        self.watcher.finish(&mut self.pending);
        merge(&mut self.pending, batch);
        self.observer.end_interval(batch);
        outcome
    }
}

/// Moves `pending` into `batch` in time order. The buffers swap, so neither is allocated anew.
fn merge(pending: &mut Vec<Event>, batch: &mut Vec<Event>) {
    batch.clear();
    std::mem::swap(pending, batch);
    // The host's description opens a stream, whatever older events a source brings along.
    let opening = batch.iter().take(2);
    let opening = opening.take_while(|event| matches!(event.kind, Kind::Host(_) | Kind::Clocks(_)));
    let skipped = opening.count();
    batch[skipped..].sort_by_key(|event| event.time_ns);
}
