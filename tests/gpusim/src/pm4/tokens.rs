//! Writes a thread trace's tokens. Waves run one after the other, and an instruction takes a turn
//! of four cycles, and one more for each of its stalls.

use gpusim_machine::path::{PathStep, StepKind};

const TURN_CYCLES: u64 = 4;

#[derive(Clone, Copy)]
pub struct WavePlace {
    pub unit: u64,
    pub array: u64,
    pub simd: u64,
    pub slot: u64,
}

pub struct TokenStream {
    generation: u32,
    nibbles: Vec<u8>,
}

impl TokenStream {
    pub fn new(generation: u32, unit: u64, simds: u64) -> Self {
        let nibbles = Vec::new();
        let mut stream = Self {
            generation,
            nibbles,
        };
        // For gfx9 it is aqlprofile that adds a header.
        if generation > 9 {
            let (version, simd) = (u64::from(generation) - 8, u64::from(simds.trailing_zeros()));
            stream.push(0x11 | version << 7 | simd << 13 | unit << 15, 64);
        }
        stream
    }

    fn push(&mut self, token: u64, bits: u32) {
        (self.nibbles).extend((0..bits / 4).map(|nibble| (token >> (4 * nibble)) as u8 & 0xf));
    }

    pub fn register(&mut self, address: u32, value: u32) {
        let kind = if self.generation == 9 { 2 } else { 9 };
        self.push(kind | u64::from(address) << 16 | u64::from(value) << 32, 64);
    }

    fn pass(&mut self, turns: u64) {
        match self.generation {
            9 => (0..turns).for_each(|_| self.push(1 << 4, 16)),
            _ => (0..turns).for_each(|_| self.push(8 | (TURN_CYCLES - 4) << 4, 8)),
        }
    }

    /// Without a path, only its start and its end are traced.
    pub fn wave(&mut self, place: WavePlace, path: Option<&[PathStep]>) {
        let WavePlace {
            unit,
            array,
            simd,
            slot,
        } = place;
        let on_gfx9 = unit << 6 | slot << 10 | simd << 14;
        let on_rdna = array | simd << 1 | unit << 3;
        match self.generation {
            9 => self.push(3 | on_gfx9, 32),
            12 => self.push(0b01100 | on_rdna << 7 | slot << 15, 32),
            _ => self.push(0b01100 | on_rdna << 7 | slot << 13, 32),
        }
        for step in path.unwrap_or_default() {
            if step.kind != StepKind::End {
                self.pass(step.stalls + 1);
                self.instruction(place, step.kind);
            }
        }
        self.pass(1);
        match self.generation {
            9 => self.push(6 | on_gfx9, 16),
            _ => self.push(0b10101 | on_rdna << 8 | slot << 15, 20),
        }
    }

    fn instruction(&mut self, WavePlace { simd, slot, .. }: WavePlace, kind: StepKind) {
        let (on_gfx9, on_rdna) = match kind {
            StepKind::Vector => (5, 0),
            StepKind::BranchTaken => (12, 3),
            StepKind::BranchNotTaken => (13, 4),
            StepKind::Scalar | StepKind::Immediate | StepKind::End => (1, 0),
        };
        let issue = |how: u64| 13 | simd << 5 | how << (8 + 2 * slot);
        match (self.generation, kind) {
            (9, StepKind::Immediate) => self.push(issue(3), 32),
            (9, _) => {
                self.push(issue(2), 32);
                self.push(10 | slot << 5 | simd << 9 | on_gfx9 << 11, 16);
            }
            (_, StepKind::Immediate) => self.push(0b1101 | slot << 7, 12),
            (_, StepKind::Vector) => self.push(0b011 | slot << 7, 12),
            (12, _) => self.push(0b010 | slot << 7 | on_rdna << 12, 20),
            (_, _) => self.push(0b010 | slot << 8 | on_rdna << 13, 20),
        }
    }

    pub fn finish(self) -> Vec<u8> {
        let pairs = self.nibbles.chunks(2);
        (pairs.map(|pair| pair[0] | pair.get(1).unwrap_or(&0) << 4)).collect()
    }
}
