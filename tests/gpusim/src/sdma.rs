//! One queue of a copy engine. Its doorbell and read pointer are byte counts that never wrap.

use std::io;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use gpusim_machine::log::{Kind, NameId, Packet};

use crate::bus::{Bus, Fault};
use crate::clock::{self, TICK_NS};
use crate::driver::fail;
use crate::engine::Turn;

const BYTES_PER_NS: u64 = 10;
const NOP: u8 = 0;
const COPY: u8 = 1;
const FENCE: u8 = 5;
const TRAP: u8 = 6;
const POLL: u8 = 8;
const ADD: u8 = 10;
const FILL: u8 = 11;
const TIMESTAMP: u8 = 13;
const CACHE_CONTROL: u8 = 17;
const COPY_RECTANGLE: u8 = 4;

pub struct SdmaQueue {
    id: u8,
    base: u64,
    bytes: u64,
    read_pointer_address: u64,
    read: u64,
    rung: u64,
    rung_at_ns: u64,
    /// When the next command starts.
    time_ns: u64,
    /// The runtime splits a long copy into several commands, which are logged as one.
    transfer: Option<Packet<NameId>>,
    /// A trap interrupts for the event whose mailbox the fence before it wrote.
    last_fence: u32,
}

struct Command([u32; 13]);

impl Command {
    fn address(&self, dword: usize) -> u64 {
        u64::from(self.0[dword]) | u64::from(self.0[dword + 1]) << 32
    }
}

impl SdmaQueue {
    pub fn new(id: u8, base: u64, bytes: u64, read_pointer_address: u64) -> Self {
        Self {
            id,
            base,
            bytes,
            read_pointer_address,
            read: 0,
            rung: 0,
            rung_at_ns: 0,
            time_ns: 0,
            transfer: None,
            last_fence: 0,
        }
    }

    pub fn run(&mut self, turn: &mut Turn) -> Result<(), Fault> {
        if let Some(rung) = turn.take_doorbell() {
            self.rung = self.rung.max(rung);
            self.rung_at_ns = clock::now_ns();
        }
        while self.read < self.rung && turn.has_come(self.time_ns) {
            if self.transfer.is_none() {
                self.time_ns = self.time_ns.max(self.rung_at_ns);
            }
            let (command, dwords) = self.fetch(turn.bus)?;
            if !self.execute(&command, turn)? {
                break;
            }
            self.read += 4 * dwords as u64;
            turn.bus
                .cell::<AtomicU64>(self.read_pointer_address)?
                .store(self.read, Release);
            turn.note_progress();
        }
        Ok(())
    }

    fn fetch(&self, bus: Bus) -> Result<(Command, usize), Fault> {
        let address = self.base + self.read % self.bytes;
        let header: u32 = bus.read(address)?;
        let dwords = match header.to_le_bytes() {
            [NOP, ..] => return Ok((Command([0; 13]), 1 + (header >> 16 & 0x3fff) as usize)),
            [COPY, COPY_RECTANGLE, ..] => 13,
            [COPY, ..] => 7,
            [FENCE, ..] => 4,
            [TRAP, ..] => 2,
            [POLL, ..] => 6,
            [ADD, ..] => 8,
            [FILL | CACHE_CONTROL, ..] => 5,
            [TIMESTAMP, ..] => 3,
            _ => fail(&io::Error::other(format!(
                "SDMA command {header:#x} is not simulated"
            ))),
        };
        let mut command = Command([0; 13]);
        for (dword, address) in command.0[..dwords].iter_mut().zip((address..).step_by(4)) {
            *dword = bus.read(address)?;
        }
        Ok((command, dwords))
    }

    /// Returns false if the command has to wait.
    fn execute(&mut self, command: &Command, turn: &mut Turn) -> Result<bool, Fault> {
        let (bus, dwords) = (turn.bus, &command.0);
        let [operation, variant, ..] = dwords[0].to_le_bytes();
        if let Some(transfer) = self.transfer.take_if(|_| !matches!(operation, COPY | FILL)) {
            turn.status()
                .sdma_ns
                .fetch_add(transfer.end_ns - transfer.start_ns, Relaxed);
            turn.log(&transfer);
        }
        match operation {
            COPY if variant == COPY_RECTANGLE => self.spend(copy_rectangle(command, bus)?, turn),
            COPY => {
                let bytes = u64::from(dwords[1] & 0x3fff_ffff) + 1;
                bus.copy(command.address(3), command.address(5), bytes)?;
                self.spend(bytes, turn);
            }
            FILL => {
                let bytes = u64::from(dwords[4] & 0x3fff_fffc) + 4;
                bus.write(command.address(1), dwords[3])?;
                bus.repeat(command.address(1), 4, bytes)?;
                self.spend(bytes, turn);
            }
            FENCE => {
                self.last_fence = dwords[3];
                bus.cell::<AtomicU32>(command.address(1))?
                    .store(dwords[3], Release);
            }
            TRAP => turn.driver.events.set(self.last_fence),
            // Without bit 31 it is about a register.
            POLL if dwords[0] >> 31 == 1 => {
                let value = bus.cell::<AtomicU32>(command.address(1))?.load(Acquire);
                self.time_ns = clock::now_ns();
                return Ok(value & dwords[4] == dwords[3]);
            }
            ADD => {
                _ = bus
                    .cell::<AtomicU64>(command.address(1))?
                    .fetch_add(command.address(3), AcqRel)
            }
            TIMESTAMP => bus.write(command.address(1), turn.timestamp(self.time_ns))?,
            _ => {}
        }
        Ok(true)
    }

    fn spend(&mut self, bytes: u64, turn: &Turn) {
        let transfer = self.transfer.get_or_insert(Packet {
            kind: Kind::Sdma,
            gpu: turn.gpu.index,
            queue: self.id.into(),
            index: self.read,
            start_ns: self.time_ns,
            end_ns: 0,
            symbol: NameId::default(),
            signal: 0,
            bytes: 0,
        });
        transfer.bytes += bytes;
        let rate = if turn.driver.options.slow_link {
            1
        } else {
            BYTES_PER_NS
        };
        transfer.end_ns =
            transfer.start_ns + transfer.bytes.div_ceil(rate).next_multiple_of(TICK_NS);
        self.time_ns = transfer.end_ns;
    }
}

/// In the layout of gfx9 to gfx11. Returns the bytes copied.
fn copy_rectangle(command: &Command, bus: Bus) -> Result<u64, Fault> {
    let field = |dword: usize, shift: u32, bits: u32| {
        u64::from(command.0[dword] >> shift) & ((1 << bits) - 1)
    };
    let unit = 1 << field(0, 29, 3);
    let row = |side: usize, y: u64, z: u64| {
        let (x, y, z) = (
            field(side + 2, 0, 14),
            y + field(side + 2, 16, 14),
            z + field(side + 3, 0, 11),
        );
        command.address(side)
            + unit * (x + y * (field(side + 3, 13, 19) + 1) + z * (field(side + 4, 0, 28) + 1))
    };
    let (width, height, depth) = (
        unit * (field(11, 0, 14) + 1),
        field(11, 16, 14) + 1,
        field(12, 0, 11) + 1,
    );
    for z in 0..depth {
        for y in 0..height {
            bus.copy(row(1, y, z), row(6, y, z), width)?;
        }
    }
    Ok(width * height * depth)
}
