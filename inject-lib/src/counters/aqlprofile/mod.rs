//! AMD's library that builds counter packets, behind either of its interfaces.

#![expect(unsafe_code, reason = "loads a C library and calls it")]

mod commands;
mod find;
mod v1;
mod v2;

use std::ffi::{CStr, CString, c_char};
use std::sync::atomic::Ordering;

use tracer_common::counters::Gpu;
use tracer_common::hsa::packet::Packet;

pub use self::commands::Commands;
pub use self::find::other_profiler;
pub use self::v1::runtime_closed;
use super::memory::{Arena, Buffer};
use super::ring::Entry;

/// The attributes of `get_info` that both interfaces have.
const BLOCK_COUNTERS: u32 = 4;
const BLOCK_ID: u32 = 5;

/// `aqlprofile_pmc_event_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Event {
    pub instance: u32,
    pub id: u32,
    pub accumulate: u32,
    pub block: u32,
}

/// `hsa_ven_amd_aqlprofile_id_query_t`.
#[repr(C)]
struct BlockQuery {
    name: *const c_char,
    id: u32,
    instances: u32,
}

pub struct Block {
    pub id: u32,
    pub instances: u32,
    /// Counters in each instance.
    pub limit: u32,
}

/// The packets for one measurement. The output's address is in their commands.
pub struct Packets {
    pub start: Packet,
    /// `None` if the library reads as part of stopping.
    pub read: Option<Packet>,
    pub stop: Packet,
    pub output: Buffer,
    pub commands: Buffer,
}

/// Each sample, in the library's order, with the word of the output that holds it.
pub type Layout = Vec<(Event, usize)>;

/// Bound to one model of GPU.
#[derive(Clone)]
pub enum Library {
    V2(v2::Api),
    V1(v1::Api),
}

impl Library {
    /// Does all that takes the dynamic loader's lock, and nothing that needs the runtime.
    pub fn open(
        named: Option<&str>,
        runtime_path: &CStr,
        gpu: &Gpu,
        pci_address: [u32; 2],
    ) -> Result<Self, String> {
        let loaded = find::load(named, runtime_path)?;
        let Some(api) = v2::Api::bind(&loaded, gpu, pci_address) else {
            return v1::Api::bind(&loaded, gpu).map(Self::V1);
        };
        let library = Self::V2(api);
        // A thread's first query registers destructors with the loader.
        library.block("GRBM");
        Ok(library)
    }

    /// To be called before anything below.
    pub fn check_is_safe(&self) -> Result<(), String> {
        match self {
            Self::V2(_) => Ok(()),
            Self::V1(api) => api.check_is_safe(),
        }
    }

    pub fn can_accumulate(&self) -> bool {
        matches!(self, Self::V2(_))
    }

    /// `None` if the GPU has no such block, or the library does not know the GPU.
    pub fn block(&self, name: &str) -> Option<Block> {
        let name = CString::new(name).ok()?;
        let mut query = BlockQuery {
            name: name.as_ptr(),
            id: 0,
            instances: 0,
        };
        let mut limit = 0_u32;
        let ask = |block, attribute, value: *mut ()| {
            let event = Event {
                block,
                ..Event::default()
            };
            // SAFETY: each call below passes what its attribute takes.
            let status = unsafe {
                match self {
                    Self::V2(api) => api.info(event, attribute, value),
                    Self::V1(api) => api.info(event, attribute, value),
                }
            };
            (status == 0).then_some(())
        };
        ask(0, BLOCK_ID, (&raw mut query).cast())?;
        ask(query.id, BLOCK_COUNTERS, (&raw mut limit).cast())?;
        Some(Block {
            id: query.id,
            instances: query.instances,
            limit,
        })
    }

    /// Given a `layout`, it fills that in too.
    ///
    /// The library is asked once where each sample is, by numbering the words of the output, and
    /// nothing of it is kept. So results can still be read while the process exits, when the
    /// library's own state may be gone.
    pub fn build(
        &self,
        events: &[Event],
        arena: &mut Arena,
        layout: Option<&mut Layout>,
    ) -> Option<Packets> {
        let packets = match self {
            Self::V2(api) => api.build(events, arena, layout),
            Self::V1(api) => api.build(events, arena, layout),
        }?;
        packets.output.clear();
        Some(packets)
    }
}

fn number_words(output: Buffer) {
    (1..)
        .zip(output.words())
        .for_each(|(number, word)| word.store(number, Ordering::Relaxed));
}

/// Notes a sample of an output that [`number_words`] has filled.
fn locate(layout: &mut Layout, event: Event, number: u64) -> u32 {
    layout.push((event, (number as usize).wrapping_sub(1)));
    0
}

impl Packets {
    pub fn read_and_stop(&self, armed_signal: u64) -> Vec<Entry> {
        let stop = Entry::in_turn(self.stop).publishing();
        let read = self.read.map(Entry::in_turn).into_iter();
        read.chain([stop.signalling(armed_signal)]).collect()
    }

    pub fn are_well_formed(&self) -> bool {
        let mut packets = [self.start, self.stop].into_iter().chain(self.read);
        packets.all(|packet| Commands::of(packet, self.commands).is_some())
    }
}
