//! What each kernel really did, for tests to hold hsatop's counters against.
//!
//! `counted` has a line of numbers for each kernel that ended while counters were running.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

const FILE: &str = "counted";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counts {
    pub waves: u64,
    pub cycles: u64,
    pub wave_cycles: u64,
    /// Quad-cycles of the vector units, or on RDNA their instructions.
    pub vector_work: u64,
    pub l2_hits: u64,
    pub l2_misses: u64,
    /// By L2, from memory.
    pub read_bytes: u64,
}

/// The queue's id and the packet's index.
pub type Place = (u64, u64);

pub fn append(process: &Path, (queue, index): Place, counts: &Counts) -> io::Result<()> {
    let Counts {
        waves,
        cycles,
        wave_cycles,
        vector_work,
        l2_hits,
        l2_misses,
        read_bytes,
    } = counts;
    let line = format!(
        "{queue} {index} {waves} {cycles} {wave_cycles} {vector_work} {l2_hits} {l2_misses} {read_bytes}\n"
    );
    let mut file = File::options()
        .create(true)
        .append(true)
        .open(process.join(FILE))?;
    file.write_all(line.as_bytes())
}

pub fn read(process: &Path) -> io::Result<Vec<(Place, Counts)>> {
    let decode = |line: &str| {
        let mut numbers = line.split(' ').map(str::parse);
        let mut next = || numbers.next()?.ok();
        let place = (next()?, next()?);
        let counts = Counts {
            waves: next()?,
            cycles: next()?,
            wave_cycles: next()?,
            vector_work: next()?,
            l2_hits: next()?,
            l2_misses: next()?,
            read_bytes: next()?,
        };
        Some((place, counts))
    };
    let text = fs::read_to_string(process.join(FILE))?;
    let all: Option<_> = text.lines().map(decode).collect();
    all.ok_or_else(|| io::Error::other("a line of counts is damaged"))
}
