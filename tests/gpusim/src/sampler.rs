//! PC sampling: what ROCr's trap handler does to the buffers that ROCr gave it.
//!
//! The file `samples` of the process has a line for each one stored: the kernel's symbol, the
//! offset, the stall reason or `issued` or `invalid`, the lanes, the queue and the packet's index.

use std::fmt::Write;
use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use gpusim_machine::path::{PathStep, StepKind};

use crate::aql::{Running, signal};
use crate::bus::Fault;
use crate::engine::Turn;
use crate::truth;

pub const HOST_TRAP: u32 = 1;
pub const STOCHASTIC: u32 = 2;

const HEADER_BYTES: u64 = 64;
const SAMPLE_BYTES: u64 = 64;

/// One GPU's, for this process.
#[derive(Clone, Copy, Default)]
pub struct Sampler {
    /// Where the trap handler finds its buffers.
    pub trap_data: u64,
    /// The method and the interval, once created.
    pub session: Option<(u32, u64)>,
    pub started_ns: Option<u64>,
    taken: u64,
    half: u64,
}

/// Where a wave was found, and whether it issued then.
fn step_at(path: &[PathStep], number: u64) -> (PathStep, bool) {
    let mut turn = number % path.iter().map(|it| it.stalls + 1).sum::<u64>();
    for &step in path {
        if turn <= step.stalls {
            return (step, turn == step.stalls);
        }
        turn -= step.stalls + 1;
    }
    unreachable!("the turn is within the path")
}

/// Takes the samples that fall due while a kernel runs for `span`.
pub fn sample(kernel: &Running, span: Range<u64>, turn: &mut Turn) -> Result<(), Fault> {
    let mut sampler = turn.shared.samplers[turn.gpu.index];
    let (Some((method, interval)), Some(started_ns)) = (sampler.session, sampler.started_ns) else {
        return Ok(());
    };
    // One wave of the GPU a microsecond, or one of each compute unit a cycle.
    let period_ns = match method {
        HOST_TRAP => 1000 * interval,
        _ => interval.div_ceil(turn.gpu.model.compute_units.into()),
    };
    let bus = turn.bus;
    let header: u64 = bus.read(sampler.trap_data + 8 * u64::from(method - 1))?;
    let (cursor, room) = (bus.cell::<AtomicU64>(header)?, bus.read::<u32>(header + 8)?);
    let due = span.start.max(started_ns).div_ceil(period_ns)..span.end.div_ceil(period_ns);
    let mut lines = String::new();
    for tick in due.clone() {
        let old = cursor.load(Relaxed);
        let (half, place) = (old >> 63, old & u64::from(u32::MAX));
        if place >= room.into() {
            cursor.fetch_add(due.end - tick, AcqRel);
            (turn.status().dropped_samples).fetch_add(due.end - tick, Relaxed);
            break;
        }
        cursor.fetch_add(1, AcqRel);
        sampler.taken += 1;
        if mem::replace(&mut sampler.half, half) != half {
            turn.status().sample_swaps.fetch_add(1, Relaxed);
        }
        let (step, has_issued) = step_at(&kernel.path, sampler.taken);
        let is_invalid = method == STOCHASTIC
            && (sampler.taken).is_multiple_of(turn.driver.options.invalid_sample_every);
        let mut words = words_of(kernel, step, sampler.taken, turn);
        words[6] = turn.timestamp(tick * period_ns);
        if method == STOCHASTIC {
            add_snapshot(&mut words, step, has_issued, is_invalid, turn);
        }
        let slot = half * u64::from(room) + place;
        bus.write(header + HEADER_BYTES + slot * SAMPLE_BYTES, words)?;
        turn.status().samples.fetch_add(1, Relaxed);
        let of_half = header + 16 + 16 * half;
        if bus.cell::<AtomicU32>(of_half)?.fetch_add(1, AcqRel) == bus.read::<u32>(of_half + 4)? {
            signal::store(turn, bus.read(of_half + 8)?, 0)?;
        }
        if !turn.driver.options.no_log {
            let state = match (is_invalid, has_issued) {
                (true, _) => "invalid".to_owned(),
                (false, true) => "issued".to_owned(),
                (false, false) => step.reason.to_string(),
            };
            let (symbol, (queue, index)) = (&kernel.symbol, kernel.place);
            let (offset, lanes) = (step.offset, step.lanes);
            _ = writeln!(lines, "{symbol} {offset} {state} {lanes} {queue} {index}");
        }
    }
    if !lines.is_empty() {
        truth::append(&turn.shared.directory, "samples", lines.as_bytes());
    }
    turn.shared.samplers[turn.gpu.index] = sampler;
    Ok(())
}

/// The wave is always in slot 5 of SIMD 1, in unit 2 of engine 3.
fn words_of(kernel: &Running, step: PathStep, number: u64, turn: &Turn) -> [u64; 8] {
    let hardware_id = match turn.gpu.model.generation() {
        9 => 5 | 1 << 4 | 2 << 8 | 3 << 13,
        _ => 5 | 2 << 10 | 1 << 14 | 3 << 18,
    };
    let xcc = number % u64::from(turn.gpu.model.xccs);
    [
        kernel.entry + step.offset,
        u64::MAX >> (64 - step.lanes),
        0,
        xcc << 40,
        hardware_id,
        0,
        0,
        kernel.slot | u64::from(turn.doorbell_slot) << 32,
    ]
}

fn add_snapshot(words: &mut [u64; 8], step: PathStep, issued: bool, invalid: bool, turn: &Turn) {
    let class = match step.kind {
        StepKind::Vector => 0,
        StepKind::Scalar => 2,
        StepKind::BranchNotTaken => 9,
        StepKind::BranchTaken => 10,
        StepKind::Immediate | StepKind::End => 12,
    };
    let state = match issued {
        true => 2 | class << 3,
        false => 13 << 3 | step.reason << 7,
    };
    words[4] |= (u64::from(!invalid) | state) << 32;
    words[5] = 7;
    if turn.gpu.model.gfx == "gfx950" && step.kind == StepKind::Vector {
        (words[0], words[5]) = (words[0] + 8, words[5] | 1 << 31);
    }
}
