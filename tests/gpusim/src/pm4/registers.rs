//! Counter registers. Each counter has one total, which is dealt out evenly over the copies of
//! its block when it is read.

use gpusim_machine::counted::Counts;
use gpusim_machine::gpu::{Gpu, Model};

use super::events::{Block, count_of};
use super::{GRBM_GFX_INDEX, units};

const CP_PERFMON_CNTL: u32 = 0xd808;
const RESET: u32 = 0;
const START: u32 = 1;
const SAMPLE: u32 = 1 << 10;

struct Counter {
    block: Block,
    select_register: u32,
    /// Of the low word; the high one follows.
    value_register: u32,
    event: u32,
    running: u64,
    sampled: u64,
}

pub struct Registers {
    pub gpu: Gpu,
    counters: Vec<Counter>,
    /// Which copy of a block is read.
    index: u32,
    started_ns: Option<u64>,
}

impl Registers {
    pub fn new(gpu: Gpu) -> Self {
        let major = gpu.model.generation();
        let sq_stride = if major >= 11 { 2 } else { 1 };
        let l2_selects = [0, 2, 4, if major >= 12 { 6 } else { 5 }];
        let grbm = (0..2).map(|n| (Block::Grbm, 0xd840 + n, 0xd040 + 3 * n));
        let sq = (0..8).map(|n| (Block::Sq, 0xd9c0 + sq_stride * n, 0xd1c0 + 2 * n));
        let l2 = (0..)
            .zip(l2_selects)
            .map(|(n, select)| (Block::L2, 0xdb80 + select, 0xd380 + 2 * n));
        let counters = grbm
            .chain(sq)
            .chain(l2)
            .map(|(block, select_register, value_register)| Counter {
                block,
                select_register,
                value_register,
                event: 0,
                running: 0,
                sampled: 0,
            });
        Self {
            gpu,
            counters: counters.collect(),
            index: 0,
            started_ns: None,
        }
    }

    pub fn write(&mut self, register: u32, value: u32, now_ns: u64) {
        match register {
            GRBM_GFX_INDEX => self.index = value,
            CP_PERFMON_CNTL => self.control(value, now_ns),
            _ => {
                let selected = self
                    .counters
                    .iter_mut()
                    .filter(|each| each.select_register == register);
                selected.for_each(|counter| counter.event = value & 0x1ff);
            }
        }
    }

    fn control(&mut self, value: u32, now_ns: u64) {
        let elapsed = self
            .started_ns
            .map(|started| now_ns.saturating_sub(started));
        for counter in &mut self.counters {
            match (value, counter.block, counter.event, elapsed) {
                (RESET, ..) => (counter.running, counter.sampled) = (0, 0),
                (_, _, _, None) => {}
                _ if value & SAMPLE == 0 => {}
                // The clock runs at 1 GHz. A kernel is counted whole when it ends, yet the GPU
                // cannot have been busy for longer than it was watched.
                (_, Block::Grbm, 0, Some(cycles)) => counter.sampled = cycles,
                (_, Block::Grbm, _, Some(cycles)) => counter.sampled = counter.running.min(cycles),
                _ => counter.sampled = counter.running,
            }
        }
        self.started_ns = (value & 0xf == START).then(|| self.started_ns.unwrap_or(now_ns));
    }

    pub fn are_running(&self) -> bool {
        self.started_ns.is_some()
    }

    pub fn count(&mut self, done: &Counts, is_queue_enabled: bool) {
        let counts = |counter: &&mut Counter| is_queue_enabled || counter.block != Block::Sq;
        for counter in self.counters.iter_mut().filter(counts) {
            counter.running += count_of(done, self.gpu.model, counter.block, counter.event);
        }
    }

    pub fn read(&self, register: u32, xcc: u32) -> u32 {
        let word = self.counters.iter().find_map(|counter| {
            let half = register
                .checked_sub(counter.value_register)
                .filter(|&half| half < 2)?;
            let (copy, copies) = self.copy(counter.block, xcc)?;
            let share = counter.sampled / copies + u64::from(copy < counter.sampled % copies);
            Some((share >> (32 * half)) as u32)
        });
        word.unwrap_or(0)
    }

    /// Which copy the index selects, and of how many; `None` if the GPU has no such copy.
    fn copy(&self, block: Block, xcc: u32) -> Option<(u64, u64)> {
        let Model {
            xccs,
            shader_engines,
            compute_units,
            target_version,
            ..
        } = *self.gpu.model;
        let [instance, array, engine, _] = self.index.to_le_bytes().map(u32::from);
        let (copy, copies) = match block {
            // Every XCC sees the same cycles.
            Block::Grbm => (0, 1),
            Block::Sq if target_version >= 110_000 => (
                units::answering_wgp(self.gpu, 2 * engine + array, instance / 4),
                compute_units / 2,
            ),
            Block::Sq => (xcc * shader_engines / xccs + engine, shader_engines),
            Block::L2 => {
                let channels = units::l2_channels(self.gpu);
                (instance < channels).then_some(())?;
                (xcc * channels + instance, xccs * channels)
            }
        };
        Some((copy.into(), copies.into()))
    }
}
