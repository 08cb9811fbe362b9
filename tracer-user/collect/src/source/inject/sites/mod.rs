//! The stacks that the library sends, as events. `docs/internals/lines.md` has the method.

mod namer;
mod pauses;

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZero;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tracer_common::cell::flags;
use tracer_common::origin::{SiteSource, SiteWord};
use tracer_common::python::PythonLayout;
use tracer_common::record::{LongWaitRecord, PythonCodeRecord, RecordKind, SiteRecord};
use tracer_common::shared::CHUNK_CELLS;
use tracer_common::sites::{MAX_NATIVE_FRAMES, MAX_PYTHON_FRAMES, MAX_SITES, SiteSettings, wanted};

use self::namer::SiteNamer;
use self::pauses::Pauses;
use super::memfd::MappedWhole;
use super::{AttachConfig, RecordContext, StackKinds};
use hsatop_event::{
    Event, FromSite, Kind, Loss, Notice, Pid, Site, SiteBasis, SiteId, SiteWaits, StackFrame,
};
use hsatop_target::python::{Interpreter, PythonCode};
use hsatop_target::{Target, Worker};

const MAX_CODE_BYTES: usize = 64 << 20;
/// Threads that meet a site at the same time may each send it.
const MAX_RECEIVED: usize = 2 * MAX_SITES;
/// How long a detach waits for the names of native frames. A framework's symbols take seconds.
const LAST_WAIT: Duration = Duration::from_secs(10);
/// For each of the two kinds of walk. The rest of the budget is for what a walk cannot measure: the
/// caches that it disturbs, and the launches that are passed over.
const SHARE_FOR_WALKS: f64 = 0.35;

pub struct Sites {
    pid: Pid,
    layout: Option<&'static PythonLayout>,
    codes: FxHashMap<u64, PythonCode>,
    code_bytes: usize,
    received: usize,
    /// `None` if no native frames are wanted.
    namer: Option<Worker<Vec<u64>, Vec<StackFrame>>>,
    /// In the order in which the namer was asked.
    unnamed: VecDeque<Unnamed>,
    waits: BTreeMap<SiteId, SiteWaits>,
    pauses: Option<Pauses>,
}

struct Unnamed {
    id: SiteId,
    python: Vec<StackFrame>,
    is_truncated: bool,
}

impl Sites {
    /// Tells the library what to walk, and gives any notice. This reads the target's files.
    pub fn configure(
        target: &Target,
        config: &AttachConfig,
        settings: &SiteSettings,
    ) -> (Self, Option<Notice>) {
        let kinds = match config.budget > 0.0 {
            true => config.args.stacks,
            false => StackKinds::None,
        };
        let wants_native = matches!(kinds, StackKinds::All | StackKinds::Native);
        let wants_python = matches!(kinds, StackKinds::All | StackKinds::Python);
        settings.wanted.store(0, Relaxed);
        let find = || Interpreter::of(target, &target.mappings().ok()?);
        let interpreter = wants_python.then(find).flatten();
        let proof = (interpreter.as_ref()).map(|it| it.prove(target, &settings.python));
        let layout = proof.clone().and_then(Result::ok);
        let wants =
            layout.map_or(0, |_| wanted::PYTHON) | if wants_native { wanted::NATIVE } else { 0 };
        let share = match config.budget {
            1.0.. => 1e6,
            // The timing has to come out of the same budget.
            budget if config.args.is_sampled() => budget / 8.0 * 1e6,
            budget => budget * SHARE_FOR_WALKS * 1e6,
        };
        settings.share.store(share.ceil() as u32, Relaxed);
        settings.forget_collectives();
        settings.wanted.store(wants, Release);
        let interpreter = interpreter.filter(|_| layout.is_some());
        let sites = Self {
            pid: target.pid(),
            layout,
            codes: FxHashMap::default(),
            code_bytes: 0,
            received: 0,
            namer: wants_native.then(|| Worker::start("sites", SiteNamer::of(target))),
            unnamed: VecDeque::new(),
            waits: BTreeMap::new(),
            pauses: (wants != 0).then(|| Pauses::start(target, interpreter, wants_native)),
        };
        let notice = proof.and_then(Result::err);
        (sites, notice.map(|text| Notice::new(Notice::PYTHON, text)))
    }

    /// `None` for a record that makes no sense.
    pub fn decode(
        &mut self,
        kind: RecordKind,
        words: &[u64],
        context: &RecordContext,
        now_ns: u64,
        out: &mut Vec<Event>,
    ) -> Option<()> {
        match kind {
            RecordKind::PythonCode => {
                let (PythonCodeRecord { identity }, copy) = PythonCodeRecord::parse(words)?;
                if self.code_bytes < MAX_CODE_BYTES {
                    self.codes.insert(identity, PythonCode::parse(copy)?);
                    self.code_bytes += 2 * size_of_val(copy) + 128;
                }
            }
            RecordKind::LongWait => {
                let (record, _) = LongWaitRecord::parse(words)?;
                let site = from_site(SiteWord(record.site)).site?;
                (self.waits.len() < MAX_RECEIVED).then_some(())?;
                let none = SiteWaits {
                    site,
                    count: 0,
                    blocked_ns: 0,
                };
                let (waits, ns) = (
                    self.waits.entry(site).or_insert(none),
                    context.clock.duration_ns(record.ticks),
                );
                waits.count += 1;
                waits.blocked_ns = waits.blocked_ns.saturating_add(ns);
            }
            _ => self.site(words, now_ns, out)?,
        }
        Some(())
    }

