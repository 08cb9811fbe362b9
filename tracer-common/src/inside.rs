//! The three ways of looking inside a kernel: what hsatop asks for, and which GPUs have them.
//!
//! Each is one line of the [request](crate::counters), with zero for a default.

use core::fmt::{self, Display};

use crate::coded::coded;
use crate::counters::family;

/// The words of one PC sample, as ROCr gives it.
pub const SAMPLE_WORDS: usize = 8;

/// Only so many SQ counters can be streamed at once.
pub const MAX_STREAMED: usize = 8;

coded! {
    /// Numbered as in ROCr.
    pub enum PcMethod {
        HostTrap,
        Stochastic,
    }
}

impl PcMethod {
    /// As the command line spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::HostTrap => "host-trap",
            Self::Stochastic => "stochastic",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::HostTrap => "microseconds",
            Self::Stochastic => "cycles",
        }
    }

    /// The driver's first revision in which it works on a model, as major and minor. Earlier ones
    /// may list it, and hang the GPU.
    pub fn least_revision(self, gfx: &str) -> Option<[u16; 2]> {
        Some(match (self, family(gfx)?) {
            (Self::HostTrap, "gfx90a") => [0, 1],
            (Self::HostTrap, "gfx940") => [0, 3],
            (Self::HostTrap, "gfx950") => [1, 2],
            (Self::HostTrap, "gfx12") => [1, 5],
            (Self::Stochastic, "gfx940") => [1, 3],
            (Self::Stochastic, "gfx950") => [1, 4],
            _ => return None,
        })
    }
}

pub fn has_thread_trace(gfx: &str) -> bool {
    family(gfx).is_some()
}

/// aqlprofile 7 crashes on RDNA when asked for a stream, and sets the others up wrongly.
pub fn has_counter_stream(gfx: &str) -> bool {
    matches!(gfx, "gfx942" | "gfx950")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SamplingOptions {
    /// `None` for the best that the GPU has.
    pub method: Option<PcMethod>,
    pub interval: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TraceOptions {
    pub cu: u32,
    /// A mask; `None` for those of the first XCC.
    pub engines: Option<u32>,
    /// A mask on gfx9, and a number from gfx10.
    pub simds: Option<u32>,
    pub bytes: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamOptions {
    pub interval_cycles: u32,
    pub milliseconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeepCapture {
    PcSampling(SamplingOptions),
    ThreadTrace(TraceOptions),
    Stream(StreamOptions),
}

impl DeepCapture {
    /// What to call it in a sentence.
    pub fn title(self) -> &'static str {
        match self {
            Self::PcSampling(_) => "PC sampling",
            Self::ThreadTrace(_) => "Thread trace",
            Self::Stream(_) => "Counter streaming",
        }
    }

    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split(' ');
        let keyword = words.next()?;
        let mut next = || words.next()?.parse::<u64>().ok();
        let optional = |number: u64| number.checked_sub(1);
        Some(match keyword {
            "pc-sampling" => Self::PcSampling(SamplingOptions {
                method: optional(next()?).and_then(PcMethod::from_code),
                interval: Some(next()?).filter(|&it| it != 0),
            }),
            "thread-trace" => Self::ThreadTrace(TraceOptions {
                cu: next()? as u32,
                engines: Some(next()? as u32).filter(|&it| it != 0),
                simds: optional(next()?).map(|it| it as u32),
                bytes: next()? as u32,
            }),
            "stream" => Self::Stream(StreamOptions {
                interval_cycles: next()? as u32,
                milliseconds: next()? as u32,
            }),
            _ => return None,
        })
    }
}

impl Display for DeepCapture {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::PcSampling(it) => {
                let method = it.method.map_or(0, |method| method as u64 + 1);
                write!(out, "pc-sampling {method} {}", it.interval.unwrap_or(0))
            }
            Self::ThreadTrace(it) => {
                let (engines, simds) = (it.engines.unwrap_or(0), it.simds.map_or(0, |it| it + 1));
                write!(out, "thread-trace {} {engines} {simds} {}", it.cu, it.bytes)
            }
            Self::Stream(it) => write!(out, "stream {} {}", it.interval_cycles, it.milliseconds),
        }
    }
}
