//! One attach to one process, from the handshake to the last record.

mod detach;

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use tracer_common::catalogue::hip::HIP_FUNCTIONS;
use tracer_common::launch::FIRST_REQUEST;
use tracer_common::record::{KernelRecord, RecordKind};
use tracer_common::ring::{Corrupt, Writers};
use tracer_common::shared::{LibraryRefusal, PASSED_LAUNCH_NS, mode};

use super::calls::{self, Calls};
use super::clock_map::HostClock;
use super::decoder::WorkDecoder;
use super::hooked::HookedLibraries;
use super::inside::InsideDecoder;
use super::library::{ANSWER_PATIENCE, NO_ANSWER};
use super::records::RecordStream;
use super::resident::LibraryClaim;
use super::sites::{self, Sites};
use super::sweep::copies_in_flight;
use super::totals::{ReportedTotals, UNSEEN_PACKETS};
use super::{AttachConfig, wording};
use crate::counters::DispatchLookup;
use crate::source::Round;
use crate::source::code_objects::CodeObjects;
use crate::{CallFilter, counters};
use hsatop_event::{Attach, Event, Kind, Loss, Notice, Overhead, Pid, SECOND_NS};
use hsatop_system::clock;
use hsatop_target::{Target, Task};

const EXEC_CHECK_NS: u64 = SECOND_NS / 4;
/// Under `--timing submits`, how long the window's last submits are given to end.
const LAST_SUBMITS_NS: u64 = SECOND_NS / 4;

/// About a thousand dispatches, whose events stay in the cache on their way to the file.
const PORTION_WORDS: u64 = 12 << 10;

/// So many more dispatches with no stream than with one show that HIP's calls do not make them.
const LEAST_OUTSIDE_HIP: u64 = 1_000;

const CORRUPT: &str = "the process has overwritten the memory that it shares with hsatop";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Over {
    /// The process has died, or runs another program.
    Gone,
    /// The library has ended the attach by itself.
    Left,
    Corrupt,
}

pub struct Attachment {
    target: Target,
    claim: LibraryClaim,
    records: RecordStream,
    /// The request to end, and how long its answer is awaited.
    leaving: Option<(u32, Instant)>,
    over: Option<Over>,
    paused: bool,
    decoder: WorkDecoder,
    calls: Calls,
    hooked: HookedLibraries,
    code_objects: CodeObjects,
    inside: InsideDecoder,
    sites: Sites,
    counters: Option<counters::CounterDecoder>,
    counter_args: counters::CounterConfig,
    /// Makes the request for a new choice of counters. It reads the target's files, and can block.
    counter_change: Option<Task<Result<Option<counters::CounterRequest>>>>,
    /// For the next poll.
    waiting: Vec<Event>,
    totals: ReportedTotals,
    exec_checked_ns: u64,
    window_full_ns: Option<u64>,
}

impl Attachment {
    /// Loads the library if it is not there yet, and waits until its hooks are in place.
    pub fn attach(pid: Pid, config: &AttachConfig) -> Result<Self> {
        let target = Target::open(pid).context("there is no such process")?;
        let claim = LibraryClaim::of_process(&target)?;
        let attachment = Self::begin(target, claim, config)?;
        let Self { claim, target, .. } = &attachment;
        if !claim.library.await_answer(
            attachment.records.request,
            target,
            Instant::now() + ANSWER_PATIENCE,
        ) {
            match target.is_alive() {
                true => bail!(NO_ANSWER),
                false => bail!("it has ended"),
            }
        }
        attachment.await_counters();
        attachment
            .refusal()
            .map_or(Ok(attachment), |why| Err(anyhow!(why)))
    }

