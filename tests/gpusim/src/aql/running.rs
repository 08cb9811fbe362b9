//! A dispatch, as PC sampling and thread trace see it.

use gpusim_machine::counted::Place;
use gpusim_machine::path::{self, PathStep};

use super::{Packet, symbol};
use crate::bus::{Bus, Fault};
use crate::driver::machine;

/// In the kernel descriptor.
const ENTRY_OFFSET: u64 = 16;

pub struct Running {
    /// `-` for ROCr's own kernels.
    pub symbol: String,
    /// The address of its first instruction.
    pub entry: u64,
    pub path: Vec<PathStep>,
    pub place: Place,
    /// Its packet's place in the ring.
    pub slot: u64,
}

impl Running {
    pub fn of(packet: &Packet, place: Place, slots: u64, bus: Bus) -> Result<Self, Fault> {
        let object = packet.kernel_object();
        let (mapping, start) = bus.mapping(object)?;
        let found = symbol::find(mapping, (object - start) as usize);
        let symbol = String::from_utf8_lossy(found.map_or(b"-", |it| it.name)).into_owned();
        Ok(Self {
            entry: object.wrapping_add(bus.read(object + ENTRY_OFFSET)?),
            path: path::read(&machine(), &symbol),
            slot: place.1 % slots,
            symbol,
            place,
        })
    }
}
