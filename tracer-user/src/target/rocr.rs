//! ROCr's own C++ objects, which its handles point to. Each begins with a vtable, and a word that
//! is its own address XORed with a code for the class.

use super::Memory;

const AGENT_CODE: u64 = 0xF6BC_25EB_17E6_F917;
const REGION_CODE: u64 = 0x9C96_1F19_EE17_5BB3;

/// `core::Agent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agent {
    /// In the driver's topology, as the process sees it.
    pub node: u32,
    /// [`Self::GPU`], [`Self::CPU`] or another.
    pub device: u32,
}

/// `core::MemoryRegion`, which is also a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub owner: Agent,
    pub is_fine_grained: bool,
    pub is_kernarg: bool,
}

impl Agent {
    pub const GPU: u32 = 0;
    pub const CPU: u32 = 1;

    pub fn at(memory: &Memory, address: u64) -> Option<Self> {
        let members: [u64; 8] = object(memory, address, AGENT_CODE)?;
        // They follow the agent's public handle, whose place depends on the release.
        let word = members.iter().skip_while(|&&word| word != address).nth(1)?;
        Some(Self {
            node: *word as u32,
            device: (word >> 32) as u32,
        })
    }
}

impl Region {
    pub fn at(memory: &Memory, address: u64) -> Option<Self> {
        let [_, _, flags, owner] = object(memory, address, REGION_CODE)?;
        let [fine_grained @ 0..=1, kernarg @ 0..=1, ..] = flags.to_le_bytes() else {
            return None;
        };
        Some(Self {
            owner: Agent::at(memory, owner)?,
            is_fine_grained: fine_grained == 1,
            is_kernarg: kernarg == 1,
        })
    }
}

/// The first words of the object, if it is of that class.
fn object<const N: usize>(memory: &Memory, address: u64, code: u64) -> Option<[u64; N]> {
    // The mark is read alone: a word that is no such object may point anywhere.
    let mark = address.checked_add(8)?;
    (memory.u64(mark).ok()? == mark ^ code).then(|| memory.words(address).ok())?
}
