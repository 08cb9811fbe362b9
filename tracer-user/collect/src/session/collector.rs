//! The collect loop: all live sources, polled in rounds and merged by time.

use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};

use super::attachments::InjectedSource;
use super::intervals::Intervals;
use super::roster::Roster;
use super::{Scope, SourceConfig};
use crate::CallFilter;
use crate::source::driver::DriverSource;
use crate::source::inject::{AttachConfig, Preload};
use crate::source::launch::CommandRuntimes;
use crate::source::probe::{ProbeSource, WatchConfig};
use crate::source::sampler::SamplerSource;
use crate::source::{LOOK_PERIOD, Message, REPORT_LIMIT, Round, Source, SourceOutput, wait_while};
use hsatop_event::{Control, Event, GpuInfo, Kind, Notice, Pid};
use hsatop_system::clock::now_ns;
use hsatop_target::discovery::has_runtime;

const WATCHING_ROUND_NS: u64 = 20_000_000;
/// A round costs something for each, so with more than this there are half as many rounds.
const MANY_TARGETS: usize = 32;
/// Rings fill quickly.
const ATTACHED_ROUND_NS: u64 = 4_000_000;
/// How long full rings, which are read in portions, may keep the other sources waiting.
const LONGEST_CATCH_UP_NS: u64 = 100_000_000;
/// How long the start waits for the names of the processes that only the driver tells of.
const IDENTIFYING_LIMIT: Duration = Duration::from_secs(1);

/// How much [`Collector::start`] waits for. An attach that was asked for is always waited for.
pub enum StartUp {
    /// Only the list of processes, which is the first batch. Their probes are placed afterwards.
    Preview,
    /// Also their probes.
    Complete,
    /// The same, for a command that is held meanwhile.
    Command(Launched),
}

#[derive(Default)]
pub struct Launched {
    pub runtimes: CommandRuntimes,
    pub preload: Option<Preload>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BatchKind {
    /// What [`StartUp::Preview`] found. No interval has passed, so there are no rates yet.
    Preview,
    WithinInterval,
    EndsInterval,
    /// It ends an interval too.
    Last {
        targets_are_gone: bool,
    },
}

/// What a command does with the stream.
pub trait Consumer {
    /// Called before each round, and false to end the session.
    fn proceed(&mut self, collector: &mut Collector) -> bool;

    /// An error ends the session at once.
    fn consume(&mut self, batch: &mut Vec<Event>, kind: BatchKind) -> Result<()>;
}

struct Sources {
    probes: ProbeSource,
    driver: DriverSource,
    sampler: SamplerSource,
    injected: InjectedSource,
}

impl Sources {
    const COUNT: usize = 4;

    /// In the order of polling. They are finished in the opposite order.
    fn all(&mut self) -> [&mut dyn Source; Self::COUNT] {
        let Self {
            probes,
            driver,
            sampler,
            injected,
        } = self;
        [probes, driver, sampler, injected]
    }
}

pub struct Collector {
    sources: Sources,
    roster: Roster,
    gpus: Vec<GpuInfo>,
    intervals: Intervals,
    /// What `--calls` said.
    calls: CallFilter,
    /// What the sources have yielded since the last batch.
    output: SourceOutput,
    has_preview: bool,
    outlasts_refusals: bool,
    last_round_ns: u64,
    /// Set while the sources make their reports for the end of an interval.
    reports_due_ns: Option<u64>,
    catching_up_since_ns: Option<u64>,
}

impl Collector {
    pub fn start(
        scope: &Scope,
        config: &SourceConfig,
        interval: Duration,
        start_up: StartUp,
    ) -> Result<Self> {
        let has_preview = matches!(start_up, StartUp::Preview);
        let launched = match start_up {
            StartUp::Command(launched) => Some(launched),
            StartUp::Preview | StartUp::Complete => None,
        };
        let attaches_now = launched.is_none() && scope.attaches(config);
        let mut collector = Self::open(scope, config, interval, launched)?;
        collector.has_preview = has_preview;
        if attaches_now || !has_preview {
            let Self {
                sources,
                roster,
                output,
                ..
            } = &mut collector;
            wait_while(IDENTIFYING_LIMIT, || {
                roster.refresh(now_ns(), &mut output.events);
                roster.is_identifying()
            });
            sources.probes.await_probes(output);
            collector.deliver_messages();
            match attaches_now {
                true => collector.attach_to_all()?,
                false => collector.poll(false),
            }
        }
        collector.intervals.begin_first_interval();
        Ok(collector)
    }