    fn site(&mut self, words: &[u64], now_ns: u64, out: &mut Vec<Event>) -> Option<()> {
        let (record, tail) = SiteRecord::parse(words)?;
        let count = Some(record.python_frames as usize).filter(|&it| it <= MAX_PYTHON_FRAMES)?;
        let (places, returns) = tail.split_at_checked(2 * count)?;
        (returns.len() <= MAX_NATIVE_FRAMES && self.received < MAX_RECEIVED).then_some(())?;
        self.received += 1;
        let frame = |&[identity, position]: &[u64; 2]| {
            Some((self.codes.get(&identity)?).frame(self.layout?, position as i64))
        };
        let python: Vec<_> = places.as_chunks().0.iter().map_while(frame).collect();
        let site = Unnamed {
            id: NonZero::new(record.id)?,
            is_truncated: record.truncated != 0 || python.len() < count,
            python,
        };
        match self.namer.as_mut().filter(|_| !returns.is_empty()) {
            Some(namer) => {
                namer.send(returns.iter().map(|it| it.wrapping_sub(1)).collect());
                self.unnamed.push_back(site);
            }
            None => out.push(self.event(now_ns, site.with(Vec::new()))),
        }
        Some(())
    }

    /// Each event that the rings give.
    pub fn observe(&mut self, events: &[Event]) {
        if let Some(pauses) = &mut self.pauses {
            pauses.observe(events);
        }
    }

    pub fn poll(
        &mut self,
        now_ns: u64,
        is_waiting: impl FnOnce(Pid) -> bool,
        events: &mut Vec<Event>,
    ) {
        if let Some(pauses) = &mut self.pauses {
            pauses.poll(now_ns, is_waiting, events);
        }
        self.take_names(Instant::now(), now_ns, events);
    }

    fn take_names(&mut self, deadline: Instant, now_ns: u64, out: &mut Vec<Event>) {
        let left = || deadline.saturating_duration_since(Instant::now());
        while let Some(native) = self.namer.as_mut().and_then(|it| it.answer_within(left()))
            && let Some(site) = self.unnamed.pop_front()
        {
            out.push(self.event(now_ns, site.with(native)));
        }
    }

    pub fn report_waits(&mut self, now_ns: u64, out: &mut Vec<Event>) {
        let waits = std::mem::take(&mut self.waits).into_values();
        out.extend(waits.map(|waits| self.event(now_ns, Kind::SiteWaits(waits))));
    }

    /// A site whose libraries do not answer goes out with its Python frames alone.
    pub fn finish(&mut self, now_ns: u64, out: &mut Vec<Event>) {
        self.take_names(Instant::now() + LAST_WAIT, now_ns, out);
        if let count @ 1.. = self.unnamed.len() as u64 {
            out.push(self.event(now_ns, Kind::Loss(Loss::new("native_stacks", count))));
        }
        for site in std::mem::take(&mut self.unnamed) {
            out.push(self.event(now_ns, site.with(Vec::new())));
        }
        if let Some(pauses) = &mut self.pauses {
            pauses.take_samples(out);
        }
    }

    fn event(&self, time_ns: u64, kind: Kind) -> Event {
        Event::of_process(time_ns, self.pid, kind)
    }
}

impl Unnamed {
    fn with(self, mut frames: Vec<StackFrame>) -> Kind {
        frames.extend(self.python);
        Kind::Site(Site::new(self.id, frames, self.is_truncated).into())
    }
}

#[inline]
pub fn from_site(word: SiteWord) -> FromSite {
    let site_basis = word.source().map(|source| match source {
        SiteSource::Walked => SiteBasis::Walked,
        SiteSource::Inferred => SiteBasis::Inferred,
        SiteSource::OtherThread => SiteBasis::OtherThread,
    });
    FromSite {
        site: site_basis.and(NonZero::new(word.id())),
        site_basis,
    }
}

/// The site of a dispatch that has not ended, and so has no record yet.
pub fn of_pending(memory: &MappedWhole, queue: u64, index: u64) -> FromSite {
    let chunks = memory.chunks().iter().zip(&memory.header().chunk_queues);
    let mut own = chunks.filter(|(_, owner)| owner.load(Relaxed) == queue);
    let site = own.find_map(|(chunk, _)| {
        let place = index as usize % CHUNK_CELLS;
        let (state, site) = (chunk.cells[place].state(), chunk.origins[place].load().site);
        let is_it = state.index() == index && state.is_in_flight() && state.has(flags::DISPATCH);
        (is_it && chunk.cells[place].state() == state).then_some(site)
    });
    from_site(site.unwrap_or_default())
}
