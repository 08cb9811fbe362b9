//! From the address in a packet to the name of its kernel, through the list of code objects that
//! the runtime keeps for debuggers.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_common::code;

use super::symbols::find_kernel;
use crate::source::code_objects::{MAX_URI_BYTES, Stored};
use crate::source::cpu_budget::CpuBudget;
use hsatop_event::{Kernel, Runtime, SECOND_NS};
use hsatop_target::{Elf, LinkMapEntry, LoadedImage, Mapping, ProcessMemory, Target, link_map};

const LIST_SYMBOL: &str = "_amdgpu_r_debug";
const MAX_REMEMBERED_BYTES: usize = 8 << 20;
/// The share of one core for look-ups. A process can make each look-up walk 65,536 code objects.
const LOOK_UP_SHARE: f64 = 0.1;
/// An address can be used again by another code object, so a name is checked after this long.
const TRUSTED_NS: u64 = SECOND_NS / 20;
/// What cannot be checked cheaply is looked up again after this long.
const RETRY_NS: u64 = 2 * SECOND_NS;

#[derive(Default)]
pub(super) struct KernelNameCache {
    runtimes: Vec<Runtime>,
    /// The address of each runtime's list.
    lists: Vec<u64>,
    known: FxHashMap<u64, Known>,
    known_bytes: usize,
    budget: CpuBudget,
}

struct Known {
    kernel: Option<Arc<Kernel>>,
    /// Bytes of the target's that stay as they are for as long as the name is right.
    evidence: Evidence,
    trusted_until_ns: u64,
}

impl KernelNameCache {
    pub(super) fn set_runtimes(&mut self, runtimes: &[Runtime]) {
        if self.runtimes != runtimes {
            *self = Self {
                runtimes: runtimes.to_vec(),
                ..Self::default()
            };
        }
    }

    pub(super) fn kernel(
        &mut self,
        target: &Target,
        memory: &ProcessMemory,
        address: u64,
        now_ns: u64,
    ) -> Option<Arc<Kernel>> {
        if let Some(known) = self.known.get_mut(&address)
            && known.holds(memory, now_ns)
        {
            return known.kernel.clone();
        }
        let mut budget = std::mem::take(&mut self.budget);
        let found = budget.run(LOOK_UP_SHARE, || {
            let found = self.look_up(target, memory, address);
            Known::new(found.map(|it| with_code(it, memory, address)), now_ns)
        });
        self.budget = budget;
        let known = found?;
        let kernel = known.kernel.clone();
        self.remember(address, known);
        kernel
    }

    fn remember(&mut self, address: u64, known: Known) {
        if self.known_bytes >= MAX_REMEMBERED_BYTES {
            (self.known, self.known_bytes) = Default::default();
        }
        self.known_bytes += known.bytes();
        let earlier = self.known.insert(address, known);
        self.known_bytes -= earlier.map_or(0, |earlier| earlier.bytes());
    }

    fn look_up(
        &mut self,
        target: &Target,
        memory: &ProcessMemory,
        address: u64,
    ) -> Option<(String, Evidence)> {
        if self.lists.is_empty() {
            self.lists = find_lists(target, &self.runtimes);
        }
        let links = self
            .lists
            .iter()
            .flat_map(|&list| link_map(memory, list).unwrap_or_default());
        let link: LinkMapEntry = links
            .filter(|link| link.bias <= address)
            .max_by_key(|link| link.bias)?;
        let base = link.bias;
        if let Some(export) = find_kernel(&LoadedImage { memory, base }, address - base) {
            let loaded = |(address, bytes)| (link.bias.wrapping_add(address), bytes);
            return Some((export.symbol, export.evidence.map(loaded).into()));
        }
        // Device memory may be closed to us. The URI's file or buffer may have changed since.
        let uri = memory.c_string(link.name_address, MAX_URI_BYTES).ok()?;
        let stored = Stored::open(target, str::from_utf8(&uri).ok()?).ok()?;
        let export = find_kernel(&stored, address - base)?;
        Some((export.symbol, vec![(link.name_address, uri)]))
    }
}

