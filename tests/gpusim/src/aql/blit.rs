//! The kernels by which ROCr and HIP copy and fill memory. They have to be acted out: even code
//! objects reach VRAM this way.

use super::Packet;
use crate::bus::{Bus, Fault};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blit {
    /// ROCr's have no ELF, and so no name.
    Rocr,
    Hip5Copy,
    Hip5CopyAligned,
    Hip5Fill,
    Hip6Copy,
    Hip6Fill,
    /// One of HIP's that no workload depends on.
    HipOther,
}

impl Blit {
    /// HIP 5 builds its kernels as version 4 code objects, and HIP 6 as version 5.
    pub fn of_hip(symbol: &[u8], code_object_version: u8) -> Option<Self> {
        Some(
            match (symbol.strip_prefix(b"__amd_rocclr_")?, code_object_version) {
                (b"copyBuffer", 4) => Self::Hip5Copy,
                (b"copyBufferAligned", 4) => Self::Hip5CopyAligned,
                (b"fillBufferAligned", 4) => Self::Hip5Fill,
                (b"copyBuffer", _) => Self::Hip6Copy,
                (b"fillBufferAligned", _) => Self::Hip6Fill,
                _ => Self::HipOther,
            },
        )
    }

    /// Returns the bytes written.
    pub fn run(self, packet: &Packet, bus: Bus) -> Result<u64, Fault> {
        let long = |offset: u64| bus.read::<u64>(packet.kernarg() + offset);
        let int = |offset: u64| bus.read::<u32>(packet.kernarg() + offset).map(u64::from);
        let copy =
            |source, destination, bytes| bus.copy(source, destination, bytes).map(|()| bytes);
        let fill = |pattern, pattern_bytes: u64, destination, bytes| {
            bus.copy(pattern, destination, pattern_bytes.min(bytes))?;
            bus.repeat(destination, pattern_bytes, bytes)
                .map(|()| bytes)
        };
        // ROCr's are told apart by where their arguments give the size of the grid.
        let has_grid_at = |offset| int(offset).is_ok_and(|size| size == packet.grid()[0].into());
        match self {
            Self::Rocr if has_grid_at(28) => {
                fill(packet.kernarg() + 24, 4, long(0)?, long(16)? - long(0)?)
            }
            Self::Rocr if has_grid_at(48) => copy(long(0)?, long(8)?, long(32)? - long(0)?),
            Self::Rocr if has_grid_at(80) => copy(long(0)?, long(8)?, long(64)? - long(0)?),
            Self::Hip5Copy => {
                let bytes = match (long(32)?, int(40)?) {
                    (bytes, 8) => bytes,
                    (dwords, rest) => 4 * (dwords - 1) + rest,
                };
                copy(long(0)? + long(16)?, long(8)? + long(24)?, bytes)
            }
            Self::Hip5CopyAligned => {
                let unit = int(40)?;
                copy(
                    long(0)? + long(16)? * unit,
                    long(8)? + long(24)? * unit,
                    long(32)? * unit,
                )
            }
            Self::Hip5Fill => {
                // Of four pointers, to units of 1, 2, 4 and 8 bytes, one is set.
                let pointers: [u64; 4] = bus.read(packet.kernarg())?;
                let set = pointers
                    .iter()
                    .position(|pointer| *pointer != 0)
                    .ok_or(Fault(0))?;
                let pattern_bytes = int(40)? << set;
                fill(
                    long(32)?,
                    pattern_bytes,
                    pointers[set] + (long(48)? << set),
                    long(56)? * pattern_bytes,
                )
            }
            Self::Hip6Copy => copy(long(0)?, long(8)?, long(16)?),
            Self::Hip6Fill => fill(
                long(8)?,
                int(16)? * int(20)?,
                long(0)?,
                long(24)? - long(0)?,
            ),
            Self::Rocr | Self::HipOther => Ok(0),
        }
    }
}
