//! One process's PC samples and thread traces, by instruction.

mod limit;
mod samples;
pub mod streams;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use self::samples::SampleSums;
use crate::snapshot::{
    InstructionPlace, KernelInside, KernelSamples, KernelStats, KernelTrace, Process,
    SampledInstruction, TracedInstruction,
};
use crate::tally::keep_latest;
use hsatop_event::{CodeListing, InstructionCycles, Kernel, TraceProfile};

const MAX_LISTED_INSTRUCTIONS: usize = 1 << 22;
/// How far an instruction with no line looks ahead for one.
const NEAR_INSTRUCTIONS: usize = 16;
const MAX_TRACES: usize = 64;

/// A binary's hash, and an address in it.
type CodeAddress = (Arc<str>, u64);

#[derive(Clone, Debug, Default)]
pub struct InsideKernels {
    pub samples: SampleSums,
    listings: Listings,
    traces: VecDeque<Arc<TraceProfile>>,
}

/// By the address of their first instruction.
#[derive(Clone, Debug, Default)]
struct Listings {
    parts: BTreeMap<CodeAddress, Arc<CodeListing>>,
    instructions: usize,
}

impl Listings {
    fn part_at(&self, at: &CodeAddress) -> Option<&Arc<CodeListing>> {
        let (_, part) = self.parts.range(..=at).next_back()?;
        (part.of.code_object == at.0 && at.1.wrapping_sub(part.of.address) < part.of.bytes)
            .then_some(part)
    }

    /// All the parts of the function that `part` is of.
    fn whole(&self, part: &CodeListing) -> Vec<Arc<CodeListing>> {
        let from_start = self
            .parts
            .range((part.of.code_object.clone(), part.of.address)..);
        from_start
            .map(|it| it.1)
            .take_while(|it| it.of == part.of)
            .cloned()
            .collect()
    }

    fn place(&self, at: &CodeAddress) -> InstructionPlace {
        let mut place = InstructionPlace {
            code_object: at.0.clone(),
            address: at.1,
            ..InstructionPlace::default()
        };
        let Some(part) = self.part_at(at) else {
            return place;
        };
        let offset = at.1 - part.of.address;
        (place.function, place.offset) = (Some(part.of.function.clone()), Some(offset));
        if let Some(listed) = part.instruction_at(at.1) {
            (place.file, place.line) = part
                .line_at(listed.line)
                .map(|it| (it.file.clone(), it.line))
                .unzip();
            let after = part
                .instructions
                .partition_point(|it| it.offset < listed.offset);
            let mut next = part.instructions[after..].iter().take(NEAR_INSTRUCTIONS);
            place.own_line = next.find_map(|it| part.line_at(it.own_line())).cloned();
            place.own_line_estimated = place.own_line.is_some() && listed.own_line().is_none();
            place.text = listed.text.clone();
        }
        place
    }
}

impl InsideKernels {
    /// False if there is no room for it.
    pub fn list(&mut self, part: Arc<CodeListing>) -> bool {
        let listings = &mut self.listings;
        let has_room = listings.instructions < MAX_LISTED_INSTRUCTIONS;
        if has_room {
            listings.instructions += part.instructions.len() + 1;
            let earlier =
                (listings.parts).insert((part.of.code_object.clone(), part.first_address()), part);
            listings.instructions -= earlier.map_or(0, |it| it.instructions.len() + 1);
        }
        has_room
    }

    /// False if an older one had to go.
    pub fn trace(&mut self, profile: Arc<TraceProfile>) -> bool {
        let has_room = self.traces.len() < MAX_TRACES;
        keep_latest(&mut self.traces, MAX_TRACES, profile);
        has_room
    }

    /// A kernel that has not ended, or a function that kernels call, gets a row with no dispatch.
    pub fn describe(&self, process: &mut Process) {
        let mut totals = self.samples.totals();
        let mut by_function =
            BTreeMap::<CodeAddress, (&Arc<CodeListing>, Vec<SampledInstruction>)>::new();
        for (at, sums) in self.samples.by_address() {
            match self.listings.part_at(&at) {
                Some(part) => {
                    let function = by_function.entry((at.0.clone(), part.of.address));
                    function
                        .or_insert((part, Vec::new()))
                        .1
                        .push(sums.of(self.listings.place(&at)));
                }
                None => sums.count_as_unattributed(&mut totals),
            }
        }
        for (part, instructions) in by_function.into_values() {
            let of = &part.of;
            let kernel =
                Kernel::new(of.function.to_string(), of.symbol.clone(), None).with_code(of.code);
            let inside = row_of(&mut process.kernels, &kernel);
            // One kernel may be in several binaries, as for two models of GPU.
            let earlier = inside
                .pc_samples
                .take()
                .map(|it| it.instructions)
                .unwrap_or_default();
            let instructions = [earlier, instructions].concat();
            let counts = samples::sum(&instructions);
            let limit = limit::by_samples(&counts, &instructions);
            inside.pc_samples = Some(KernelSamples {
                counts,
                limit,
                instructions,
            });
            inside.listing.extend(self.listings.whole(part));
        }
        for profile in &self.traces {
            self.describe_trace(profile, row_of(&mut process.kernels, &profile.kernel));
        }
        process.pc_sampling = totals;
        process.positions = self.samples.positions(|at| self.listings.place(at));
    }

    fn describe_trace(&self, profile: &TraceProfile, inside: &mut KernelInside) {
        let hash = profile.code_object.clone().unwrap_or_default();
        let traced = |it: &InstructionCycles| TracedInstruction {
            place: self.listings.place(&(hash.clone(), it.address)),
            hits: it.hits,
            cycles: it.cycles,
            stall_cycles: it.stall_cycles,
        };
        let first = profile.instructions.first();
        if let Some(part) = first.and_then(|it| self.listings.part_at(&(hash.clone(), it.address)))
            && !inside.listing.contains(part)
        {
            inside.listing.extend(self.listings.whole(part));
        }
        let instructions: Vec<_> = profile.instructions.iter().map(traced).collect();
        inside.thread_traces.push(KernelTrace {
            limit: limit::by_trace(&profile.dispatch, &instructions),
            dispatch: profile.dispatch.clone(),
            instructions,
        });
    }
}

fn row_of<'a>(rows: &'a mut Vec<KernelStats>, kernel: &Kernel) -> &'a mut KernelInside {
    let is_it = |row: &KernelStats| {
        row.symbol == kernel.symbol && row.code.zip(kernel.code).is_none_or(|(a, b)| a == b)
    };
    let place = rows.iter().position(is_it).unwrap_or_else(|| {
        rows.push(KernelStats {
            name: kernel.name.clone(),
            symbol: kernel.symbol.clone(),
            code: kernel.code,
            key: kernel.key(),
            ..KernelStats::default()
        });
        rows.len() - 1
    });
    &mut rows[place].inside
}