    /// So that they too cover the first kernel after the attach.
    fn await_counters(&self) {
        let deadline = Instant::now() + ANSWER_PATIENCE;
        while self.counters.is_some()
            && !self.claim.memory.header().counters.is_answered()
            && self.refusal().is_none()
            && self.target.is_alive()
            && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Makes the request, and does not wait for its answer.
    fn begin(target: Target, claim: LibraryClaim, config: &AttachConfig) -> Result<Self> {
        let mut attachment = Self::new(target, claim, config)?;
        let claim = &attachment.claim;
        (attachment.records.discard(claim.memory.rings()).ok()).context(CORRUPT)?;
        attachment.calls = Calls::from_now(&claim.memory.header().calls);
        attachment.totals = ReportedTotals::of(claim.memory.header());
        attachment.records.request = claim.library.request(true);
        Ok(attachment)
    }

    /// Takes over the attach that a library began by itself, with all that it has recorded since.
    /// `clock` has readings from before then.
    pub(super) fn adopt(
        target: Target,
        claim: LibraryClaim,
        config: &AttachConfig,
        clock: HostClock,
    ) -> Result<Self> {
        let mut attachment = Self::new(target, claim, config)?;
        attachment.records.request = FIRST_REQUEST;
        attachment.decoder.context.clock = clock;
        if attachment.counters.is_some() && attachment.claim.library.is_answered(FIRST_REQUEST) {
            let text = "it went on before hsatop could ask for counters, so its first kernels may \
                        have none";
            attachment.post(Kind::Notice(Notice::new("counters_late", text)));
        }
        Ok(attachment)
    }

    /// Says what is to be captured.
    fn new(target: Target, claim: LibraryClaim, config: &AttachConfig) -> Result<Self> {
        let (pid, args) = (target.pid(), &config.args);
        let counters = counters::CounterRequest::for_process(&args.counters, Some(pid))?;
        let records = RecordStream::resume(claim.memory.rings())
            .ok()
            .context(CORRUPT)?;
        let settings = &claim.memory.header().settings;
        settings.ignore_none();
        settings.budget.store((config.budget * 1e6) as u32, Relaxed);
        let (sites, notice) = Sites::configure(&target, config, &claim.memory.header().sites);
        let mut attachment = Self {
            sites,
            records,
            leaving: None,
            over: None,
            paused: false,
            decoder: WorkDecoder::new(&target, args),
            calls: Calls::from_the_start(),
            hooked: HookedLibraries::default(),
            code_objects: CodeObjects::new(&target, args),
            inside: InsideDecoder::new(args, counters.clone()),
            counters: None,
            counter_args: args.counters.clone(),
            counter_change: None,
            waiting: Vec::new(),
            totals: ReportedTotals::default(),
            exec_checked_ns: clock::now_ns(),
            window_full_ns: None,
            target,
            claim,
        };
        attachment.choose_calls(&config.calls);
        (attachment.claim.memory.header().counters.trace_ticket).store(0, Relaxed);
        attachment.ask_for_counters(counters);
        attachment.set_paused(false);
        if let Some(pattern) = &args.range {
            attachment.post(Kind::Notice(wording::no_range(pattern.0.as_str())));
            if args.counters.device_counters {
                let text = "Counters of whole GPUs begin with the first matching range, and then \
                            cover all work, inside ranges or not; leave out --device-counters for \
                            those of each kernel in a range.";
                attachment.post(Kind::Notice(Notice::new("counters_range", text)));
            }
        }
        if let Some(notice) = notice {
            attachment.post(Kind::Notice(notice));
        }
        Ok(attachment)
    }

    fn choose_calls(&mut self, filter: &CallFilter) {
        (self.calls).configure(&self.claim.memory.header().calls, filter);
        self.hooked.counts_hip = HIP_FUNCTIONS.iter().any(|it| filter.counts(it.name));
    }

    pub fn pid(&self) -> Pid {
        self.target.pid()
    }

    /// Once it is, [`detach`](Self::detach) gives the last events.
    pub fn is_over(&self) -> bool {
        self.over.is_some()
    }

    /// Whether `--count` dispatches have been reported.
    pub fn window_is_complete(&self) -> bool {
        self.inside.is_complete()
            || self
                .window_full_ns
                .is_some_and(|full_ns| match self.decoder.submits_only {
                    true => self.decoder.now_ns >= full_ns + LAST_SUBMITS_NS,
                    false => self.decoder.context.window.outstanding() == 0,
                })
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        self.decoder.context.ranges.is_paused = paused || self.decoder.context.window.is_full();
        self.set_mode();
        self.announce(true);
    }

    /// Takes up the calls and the counters. The capture window stays as it began.
    pub fn reconfigure(&mut self, config: &AttachConfig) {
        self.choose_calls(&config.calls);
        if self.counter_args != config.args.counters {
            self.counter_args = config.args.counters.clone();
            self.post(Kind::Notice(Notice::new("counters", "")));
            let (args, pid) = (self.counter_args.clone(), self.pid());
            let request = move || counters::CounterRequest::for_process(&args, Some(pid));
            self.counter_change = Some(Task::spawn(request));
        }
    }

    fn follow_counter_change(&mut self) {
        match self.counter_change.as_mut().and_then(Task::try_answer) {
            None => return,
            Some(Ok(request)) => self.ask_for_counters(request),
            Some(Err(error)) => {
                self.post(Kind::Notice(Notice::new("counters", format!("{error:#}"))))
            }
        }
        self.counter_change = None;
    }

    fn ask_for_counters(&mut self, request: Option<counters::CounterRequest>) {
        let bytes = request.as_ref().map(counters::CounterRequest::bytes);
        self.claim
            .memory
            .header()
            .counters
            .ask(bytes.unwrap_or_default());
        self.counters = request.map(counters::CounterDecoder::new);
    }

    fn set_mode(&self) {
        let mode = mode_of(&self.decoder, self.paused || self.leaving.is_some());
        // The hooks read it for every packet, and keep it in their cache while it is not written.
        let shared = &self.claim.memory.header().settings.mode;
        if shared.load(Relaxed) != mode {
            shared.store(mode, Relaxed);
        }
    }

    fn announce(&mut self, attached: bool) {
        self.post(Kind::Attach(Attach {
            attached,
            paused: attached && self.paused,
            submits_only: self.decoder.submits_only,
            filtered: self.decoder.is_filtered,
            sampled: self.decoder.is_sampled,
        }));
    }

    fn post(&mut self, kind: Kind) {
        let event = Event::of_process(clock::now_ns(), self.pid(), kind);
        self.waiting.push(event);
    }

    /// Why the library is not recording, once it has answered.
    fn refusal(&self) -> Option<String> {
        let control = &self.claim.memory.header().control;
        (self.claim.library.is_answered(self.records.request) && control.active.load(Acquire) == 0)
            .then(|| {
                let refusal = LibraryRefusal::from_word(control.refusal.load(Relaxed));
                refusal.map_or(
                    "it has closed the library's descriptor".to_owned(),
                    wording::refusal,
                )
            })
    }

    pub fn poll(&mut self, round: &Round, events: &mut Vec<Event>) {
        let topology = &mut self.decoder.context.agents.topology;
        if topology.as_ref().is_none_or(Vec::is_empty) {
            *topology = Some(round.gpus.to_vec());
        }
        self.look_for_the_end(round.now_ns);
        self.add_pending_sites(events);
        self.read(u64::MAX, events);
        let (shared, context) = (&self.claim.memory.header().calls, &mut self.decoder.context);
        let is_waiting = |tid| calls::waits(shared, context).iter().any(|it| it.tid == tid);
        self.sites.poll(self.decoder.now_ns, is_waiting, events);
        self.poll_inside(false, events);
        self.code_objects.poll(events);
        self.decoder.collectives.report(self.decoder.now_ns, events);
        self.follow_counter_change();
        (self.hooked).look_for_loads(&self.target, self.claim.memory.header(), round.now_ns);
        self.report_hooks();
        if self.decoder.context.window.is_full() {
            self.window_full_ns.get_or_insert(round.now_ns);
        }
        self.set_mode();
        self.report_losses(events);
        if round.ends_interval {
            self.report_calls(events);
            if self.over.is_none() {
                let in_flight = copies_in_flight(&self.claim.memory);
                self.decoder.unfinished_copies(in_flight, events);
            }
        }
    }

    fn poll_inside(&mut self, is_last: bool, events: &mut Vec<Event>) {
        let control = &self.claim.memory.header().counters;
        (self.inside).poll(
            &mut self.decoder,
            control,
            &mut self.code_objects,
            is_last,
            events,
        );
    }

    /// To what the sampler has just seen in the process's queues.
    fn add_pending_sites(&self, events: &mut [Event]) {
        for event in events.iter_mut().filter(|it| it.pid == Some(self.pid())) {
            let Kind::Queues(seen) = &mut event.kind else {
                continue;
            };
            for queue in &mut seen.queues {
                for packet in &mut queue.pending {
                    packet.from = sites::of_pending(&self.claim.memory, queue.id, packet.index);
                }
            }
        }
    }

    /// Reads a portion of the rings, if one holds more than that. False if it read nothing.
    pub fn catch_up(&mut self, events: &mut Vec<Event>) -> bool {
        let before = events.len();
        if self.records.has_begun()
            && self.records.backlog(self.claim.memory.rings()) > PORTION_WORDS
        {
            self.read(PORTION_WORDS, events);
        }
        events.len() > before
    }

    fn look_for_the_end(&mut self, now_ns: u64) {
        let checks_exec = now_ns >= self.exec_checked_ns + EXEC_CHECK_NS;
        if checks_exec {
            self.exec_checked_ns = now_ns;
        }
        if self.over.is_some() {
            return;
        }
        if !self.target.is_alive() || (checks_exec && !self.claim.library.is_held_by(&self.target))
        {
            self.over = Some(Over::Gone);
        } else if let Some(why) = self.refusal() {
            self.give_up(Over::Left, &why);
        }
    }

    fn give_up(&mut self, over: Over, why: &str) {
        self.over = Some(over);
        self.post(Kind::Notice(Notice::new(
            "detached",
            format!("detached: {why}"),
        )));
    }

    fn read(&mut self, max_words: u64, out: &mut Vec<Event>) {
        out.append(&mut self.waiting);
        let writers = match self.over {
            Some(Over::Corrupt) => return,
            Some(Over::Gone) => Writers::Dead,
            _ => Writers::Alive,
        };
        let (rings, settings) = (
            self.claim.memory.rings(),
            &self.claim.memory.header().settings,
        );
        let (decoder, mut is_first) = (&mut self.decoder, true);
        let (site_settings, first_new) = (&self.claim.memory.header().sites, out.len());
        decoder.context.next_round();
        let result = self.records.read(rings, writers, max_words, |kind, words| {
            // Reading the clock only now keeps it ahead of every record.
            if std::mem::take(&mut is_first) {
                decoder.now_ns = clock::now_ns();
            }
            let context = &mut decoder.context;
            match kind {
                RecordKind::Call => self.calls.decode(words, context, out)?,
                RecordKind::HipCall => self.calls.decode_hip(words, context, out)?,
                RecordKind::RcclCall => {
                    self.calls.decode_rccl(words, context, out)?;
                    decoder.collectives.call(words, context)?
                }
                RecordKind::CodeLoad | RecordKind::CodeUnload | RecordKind::CodePart => {
                    self.code_objects.decode(kind, words, context)
                }
                RecordKind::PythonCode | RecordKind::Site | RecordKind::LongWait => {
                    (self.sites).decode(kind, words, context, decoder.now_ns, out)?
                }
                RecordKind::Kernel => {
                    decoder.decode(kind, words, |kernel| settings.ignore(kernel), out)?;
                    let id = KernelRecord::parse(words)?.0.id as u32;
                    if decoder.context.kernel(id).communicates() {
                        decoder.collectives.has_rccl = true;
                        site_settings.note_collective(id);
                    }
                }
                RecordKind::PcSampling
                | RecordKind::PcSamples
                | RecordKind::Doorbell
                | RecordKind::TracePart
                | RecordKind::TraceEnd
                | RecordKind::StreamPart => {
                    (self.inside).decode(kind, words, decoder, &mut self.code_objects, out)?
                }
                // These were under way when the counters were turned off.
                RecordKind::CounterReading | RecordKind::CounterNotice
                    if self.counters.is_none() => {}
                RecordKind::CounterReading => (self.counters.as_mut()?).decode(
                    decoder.now_ns,
                    context.pid,
                    words,
                    context,
                    out,
                ),
                _ => decoder.decode(kind, words, |kernel| settings.ignore(kernel), out)?,
            }
            Some(())
        });
        decoder.now_ns = clock::now_ns();
        self.sites.observe(&out[first_new..]);
        self.inside.observe(&out[first_new..]);
        if let skipped @ 1.. = std::mem::take(&mut self.records.skipped) {
            self.post(Kind::Loss(Loss::new("corrupt_records", skipped)));
        }
        if result == Err(Corrupt) {
            self.give_up(Over::Corrupt, CORRUPT);
        }
    }

    fn report_hooks(&mut self) {
        if self.claim.library.is_answered(self.records.request) {
            let changes = self.hooked.changes(self.claim.memory.header());
            changes.into_iter().for_each(|kind| self.post(kind));
        }
    }

    fn report_losses(&mut self, out: &mut Vec<Event>) {
        for loss in self.totals.new_losses(self.claim.memory.header()) {
            if loss.what == Loss::DISPATCHES {
                self.decoder.context.window.reported(loss.count);
                self.inside.note_lost_dispatches();
            } else if loss.what == UNSEEN_PACKETS {
                self.post(Kind::Notice(Notice::new(
                    UNSEEN_PACKETS,
                    wording::UNSEEN_PACKETS,
                )));
            }
            self.post(Kind::Loss(loss));
        }
        out.append(&mut self.waiting);
    }

    fn report_calls(&mut self, out: &mut Vec<Event>) {
        let (header, decoder) = (self.claim.memory.header(), &mut self.decoder);
        let now_ns = decoder.now_ns;
        let launches = self.totals.new_launches(header);
        let sampled = decoder.is_sampled.then_some(launches);
        let for_calls_ns =
            (self.calls).report(&header.calls, sampled, now_ns, &mut decoder.context, out);
        self.sites.report_waits(now_ns, out);
        let ticks = self.totals.new_added_ticks(header);
        let added_ns = for_calls_ns
            .saturating_add(launches[1].saturating_mul(PASSED_LAUNCH_NS))
            .saturating_add(self.totals.new_added_by_hip_ns(header))
            .saturating_add(decoder.context.clock.duration_ns(ticks))
            .saturating_add(decoder.context.ranges.take_cost_ns());
        out.push(decoder.event(now_ns, Kind::Overhead(Overhead { added_ns })));
        let notice = (self.hooked).about_workers(self.calls.hip_launches, decoder.by_stream);
        out.extend(notice.map(|notice| decoder.event(now_ns, Kind::Notice(notice))));
    }
}

/// What the hooks are to do for `decoder`.
pub(super) fn mode_of(decoder: &WorkDecoder, is_paused: bool) -> u32 {
    let (context, [outside, within]) = (&decoder.context, decoder.by_stream);
    let bits = [
        (is_paused || context.window.is_full(), mode::PAUSED),
        (
            !is_paused
                && !decoder.submits_only
                && context.window.is_full()
                && context.window.outstanding() > 0,
            mode::WINDOW_ENDING,
        ),
        (context.window.is_ahead(), mode::WINDOW_AHEAD),
        (decoder.submits_only, mode::SUBMITS_ONLY),
        (
            context.window.is_counting() || context.ranges.window.is_some(),
            mode::ANNOUNCE,
        ),
        (context.clock.is_tsc(), mode::TSC),
        (context.filters_kernels(), mode::FILTERED),
        (decoder.is_sampled, mode::SAMPLED),
        (
            decoder.is_sampled && outside > within + LEAST_OUTSIDE_HIP,
            mode::OUTSIDE_HIP,
        ),
    ];
    bits.iter().filter(|it| it.0).map(|it| it.1).sum()
}
