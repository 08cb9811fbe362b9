//! Reads thread traces. A trace says when each wave issued an instruction, but not which, so each
//! wave is followed through the kernel's code.

mod gfx9;
mod path;
mod rdna;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

pub use self::path::KernelCode;
use self::path::WavePath;
use hsatop_event::{InstructionCycles, TraceProfile, WaveSlot};

/// Of one engine. Further waves are still counted and followed.
const MAX_LISTED_WAVES: usize = 1 << 14;

/// What a trace says of the flow of control at an instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Flow {
    Straight,
    BranchTaken,
    BranchNotTaken,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Token {
    /// With whether its instructions are traced.
    WaveStart(WaveSlot, bool),
    WaveEnd(WaveSlot),
    Issue(WaveSlot, Flow),
}

/// How the bytes end.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Whole,
    WithinToken,
    /// They have no header of the family's.
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WaveCycles {
    pub place: WaveSlot,
    pub start: u64,
    pub end: u64,
}

/// Adds up the traces of one dispatch.
pub struct TraceTally<'a> {
    code: Option<&'a KernelCode>,
    /// Its dispatch has the counts so far.
    profile: TraceProfile,
    instructions: BTreeMap<u64, InstructionCycles>,
}

struct Running {
    start: u64,
    path: Option<WavePath>,
}

impl<'a> TraceTally<'a> {
    /// Whatever `profile` has counted is counted afresh.
    pub fn new(mut profile: TraceProfile, code: Option<&'a KernelCode>) -> Self {
        let counts = &mut profile.dispatch;
        (counts.waves, counts.traced_waves, counts.unplaced) = (0, 0, 0);
        counts.decoder = code.map(|_| "hsatop".to_owned());
        Self {
            code,
            profile,
            instructions: BTreeMap::new(),
        }
    }

    /// Reads one engine's trace. Gives its first waves, and whether its end is missing.
    pub fn add(&mut self, bytes: &[u8]) -> (Vec<WaveCycles>, bool) {
        let is_gfx9 = self.profile.gfx.starts_with("gfx9");
        let issue_cycles = if is_gfx9 { 4 } else { 1 };
        let (mut running, mut waves) = (FxHashMap::<WaveSlot, Running>::default(), Vec::new());
        let (gfx, mut is_cut) = (self.profile.gfx.clone(), false);
        let mut take = |cycle: u64, token| match token {
            Token::WaveStart(place, is_traced) => {
                self.profile.dispatch.waves += 1;
                let path = is_traced.then(|| WavePath::new(cycle, issue_cycles));
                if let Some(earlier) = running.insert(place, Running { start: cycle, path }) {
                    is_cut = true;
                    self.keep(earlier);
                }
            }
            Token::Issue(place, flow) => {
                match running.get_mut(&place).and_then(|it| it.path.as_mut()) {
                    Some(path) => path.issue(self.code, cycle, flow),
                    None => self.profile.dispatch.unplaced += 1,
                }
            }
            // A wave of other work may have begun before the trace did.
            Token::WaveEnd(place) => {
                if let Some(mut wave) = running.remove(&place) {
                    if waves.len() < MAX_LISTED_WAVES {
                        waves.push(WaveCycles {
                            place,
                            start: wave.start,
                            end: cycle.max(wave.start),
                        });
                    }
                    wave.path
                        .iter_mut()
                        .for_each(|path| path.end(self.code, cycle));
                    self.keep(wave);
                }
            }
        };
        let ending = match bytes {
            [] => Ending::Whole,
            _ if is_gfx9 => gfx9::read(bytes, &mut take),
            _ => rdna::read(&gfx, bytes, &mut take),
        };
        is_cut |= ending == Ending::WithinToken || !running.is_empty();
        running.into_values().for_each(|wave| self.keep(wave));
        self.profile.dispatch.truncated |= is_cut;
        self.profile.dispatch.corrupt |= ending == Ending::Foreign;
        (waves, is_cut)
    }

    fn keep(&mut self, wave: Running) {
        let Some(path) = wave.path else { return };
        self.profile.dispatch.traced_waves += u64::from(!path.is_empty());
        self.profile.dispatch.unplaced += path.unplaced;
        // Where nothing else ran, a wave that the code cannot explain shows damage.
        self.profile.dispatch.corrupt |= path.is_contradicted && !self.profile.dispatch.overlapped;
        for (address, own) in path.placed {
            let all = self
                .instructions
                .entry(address)
                .or_insert(InstructionCycles {
                    address,
                    ..Default::default()
                });
            all.hits += own.hits;
            all.cycles = all.cycles.saturating_add(own.cycles);
            all.stall_cycles = all.stall_cycles.saturating_add(own.stall_cycles);
        }
    }

    pub fn finish(self) -> TraceProfile {
        /// So that the event fits a recording.
        const MAX_INSTRUCTIONS: usize = 1 << 16;
        let (mut profile, mut all) = (self.profile, self.instructions.into_values());
        profile.instructions = all.by_ref().take(MAX_INSTRUCTIONS).collect();
        profile.dispatch.unplaced += all.map(|it| it.hits).sum::<u64>();
        profile
    }
}

/// `count` bits of a token, from bit `first`.
fn bits(token: u64, first: u32, count: u32) -> u64 {
    token >> first & ((1 << count) - 1)
}

/// The 64 bits from this nibble on, with zeros beyond the end.
fn token_at(bytes: &[u8], nibble: usize) -> u64 {
    let (mut window, rest) = ([0; 16], &bytes[nibble / 2..]);
    let count = rest.len().min(9);
    window[..count].copy_from_slice(&rest[..count]);
    (u128::from_le_bytes(window) >> (nibble % 2 * 4)) as u64
}
