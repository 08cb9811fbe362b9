//! The PM4 commands that one of aqlprofile's packets points to.

use std::sync::atomic::Ordering::Relaxed;

use tracer_common::hsa::packet::Packet;

use crate::ffi::aqlprofile::Packets;
use crate::ffi::rocr::{Alive, Arena, Buffer};

/// In a packet: format 1, and then `INDIRECT_BUFFER` with three words.
const INDIRECT_BUFFER: u64 = 0xc002_3f00_0001;
/// In the packet's third word: how many 32-bit words the commands are.
const LENGTH: u64 = 0xf_ffff;

const NOP: u32 = 0x10;
const ONE_WORD_NOP: u32 = 0xffff_1000;
const WRITE_DATA: u32 = 0x37;
const EVENT_WRITE: u32 = 0x46;
/// The event that waits until the queue's kernels have ended.
const CS_PARTIAL_FLUSH: u32 = 7;
const SET_UCONFIG_REG: u32 = 0x79;
const UCONFIG_BASE: u32 = 0xc000;
const SET_SH_REG: u32 = 0x76;
const COMPUTE_PERFCOUNT_ENABLE: u32 = 0x20b;

pub const UNKNOWN_FORM: &str = "aqlprofile's packets are not of a form that hsatop knows";

pub struct Commands {
    packet: Packet,
    /// Each has its header first.
    each: Vec<Vec<u32>>,
}

fn opcode(command: &[u32]) -> u32 {
    command[0] >> 8 & 0xff
}

/// The 32-bit words at `address`, if they lie in the buffer.
fn half_words(alive: Alive, buffer: &Buffer, address: u64, count: usize) -> Option<Vec<u32>> {
    let first = usize::try_from(address.checked_sub(buffer.address())?).ok()? / 4;
    let words = buffer.words(alive).iter().map(|word| word.load(Relaxed));
    let halves = words.flat_map(|word| [word as u32, (word >> 32) as u32]);
    Some(halves.skip(first).take(count).collect::<Vec<_>>()).filter(|found| found.len() == count)
}

pub fn are_well_formed(alive: Alive, packets: &Packets) -> bool {
    let mut each = [packets.start, packets.stop]
        .into_iter()
        .chain(packets.read);
    each.all(|packet| Commands::of(alive, packet, &packets.commands).is_some())
}

impl Commands {
    /// `None` unless the packet points to whole commands within the buffer. A GPU hangs on others.
    pub fn of(alive: Alive, packet: Packet, buffer: &Buffer) -> Option<Self> {
        let Packet(words) = packet;
        (words[0] >> 16 == INDIRECT_BUFFER).then_some(())?;
        let all = half_words(alive, buffer, words[1], (words[2] & LENGTH) as usize)?;
        let (mut rest, mut each) = (&all[..], Vec::new());
        while let Some(&header) = rest.first() {
            (header >> 30 == 3).then_some(())?;
            let length = match header {
                ONE_WORD_NOP => 1,
                _ => 2 + (header >> 16 & 0x3fff) as usize,
            };
            let command;
            (command, rest) = rest.split_at_checked(length)?;
            each.push(command.to_vec());
        }
        Some(Self { packet, each })
    }

    /// All that is written to a register, in order.
    pub fn values_for(&self, register: u32) -> Vec<u32> {
        let values = self
            .each
            .iter()
            .flat_map(|command| match (opcode(command), &command[..]) {
                (SET_UCONFIG_REG, [_, offset, values @ ..])
                    if offset + UCONFIG_BASE == register =>
                {
                    values
                }
                (WRITE_DATA, [_, _, to, _, values @ ..]) if *to == register => values,
                _ => &[],
            });
        values.copied().collect()
    }

    /// Of a start packet: the one command that has a queue counted. The library offers the same
    /// only through v1, whose first use can abort the process.
    pub fn only_enabling(mut self, alive: Alive, arena: &mut Arena) -> Option<Packet> {
        self.each.retain(|command| {
            opcode(command) == SET_SH_REG && matches!(command[..], [_, COMPUTE_PERFCOUNT_ENABLE, 1])
        });
        self.copy(alive, arena)
    }

    /// The same commands, which no longer wait for the queue's kernels. None is taken out, as an
    /// earlier one may count the words that follow it.
    pub fn without_waiting(mut self, alive: Alive, arena: &mut Arena) -> Option<Packet> {
        let is_wait = |it: &[u32]| opcode(it) == EVENT_WRITE && it[1] & 0x3f == CS_PARTIAL_FLUSH;
        let waits = self.each.iter_mut().filter(|it| is_wait(it));
        waits.for_each(|wait| wait[0] = wait[0] & !0xff00 | NOP << 8);
        self.copy(alive, arena)
    }

    fn copy(self, alive: Alive, arena: &mut Arena) -> Option<Packet> {
        let all = Some(self.each.concat()).filter(|all| !all.is_empty())?;
        let buffer = arena.take(alive, 4 * all.len())?;
        for (place, pair) in buffer.words(alive).iter().zip(all.chunks(2)) {
            let high = pair.get(1).copied().unwrap_or(0);
            place.store(u64::from(high) << 32 | u64::from(pair[0]), Relaxed);
        }
        let Packet(mut words) = self.packet;
        (words[1], words[2]) = (buffer.address(), words[2] & !LENGTH | all.len() as u64);
        Some(Packet(words))
    }
}
