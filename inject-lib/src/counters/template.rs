//! Copies of aqlprofile's packets, each with an output of its own.
//!
//! The library is called only while counters are set up. Its state is destroyed early in an exit,
//! when the application may still launch kernels and our last measurement is still to be read.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use tracer_common::hsa::packet::Packet;

use crate::ffi::aqlprofile::Packets;
use crate::ffi::rocr::{Alive, Arena, Buffer};

pub struct PacketTemplate {
    start: Packet,
    read: Option<Packet>,
    stop: Packet,
    commands: Vec<u64>,
    /// Where the output and the commands were, which the packets and the commands refer to.
    origins: [Range<u64>; 2],
}

fn extent(alive: Alive, buffer: &Buffer) -> Range<u64> {
    buffer.address()..buffer.address() + 8 * buffer.words(alive).len() as u64
}

impl PacketTemplate {
    /// `None` unless moving the first build's addresses gives exactly the second build.
    pub fn of(alive: Alive, first: &Packets, second: &Packets) -> Option<Self> {
        let template = Self {
            start: first.start,
            read: first.read,
            stop: first.stop,
            commands: first.commands.values(alive),
            origins: [&first.output, &first.commands].map(|buffer| extent(alive, buffer)),
        };
        let places = [second.output.address(), second.commands.address()];
        let is_same = template.packets_at(places) == (second.start, second.read, second.stop)
            && template.commands_at(places) == second.commands.values(alive);
        is_same.then_some(template)
    }

    /// `None` once the arena is full.
    pub fn copy(&self, alive: Alive, arena: &mut Arena) -> Option<Packets> {
        let mut take =
            |origin: &Range<u64>| arena.take(alive, (origin.end - origin.start) as usize);
        let (output, commands) = (take(&self.origins[0])?, take(&self.origins[1])?);
        let places = [output.address(), commands.address()];
        for (place, word) in commands.words(alive).iter().zip(self.commands_at(places)) {
            place.store(word, Relaxed);
        }
        let (start, read, stop) = self.packets_at(places);
        Some(Packets {
            start,
            read,
            stop,
            output,
            commands,
        })
    }

    /// The same word, unless it is an address in one of the buffers.
    fn moved(&self, word: u64, places: [u64; 2]) -> u64 {
        // The command that flushes the output from the caches counts in 256 bytes.
        let moved_in = |unit: u64| {
            let address = word.checked_mul(unit)?;
            let mut buffers = self.origins.iter().zip(places);
            let (origin, place) = buffers.find(|(origin, _)| origin.contains(&address))?;
            Some((address - origin.start + place) / unit)
        };
        [1, 256].into_iter().find_map(moved_in).unwrap_or(word)
    }

    fn packets_at(&self, places: [u64; 2]) -> (Packet, Option<Packet>, Packet) {
        let moved = |Packet(words)| Packet(words.map(|word| self.moved(word, places)));
        (moved(self.start), self.read.map(moved), moved(self.stop))
    }

    /// Commands are 32-bit words, so an address may also straddle two of ours.
    fn commands_at(&self, places: [u64; 2]) -> Vec<u64> {
        const LOW_HALF: u64 = u32::MAX as u64;
        let mut words: Vec<_> = (self.commands.iter())
            .map(|&word| self.moved(word, places))
            .collect();
        for (at, pair) in self.commands.windows(2).enumerate() {
            let straddling = pair[0] >> 32 | pair[1] << 32;
            let moved = self.moved(straddling, places);
            if moved != straddling {
                words[at] = words[at] & LOW_HALF | moved << 32;
                words[at + 1] = words[at + 1] & !LOW_HALF | moved >> 32;
            }
        }
        words
    }
}
