//! The PM4 commands that a vendor packet points to, and what they wait for.

use crate::aql::Packet;
use crate::bus::{Bus, Fault};

pub const ATOMIC_MEM: u32 = 0x1e;
pub const PRED_EXEC: u32 = 0x23;
pub const WRITE_DATA: u32 = 0x37;
const WAIT_REG_MEM: u32 = 0x3c;
pub const COPY_DATA: u32 = 0x40;
const EVENT_WRITE: u32 = 0x46;
pub const DMA_DATA: u32 = 0x50;
pub const SET_SH_REG: u32 = 0x76;
pub const SET_UCONFIG_REG: u32 = 0x79;

const ONE_WORD_NOP: u32 = 0xffff_1000;
/// The event that waits for the queue's waves.
const CS_PARTIAL_FLUSH: u32 = 7;
/// In the first word of a wait.
const IN_MEMORY: u32 = 1 << 4;

pub struct Command {
    pub opcode: u32,
    pub body: Vec<u32>,
}

pub fn address(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// Hardware would hang on commands that were freed or overwritten, where this faults.
pub fn commands_of(packet: &Packet, bus: Bus) -> Result<Vec<Command>, Fault> {
    let (address, length) = (packet.u64_at(8), (packet.0[4] & 0xf_ffff) as usize);
    let (mapping, start) = bus.mapping(address)?;
    let bytes = mapping[(address - start) as usize..].get(..4 * length);
    let words = bytes.ok_or(Fault(address))?.as_chunks().0.iter();
    let (mut words, mut commands) = (words.map(|&word| u32::from_le_bytes(word)), Vec::new());
    while let Some(header) = words.next() {
        let length = match header {
            ONE_WORD_NOP => 0,
            _ => 1 + (header >> 16 & 0x3fff) as usize,
        };
        let (opcode, body) = (
            header >> 8 & 0xff,
            Vec::from_iter(words.by_ref().take(length)),
        );
        if header >> 30 != 3 || body.len() != length {
            return Err(Fault(address));
        }
        commands.push(Command { opcode, body });
    }
    Ok(commands)
}

/// Whether its commands wait until the queue's kernels have ended, barrier bit or not.
pub fn waits_for_kernels(packet: &Packet, bus: Bus) -> bool {
    let commands = commands_of(packet, bus).unwrap_or_default();
    (commands.iter()).any(|it| it.opcode == EVENT_WRITE && it.body[0] & 0x3f == CS_PARTIAL_FLUSH)
}

/// Whether a command waits for a value that memory does not hold yet. Waits for registers pass.
pub fn waits_for_memory(packet: &Packet, bus: Bus) -> bool {
    let is_unmet = |command: &Command| match (command.opcode, &command.body[..]) {
        (WAIT_REG_MEM, &[control, low, high, wanted, mask, ..]) if control & IN_MEMORY != 0 => {
            (bus.read::<u32>(address(low, high))).is_ok_and(|found| found & mask != wanted)
        }
        _ => false,
    };
    commands_of(packet, bus).is_ok_and(|commands| commands.iter().any(is_unmet))
}
