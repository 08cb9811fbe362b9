//! ROCr's own C++ objects, which its handles point to. Each begins with a vtable, and a word that
//! is its own address XORed with a code for the class.
//!
//! Their layout is private, and changes from release to release. So a value is believed only if
//! something independent agrees with it: a second copy in the object, or the driver's topology.

use tracer_common::probe::AGENT_BYTES;

use super::ProcessMemory;
use hsatop_event::{GpuIndex, GpuInfo};

const AGENT_CODE: u64 = 0xF6BC_25EB_17E6_F917;
const REGION_CODE: u64 = 0x9C96_1F19_EE17_5BB3;

const AMD_VENDOR_ID: u16 = 0x1002;
const FIRST_RENDER_MINOR: u32 = 128;
/// Linux has 20 bits for a minor number.
const MINORS: u32 = 1 << 20;
/// The driver has no more nodes.
const MAX_NODES: u64 = 256;

/// Of `HSA_HEAPTYPE`: system memory, and VRAM that the CPU can and cannot reach.
const SYSTEM_HEAP: u32 = 0;
const VRAM_HEAPS: [u32; 2] = [1, 2];

/// Bits of `HsaMemFlags`.
const NON_PAGED: u64 = 1;
const COARSE_GRAINED: u64 = 1 << 13;
const UNCACHED: u64 = 1 << 17;
const EXTENDED_COHERENT: u64 = 1 << 20;

/// `AMD::GpuAgent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuAgent {
    /// PCI bus, device and function.
    location_id: u32,
    render_minor: u32,
    /// The runtime numbers only the nodes that its process may open, so this may not be the
    /// driver's number.
    node: Option<u32>,
}

/// `AMD::MemoryRegion`, which is also a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryPool {
    pub label: &'static str,
    /// `None` for host memory.
    pub gpu: Option<GpuAgent>,
}

impl GpuAgent {
    pub fn at(memory: &ProcessMemory, address: u64) -> Option<Self> {
        Self::from_words(address, &object(memory, address, AGENT_CODE)?)
    }

    /// From a copy of the start of the object at `address`.
    pub fn from_words(address: u64, words: &[u64; AGENT_BYTES / 8]) -> Option<Self> {
        if words[1] != address.wrapping_add(8) ^ AGENT_CODE {
            return None;
        }
        // Somewhere it has a copy of its node's properties, which is aligned to four bytes.
        let halves: &[u32] = bytemuck::cast_slice(words);
        halves.windows(7).find_map(|fields| {
            let &[vendor_and_device, location_id, .., render_minor] = fields else {
                return None;
            };
            let is_gpu = vendor_and_device as u16 == AMD_VENDOR_ID
                && (FIRST_RENDER_MINOR..MINORS).contains(&render_minor);
            is_gpu.then(|| Self {
                location_id,
                render_minor,
                node: node_in(address, words),
            })
        })
    }

    /// Which of the driver's `gpus` it is. If there are none, its place among its runtime's GPUs.
    pub fn index(&self, gpus: &[GpuInfo]) -> Option<GpuIndex> {
        if gpus.is_empty() {
            return self.node?.checked_sub(numa_nodes());
        }
        let is_it = |gpu: &&GpuInfo| {
            gpu.location_id == self.location_id
                && gpu.properties.get("drm_render_minor") == Some(&self.render_minor.into())
        };
        Some(gpus.iter().find(is_it)?.index)
    }
}

/// The node's number shares a word with the kind of device, which is 0 for a GPU. That word follows
/// the agent's public handle. From ROCr 6.4 on, a vector lies between them and a pointer follows.
fn node_in(address: u64, words: &[u64]) -> Option<u32> {
    let handle = words.iter().take(8).position(|&word| word == address)?;
    let is_pointer = |word: u64| word >= 1 << 16 && word.is_multiple_of(8);
    let is_vector = |parts: [u64; 3]| parts.into_iter().all(is_pointer) && parts.is_sorted();
    let word = match *words.get(handle + 1..)?.first_chunk()? {
        [begin, end, limit, word, driver] if is_vector([begin, end, limit]) => {
            is_pointer(driver).then_some(word)?
        }
        [word, begin, end, limit, _] => (!is_vector([begin, end, limit])).then_some(word)?,
    };
    (1..MAX_NODES).contains(&word).then_some(word as u32)
}

/// The topology has a node for each of these before its first GPU.
fn numa_nodes() -> u32 {
    let nodes = std::fs::read_dir("/sys/devices/system/node")
        .into_iter()
        .flatten()
        .flatten();
    let count = nodes
        .filter(|entry| entry.path().join("cpumap").exists())
        .count();
    count.max(1) as u32
}