    fn open(
        scope: &Scope,
        config: &SourceConfig,
        interval: Duration,
        launched: Option<Launched>,
    ) -> Result<Self> {
        let attaches = scope.attaches(config);
        let (command, preload) = launched.map(|it| (it.runtimes, it.preload)).unzip();
        let (preload, mut output) = (preload.flatten(), SourceOutput::default());
        let intervals = Intervals::start(interval, scope, config, &mut output.events);
        let (began_ns, preloaded) = (now_ns(), preload.is_some());
        let mut injected = InjectedSource::new(Self::attach_config(config), attaches, preload);
        // Unless all are sure to be targets, a mistake has to be reported before any is touched.
        let attaches_first =
            command.is_none() && attaches && scope.pids.iter().all(|&pid| has_runtime(pid));
        let attached = match attaches_first {
            true => scope.pids.clone(),
            false => Vec::new(),
        };
        injected.attach_before_probes(&attached);
        let driver = DriverSource::start(&config.roots, &mut output);
        let gpus = driver.gpus().to_vec();
        let watch = WatchConfig {
            pids: scope.pids.clone(),
            calls: config.calls.clone(),
            budget: config.budget,
            gpus: gpus.clone(),
            command,
            preloaded,
            attached,
            began_ns,
        };
        let probes = ProbeSource::start(watch, &mut output)?;
        // The roster must know who has a runtime before it hears who has the driver open.
        output.messages.reverse();
        let sampler = SamplerSource::start();
        let mut collector = Self {
            sources: Sources {
                probes,
                driver,
                sampler,
                injected,
            },
            roster: Roster::new(scope.pids.clone()),
            gpus,
            intervals,
            calls: config.calls.clone(),
            output,
            has_preview: false,
            outlasts_refusals: scope.outlasts_refusals,
            last_round_ns: now_ns(),
            reports_due_ns: None,
            catching_up_since_ns: None,
        };
        collector.deliver_messages();
        Ok(collector)
    }

    pub fn attach_config(config: &SourceConfig) -> AttachConfig {
        AttachConfig {
            args: config.capture.clone(),
            budget: config.budget,
            calls: config.calls.clone(),
        }
    }

    fn attach_to_all(&mut self) -> Result<()> {
        for &root in self.roster.roots() {
            if self.roster.tree(Some(root)).is_empty() {
                bail!(
                    "cannot attach to process {root}: neither it nor a descendant has the HSA \
                     runtime (libhsa-runtime64) loaded, or it cannot be read without sudo; \
                     `sudo hsatop` lists the processes that use a GPU"
                );
            }
        }
        self.send(self.roster.tree(None).into_iter().map(Message::Attach));
        wait_while(Duration::MAX, || {
            self.poll(false);
            self.sources.injected.is_joining()
        });
        self.check_refusals()
    }

    /// Of a whole machine, some processes may refuse; of those that were named, none may.
    fn check_refusals(&mut self) -> Result<()> {
        let injected = &mut self.sources.injected;
        let is_excused =
            self.roster.roots().is_empty() && (injected.ever_attached || self.outlasts_refusals);
        let refusal = injected.first_refusal.take();
        refusal.filter(|_| !is_excused).map_or(Ok(()), Err)
    }

    /// Collects until the consumer has had enough, and then leaves every process. It also fails if
    /// an attach that was asked for on the command line has been refused since the start.
    pub fn run(mut self, consumer: &mut impl Consumer) -> Result<()> {
        let mut batch = Vec::new();
        if self.has_preview {
            merge(&mut self.output.events, &mut batch);
            consumer.consume(&mut batch, BatchKind::Preview)?;
        }
        while consumer.proceed(&mut self) {
            let kind = self.next_batch(&mut batch);
            consumer.consume(&mut batch, kind)?;
        }
        let targets_are_gone = self.targets_are_gone();
        self.poll(false);
        for index in (0..Sources::COUNT).rev() {
            self.with_source(index, now_ns(), true, |source, round, out| {
                source.finish(round, out)
            });
        }
        merge(&mut self.output.events, &mut batch);
        self.intervals.end_interval(&mut batch);
        consumer.consume(&mut batch, BatchKind::Last { targets_are_gone })?;
        self.check_refusals()
    }

    /// Waits for the next round, and fills `batch` with its events in time order, or with a
    /// portion of the rings that are too full for a round.
    fn next_batch(&mut self, batch: &mut Vec<Event>) -> BatchKind {
        let ends_interval = self.await_round();
        let since_ns = *self.catching_up_since_ns.get_or_insert_with(now_ns);
        if self.output.events.is_empty()
            && now_ns() < since_ns + LONGEST_CATCH_UP_NS
            && self.sources.injected.catch_up(&mut self.output.events)
        {
            // Portions overlap in time, so sorting each would not put the stream in order.
            batch.clear();
            std::mem::swap(&mut self.output.events, batch);
            return BatchKind::WithinInterval;
        }
        self.catching_up_since_ns = None;

        self.poll(ends_interval);
        merge(&mut self.output.events, batch);
        if !ends_interval {
            return BatchKind::WithinInterval;
        }
        self.reports_due_ns = None;
        self.intervals.end_interval(batch);
        BatchKind::EndsInterval
    }

