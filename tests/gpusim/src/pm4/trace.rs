//! The thread trace unit of each shader engine: its registers, and the buffer that they name.
//!
//! When a trace stops, the bytes of each engine that traced waves are also written to the file
//! `trace-ENGINE-N` of the process, where N counts that engine's traces from 1.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gpusim_machine::gpu::Gpu;

use super::tokens::{TokenStream, WavePlace};
use crate::aql::Running;
use crate::bus::{Bus, Fault};
use crate::truth;

const USER_DATA: u32 = 0xc342;
const PAGE_BYTES: u64 = 4096;
const BLOCK_BYTES: u64 = 32;

/// The addresses of the registers.
struct Layout {
    mask: u32,
    control: u32,
    on: u32,
    status: u32,
    write_pointer: u32,
}

fn layout(gpu: Gpu) -> Layout {
    let (mask, control, on, status, write_pointer) = match gpu.model.generation() {
        9 => (0xc332, 0xc336, 1 << 21, 0xc33a, 0xc339),
        10 => (0x2345, 0x2347, 1, 0x2348, 0x2344),
        _ => (0xd9ed, 0xd9ec, 1, 0xd9f4, 0xd9ef),
    };
    Layout {
        mask,
        control,
        on,
        status,
        write_pointer,
    }
}

pub struct TraceUnit {
    gpu: Gpu,
    /// Among the engines of all XCCs.
    engine: u32,
    directory: PathBuf,
    registers: BTreeMap<u32, u32>,
    /// From gfx10, an engine that is on traces compute waves only if this is set too.
    pub is_enabled: bool,
    tokens: Option<TokenStream>,
    has_traced: bool,
    traces: u32,
    is_corrupt: bool,
}

impl TraceUnit {
    pub fn new(gpu: Gpu, engine: u32, directory: &Path, is_corrupt: bool) -> Self {
        Self {
            gpu,
            engine,
            directory: directory.to_owned(),
            registers: BTreeMap::new(),
            is_enabled: !gpu.model.is_rdna(),
            tokens: None,
            has_traced: false,
            traces: 0,
            is_corrupt,
        }
    }

    pub fn is_on(&self) -> bool {
        self.tokens.is_some()
    }

    fn register(&self, register: u32) -> u64 {
        self.registers.get(&register).copied().unwrap_or(0).into()
    }

    /// `None` for a register that is not this unit's to answer.
    pub fn read(&self, register: u32) -> Option<u32> {
        let layout = layout(self.gpu);
        ([layout.status, layout.write_pointer].contains(&register))
            .then(|| self.register(register) as u32)
    }

    pub fn write(&mut self, register: u32, value: u32, bus: Bus) -> Result<(), Fault> {
        let layout = layout(self.gpu);
        self.registers.insert(register, value);
        if register == USER_DATA {
            (self.tokens.iter_mut()).for_each(|it| it.register(register, value));
        } else if register == layout.control && value & layout.on != 0 {
            let (unit, simds) = self.target();
            self.tokens = Some(TokenStream::new(self.gpu.model.generation(), unit, simds));
        } else if register == layout.control
            && let Some(tokens) = self.tokens.take()
        {
            self.store(tokens.finish(), bus)?;
        }
        Ok(())
    }

    /// The compute unit or WGP whose instructions are traced, and a mask of its SIMDs.
    fn target(&self) -> (u64, u64) {
        let mask = self.register(layout(self.gpu).mask);
        match self.gpu.model.generation() {
            9 => (mask & 0x1f, mask >> 8 & 0xf),
            _ => (mask >> 4 & 0xf, 1 << (mask & 3)),
        }
    }

    /// Its address and its size.
    fn buffer(&self) -> (u64, u64) {
        let at = |register| self.register(register);
        let (low, high, pages) = match self.gpu.model.generation() {
            9 => (at(0xc330), at(0xc337), at(0xc331)),
            10 => (at(0x2340), at(0x2341) & 0xf, at(0x2341) >> 8),
            11 => (at(0xd9e8), at(0xd9e9) & 0xf, at(0xd9e9) >> 8),
            _ => (at(0xd9e7), at(0xd9e8), at(0xd9e6)),
        };
        ((high << 32 | low) * PAGE_BYTES, pages * PAGE_BYTES)
    }

    fn store(&mut self, mut bytes: Vec<u8>, bus: Bus) -> Result<(), Fault> {
        let ((address, room), generation) = (self.buffer(), self.gpu.model.generation());
        bytes.resize(bytes.len().next_multiple_of(BLOCK_BYTES as usize), 0);
        // RDNA has no bit for a full buffer, and stops one block short of its end.
        let limit = room - if generation == 9 { 0 } else { BLOCK_BYTES };
        let mut status = u32::from(generation == 9 && bytes.len() as u64 > limit) << 31;
        bytes.truncate(limit as usize);
        if self.is_corrupt && self.has_traced {
            let half = bytes.len() / 2;
            bytes[half..]
                .iter_mut()
                .for_each(|it| *it = it.rotate_left(3) ^ 0x5a);
            status |= u32::from(generation == 9) << 28;
        }
        for (block, at) in (bytes.as_chunks::<32>().0.iter()).zip((address..).step_by(32)) {
            bus.write(at, *block)?;
        }
        let end = bytes.len() as u64 + if generation == 11 { address } else { 0 };
        let layout = layout(self.gpu);
        let pointer = (end / BLOCK_BYTES) as u32 & 0x1fff_ffff;
        (self.registers).extend([(layout.status, status), (layout.write_pointer, pointer)]);
        if std::mem::take(&mut self.has_traced) {
            self.traces += 1;
            let name = format!("trace-{}-{}", self.engine, self.traces);
            truth::append(&self.directory, &name, &bytes);
        }
        Ok(())
    }

    /// A kernel's waves are dealt out over the engines, then their units, then their SIMDs.
    pub fn run(&mut self, kernel: &Running, waves: u64) {
        let (model, (target, simds)) = (self.gpu.model, self.target());
        let Some(tokens) = self.tokens.as_mut().filter(|_| self.is_enabled) else {
            return;
        };
        let engines = u64::from(model.shader_engines);
        let arrays = u64::from(model.arrays_per_engine());
        let units = u64::from(model.compute_units) / engines / arrays / arrays;
        let ours = (u64::from(self.engine)..waves).step_by(engines as usize);
        for turn in 0..ours.count() as u64 {
            let place = WavePlace {
                unit: turn % units,
                array: turn / units % arrays,
                simd: turn / units / arrays % 4,
                slot: turn / units / arrays / 4 % 8,
            };
            let is_detailed =
                (place.unit, place.array) == (target, 0) && simds >> place.simd & 1 != 0;
            tokens.wave(place, is_detailed.then_some(&kernel.path));
            self.has_traced = true;
        }
    }
}
