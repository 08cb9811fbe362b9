//! A recording, relocated, with the caller's events in place of the recorded ones.

use crate::recording::{EVENT_BITS, Recording, Sample, Word};

pub type Packet = [u32; 16];

#[derive(Clone, Copy, PartialEq)]
pub struct Event {
    pub block: u32,
    pub instance: u32,
    pub id: u32,
}

pub struct Replay {
    gpu: &'static Recording,
    events: Vec<Event>,
    /// The caller's block and event, and the recorded event whose counter it has.
    slots: Vec<((u32, u32), u32)>,
}

impl Replay {
    /// `None` where the real library refuses the events.
    pub fn new(gpu: &'static Recording, events: Vec<Event>) -> Option<Self> {
        let mut slots = Vec::<((u32, u32), u32)>::new();
        for event in &events {
            let block = gpu
                .block(event.block)
                .filter(|block| event.instance < block.instances)?;
            if slots.iter().any(|slot| slot.0 == (event.block, event.id)) {
                continue;
            }
            let used = slots.iter().filter(|slot| slot.0.0 == event.block).count();
            match gpu
                .request
                .iter()
                .filter(|each| each.0 == event.block)
                .nth(used)
            {
                Some(&(_, recorded)) => slots.push(((event.block, event.id), recorded)),
                // gfx1201 claims 16 SQ counters, and the real library aborts at the ninth.
                None if used < block.limit as usize => std::process::abort(),
                None => return None,
            }
        }
        Some(Self { gpu, events, slots })
    }

    /// Start, stop and read, for this output buffer.
    pub fn commands(&self, output: u64) -> [Vec<u32>; 3] {
        self.gpu.commands.each_ref().map(|recorded| {
            let mut words = Vec::with_capacity(2 * recorded.len());
            for &word in recorded {
                match word {
                    Word::Plain(value) => words.push(value),
                    Word::Select(value) => {
                        let slot = self.slots.iter().find(|slot| slot.1 == value & EVENT_BITS);
                        words.push(value & !EVENT_BITS | slot.map_or(0, |slot| slot.0.1));
                    }
                    Word::Output(offset) => {
                        words.extend([(output + offset) as u32, ((output + offset) >> 32) as u32]);
                    }
                }
            }
            words
        })
    }

    /// The samples of the caller's events, each with the event's place in the request.
    pub fn samples(&self) -> impl Iterator<Item = (usize, &'static Sample)> {
        self.gpu.samples.iter().filter_map(|sample| {
            let ((block, id), _) = *self.slots.iter().find(|slot| slot.1 == sample.event)?;
            let event = Event {
                block,
                instance: sample.instance,
                id,
            };
            Some((self.events.iter().position(|each| *each == event)?, sample))
        })
    }
}

/// The bytes that a stream takes in a command buffer.
pub fn room(commands: &[u32]) -> usize {
    size_of_val(commands).next_multiple_of(256)
}

/// Leaves the header and the completion signal to the caller, as the real library does.
pub fn populate(packet: &mut Packet, address: u64, words: usize) {
    const INDIRECT_BUFFER: u32 = 0xC002_3F00;
    const VALID_AND_STREAMING: u32 = 1 << 23 | 1 << 28;
    packet[0] = packet[0] & 0xffff | 1 << 16;
    packet[1..14].fill(0);
    let (low, high) = (address as u32, (address >> 32) as u32);
    packet[1..6].copy_from_slice(&[
        INDIRECT_BUFFER,
        low,
        high,
        words as u32 | VALID_AND_STREAMING,
        10,
    ]);
}
