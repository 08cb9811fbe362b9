//! The command line's say in what an attach captures.

use std::str::FromStr;

use regex::Regex;

use crate::source::probe::CallFilter;

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[group(id = "capture")]
pub struct Args {
    /// What gets GPU times
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub timing: Timing,

    /// Capture only the kernels whose name or symbol matches
    #[arg(long, value_name = "REGEX")]
    pub kernels: Option<Pattern>,

    /// Leave out each process's first N dispatches, of those that --kernels matches
    #[arg(long, value_name = "N")]
    pub skip: Option<u64>,

    /// Capture N dispatches in each process, and no more
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub count: Option<u64>,

    /// Keep each code object's binary in the recording, for `hsatop extract`
    #[arg(long)]
    pub code_objects: bool,

    #[command(flatten)]
    pub counters: crate::counters::Args,
}

#[derive(Clone, Debug)]
pub struct Pattern(pub Regex);

impl FromStr for Pattern {
    type Err = regex::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Timing {
    /// Every dispatch, and every batch of packets
    #[default]
    #[value(alias = "kernels")]
    Dispatches,
    /// Only the batches, which is cheaper for large graphs
    Submits,
}

#[derive(Clone, Debug, Default)]
pub struct AttachConfig {
    pub args: Args,
    pub calls: CallFilter,
}
