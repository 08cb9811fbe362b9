//! Gives samples and traces their place in the code, and describes each function that they hit.

use std::sync::Arc;

use regex::Regex;
use rustc_hash::FxHashMap;

use super::loaded::CodeMap;
use crate::source::inject::CaptureConfig;
use hsatop_code::disassembler::Disassembler;
use hsatop_code::trace::{TraceTally, WaveCycles};
use hsatop_code::{CodeFile, Lister, SourceFiles};
use hsatop_event::{
    Event, Kind, Loss, Notice, Pid, SampledWave, ThreadTrace, TraceProfile, TracedWave, WaveSlot,
    is_chosen_kernel,
};
use hsatop_target::Target;

/// Of the binaries that have been hit. Samples in further ones have no address.
const MAX_OPEN_BYTES: usize = 2 << 30;

pub enum CodeCapture {
    Samples {
        gfx: String,
        waves: Vec<SampledWave>,
    },
    Trace(Box<RawTrace>),
}

pub struct RawTrace {
    /// With nothing counted yet.
    pub profile: TraceProfile,
    pub engines: Vec<ThreadTrace>,
    /// Where the kernel's code object is loaded.
    pub base: u64,
    pub span: Option<(u64, u64)>,
}

pub struct Attribution {
    pid: Pid,
    filter: Option<Regex>,
    keeps_all_binaries: bool,
    loaded: CodeMap,
    /// By hash; `None` for one that could not be read.
    hit: FxHashMap<String, Option<HitFile>>,
    open_bytes: usize,
    lister: Lister,
    events: Vec<Event>,
}

struct HitFile {
    file: CodeFile,
    /// Whether `--kernels` lets each through, by its start.
    functions: FxHashMap<u64, bool>,
}

impl Attribution {
    pub fn new(target: &Target, args: &CaptureConfig) -> Self {
        Self {
            pid: target.pid(),
            filter: args.kernels.clone().map(|pattern| pattern.0),
            keeps_all_binaries: args.code_objects,
            loaded: CodeMap::new(target),
            hit: FxHashMap::default(),
            open_bytes: 0,
            lister: Lister {
                disassembler: Disassembler::new(args.comgr.clone()),
                sources: SourceFiles::of_target(target.clone()),
            },
            events: Vec::new(),
        }
    }

    /// False for an event that is held back: a binary is recorded once it is hit.
    pub fn observe(&mut self, time_ns: u64, kind: &Kind) -> bool {
        if let Kind::CodeObject(object) = kind {
            self.loaded.note(time_ns, object);
        }
        let Kind::CodeObjectBinary(binary) = kind else {
            return true;
        };
        self.loaded.hold(binary);
        self.keeps_all_binaries
    }

    pub fn attribute(&mut self, time_ns: u64, capture: CodeCapture) -> Vec<Event> {
        let could_disassemble = self.lister.disassembler.failure.is_none();
        match capture {
            CodeCapture::Samples { gfx, waves } => {
                waves.into_iter().for_each(|wave| self.sample(wave, &gfx))
            }
            CodeCapture::Trace(trace) => self.trace(time_ns, *trace),
        }
        if let Some(why) = self
            .lister
            .disassembler
            .failure
            .clone()
            .filter(|_| could_disassemble)
        {
            self.emit(
                time_ns,
                Kind::Notice(Notice::new(Notice::DISASSEMBLER, why)),
            );
        }
        std::mem::take(&mut self.events)
    }

    fn emit(&mut self, time_ns: u64, kind: Kind) {
        self.events.push(Event::of_process(time_ns, self.pid, kind));
    }

    /// The hash of the binary that held `pc`, and the address in it. The binary is then in `hit`.
    fn locate(&mut self, pc: u64, time_ns: u64) -> Option<(Arc<str>, u64)> {
        let object = self.loaded.at(pc, time_ns)?;
        let (hash, address) = (object.hash.as_ref()?, pc - object.load_base);
        if let Some(known) = self.hit.get(hash) {
            return Some((Arc::clone(&known.as_ref()?.file.hash), address));
        }
        let (hash, object) = (hash.clone(), object.clone());
        let file = self
            .loaded
            .open(&object)
            .filter(|_| self.open_bytes < MAX_OPEN_BYTES);
        if let Some(binary) = file.as_ref().map(CodeFile::binary) {
            self.open_bytes += binary.bytes.len();
            if !self.keeps_all_binaries {
                self.emit(time_ns, Kind::CodeObjectBinary(Arc::clone(binary)));
            }
        }
        let functions = FxHashMap::default();
        self.hit
            .insert(hash, file.map(|file| HitFile { file, functions }));
        self.locate(pc, time_ns)
    }

