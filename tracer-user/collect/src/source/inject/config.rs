//! What an attach is to capture.

use std::path::PathBuf;
use std::str::FromStr;

use regex::Regex;
use tracer_common::inside::DeepCapture;

use crate::CallFilter;
use crate::counters::CounterConfig;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CaptureConfig {
    pub timing: TimingLevel,
    pub stacks: StackKinds,
    /// Only the kernels whose name or symbol matches.
    pub kernels: Option<Pattern>,
    /// Only while a roctx range whose name matches is open.
    pub range: Option<Pattern>,
    /// How many of each process's matching dispatches to leave out, and how many to capture then.
    pub skip: Option<u64>,
    pub count: Option<u64>,
    /// Keep each code object's binary.
    pub code_objects: bool,
    pub counters: CounterConfig,
    /// The disassembler's library, or its directory.
    pub comgr: Option<PathBuf>,
}

impl CaptureConfig {
    pub fn is_sampled(&self) -> bool {
        self.timing == TimingLevel::Sampled
    }

    /// Under thread trace, `count` is of traces.
    pub fn dispatch_count(&self) -> Option<u64> {
        let is_tracing = matches!(self.counters.inside, Some(DeepCapture::ThreadTrace(_)));
        self.count.filter(|_| !is_tracing)
    }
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimingLevel {
    /// Every dispatch, and every batch of packets.
    #[default]
    Dispatches,
    Submits,
    /// The dispatches of as many launches as the budget allows.
    Sampled,
}

/// Which frames a site has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StackKinds {
    #[default]
    All,
    Python,
    Native,
    None,
}

#[derive(Clone, Debug, Default)]
pub struct AttachConfig {
    pub args: CaptureConfig,
    pub calls: CallFilter,
    /// The share of a thread's time that stacks may take, or under sampled timing all of it.
    pub budget: f64,
}
