//! What the real library (ROCm/aqlprofile of mid-2025) made of one request for each GPU.
//!
//! The request fills every counter of the GRBM, SQ and L2 blocks, with an event id that occurs
//! nowhere else. `gpu` is the agent that the library was given, `block` its answers, and `alloc`
//! its allocations. Each `start`, `stop` and `read` line is one PM4 packet in hex, opcode then
//! body, with `out+N` for an address in the output buffer; the range of a cache flush is zeroed.
//! Each `sample` line is a result, with the offset that it was read from.

use std::sync::OnceLock;

const TEXTS: [&str; 5] = [
    include_str!("../recordings/gfx90a.txt"),
    include_str!("../recordings/gfx942.txt"),
    include_str!("../recordings/gfx1030.txt"),
    include_str!("../recordings/gfx1100.txt"),
    include_str!("../recordings/gfx1201.txt"),
];

#[derive(Default)]
pub struct Recording {
    /// XCCs, shader engines, compute units and arrays of an engine.
    pub topology: [u32; 4],
    pub blocks: Vec<Block>,
    /// The block and the event of each counter.
    pub request: Vec<(u32, u32)>,
    pub output_bytes: usize,
    /// Start, stop and read.
    pub commands: [Vec<Word>; 3],
    pub samples: Vec<Sample>,
}

pub struct Block {
    pub name: &'static str,
    pub id: u32,
    pub instances: u32,
    pub limit: u32,
}

#[derive(Clone, Copy)]
pub enum Word {
    Plain(u32),
    /// The value of a select register, whose low bits are the event.
    Select(u32),
    /// Two words: the address of this offset in the output buffer.
    Output(u64),
}

pub struct Sample {
    pub event: u32,
    pub instance: u32,
    pub id: u64,
    pub offset: usize,
}

pub const EVENT_BITS: u32 = 0x1ff;

fn hex(text: &str) -> u32 {
    u32::from_str_radix(text.trim_start_matches("out+"), 16).expect("a recording has hex here")
}

impl Recording {
    pub fn of(gfx: &[u8]) -> Option<&'static Self> {
        static PARSED: [OnceLock<Recording>; TEXTS.len()] = [const { OnceLock::new() }; _];
        let is_it = |text: &&str| text.split(' ').nth(1).map(str::as_bytes) == Some(gfx);
        let place = TEXTS.iter().position(is_it)?;
        Some(PARSED[place].get_or_init(|| Self::parse(TEXTS[place])))
    }

    pub fn block(&self, id: u32) -> Option<&Block> {
        self.blocks.iter().find(|block| block.id == id)
    }

    fn parse(text: &'static str) -> Self {
        let mut gpu = Self::default();
        for line in text.lines() {
            let words: Vec<_> = line.split(' ').collect();
            let field = |key: &str| {
                let value = words
                    .iter()
                    .find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
                value.expect("a recording has this field")
            };
            let number = |key| {
                field(key)
                    .parse::<u32>()
                    .expect("a recording has a number here")
            };
            match (words[0], words[1]) {
                ("gpu", _) => gpu.topology = ["xcc", "se", "cu", "sa"].map(number),
                ("block", name) => {
                    let [id, instances, limit] = ["id", "instances", "limit"].map(number);
                    gpu.blocks.push(Block {
                        name,
                        id,
                        instances,
                        limit,
                    });
                }
                ("request", _) => gpu.request.push((number("block"), number("event"))),
                ("alloc", "output") => gpu.output_bytes = number("bytes") as usize,
                ("start", _) => gpu.add_packet(0, &words[1..]),
                ("stop", _) => gpu.add_packet(1, &words[1..]),
                ("read", _) => gpu.add_packet(2, &words[1..]),
                ("sample", _) => gpu.samples.push(Sample {
                    event: number("event"),
                    instance: number("instance"),
                    id: number("id").into(),
                    offset: hex(field("from")) as usize,
                }),
                _ => {}
            }
        }
        gpu
    }

    fn add_packet(&mut self, stream: usize, words: &[&str]) {
        let is_select = |value| {
            words[0] == "79"
                && self
                    .request
                    .iter()
                    .any(|&(_, event)| event == value & EVENT_BITS)
        };
        let body = words[1..]
            .iter()
            .enumerate()
            .map(|(place, word)| match hex(word) {
                offset if word.starts_with("out+") => Word::Output(offset.into()),
                value if place == 1 && is_select(value) => Word::Select(value),
                value => Word::Plain(value),
            });
        let body: Vec<_> = body.collect();
        let addresses = body
            .iter()
            .filter(|word| matches!(word, Word::Output(_)))
            .count();
        let header = 3 << 30 | ((body.len() + addresses - 1) as u32) << 16 | hex(words[0]) << 8;
        self.commands[stream].push(Word::Plain(header));
        self.commands[stream].extend(body);
    }
}