    /// Lists the function at the address, once. Says whether `--kernels` lets it through.
    fn describe(&mut self, hash: &str, address: u64, gfx: &str, time_ns: u64) -> Option<bool> {
        let HitFile { file, functions } = self.hit.get_mut(hash)?.as_mut()?;
        let start = file.start_of(address)?;
        if let Some(&is_wanted) = functions.get(&start) {
            return Some(is_wanted);
        }
        let function = file.function_at(start, gfx)?;
        let is_wanted =
            is_chosen_kernel(self.filter.as_ref(), &function.function, &function.symbol);
        functions.insert(start, is_wanted);
        if is_wanted {
            for listing in self.lister.list(file, &function) {
                self.emit(time_ns, Kind::CodeListing(listing.into()));
            }
        }
        Some(is_wanted)
    }

    fn sample(&mut self, mut wave: SampledWave, gfx: &str) {
        let place = wave
            .valid
            .then(|| self.locate(wave.pc, wave.at_ns))
            .flatten();
        let is_wanted = (place.as_ref())
            .and_then(|(hash, address)| self.describe(hash, *address, gfx, wave.at_ns));
        if is_wanted.unwrap_or(self.filter.is_none() || !wave.valid) {
            (wave.code_object, wave.address) = place.unzip();
            self.emit(wave.at_ns, Kind::PcSample(Box::new(wave.into())));
        }
    }

    fn trace(
        &mut self,
        came_ns: u64,
        RawTrace {
            mut profile,
            engines,
            base,
            span,
        }: RawTrace,
    ) {
        let time_ns = span.map_or(came_ns, |(_, end_ns)| end_ns);
        profile.code_object = self.locate(base, time_ns).map(|(hash, _)| hash);
        let code = profile.code_object.as_deref().and_then(|hash| {
            let entry = self
                .hit
                .get(hash)?
                .as_ref()?
                .file
                .entry_of(&profile.kernel)?;
            self.describe(hash, entry, &profile.gfx, time_ns);
            let file = &self.hit.get(hash)?.as_ref()?.file;
            self.lister.traced_code(file, &profile)
        });
        let (mut tally, mut listed) = (TraceTally::new(profile, code.as_ref()), 0);
        for mut engine in engines {
            let (waves, is_cut) = tally.add(&engine.data);
            engine.truncated |= is_cut;
            for wave in span
                .into_iter()
                .flat_map(|span| on_the_clock(&engine, &waves, span))
            {
                listed += 1;
                self.emit(wave.end_ns, Kind::Wave(wave.into()));
            }
            self.emit(time_ns, Kind::ThreadTrace(engine.into()));
        }
        let profile = tally.finish();
        if let unlisted @ 1.. = profile.dispatch.waves - listed {
            self.emit(time_ns, Kind::Loss(Loss::new("waves", unlisted)));
        }
        self.emit(time_ns, Kind::TraceProfile(profile.into()));
    }
}

/// Spreads an engine's waves over the time of their dispatch.
fn on_the_clock(
    engine: &ThreadTrace,
    waves: &[WaveCycles],
    (start_ns, end_ns): (u64, u64),
) -> Vec<TracedWave> {
    let first = waves.iter().map(|it| it.start).min().unwrap_or(0);
    let cycles = waves.iter().map(|it| it.end - first).fold(1, u64::max);
    let duration_ns = u128::from(end_ns.saturating_sub(start_ns));
    let time_ns = |cycle: u64| {
        start_ns + (u128::from(cycle - first) * duration_ns / u128::from(cycles)) as u64
    };
    let traced = |wave: &WaveCycles| TracedWave {
        gpu: engine.gpu,
        queue: engine.queue,
        index: engine.index,
        place: WaveSlot {
            engine: engine.engine as u8,
            ..wave.place
        },
        start_cycle: wave.start - first,
        cycles: wave.end - wave.start,
        start_ns: time_ns(wave.start),
        end_ns: time_ns(wave.end),
    };
    waves.iter().map(traced).collect()
}