    /// True if the round is to end an interval. Rounds go on while the sources make their reports.
    fn await_round(&mut self) -> bool {
        let period_ns = match self.sources.injected.is_active() {
            true => ATTACHED_ROUND_NS,
            false if self.roster.targets().len() > MANY_TARGETS => 2 * WATCHING_ROUND_NS,
            false => WATCHING_ROUND_NS,
        };
        let round_due_ns = self.last_round_ns + period_ns;
        loop {
            let (now_ns, interval_ends_ns) = (now_ns(), self.intervals.interval_ends_ns());
            if self.reports_due_ns.is_none() && now_ns >= interval_ends_ns {
                self.reports_due_ns = Some(now_ns + REPORT_LIMIT.as_nanos() as u64);
                for index in 0..Sources::COUNT {
                    self.with_source(index, now_ns, false, |it, round, _| {
                        it.request_report(round)
                    });
                }
            }
            let reports_due_ns = self.reports_due_ns;
            let look_ns = match reports_due_ns {
                Some(due_ns) if now_ns >= due_ns || !self.is_reporting() => return true,
                Some(_) => now_ns + LOOK_PERIOD.as_nanos() as u64,
                None => interval_ends_ns,
            };
            if now_ns >= round_due_ns {
                return false;
            }
            thread::sleep(Duration::from_nanos(look_ns.min(round_due_ns) - now_ns));
        }
    }

    fn is_reporting(&mut self) -> bool {
        self.sources.all().into_iter().any(Source::is_reporting)
    }

    fn poll(&mut self, ends_interval: bool) {
        let now_ns = now_ns();
        self.last_round_ns = now_ns;
        self.roster.refresh(now_ns, &mut self.output.events);
        self.output.round_start = self.output.events.len();
        for index in 0..Sources::COUNT {
            self.with_source(index, now_ns, ends_interval, |it, round, out| {
                it.poll(round, out)
            });
        }
    }

    fn with_source(
        &mut self,
        index: usize,
        now_ns: u64,
        ends_interval: bool,
        work: impl FnOnce(&mut dyn Source, &Round, &mut SourceOutput),
    ) {
        let round = Round {
            now_ns,
            ends_interval,
            targets: self.roster.targets(),
            gpus: &self.gpus,
        };
        work(self.sources.all()[index], &round, &mut self.output);
        self.deliver_messages();
    }

    fn send(&mut self, messages: impl IntoIterator<Item = Message>) {
        self.output.messages.extend(messages);
        self.deliver_messages();
    }

    fn deliver_messages(&mut self) {
        for message in self.output.messages.drain(..) {
            self.roster.receive(&message);
            for source in self.sources.all() {
                source.receive(&message);
            }
        }
    }

    /// Carries out what concerns the sources.
    pub fn apply(&mut self, control: &Control) {
        let tree = |&root: &Pid| self.roster.tree(Some(root));
        match control {
            Control::Attach(root) if tree(root).is_empty() => {
                let text = format!(
                    "process {root} cannot be attached: it has ended, or reading it needs sudo"
                );
                self.notify(Notice::new("attach_request", text));
            }
            Control::Attach(root) => self.send(tree(root).into_iter().map(Message::Attach)),
            Control::Detach(root) => self.send(tree(root).into_iter().map(Message::Detach)),
            Control::PauseCapture(root, paused) => {
                let pids = tree(root).into_iter();
                self.send(pids.map(|pid| Message::PauseCapture(pid, *paused)));
            }
            Control::Counters(pid, names) => self.send([Message::Counters(*pid, names.clone())]),
            Control::LogAllCalls(true) => self.send([Message::SelectCalls(CallFilter::all())]),
            Control::LogAllCalls(false) => self.send([Message::SelectCalls(self.calls.clone())]),
            Control::SaveRecent => {}
        }
    }

    pub fn notify(&mut self, notice: Notice) {
        let event = Event::of_machine(now_ns(), Kind::Notice(notice));
        self.output.events.push(event);
    }

    /// Never so for a whole machine.
    pub fn targets_are_gone(&self) -> bool {
        self.roster.have_roots_ended()
    }

    pub fn has_captured_all(&self) -> bool {
        self.sources.injected.has_captured_all()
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
