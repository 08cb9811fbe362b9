//! RCCL's communicators. Each is one large structure that begins and ends with a magic word.
//!
//! Its layout is private and differs between builds, so it is worked out from the memory itself,
//! and believed only if the communicator's array of peers agrees.

mod layout;
mod library;

use std::collections::BTreeMap;
use std::sync::Arc;

use tracer_common::rccl::{COUNTERS, MAGIC};

pub use self::layout::CommunicatorLayout;
pub use self::library::RcclLibrary;
use crate::{Mapping, ProcessMemory};
use hsatop_event::{GpuIndex, GpuInfo, Operation};

#[derive(Clone, Debug, PartialEq)]
pub struct FoundCommunicator {
    pub address: u64,
    pub rank: u32,
    pub size: u32,
    /// The ranks on its host.
    pub local_ranks: Arc<[u32]>,
    pub layout: CommunicatorLayout,
    hash: u64,
    /// The PCI domain, bus, device and function of its GPU.
    bus_id: u64,
}

impl FoundCommunicator {
    /// `None` unless a whole, initialised communicator is there. `likely` is the layout of another.
    pub fn at(
        memory: &ProcessMemory,
        mappings: &[Mapping],
        address: u64,
        likely: Option<CommunicatorLayout>,
    ) -> Option<Self> {
        has_magic(memory, address).then_some(())?;
        let layout = likely.or_else(|| CommunicatorLayout::find(memory, mappings, address))?;
        layout.read(memory, mappings, address)
    }

    /// As RCCL's log has it.
    pub fn id(&self) -> Arc<str> {
        format!("{:016x}", self.hash).into()
    }

    /// False once it has been destroyed, even if another has taken its place.
    pub fn exists(&self, memory: &ProcessMemory) -> bool {
        let holds = |offset, word| memory.u64(self.address + offset).is_ok_and(|it| it == word);
        holds(0, MAGIC) && holds(self.layout.last_word, MAGIC) && holds(self.layout.hash, self.hash)
    }

    /// How many of each operation it has launched. `offset` is the library's.
    pub fn launched(
        &self,
        memory: &ProcessMemory,
        offset: u64,
    ) -> Option<BTreeMap<Operation, u64>> {
        (offset + 8 * COUNTERS as u64 <= self.layout.last_word).then_some(())?;
        let counters = memory.words::<COUNTERS>(self.address + offset).ok()?;
        // No job launches so many, so these would be pointers.
        let are_counts = counters.iter().all(|&count| count < 1 << 40);
        are_counts.then(|| Operation::COUNTED.into_iter().zip(counters).collect())
    }

    /// Whether any of its words is `word`, as the first argument of each of its kernels is.
    pub fn holds(&self, memory: &ProcessMemory, word: u64) -> bool {
        let bytes = memory.bytes(self.address, self.layout.last_word as usize);
        bytes.is_ok_and(|bytes| bytes.as_chunks().0.contains(&word.to_le_bytes()))
    }

    /// `None` also where the partitions of one card share its address.
    pub fn gpu(&self, gpus: &[GpuInfo]) -> Option<GpuIndex> {
        let mut matching = gpus.iter().filter(|gpu| {
            let location = u64::from(gpu.location_id);
            let (bus, device, function) = (location >> 8, location >> 3 & 0x1f, location & 7);
            self.bus_id == u64::from(gpu.pci_domain) << 20 | bus << 12 | device << 4 | function
        });
        Some(matching.next().filter(|_| matching.next().is_none())?.index)
    }
}

fn has_magic(memory: &ProcessMemory, address: u64) -> bool {
    memory.u64(address).is_ok_and(|word| word == MAGIC)
}

/// Whether `malloc` may have its memory from there. Reading a device's memory could have an effect.
pub fn is_heap(mapping: &Mapping) -> bool {
    mapping.readable && mapping.writable && !mapping.shared && mapping.file.inode == 0
}

fn is_heap_pointer(mappings: &[Mapping], word: u64) -> bool {
    word.is_multiple_of(16) && Mapping::at(mappings, word).is_some_and(is_heap)
}

/// As many as can be read from `address` on, up to `most`.
fn words_from(memory: &ProcessMemory, address: u64, most: usize) -> Vec<u64> {
    const PIECE_WORDS: usize = 256;
    let mut words = Vec::new();
    while words.len() < most {
        // No piece crosses the end of a page, which may be that of the mapping.
        let from = address.saturating_add(8 * words.len() as u64);
        let length = PIECE_WORDS - (from / 8) as usize % PIECE_WORDS;
        let Ok(bytes) = memory.bytes(from, 8 * length.min(most - words.len())) else {
            break;
        };
        words.extend(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    }
    words
}
