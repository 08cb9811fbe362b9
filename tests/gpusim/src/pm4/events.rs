//! What a kernel adds to each counter. The figures are made up, to be easy to check.
//!
//! | Workgroup | Stands for | Vector units | Wave slots | Bytes a CU a cycle | L2 hits |
//! |---|---|---|---|---|---|
//! | 256 | arithmetic | 90% | 80% | 0.25 | 95% |
//! | 128 | a stream | 10% | 80% | about the peak | 20% |
//! | other | a small kernel | 10% | 10% | 0.25 | 75% |

use gpusim_machine::gpu::Model;

use crate::aql::Packet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Block {
    Grbm,
    Sq,
    L2,
}

const L2_REQUESTS_PER_WAVE: u64 = 100;

pub struct Activity {
    waves: u64,
    cycles: u64,
    vector_pct: u64,
    occupancy_pct: u64,
    hit_pct: u64,
    is_streaming: bool,
}

impl Activity {
    pub fn of(packet: &Packet, is_wave32: bool, duration_ns: u64) -> Self {
        let workgroup = [
            packet.0[1] & 0xffff,
            packet.0[1] >> 16,
            packet.0[2] & 0xffff,
        ]
        .map(|size| size.max(1));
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
        Self {
            waves: groups.product::<u64>() * lanes.div_ceil(if is_wave32 { 32 } else { 64 }),
            cycles: duration_ns,
            vector_pct,
            occupancy_pct,
            hit_pct,
            is_streaming: lanes == 128,
        }
    }

    /// An event that is not modelled stays at zero.
    pub fn events(&self, model: &Model, block: Block, event: u32) -> u64 {
        // Wave cycles, vector work, L2 hits, L2 misses, and reads of 64 bytes.
        let (ids, peak_bytes) = match model.gfx {
            "gfx908" => ([47, 72, 17, 19, 38], 7),
            "gfx90a" => ([74, 99, 17, 19, 38], 8),
            "gfx942" => ([79, 104, 17, 19, 38], 8),
            "gfx1030" => ([26, 64, 42, 43, 100], 3),
            "gfx1201" => ([24, 50, 41, 42, 147], 3),
            _ => ([24, 62, 42, 43, 100], 4),
        };
        let cu_cycles = self.cycles * u64::from(model.compute_units);
        // RDNA counts in cycles and for each of two SIMDs, where CDNA counts in quad-cycles.
        let (slots, simds) = if model.is_rdna() { (32, 2) } else { (8, 1) };
        let requests = self.waves * L2_REQUESTS_PER_WAVE;
        match (block, event) {
            (Block::Grbm, 2) => self.cycles,
            (Block::Sq, 4) => self.waves,
            (Block::Sq, _) if event == ids[0] => cu_cycles * slots * self.occupancy_pct / 100,
            (Block::Sq, _) if event == ids[1] => cu_cycles * simds * self.vector_pct / 100,
            (Block::L2, _) if event == ids[2] => requests * self.hit_pct / 100,
            (Block::L2, _) if event == ids[3] => requests * (100 - self.hit_pct) / 100,
            (Block::L2, _) if event == ids[4] && self.is_streaming => cu_cycles * peak_bytes / 64,
            (Block::L2, _) if event == ids[4] => cu_cycles / 256,
            _ => 0,
        }
    }
}
