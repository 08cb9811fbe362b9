//! What both of aqlprofile's interfaces take and give.

use std::sync::atomic::Ordering;

use tracer_common::hsa::packet::Packet;

use crate::ffi::rocr::{Alive, Buffer};

/// `aqlprofile_pmc_event_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct CounterEvent {
    pub instance: u32,
    pub id: u32,
    pub accumulate: u32,
    pub block: u32,
}

pub struct Block {
    pub id: u32,
    pub instances: u32,
    /// Counters in each instance.
    pub limit: u32,
}

/// The packets for one measurement. The output's address is in their commands.
#[derive(Clone)]
pub struct Packets {
    pub start: Packet,
    /// `None` if the library reads as part of stopping.
    pub read: Option<Packet>,
    pub stop: Packet,
    pub output: Buffer,
    pub commands: Buffer,
}

/// Each sample, in the library's order, with the word of the output that holds it.
pub type SampleLayout = Vec<(CounterEvent, usize)>;

/// Writes each word's own number to it, from one.
pub fn number_words(alive: Alive, output: &Buffer) {
    (1..)
        .zip(output.words(alive))
        .for_each(|(number, word)| word.store(number, Ordering::Relaxed));
}

/// Notes a sample of an output that [`number_words`] has filled.
pub fn locate(layout: &mut SampleLayout, event: CounterEvent, number: u64) -> u32 {
    layout.push((event, (number as usize).wrapping_sub(1)));
    0
}
