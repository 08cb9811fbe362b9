//! Which cell serves which packet, and where the GPU sees it.
//!
//! Chunks of cells are pinned once and never freed, as a lent address stays in its slot and a
//! producer may submit it again. A chunk goes to another queue only when its own is gone.

#![expect(unsafe_code, reason = "pins memory for the GPU")]

use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::*};

use tracer_common::cell::{Cell, Signal, flags};
use tracer_common::record::Limit;
use tracer_common::shared::{CHUNK_BYTES, CHUNK_CELLS, MAX_CHUNKS};

use crate::agents::Agent;
use crate::hsa::SUCCESS;
use crate::process::Process;
use crate::runtime::Runtime;
use crate::sys;

/// Two cells a slot, for the largest queue that ROCr makes.
const QUEUE_CHUNKS: usize = 128;

const PREFETCHED_AHEAD: usize = 4;
const CELL_BYTES: u64 = size_of::<Cell>() as u64;

#[derive(Default)]
struct Pin {
    in_use: AtomicBool,
    /// Zero until the chunk is pinned.
    gpu_address: AtomicU64,
    /// The chunk is not pinned, and its signals are in an allocation of the runtime's.
    elsewhere: AtomicBool,
}

pub struct Pins(Box<[Pin]>);

impl Pins {
    pub fn new() -> Self {
        Self((0..MAX_CHUNKS).map(|_| Pin::default()).collect())
    }

    pub fn forget_all(&self) {
        for pin in &self.0 {
            pin.gpu_address.store(0, Relaxed);
            pin.elsewhere.store(false, Relaxed);
        }
    }
}

/// A cell, by its number among all cells of the process.
#[derive(Clone, Copy)]
pub struct Place {
    pub number: u32,
    pub cell: &'static Cell,
}

impl Place {
    #[inline]
    pub fn numbered(process: &Process, number: u32) -> Self {
        let chunk = process.memory.chunk(number as usize / CHUNK_CELLS);
        let cell = &chunk[number as usize % CHUNK_CELLS];
        Self { number, cell }
    }

    /// Readies the cell of a packet soon to come. Beyond the chunk's end, that is wasted but harmless.
    #[inline]
    pub fn prefetch_later(self) {
        sys::prefetch(std::ptr::from_ref(self.cell).wrapping_add(PREFETCHED_AHEAD));
    }

    #[inline]
    pub fn queue_id(self, process: &Process) -> u64 {
        process.header.chunk_queues[self.number as usize / CHUNK_CELLS].load(Relaxed)
    }

    #[inline(always)]
    pub fn signal(self, process: &Process) -> Option<Lendable<'_>> {
        let pin = process.pins.0.get(self.number as usize / CHUNK_CELLS)?;
        let base = Some(pin.gpu_address.load(Acquire)).filter(|&base| base != 0)?;
        let address = base + u64::from(self.number) % CHUNK_CELLS as u64 * CELL_BYTES;
        let (signal, flags) = match pin.elsewhere.load(Relaxed) {
            // SAFETY: the allocation lasts as long as the runtime, at one address for all.
            true => (unsafe { &*(address as *const Signal) }, flags::ELSEWHERE),
            false => (&self.cell.signal, 0),
        };
        Some(Lendable {
            signal,
            address,
            flags,
        })
    }
}

/// The signal that a cell has to lend.
pub struct Lendable<'a> {
    pub signal: &'a Signal,
    /// As the GPU knows it.
    pub address: u64,
    /// For the cell's state.
    pub flags: u16,
}

/// The cells of one queue, chosen by index. There are at least twice as many as slots, because
/// the read index may pass a packet before its signal is written.
pub struct Cells {
    queue_id: AtomicU64,
    /// One less than the number of cells.
    mask: AtomicU64,
    /// Each a chunk's number plus one, or zero.
    chunks: [AtomicU16; QUEUE_CHUNKS],
    exhausted: AtomicBool,
}

impl Default for Cells {
    fn default() -> Self {
        Self {
            queue_id: AtomicU64::new(0),
            mask: AtomicU64::new(0),
            chunks: [const { AtomicU16::new(0) }; _],
            exhausted: AtomicBool::new(false),
        }
    }
}

impl Cells {
    pub fn assign(&self, queue_id: u64, slots: u32) {
        let count = (2 * slots as usize).next_power_of_two();
        let count = count.clamp(CHUNK_CELLS, QUEUE_CHUNKS * CHUNK_CELLS);
        self.queue_id.store(queue_id, Relaxed);
        self.mask.store(count as u64 - 1, Relaxed);
        self.exhausted.store(false, Relaxed);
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
        &self.chunks[(index & self.mask.load(Relaxed)) as usize / CHUNK_CELLS % QUEUE_CHUNKS]
    }

    #[inline(always)]
    pub fn get(&self, process: &Process, index: u64) -> Option<Place> {
        let chunk = u32::from(self.chunk_of(index).load(Acquire)).checked_sub(1)?;
        let number = chunk * CHUNK_CELLS as u32 + index as u32 % CHUNK_CELLS as u32;
        Some(Place::numbered(process, number))
    }

    /// The collector is usually ahead, and has the chunk ready.
    #[inline]
    pub fn get_or_prepare(&self, process: &Process, index: u64) -> Option<Place> {
        self.get(process, index).or_else(|| {
            if !self.exhausted.load(Relaxed) {
                process.with_runtime(|runtime| self.prepare(process, runtime, index));
            }
            self.get(process, index)
        })
    }

