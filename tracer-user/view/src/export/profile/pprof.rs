//! pprof's gzipped protobuf.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use hsatop_event::StackFrame;
use hsatop_event::text::printable;
use hsatop_model::profile::{self, Weight, WeightedStack};

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    /// Every other text is a place in this. The first must be empty.
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    filename: i64,
}

#[derive(Default)]
struct Tables {
    profile: Profile,
    strings: FxHashMap<String, i64>,
    functions: FxHashMap<(i64, i64), u64>,
    locations: FxHashMap<(u64, Option<u32>), u64>,
}

impl Tables {
    fn string(&mut self, text: &str) -> i64 {
        let table = &mut self.profile.string_table;
        let known = self.strings.entry(printable(text).into_owned());
        *known.or_insert_with_key(|text| {
            table.push(text.clone());
            table.len() as i64 - 1
        })
    }

    fn location(&mut self, frame: &StackFrame) -> u64 {
        let source = frame.file.as_ref().or(frame.library.as_ref());
        let (name, filename) = (
            self.string(&frame.function),
            self.string(source.map_or("", |it| it)),
        );
        let Profile {
            function, location, ..
        } = &mut self.profile;
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = function.len() as u64 + 1;
            function.push(Function { id, name, filename });
            id
        });
        *self
            .locations
            .entry((function_id, frame.line))
            .or_insert_with(|| {
                let (id, line) = (location.len() as u64 + 1, frame.line.unwrap_or(0).into());
                location.push(Location {
                    id,
                    line: vec![Line { function_id, line }],
                });
                id
            })
    }
}

pub(super) fn write(
    out: &mut impl Write,
    stacks: &[WeightedStack],
    weight: Weight,
) -> io::Result<()> {
    let mut tables = Tables::default();
    let names = match weight {
        Weight::Gpu => ["", "gpu", "nanoseconds"],
        Weight::Blocked => ["", "blocked", "nanoseconds"],
        Weight::Idle => ["", "idle", "nanoseconds"],
        Weight::Memory => ["", "inuse_space", "bytes"],
    };
    let [_, name, unit] = names.map(|text| tables.string(text));
    tables.profile.sample_type.push(ValueType { name, unit });
    for stack in stacks {
        let kernel = stack.kernel.as_deref().map(profile::labelled);
        let frames = kernel.iter().chain(stack.frames.iter().rev());
        let sample = Sample {
            location_id: frames.map(|frame| tables.location(frame)).collect(),
            value: vec![stack.weight.try_into().unwrap_or(i64::MAX)],
        };
        tables.profile.sample.push(sample);
    }
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&tables.profile.encode_to_vec())?;
    gzip.finish().map(drop)
}
