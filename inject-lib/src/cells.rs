//! Which cell serves which packet, and where the GPU sees its signal.
//!
//! Chunks of cells are pinned once and never freed, as a lent address stays in its slot and a
//! producer may submit it again. A chunk goes to another queue only when its own is gone.

use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::*};

use tracer_common::cell::{AmdSignal, TimingCell, flags};
use tracer_common::hsa::attribute::agent::{IS_APU, MEMORY_PROPERTIES};
use tracer_common::origin::OriginCell;
use tracer_common::record::Limit;
use tracer_common::shared::{CHUNK_CELLS, MAX_CHUNKS, PINNED_BYTES};

use crate::ffi::cpu;
use crate::ffi::rocr::{self, Alive, Rocr, RocrAgent, SignalBlock};
use crate::output::Output;

/// Two cells a slot, for the largest queue that ROCr makes.
const MAX_QUEUE_CHUNKS: usize = 128;

const PREFETCHED_AHEAD: usize = 8;
const CELL_BYTES: u64 = size_of::<TimingCell>() as u64;

/// All cells of the process.
pub struct CellPool {
    output: Output,
    chunks: Box<[ChunkState; MAX_CHUNKS]>,
}

#[derive(Default)]
struct ChunkState {
    is_in_use: AtomicBool,
    /// Of its first signal, or zero until it has any that a GPU can reach.
    gpu_address: AtomicU64,
    /// The chunk is not pinned, and lends the signals of `block` in place of its own.
    is_elsewhere: AtomicBool,
    block: SignalBlock,
}

/// A cell, with its number among all cells of the process.
#[derive(Clone, Copy)]
pub struct CellRef {
    pub number: u32,
    pub cell: &'static TimingCell,
    pub origin: &'static OriginCell,
}

impl CellRef {
    /// Readies the cell of a packet soon to come. Beyond the chunk's end, that is wasted but
    /// harmless.
    #[inline]
    pub fn prefetch_later(self) {
        cpu::prefetch(std::ptr::from_ref(self.cell).wrapping_add(PREFETCHED_AHEAD));
        cpu::prefetch(std::ptr::from_ref(self.origin).wrapping_add(PREFETCHED_AHEAD));
    }

    #[inline(always)]
    fn chunk(self) -> usize {
        self.number as usize / CHUNK_CELLS % MAX_CHUNKS
    }
}

/// The signal that a cell has to lend.
#[derive(Clone, Copy)]
pub struct Lendable<'a> {
    pub signal: &'a AmdSignal,
    /// As the GPU knows it.
    pub address: u64,
    /// For the cell's state.
    pub flags: u16,
}

impl CellPool {
    pub fn new(output: Output) -> Self {
        let chunks: Box<[_]> = (0..MAX_CHUNKS).map(|_| ChunkState::default()).collect();
        let chunks = chunks.try_into().ok().expect("it has that length");
        Self { output, chunks }
    }

    #[inline(always)]
    pub fn cell(&self, number: u32) -> Option<CellRef> {
        let chunk = self.output.memory.chunk(number as usize / CHUNK_CELLS)?;
        let place = number as usize % CHUNK_CELLS;
        Some(CellRef {
            number,
            cell: &chunk.cells[place],
            origin: &chunk.origins[place],
        })
    }

