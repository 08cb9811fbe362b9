//! What a kernel does. One whose first argument is the `struct work` of `workloads/work.h` does
//! what that asks, as its real code would; any other just takes a moment.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use gpusim_machine::log::{NameId, Writer};

use super::blit::Blit;
use super::{Packet, rccl, symbol};
use crate::bus::{Bus, Fault};
use crate::driver::fail;

const WORK_MAGIC: u64 = u64::from_le_bytes(*b"gpu work");
const DEFAULT_NS: u64 = 2_000;
const BLIT_BYTES_PER_NS: u64 = 100;
/// Offsets in the kernel descriptor.
const KERNARG_SIZE: u64 = 8;
const CODE_PROPERTIES: u64 = 56;
const WAVE32: u16 = 1 << 10;

#[derive(Clone, Copy)]
pub struct Kernel {
    pub name: NameId,
    pub blit: Option<Blit>,
    pub is_wave32: bool,
    pub is_rccl: bool,
    kernarg_bytes: u32,
}

/// The kernels seen so far, by kernel object.
#[derive(Default)]
pub struct Kernels {
    known: BTreeMap<u64, Kernel>,
}

impl Kernels {
    /// Another code object may have been loaded at the same address.
    pub fn forget(&mut self) {
        self.known.clear();
    }

    pub fn get(&mut self, object: u64, bus: Bus, log: &mut Writer) -> Result<Kernel, Fault> {
        let (mapping, start) = bus.mapping(object)?;
        if let Some(kernel) = self.known.get(&object) {
            return Ok(*kernel);
        }
        let symbol = symbol::find(mapping, (object - start) as usize);
        let is_rccl = symbol.as_ref().is_some_and(|it| rccl::is_kernel(it.name));
        let (name, blit) = match symbol {
            Some(symbol) => (
                log.add_name(symbol.name)
                    .unwrap_or_else(|error| fail(&error)),
                Blit::of_hip(symbol.name, symbol.code_object_version),
            ),
            None => (NameId::default(), Some(Blit::Rocr)),
        };
        let is_wave32 = bus.read::<u16>(object + CODE_PROPERTIES)? & WAVE32 != 0;
        let kernel = Kernel {
            name,
            blit,
            is_wave32,
            is_rccl,
            kernarg_bytes: bus.read(object + KERNARG_SIZE)?,
        };
        self.known.insert(object, kernel);
        Ok(kernel)
    }
}

/// What is left to do of a kernel that has started. Addresses are zero where unused.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub duration_ns: u64,
    pub copied_bytes: u64,
    sum: u64,
    value: u64,
    flag: u64,
    until: u64,
}

impl Kernel {
    /// Such an address is no page fault: it stops the wave, and with it the queue.
    pub fn leaves_aperture(&self, packet: &Packet, bus: Bus) -> Result<bool, Fault> {
        let [magic, .., touch] = self.arguments(packet, bus)?;
        Ok(magic == WORK_MAGIC && touch >> 48 != 0)
    }

    fn arguments(&self, packet: &Packet, bus: Bus) -> Result<[u64; 8], Fault> {
        match self.kernarg_bytes >= 64 && self.blit.is_none() {
            true => bus.read(packet.kernarg()),
            false => Ok([0; 8]),
        }
    }

    /// `usual_ns` is the duration of a kernel that no argument steers.
    pub fn start(&self, packet: &Packet, bus: Bus, usual_ns: Option<u64>) -> Result<Work, Fault> {
        if let Some(blit) = self.blit {
            let copied_bytes = blit.run(packet, bus)?;
            let duration_ns = DEFAULT_NS + copied_bytes / BLIT_BYTES_PER_NS;
            return Ok(Work {
                duration_ns,
                copied_bytes,
                ..Work::default()
            });
        }
        let [
            WORK_MAGIC,
            duration_ns,
            sum,
            value,
            arrive,
            flag,
            until,
            touch,
        ] = self.arguments(packet, bus)?
        else {
            return Ok(Work {
                duration_ns: usual_ns.unwrap_or(DEFAULT_NS),
                ..Work::default()
            });
        };
        if touch != 0 {
            bus.read::<u8>(touch)?;
        }
        if arrive != 0 {
            bus.cell::<AtomicU64>(arrive)?.fetch_add(1, AcqRel);
        }
        Ok(Work {
            duration_ns,
            copied_bytes: 0,
            sum,
            value,
            flag,
            until,
        })
    }
}

impl Work {
    pub fn waits(&self) -> bool {
        self.flag != 0
    }

    pub fn is_flag_up(&self, bus: Bus) -> Result<bool, Fault> {
        Ok(bus.cell::<AtomicU64>(self.flag)?.load(Acquire) >= self.until)
    }

    /// The sum depends on order, so it shows a kernel that ran twice, early or not at all.
    pub fn finish(&self, bus: Bus) -> Result<(), Fault> {
        if self.sum == 0 {
            return Ok(());
        }
        bus.write(
            self.sum,
            bus.read::<u64>(self.sum)?
                .wrapping_mul(31)
                .wrapping_add(self.value),
        )
    }
}