    fn chunk_numbers(&self) -> impl Iterator<Item = usize> {
        let used = &self.chunks[..self.count() as usize / CHUNK_CELLS];
        (used.iter()).filter_map(|chunk| usize::from(chunk.load(Acquire)).checked_sub(1))
    }

    pub fn all<'a>(&'a self, process: &'a Process) -> impl Iterator<Item = Place> + 'a {
        let cells = |chunk| (chunk * CHUNK_CELLS) as u32..((chunk + 1) * CHUNK_CELLS) as u32;
        let numbers = self.chunk_numbers().flat_map(cells);
        numbers.map(|number| Place::numbered(process, number))
    }

    /// The cell whose signal the GPU knows as `address`, if it is one of these.
    pub fn lent_as(&self, process: &Process, address: u64) -> Option<Place> {
        self.chunk_numbers().find_map(|chunk| {
            let base = process.pins.0[chunk].gpu_address.load(Acquire);
            let offset = address.wrapping_sub(base);
            let number = (chunk * CHUNK_CELLS) as u64 + offset / CELL_BYTES;
            (base != 0 && offset < CHUNK_BYTES as u64)
                .then(|| Place::numbered(process, number as u32))
        })
    }

    #[cold]
    pub fn prepare(&self, process: &Process, runtime: &Runtime, index: u64) {
        let place = self.chunk_of(index);
        if place.load(Relaxed) != 0 || self.exhausted.load(Relaxed) {
            return;
        }
        let chunk = take_chunk(process);
        if !chunk.is_some_and(|chunk| pin(process, runtime, chunk)) {
            process.report_limit(Limit::NoCells, self.queue_id());
        }
        self.exhausted.store(chunk.is_none(), Relaxed);
        if let Some(chunk) = chunk {
            process.header.chunk_queues[chunk].store(self.queue_id(), Relaxed);
            place.store(chunk as u16 + 1, Release);
        }
    }

    pub fn release(&self, process: &Process) {
        for chunk in self.chunk_numbers() {
            process.pins.0[chunk].in_use.store(false, Relaxed);
        }
        self.chunks.iter().for_each(|chunk| chunk.store(0, Relaxed));
    }
}

/// Readies the chunk that each busy queue will need next.
pub fn prepare_ahead(process: &Process, runtime: &Runtime) {
    for queue in process.queues.live().filter(|queue| queue.packets() > 256) {
        for chunks in 1..=4 {
            let index = queue.write_index() + chunks * CHUNK_CELLS as u64;
            if queue.cells.get(process, index).is_none() {
                return queue.cells.prepare(process, runtime, index);
            }
        }
    }
}

fn take_chunk(process: &Process) -> Option<usize> {
    let made = &process.pins.0[..process.memory.chunks()];
    let spare = made.iter().position(|pin| !pin.in_use.load(Relaxed));
    let chunk = spare.or_else(|| process.memory.add_chunk())?;
    process.pins.0[chunk].in_use.store(true, Relaxed);
    process.memory.chunk(chunk).iter().for_each(Cell::renew);
    Some(chunk)
}

/// For every GPU at once, so that the chunk can serve any queue.
fn pin(process: &Process, runtime: &Runtime, chunk: usize) -> bool {
    let pin = &process.pins.0[chunk];
    if pin.gpu_address.load(Relaxed) != 0 {
        return true;
    }
    let may_pin = process.header.settings.is_placed.load(Relaxed) != 0
        && !runtime.agents.iter().any(Agent::caches_pinned_memory);
    let pinned = may_pin.then(|| lock(process, runtime, chunk)).flatten();
    let address = pinned.or_else(|| allocate(runtime));
    pin.elsewhere.store(pinned.is_none(), Relaxed);
    pin.gpu_address.store(address.unwrap_or(0), Release);
    address.is_some()
}

fn lock(process: &Process, runtime: &Runtime, chunk: usize) -> Option<u64> {
    let (cells, pool) = (process.memory.chunk(chunk).as_ptr(), runtime.host_pool);
    let mut address = 0_u64;
    let result = &raw mut address;
    // SAFETY: the chunk stays mapped, and the result is a word.
    let status = unsafe {
        hsa!(hsa_amd_memory_lock_to_pool(
            cells,
            CHUNK_BYTES,
            0,
            0,
            pool,
            0,
            result
        ))
    };
    (status == SUCCESS).then_some(address)
}

fn allocate(runtime: &Runtime) -> Option<u64> {
    let gpus = runtime.agents.iter().filter(|agent| agent.is_gpu);
    let gpus: Vec<u64> = gpus.map(|agent| agent.handle).collect();
    let (pool, mut address) = (runtime.kernarg_pool, 0_u64);
    // SAFETY: the result is a word, the agents are live, and the new memory is ours.
    unsafe {
        let allocated = hsa!(hsa_amd_memory_pool_allocate(
            pool,
            CHUNK_BYTES,
            0,
            &raw mut address
        ));
        (allocated == SUCCESS).then_some(())?;
        (address as *mut u8).write_bytes(0, CHUNK_BYTES);
        let allowed = hsa!(hsa_amd_agents_allow_access(
            gpus.len(),
            gpus.as_ptr(),
            0,
            address
        ));
        (allowed == SUCCESS).then_some(address)
    }
}

#[cfg(test)]
impl Cells {
    pub fn pretend_pinned(&self, process: &Process, gpu_address: u64) {
        let chunk = take_chunk(process).expect("there is a chunk");
        process.pins.0[chunk]
            .gpu_address
            .store(gpu_address, Relaxed);
        self.chunks[0].store(chunk as u16 + 1, Relaxed);
    }
}