    pub fn all(&self) -> impl Iterator<Item = CellRef> + '_ {
        (0..self.output.memory.chunks()).flat_map(|chunk| self.cells_of(chunk))
    }

    fn cells_of(&self, chunk: usize) -> impl Iterator<Item = CellRef> + use<> {
        let found = self.output.memory.chunk(chunk).into_iter();
        let cells = found.flat_map(|it| it.cells.iter().zip(&it.origins));
        let numbers = (chunk * CHUNK_CELLS) as u32..;
        (numbers.zip(cells)).map(|(number, (cell, origin))| CellRef {
            number,
            cell,
            origin,
        })
    }

    /// The id of the queue that the cell serves.
    #[inline]
    pub fn queue_id(&self, cell: CellRef) -> u64 {
        self.output.header.chunk_queues[cell.chunk()].load(Relaxed)
    }

    #[inline(always)]
    pub fn lendable<'a>(&self, alive: Alive<'a>, cell: CellRef) -> Option<Lendable<'a>> {
        let (chunk, index) = (
            &self.chunks[cell.chunk()],
            cell.number as usize % CHUNK_CELLS,
        );
        let base = Some(chunk.gpu_address.load(Acquire)).filter(|&base| base != 0)?;
        let (signal, flags) = match chunk.is_elsewhere.load(Relaxed) {
            true => (chunk.block.signal(alive, index)?, flags::ELSEWHERE),
            false => (&cell.cell.signal, 0),
        };
        Some(Lendable {
            signal,
            address: base.wrapping_add(index as u64 * CELL_BYTES),
            flags,
        })
    }

    /// The runtime has ended, and its pins and allocations with it.
    pub fn forget_gpu_addresses(&self) {
        for chunk in self.chunks.iter() {
            chunk.gpu_address.store(0, Relaxed);
            chunk.is_elsewhere.store(false, Relaxed);
        }
    }

    fn take_chunk(&self) -> Option<usize> {
        let made = &self.chunks[..self.output.memory.chunks()];
        let spare = made.iter().position(|it| !it.is_in_use.load(Relaxed));
        let chunk = spare.or_else(|| self.output.memory.add_chunk())?;
        self.chunks[chunk].is_in_use.store(true, Relaxed);
        self.cells_of(chunk).for_each(|it| it.cell.renew());
        Some(chunk)
    }

    /// For every GPU at once, so that the chunk can serve any queue.
    fn show_to_gpus(&self, rocr: &Rocr, number: usize) -> bool {
        let chunk = &self.chunks[number];
        if chunk.gpu_address.load(Relaxed) != 0 {
            return true;
        }
        let may_pin = self.output.header.settings.is_placed.load(Relaxed) != 0
            && !rocr.agents.iter().any(caches_pinned_memory);
        let cells = self.output.memory.chunk(number).filter(|_| may_pin);
        let pinned = cells.and_then(|cells| rocr::pin(rocr, cells));
        let address = pinned.or_else(|| chunk.block.allocate(rocr));
        chunk.is_elsewhere.store(pinned.is_none(), Relaxed);
        chunk.gpu_address.store(address.unwrap_or(0), Release);
        address.is_some()
    }
}

/// Whether it may keep pinned host memory in its cache, where the CPU would not see a signal
/// change. It does so on MI300A, MI350 and RDNA4, and so may any GPU that is newer.
fn caches_pinned_memory(agent: &RocrAgent) -> bool {
    let properties = || agent.attribute(MEMORY_PROPERTIES);
    agent.is_gpu
        && match agent.name.as_bytes() {
            [b'g', b'f', b'x', b'9', b'4', _] => properties().is_none_or(|it| it & IS_APU != 0),
            [b'g', b'f', b'x', b'9', b'0', _] => false,
            [b'g', b'f', b'x', b'1', b'0' | b'1', _, _] => false,
            _ => true,
        }
}

/// The cells of one queue, chosen by index. There are at least twice as many as slots, because
/// the read index may pass a packet before its signal is written.
pub struct QueueCells {
    queue_id: AtomicU64,
    /// One less than the number of cells.
    mask: AtomicU64,
    /// Each a chunk's number plus one, or zero.
    chunks: [AtomicU16; MAX_QUEUE_CHUNKS],
    is_exhausted: AtomicBool,
}

impl Default for QueueCells {
    fn default() -> Self {
        Self {
            queue_id: AtomicU64::new(0),
            mask: AtomicU64::new(0),
            chunks: [const { AtomicU16::new(0) }; _],
            is_exhausted: AtomicBool::new(false),
        }
    }
}

impl QueueCells {
    pub fn assign(&self, queue_id: u64, slots: u32) {
        let count = (2 * slots as usize).next_power_of_two();
        let count = count.clamp(CHUNK_CELLS, MAX_QUEUE_CHUNKS * CHUNK_CELLS);
        self.queue_id.store(queue_id, Relaxed);
        self.mask.store(count as u64 - 1, Relaxed);
        self.is_exhausted.store(false, Relaxed);
    }

    #[inline]
    pub fn queue_id(&self) -> u64 {
        self.queue_id.load(Relaxed)
    }

    pub fn count(&self) -> u64 {
        self.mask.load(Relaxed) + 1
    }

    #[inline]
    fn chunk_of(&self, index: u64) -> &AtomicU16 {
        &self.chunks[(index & self.mask.load(Relaxed)) as usize / CHUNK_CELLS % MAX_QUEUE_CHUNKS]
    }

    #[inline(always)]
    pub fn get(&self, pool: &CellPool, index: u64) -> Option<CellRef> {
        let chunk = u32::from(self.chunk_of(index).load(Acquire)).checked_sub(1)?;
        pool.cell(chunk * CHUNK_CELLS as u32 + index as u32 % CHUNK_CELLS as u32)
    }

