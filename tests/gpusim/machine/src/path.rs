//! The way that each wave takes through a kernel. No GPU code runs, so a test has to say.
//!
//! PC samples and thread traces are both made from it. A file has a line for each step.

use std::path::Path;
use std::{fs, io};

/// The classes that a thread trace tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    Vector,
    Scalar,
    /// Such as `s_waitcnt`, which no unit runs.
    Immediate,
    BranchTaken,
    BranchNotTaken,
    End,
}

impl StepKind {
    const ALL: [Self; 6] = [
        Self::Vector,
        Self::Scalar,
        Self::Immediate,
        Self::BranchTaken,
        Self::BranchNotTaken,
        Self::End,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathStep {
    /// From the kernel's first instruction.
    pub offset: u64,
    pub kind: StepKind,
    /// For how many turns a wave waits before it issues this, and the hardware's number for why.
    pub stalls: u64,
    pub reason: u64,
    pub lanes: u64,
}

pub fn write(machine: &Path, symbol: &str, steps: &[PathStep]) -> io::Result<()> {
    let line = |it: &PathStep| {
        let kind = it.kind as u8;
        format!(
            "{} {kind} {} {} {}\n",
            it.offset, it.stalls, it.reason, it.lanes
        )
    };
    fs::create_dir_all(machine.join("paths"))?;
    fs::write(
        machine.join("paths").join(symbol),
        String::from_iter(steps.iter().map(line)),
    )
}

/// A kernel that has none ends at its first instruction.
pub fn read(machine: &Path, symbol: &str) -> Vec<PathStep> {
    let text = fs::read_to_string(machine.join("paths").join(symbol));
    let step = |line: &str| {
        let mut numbers = line.split(' ').map(str::parse::<u64>);
        let mut next = || numbers.next()?.ok();
        Some(PathStep {
            offset: next()?,
            kind: *StepKind::ALL.get(next()? as usize)?,
            stalls: next()?,
            reason: next()?,
            lanes: next()?,
        })
    };
    let lines = text.as_deref().unwrap_or("0 5 0 0 32").lines();
    lines.filter_map(step).collect()
}
