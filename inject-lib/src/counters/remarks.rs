//! What the user is told while counters are collected; each thing only once.

use std::fmt::{self, Display};

use super::env::CounterEnv;

#[derive(Clone, Copy, PartialEq)]
pub enum Remark {
    OtherModel,
    Refused,
    NoDriversLock,
    NoQueue,
    SharedGpu,
    /// These two say why no packet may be added to a queue.
    Unmeasured(&'static str),
    Uncounted(&'static str),
}

impl Display for Remark {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::OtherModel => out.write_str(
                "A queue has no counters, as aqlprofile serves one model of GPU in a process, and \
                 its GPU is of another.",
            ),
            Self::Refused => out.write_str(
                "Counters are off on a GPU, and timing goes on: another profiler holds the lock on \
                 its counters.",
            ),
            Self::NoDriversLock => out.write_str(
                "A GPU's SQ counters leave out other processes, as the driver's profiler lock was \
                 not taken: the driver has none, the process lacks CAP_PERFMON, or another \
                 partition of the card has it.",
            ),
            Self::NoQueue => {
                out.write_str("A GPU is not sampled, as no queue could be made on it.")
            }
            Self::SharedGpu => out.write_str(
                "Another process has queues on a GPU. What it runs during a kernel is counted into \
                 that kernel's cycles and memory traffic, and may not be marked as overlap.",
            ),
            Self::Unmeasured(why) => write!(
                out,
                "A queue's kernels have no counters, as no packet can be added to it: {why}. \
                 --device-counters still samples its GPU."
            ),
            Self::Uncounted(why) => write!(
                out,
                "The SQ counters are left out while a queue has work, as no packet can be added \
                 to have it counted: {why}."
            ),
        }
    }
}

#[derive(Default)]
pub struct Remarks(Vec<Remark>);

impl Remarks {
    pub fn has(&self, remark: Remark) -> bool {
        self.0.contains(&remark)
    }

    pub fn add(&mut self, env: CounterEnv, remark: Remark) {
        if !self.has(remark) {
            self.0.push(remark);
            let all: Vec<_> = self.0.iter().map(Remark::to_string).collect();
            env.notify(&all.join(" "));
        }
    }
}
