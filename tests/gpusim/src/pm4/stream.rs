//! The streaming counters of gfx9: at each interval, the words that the mux tables name.
//!
//! In the file `streamed`, each sample has a line: its XCC, its time, and then for each SQ select
//! that is in use the event and its sum over the engines, as `EVENT=SUM`.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use gpusim_machine::gpu::Gpu;

use crate::{clock, truth};

const PERFMON_CONTROL: u32 = 0xd808;
const START: u32 = 0x10;
const SQ_SELECTS: std::ops::Range<u32> = 0xd9c0..0xd9d0;
const INTERVAL: u32 = 0xdc80;
const SEGMENT_SIZE: u32 = 0xdc84;
/// The position and the data of the global table, and of the one that all engines share.
const TABLES: [[u32; 2]; 2] = [[0xdc9b, 0xdc9c], [0xdc85, 0xdc86]];

const TIME: u16 = 0xf0f0;
const SQ_BLOCK: u16 = 9;
const SQ_CYCLES: u32 = 2;
const LINE_WORDS: usize = 16;
/// The driver's ring, for each XCC.
const RING_BYTES: usize = 4 << 20;

pub struct CounterStream {
    gpu: Gpu,
    directory: PathBuf,
    registers: BTreeMap<u32, u32>,
    tables: [Vec<u16>; 2],
    next_ns: Option<u64>,
    /// The SQ block counts only kernels of queues that are enabled.
    pub is_counting: bool,
    /// Each XCC's ring, and whether it has overflowed.
    rings: Vec<(VecDeque<u8>, bool)>,
    /// While the process has acquired the stream: the buffer that is being filled, and its size.
    pub destination: Option<(u64, usize)>,
}

impl CounterStream {
    pub fn new(gpu: Gpu, directory: &Path) -> Self {
        Self {
            gpu,
            directory: directory.to_owned(),
            registers: BTreeMap::new(),
            tables: Default::default(),
            next_ns: None,
            is_counting: false,
            rings: vec![Default::default(); gpu.model.xccs as usize],
            destination: None,
        }
    }

    pub fn is_on(&self) -> bool {
        self.next_ns.is_some() || self.destination.is_some()
    }

    fn register(&self, register: u32) -> u32 {
        self.registers.get(&register).copied().unwrap_or(0)
    }

    pub fn write(&mut self, register: u32, value: u32, now_ns: u64) {
        if let Some(table) = TABLES.iter().position(|it| it[1] == register) {
            let position = self.registers.entry(TABLES[table][0]).or_default();
            let (table, at) = (&mut self.tables[table], 2 * *position as usize);
            table.resize(table.len().max(at + 2), u16::MAX);
            (table[at], table[at + 1]) = (value as u16, (value >> 16) as u16);
            *position += 1;
        } else if register == PERFMON_CONTROL {
            self.advance(now_ns);
            self.next_ns = (value & 0xf0 == START).then(|| now_ns + self.interval_ns());
        } else {
            self.registers.insert(register, value);
        }
    }

    /// The clock runs at 1 GHz.
    fn interval_ns(&self) -> u64 {
        (self.register(INTERVAL) >> 16).max(32).into()
    }

    /// Takes the samples that are due.
    pub fn advance(&mut self, now_ns: u64) {
        let mut lines = String::new();
        while let Some(time_ns) = self.next_ns.filter(|&due| due <= now_ns) {
            for xcc in 0..self.rings.len() {
                let (words, sums) = self.sample(xcc as u32, time_ns);
                let (ring, has_loss) = &mut self.rings[xcc];
                if ring.len() + 2 * words.len() > RING_BYTES {
                    *has_loss = true;
                    continue;
                }
                ring.extend(words.into_iter().flat_map(u16::to_le_bytes));
                _ = write!(lines, "{xcc} {time_ns}");
                sums.iter()
                    .for_each(|(event, sum)| _ = write!(lines, " {event}={sum}"));
                lines.push('\n');
            }
            self.next_ns = Some(time_ns + self.interval_ns());
        }
        if !lines.is_empty() {
            truth::append(&self.directory, "streamed", lines.as_bytes());
        }
    }

    fn sample(&self, xcc: u32, time_ns: u64) -> (Vec<u16>, BTreeMap<u32, u64>) {
        let size = self.register(SEGMENT_SIZE) as usize;
        let (all, global, each) = (size & 0xff, size >> 11 & 0x1f, size >> 16 & 0x1f);
        let entries = |table: usize, lines: usize| {
            let entries = self.tables[table].iter().copied();
            entries.chain([u16::MAX; 256]).take(lines * LINE_WORDS)
        };
        let mut time = (0..4).map(|part| (clock::ticks(time_ns) >> (16 * part)) as u16);
        let of_global = |entry| time.next().filter(|_| entry == TIME).unwrap_or(0);
        let mut words: Vec<u16> = entries(0, global).map(of_global).collect();
        let mut sums = BTreeMap::new();
        for engine in 0..all.saturating_sub(global).checked_div(each).unwrap_or(0) {
            for entry in entries(1, each) {
                let is_low_half = entry >> 6 & 0x1f == SQ_BLOCK && entry % 2 == 0;
                let select = SQ_SELECTS.start + u32::from(entry & 0x3f) / 2;
                if !is_low_half || !SQ_SELECTS.contains(&select) {
                    words.push(0);
                    continue;
                }
                let event = self.register(select) & 0x1ff;
                let value = self.count(event, xcc * 4 + engine as u32, time_ns);
                *sums.entry(event).or_default() += u64::from(value);
                words.push(value);
            }
        }
        (words, sums)
    }

    /// A made-up saw, which differs for each event and engine.
    fn count(&self, event: u32, engine: u32, time_ns: u64) -> u16 {
        let turn = time_ns / self.interval_ns();
        match event {
            SQ_CYCLES => self.interval_ns() as u16,
            _ if !self.is_counting || engine >= self.gpu.model.shader_engines => 0,
            _ => (u64::from(3 * event + engine) + turn % 64) as u16,
        }
    }

    /// At most `bytes`, whether that is whole samples or not.
    pub fn take(&mut self, xcc: usize, bytes: usize) -> (Vec<u8>, bool) {
        let (ring, has_loss) = &mut self.rings[xcc];
        let taken = ring.drain(..bytes.min(ring.len())).collect();
        (taken, std::mem::take(has_loss))
    }

    pub fn release(&mut self) {
        self.destination = None;
        self.rings.fill(Default::default());
    }
}
