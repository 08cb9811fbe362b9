//! RCCL's kernel, which ends only once its peers have launched theirs. It moves no data.
//!
//! Its arguments are laid out as in RCCL 2.27: the communicator's copy on the device, a mask of
//! channels, where the works are, and then a chain of batches of works for each channel.

mod fabric;
mod host;

use std::collections::{BTreeMap, BTreeSet};

use self::fabric::{Announcement, Fabric};
use crate::bus::{Bus, Fault};

const CHANNEL_MASK: u64 = 8;
const STORAGE: u64 = 24;
const WORK_MASK: u64 = 28;
const WORK_BUFFER: u64 = 32;
const BATCHES: u64 = 48;
const BATCH_BYTES: u64 = 16;
/// The works follow the batches, and are not in a buffer of their own.
const STORED_IN_ARGUMENTS: u8 = 0;
const POINT_TO_POINT: u32 = 0;
const POINT_TO_POINT_BYTES: u64 = 64;
/// In the communicator's copy on the device.
const ABORT_FLAG: u64 = 48;

pub fn is_kernel(symbol: &[u8]) -> bool {
    symbol.windows(13).any(|part| part == b"ncclDevKernel")
}

/// The communicators that have launched a kernel, by the address of their copy on the device.
#[derive(Default)]
pub struct Communicators(BTreeMap<u64, (host::Communicator, Fabric)>);

/// What a kernel is waiting for.
pub struct Peers {
    awaited: Vec<Announcement>,
    abort_flag: u64,
}

#[derive(Default)]
struct Plan {
    /// Tells the operation, its type and its algorithm.
    collective: Option<u16>,
    sends: Vec<u32>,
    receives: Vec<u32>,
}

impl Communicators {
    /// Tells the peers that the kernel with these arguments has started.
    pub fn start(&mut self, arguments: u64, bus: Bus) -> Result<Peers, Fault> {
        let on_device: u64 = bus.read(arguments)?;
        let [rank, size]: [u32; 2] = bus.read(on_device)?;
        // The address may have gone to a later communicator.
        self.0.retain(|_, (host, _)| host.exists());
        let (_, fabric) = self.0.entry(on_device).or_insert_with(|| {
            let host = host::Communicator::find(on_device, rank, size);
            let fabric = Fabric::join(host.hash);
            (host, fabric)
        });

        let (plan, mut awaited) = (Plan::read(arguments, bus)?, Vec::new());
        if let Some(function) = plan.collective {
            let own = fabric.announce(format!("collectives-{rank}"), function);
            awaited.extend((0..size).map(|peer| own.matched_by(&format!("collectives-{peer}"))));
        }
        for (peers, ours, theirs) in [
            (plan.sends, "sends", "receives"),
            (plan.receives, "receives", "sends"),
        ] {
            for peer in peers {
                let own = fabric.announce(format!("{ours}-{rank}-{peer}"), 0);
                awaited.push(own.matched_by(&format!("{theirs}-{peer}-{rank}")));
            }
        }
        Ok(Peers {
            awaited,
            abort_flag: bus.read(on_device + ABORT_FLAG)?,
        })
    }
}

impl Peers {
    /// Or the application has aborted the communicator.
    pub fn have_come(&mut self, bus: Bus) -> Result<bool, Fault> {
        self.awaited.retain(|it| !it.is_made());
        Ok(self.awaited.is_empty() || bus.read::<u32>(self.abort_flag)? != 0)
    }
}

impl Plan {
    fn read(arguments: u64, bus: Bus) -> Result<Self, Fault> {
        let masks: [u64; 2] = bus.read(arguments + CHANNEL_MASK)?;
        let channels = masks.iter().map(|mask| mask.count_ones()).sum::<u32>();
        // Several channels share a large send.
        let (mut plan, mut transfers) = (Self::default(), BTreeSet::new());
        for mut batch in 0..u64::from(channels) {
            loop {
                let [head, works]: [u64; 2] =
                    bus.read(arguments + BATCHES + batch * BATCH_BYTES)?;
                let (flags, first_offset) = (head as u32, head >> 32);
                if flags >> 15 & 3 == POINT_TO_POINT {
                    let slots = (0..64).filter(|slot| works >> slot & 1 != 0);
                    transfers.extend(slots.map(|slot| first_offset + slot * POINT_TO_POINT_BYTES));
                } else {
                    plan.collective.get_or_insert((flags >> 17) as u16);
                }
                match flags & 0x3fff {
                    0 => break,
                    jump => batch += u64::from(jump),
                }
            }
        }
        let (base, mask) = match bus.read(arguments + STORAGE)? {
            STORED_IN_ARGUMENTS => (arguments, u32::MAX),
            _ => (
                bus.read(arguments + WORK_BUFFER)?,
                bus.read(arguments + WORK_MASK)?,
            ),
        };
        for offset in transfers {
            let work: [u64; 5] = bus.read(base + (offset & u64::from(mask)))?;
            let [sent_from, received_at, _, _, peers] = work;
            plan.sends.extend((sent_from != 0).then_some(peers as u32));
            (plan.receives).extend((received_at != 0).then_some((peers >> 32) as u32));
        }
        Ok(plan)
    }
}