type Evidence = Vec<(u64, Vec<u8>)>;

/// Adds the fingerprint, unless device memory is closed to us.
fn with_code(
    (symbol, mut evidence): (String, Evidence),
    memory: &ProcessMemory,
    address: u64,
) -> (Kernel, Evidence) {
    let words = |bytes: &[u8]| -> Vec<_> {
        let chunks = bytes.as_chunks().0.iter();
        chunks.copied().map(u32::from_le_bytes).collect()
    };
    let code = memory.bytes(address, 64).ok().and_then(|bytes| {
        let descriptor = words(&bytes).try_into().ok()?;
        let entry = code::entry_address(address, &descriptor);
        let read = |length| memory.bytes(entry, length as usize).ok();
        let instructions = words(&code::code_lengths().find_map(read)?);
        evidence.push((address, bytes));
        Some(code::fingerprint(&descriptor, &instructions))
    });
    (Kernel::from_symbol(&symbol, None).with_code(code), evidence)
}

impl Known {
    fn new(found: Option<(Kernel, Evidence)>, now_ns: u64) -> Self {
        let trusted_ns = if found.is_some() {
            TRUSTED_NS
        } else {
            RETRY_NS
        };
        let (kernel, evidence) = found.unzip();
        Self {
            kernel: kernel.map(Arc::new),
            evidence: evidence.unwrap_or_default(),
            trusted_until_ns: now_ns + trusted_ns,
        }
    }

    fn bytes(&self) -> usize {
        let names = self.kernel.iter().map(|it| it.name.len() + it.symbol.len());
        let evidence = self.evidence.iter().map(|(_, bytes)| bytes.len());
        size_of::<Self>() + names.chain(evidence).sum::<usize>()
    }

    fn holds(&mut self, memory: &ProcessMemory, now_ns: u64) -> bool {
        let is_there = |(address, bytes): &(u64, Vec<u8>)| {
            memory
                .bytes(*address, bytes.len())
                .is_ok_and(|found| found == *bytes)
        };
        if now_ns >= self.trusted_until_ns
            && !self.evidence.is_empty()
            && self.evidence.iter().all(is_there)
        {
            self.trusted_until_ns = now_ns + TRUSTED_NS;
        }
        now_ns < self.trusted_until_ns
    }
}

pub(super) fn is_runtime_code(mapping: &Mapping, runtimes: &[Runtime]) -> bool {
    let file = (mapping.file.device, mapping.file.inode);
    mapping.executable
        && runtimes
            .iter()
            .any(|runtime| (runtime.device, runtime.inode) == file)
}

fn find_lists(target: &Target, runtimes: &[Runtime]) -> Vec<u64> {
    let list = |mapping: &Mapping| {
        let elf = Elf::read(&target.open_mapped(mapping).ok()?).ok()?;
        Some(elf.bias(mapping)?.wrapping_add(elf.symbol(LIST_SYMBOL)?))
    };
    let mappings = target.mappings().unwrap_or_default();
    let code = mappings
        .iter()
        .filter(|mapping| is_runtime_code(mapping, runtimes));
    let mut lists: Vec<_> = code.filter_map(list).collect();
    lists.dedup();
    lists
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_remembered_in_bounded_memory() {
        let mut names = KernelNameCache::default();
        let kernel = Kernel::from_symbol(&"k".repeat(100_000), None);
        let known = || Known::new(Some((kernel.clone(), Vec::new())), 0);
        (0..200).for_each(|address| names.remember(address, known()));
        let held: usize = names.known.values().map(Known::bytes).sum();
        assert!(held < MAX_REMEMBERED_BYTES + known().bytes(), "{held}");
        assert!(names.known.contains_key(&199));
    }
}