    /// The collector is usually ahead, and has the chunk ready.
    #[inline]
    pub fn get_or_prepare(&self, pool: &CellPool, alive: Alive, index: u64) -> Option<CellRef> {
        self.get(pool, index).or_else(|| {
            if !self.is_exhausted.load(Relaxed) {
                alive.locked(|rocr| self.prepare(pool, rocr, index));
            }
            self.get(pool, index)
        })
    }

    fn chunk_numbers(&self) -> impl Iterator<Item = usize> {
        let used = &self.chunks[..self.count() as usize / CHUNK_CELLS];
        (used.iter()).filter_map(|chunk| usize::from(chunk.load(Acquire)).checked_sub(1))
    }

    pub fn all<'a>(&'a self, pool: &'a CellPool) -> impl Iterator<Item = CellRef> + 'a {
        self.chunk_numbers().flat_map(|chunk| pool.cells_of(chunk))
    }

    /// The cell whose signal the GPU knows as `address`, if it is one of these.
    pub fn lent_as(&self, pool: &CellPool, address: u64) -> Option<CellRef> {
        self.chunk_numbers().find_map(|chunk| {
            let base = pool.chunks[chunk].gpu_address.load(Acquire);
            let offset = address.wrapping_sub(base);
            (base != 0 && offset < PINNED_BYTES as u64).then_some(())?;
            pool.cell((chunk * CHUNK_CELLS) as u32 + (offset / CELL_BYTES) as u32)
        })
    }

    /// Makes sure that the packet with this index has a cell.
    #[cold]
    pub fn prepare(&self, pool: &CellPool, rocr: &Rocr, index: u64) {
        let place = self.chunk_of(index);
        if place.load(Relaxed) != 0 || self.is_exhausted.load(Relaxed) {
            return;
        }
        let chunk = pool.take_chunk();
        if !chunk.is_some_and(|chunk| pool.show_to_gpus(rocr, chunk)) {
            pool.output.report_limit(Limit::NoCells, self.queue_id());
        }
        self.is_exhausted.store(chunk.is_none(), Relaxed);
        if let Some(chunk) = chunk {
            pool.output.header.chunk_queues[chunk].store(self.queue_id(), Relaxed);
            place.store(chunk as u16 + 1, Release);
        }
    }

    /// Readies one of the chunks that the packets after this index will need. False if none lacks.
    pub fn prepare_ahead(&self, pool: &CellPool, rocr: &Rocr, index: u64) -> bool {
        let mut ahead = (1..=4).map(|chunks| index + chunks * CHUNK_CELLS as u64);
        let lacking = ahead.find(|&index| self.get(pool, index).is_none());
        lacking
            .inspect(|&index| self.prepare(pool, rocr, index))
            .is_some()
    }

    pub fn release(&self, pool: &CellPool) {
        for chunk in self.chunk_numbers() {
            pool.chunks[chunk].is_in_use.store(false, Relaxed);
        }
        self.chunks.iter().for_each(|chunk| chunk.store(0, Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ffi::rocr::fake::runtime;

    fn prepared(pool: &CellPool, id: u64) -> QueueCells {
        let cells = QueueCells::default();
        cells.assign(id, 64);
        assert!(cells.get(pool, 5).is_none());
        cells.prepare(pool, runtime(), 5);
        cells
    }

    #[test]
    fn a_lent_address_leads_back_to_its_cell_in_its_own_queue_only() {
        let pool = &CellPool::new(*Output::for_test());
        let (first, second) = (prepared(pool, 1), prepared(pool, 2));
        let cell = second.get(pool, 5).unwrap();
        let address = pool.lendable(runtime().alive(), cell).unwrap().address;
        assert_eq!(second.lent_as(pool, address).unwrap().number, cell.number);
        assert!(first.lent_as(pool, address).is_none());
        assert_eq!(pool.queue_id(cell), 2);
    }

    #[test]
    fn a_destroyed_queues_cells_go_to_the_next_with_their_addresses() {
        let pool = &CellPool::new(*Output::for_test());
        let address = |cells: &QueueCells| {
            let lendable = pool.lendable(runtime().alive(), cells.get(pool, 5).unwrap());
            lendable.map(|it| it.address)
        };
        let first = prepared(pool, 1);
        let before = address(&first);
        first.release(pool);
        let second = prepared(pool, 2);
        assert!(before.is_some() && address(&second) == before);
        pool.forget_gpu_addresses();
        assert_eq!(address(&second), None);
    }
}
