//! What a kernel adds to each counter. The figures are made up, to be easy to check.
//!
//! | Workgroup | Stands for | Vector units | Wave slots | Bytes a CU a cycle | L2 hits |
//! |---|---|---|---|---|---|
//! | 256 | arithmetic | 90% | 80% | 0.25 | 95% |
//! | 128 | a stream | 10% | 80% | about the peak | 20% |
//! | other | a small kernel | 10% | 10% | 0.25 | 75% |

use gpusim_machine::counted::Counts;
use gpusim_machine::gpu::Model;

use crate::aql::Packet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Block {
    Grbm,
    Sq,
    L2,
}

const L2_REQUESTS_PER_WAVE: u64 = 100;

/// The events for wave cycles, vector work, L2 hits, L2 misses and reads from memory; and the most
/// bytes that a compute unit is given in a cycle.
fn of_model(model: &Model) -> ([u32; 5], u64) {
    match model.gfx {
        "gfx908" => ([47, 72, 17, 19, 38], 7),
        "gfx90a" => ([74, 99, 17, 19, 38], 8),
        "gfx942" => ([79, 104, 17, 19, 38], 8),
        "gfx950" => ([95, 120, 21, 23, 44], 13),
        "gfx1030" => ([26, 64, 42, 43, 100], 3),
        "gfx1201" => ([24, 50, 41, 42, 149], 3),
        _ => ([24, 62, 42, 43, 100], 4),
    }
}

pub fn counts_of(model: &Model, packet: &Packet, is_wave32: bool, duration_ns: u64) -> Counts {
    let workgroup = packet.workgroup().map(|size| size.max(1));
    let groups = packet
        .grid()
        .into_iter()
        .zip(workgroup)
        .map(|(all, size)| u64::from(all.div_ceil(size)));
    let lanes: u64 = workgroup.into_iter().map(u64::from).product();
    let (vector_pct, occupancy_pct, hit_pct) = match lanes {
        256 => (90, 80, 95),
        128 => (10, 80, 20),
        _ => (10, 10, 75),
    };
    let waves = groups.product::<u64>() * lanes.div_ceil(if is_wave32 { 32 } else { 64 });
    let cu_cycles = duration_ns * u64::from(model.compute_units);
    // RDNA counts in cycles and for each of two SIMDs, where CDNA counts in quad-cycles.
    let (slots, simds) = if model.is_rdna() { (32, 2) } else { (8, 1) };
    let requests = waves * L2_REQUESTS_PER_WAVE;
    let bytes = match lanes {
        128 => cu_cycles * of_model(model).1,
        _ => cu_cycles / 4,
    };
    Counts {
        waves,
        cycles: duration_ns,
        wave_cycles: cu_cycles * slots * occupancy_pct / 100,
        vector_work: cu_cycles * simds * vector_pct / 100,
        l2_hits: requests * hit_pct / 100,
        l2_misses: requests * (100 - hit_pct) / 100,
        read_bytes: bytes - bytes % bytes_a_read(model),
    }
}

fn bytes_a_read(model: &Model) -> u64 {
    if model.gfx == "gfx1201" { 256 } else { 64 }
}

/// An event that is not modelled stays at zero.
pub fn count_of(counts: &Counts, model: &Model, block: Block, event: u32) -> u64 {
    let (ids, _) = of_model(model);
    match (block, event) {
        (Block::Grbm, 2) => counts.cycles,
        (Block::Sq, 4) => counts.waves,
        (Block::Sq, _) if event == ids[0] => counts.wave_cycles,
        (Block::Sq, _) if event == ids[1] => counts.vector_work,
        (Block::L2, _) if event == ids[2] => counts.l2_hits,
        (Block::L2, _) if event == ids[3] => counts.l2_misses,
        (Block::L2, _) if event == ids[4] => counts.read_bytes / bytes_a_read(model),
        _ => 0,
    }
}
