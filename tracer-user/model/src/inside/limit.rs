//! One sentence on what limits a kernel.

use std::collections::BTreeMap;

use crate::snapshot::{InstructionPlace, SampleCounts, SampledInstruction, TracedInstruction};
use hsatop_event::text::{counted, percent};
use hsatop_event::{StallReason, TracedDispatch};

const LEAST_SAMPLES: u64 = 30;

const MEMORY: &str = "waiting for memory";
const BARRIERS: &str = "waiting for its workgroup at barriers";
const ARITHMETIC: &str = "vector arithmetic";

fn of_reason(reason: StallReason) -> &'static str {
    match reason {
        StallReason::NoInstruction => "waiting for instructions to be fetched",
        StallReason::AluDependency => "waiting for the results of earlier arithmetic",
        StallReason::Waitcnt => MEMORY,
        StallReason::Internal => "instructions that only wait, such as s_nop and s_sleep",
        StallReason::Barrier => BARRIERS,
        StallReason::LostArbitration => "waves that compete for the same unit",
        StallReason::PipeStalled => "a unit that has no room for more instructions",
        StallReason::Other => "stalls for which the GPU gives no reason",
    }
}

/// What time at an instruction stands for. `None` without its text.
fn of_instruction(place: &InstructionPlace) -> Option<&'static str> {
    const CLASSES: [(&[&str], &str); 7] = [
        (&["s_wait"], MEMORY),
        (&["s_barrier"], BARRIERS),
        (
            &["v_mfma", "v_smfmac", "v_wmma", "v_swmmac"],
            "matrix arithmetic",
        ),
        (&["v_"], ARITHMETIC),
        (&["ds_"], "LDS instructions"),
        (
            &[
                "global_", "buffer_", "flat_", "scratch_", "s_load", "image_",
            ],
            "memory instructions",
        ),
        (&[""], "scalar instructions and branches"),
    ];
    let text = place.text.as_ref()?;
    let class = CLASSES
        .iter()
        .find(|it| it.0.iter().any(|start| text.starts_with(start)));
    class.map(|it| it.1)
}

/// `weights` are of a cause, if that is known, at an instruction.
fn sentence<'a>(
    weights: impl Iterator<Item = (Option<&'static str>, &'a InstructionPlace, u64)>,
    unit: &str,
) -> Option<String> {
    let mut causes = BTreeMap::<_, (f64, u64, &InstructionPlace)>::new();
    for (cause, place, weight) in weights {
        let (sum, most, heaviest) = causes.entry(cause).or_insert((0.0, 0, place));
        *sum += weight as f64;
        if weight > *most {
            (*most, *heaviest) = (weight, place);
        }
    }
    let all: f64 = causes.values().map(|it| it.0).sum();
    let (cause, (sum, most, place)) = causes
        .into_iter()
        .max_by(|a, b| a.1.0.total_cmp(&b.1.0))
        .filter(|_| all > 0.0)?;
    let (share, own, place) = (sum / all, percent(most as f64 / all), place.in_words());
    Some(match cause {
        None => format!("Its busiest instruction, with {own} of the {unit}, is at {place}."),
        Some(cause) => {
            let claim = if share >= 0.5 {
                "It is limited by"
            } else {
                "No one thing limits it; the largest is"
            };
            format!(
                "{claim} {cause}, with {} of the {unit}, and {own} at {place}.",
                percent(share)
            )
        }
    })
}

pub fn by_samples(counts: &SampleCounts, instructions: &[SampledInstruction]) -> String {
    let weights = instructions.iter().flat_map(|it| {
        let stalls = it.counts.stalls.iter().flatten();
        let stalls = stalls.map(|(&reason, &count)| (Some(of_reason(reason)), &it.place, count));
        let cause =
            of_instruction(&it.place).or(it.counts.issued.map(|_| "the issue of instructions"));
        stalls.chain([(
            cause,
            &it.place,
            it.counts.issued.unwrap_or(it.counts.samples),
        )])
    });
    let sentence = sentence(weights, "samples").filter(|_| counts.samples >= LEAST_SAMPLES);
    sentence.unwrap_or_else(|| {
        let samples = counted(counts.samples, "sample");
        format!("With only {samples}, what limits it is unknown: sample for longer, or make --pc-interval smaller.")
    })
}

pub fn by_trace(dispatch: &TracedDispatch, instructions: &[TracedInstruction]) -> String {
    let weights = instructions
        .iter()
        .map(|it| (of_instruction(&it.place), &it.place, it.cycles));
    let cycles = match dispatch.truncated {
        true => "cycles before the trace was cut short",
        false => "cycles",
    };
    let unknown = match dispatch {
        TracedDispatch { corrupt: true, .. } => {
            return "The trace is corrupt, so what limits it is unknown: take another.".to_owned();
        }
        TracedDispatch {
            traced_waves: 0, ..
        } => {
            "No wave ran on the traced compute unit: try --trace-cu with another, or a larger dispatch."
        }
        TracedDispatch { decoder: None, .. } => {
            "No instruction is placed, for want of a disassembler or of the kernel's binary."
        }
        _ => "No instruction could be placed, as the waves may be of other work.",
    };
    sentence(weights, cycles).unwrap_or(unknown.to_owned())
}