impl MemoryPool {
    /// The object says what the pool is twice: in flags of its own, and in those that it gives the
    /// driver with each allocation.
    pub fn at(memory: &ProcessMemory, address: u64) -> Option<Self> {
        let [_, _, own_flags, owner, heap, _, _, _, flags] = object(memory, address, REGION_CODE)?;
        let gpu = GpuAgent::from_words(owner, &object(memory, owner, AGENT_CODE)?);
        let is_device = flags & NON_PAGED != 0;
        let is_host = heap as u32 == SYSTEM_HEAP;
        let agrees = match is_device {
            true => gpu.is_some() && VRAM_HEAPS.contains(&(heap as u32)),
            false => gpu.is_none() && is_host,
        };
        let [is_fine_grained, is_kernarg, ..] = own_flags.to_le_bytes();
        let kind = flags & (COARSE_GRAINED | UNCACHED | EXTENDED_COHERENT);
        let label = match (is_device, is_fine_grained, is_kernarg, kind) {
            (true, 0, 0, COARSE_GRAINED) => "device",
            (true, 1, 0, 0) => "device fine-grained",
            (true, 0, 0, EXTENDED_COHERENT) => "device extended fine-grained",
            (false, 0, 0, COARSE_GRAINED) => "host coarse-grained",
            (false, 1, 0, 0) => "host fine-grained",
            (false, 0, 0, EXTENDED_COHERENT) => "host extended fine-grained",
            (false, 1, 1, UNCACHED) => "host kernarg",
            _ => return None,
        };
        agrees.then_some(Self { label, gpu })
    }
}

/// The first words of the object, if it is of that class.
fn object<const N: usize>(memory: &ProcessMemory, address: u64, code: u64) -> Option<[u64; N]> {
    // The mark is read alone: a word that is no such object may point anywhere.
    let mark = address.checked_add(8)?;
    (memory.u64(mark).ok()? == mark ^ code).then(|| memory.words(address).ok())?
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use proptest::prelude::*;

    use super::*;
    use crate::this_process;
    use test_support::seeded;

    const POINTER: u64 = 0x5555_0000_1000;

    /// What a later release might do: add a member of four or eight bytes, or remove one.
    #[derive(Clone, Copy, Debug)]
    enum Change {
        None,
        Add(usize, u32),
        AddWord(usize, u32),
        Remove(usize),
    }

    fn changes() -> impl Strategy<Value = Change> {
        let value = || prop_oneof![0..4_u32, Just(128), any::<u32>()];
        prop_oneof![
            (4..40_usize, value()).prop_map(|(at, value)| Change::Add(at, value)),
            (2..20_usize, value()).prop_map(|(at, value)| Change::AddWord(2 * at, value)),
            (4..40_usize).prop_map(Change::Remove),
        ]
    }

    /// An object of that class, with the members that `members` gives for its address.
    fn make(code: u64, change: Change, members: impl Fn(u64) -> Vec<u64>) -> Box<[u64; 80]> {
        let mut object = Box::new([0; 80]);
        let address = object.as_ptr() as u64;
        let words = [vec![POINTER, (address + 8) ^ code], members(address)].concat();
        let mut halves: Vec<u32> = bytemuck::cast_slice(&words).to_vec();
        halves.resize(128, 0);
        match change {
            Change::None => {}
            Change::Add(at, value) => halves.insert(at, value),
            Change::AddWord(at, value) => drop(halves.splice(at..at, [value, 0])),
            Change::Remove(at) => drop(halves.remove(at)),
        }
        bytemuck::cast_slice_mut(&mut object[..])[..halves.len()].copy_from_slice(&halves);
        black_box(object)
    }

    /// A device pool of the driver's second GPU, which its runtime has as node 2.
    fn read(of_agent: Change, of_pool: Change) -> Option<MemoryPool> {
        let agent = make(AGENT_CODE, of_agent, |address| {
            let isas = [POINTER, POINTER + 16, POINTER + 16];
            let properties = [0xb00 << 32 | 0x740f_1002, 0, 1700, 129];
            [&[address][..], &isas, &[2, POINTER, 256, 0], &properties].concat()
        });
        let pool = make(REGION_CODE, of_pool, |_| {
            let flags = NON_PAGED | COARSE_GRAINED;
            vec![1 << 32, agent.as_ptr() as u64, 1, 16, 0, 0, flags]
        });
        MemoryPool::at(&this_process().memory().unwrap(), pool.as_ptr() as u64)
    }

    fn topology() -> [GpuInfo; 2] {
        [0, 1].map(|index| GpuInfo {
            index,
            location_id: 0x300 + 0x800 * index,
            properties: [("drm_render_minor".into(), 128 + u64::from(index))].into(),
            ..GpuInfo::default()
        })
    }

    #[test]
    fn a_gpu_is_known_by_its_address_and_its_render_node() {
        let pool = read(Change::None, Change::None).unwrap();
        let gpu = pool.gpu.unwrap();
        assert_eq!((pool.label, gpu.node), ("device", Some(2)));
        assert_eq!(gpu.index(&topology()), Some(1));
        assert_eq!(gpu.index(&topology()[..1]), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1024, ..seeded() })]

        #[test]
        fn a_member_that_has_moved_gives_the_right_value_or_none(change in changes()) {
            for pool in [read(change, Change::None), read(Change::None, change)].into_iter().flatten() {
                prop_assert_eq!(pool.label, "device");
                let gpu = pool.gpu.unwrap();
                prop_assert!(matches!(gpu.index(&topology()), None | Some(1)));
                prop_assert!(matches!(gpu.node, None | Some(2)), "{gpu:?}");
            }
        }
    }
}
