//! What the user is told while counters are collected; each thing only once.

use std::fmt::{self, Display};

use tracer_common::inside::DeepCapture;

use super::env::CounterEnv;
use super::lock::TAKEN;

#[derive(Clone, PartialEq)]
pub enum Remark {
    OtherModel,
    Refused,
    NoDriversLock,
    NoQueue,
    SharedGpu,
    /// These two say why no packet may be added to a queue.
    Unmeasured(&'static str),
    Uncounted(&'static str),
    /// Why a GPU has none of what was asked for.
    Declined(String),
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
            Self::Declined(why) => write!(out, "is off on a GPU, and timing goes on: {why}."),
        }
    }
}

pub struct Remarks {
    capture: Option<DeepCapture>,
    made: Vec<Remark>,
}

impl Remarks {
    pub fn new(capture: Option<DeepCapture>) -> Self {
        let made = Vec::new();
        Self { capture, made }
    }

    pub fn has(&self, remark: Remark) -> bool {
        self.made.contains(&remark)
    }

    pub fn add(&mut self, env: CounterEnv, remark: Remark) {
        if !self.made.contains(&remark) {
            self.made.push(remark);
            let all: Vec<_> = self.made.iter().map(|it| self.words(it)).collect();
            env.notify(&all.join(" "));
        }
    }

    fn words(&self, remark: &Remark) -> String {
        let Some(capture) = self.capture else {
            return remark.to_string();
        };
        let declined =
            |why: &str| format!("{} {}", capture.title(), Remark::Declined(why.to_owned()));
        match remark {
            Remark::Declined(why) => declined(why),
            Remark::Refused => declined(TAKEN),
            Remark::OtherModel => {
                declined("aqlprofile serves one model of GPU in a process, and this is another")
            }
            Remark::Unmeasured(why) => {
                format!(
                    "A queue's kernels are not traced, as no packet can be added to it: {why}. --pc-sampling needs none."
                )
            }
            Remark::SharedGpu => {
                "Another process has queues on a GPU, so a trace may hold its waves too.".to_owned()
            }
            Remark::NoDriversLock | Remark::NoQueue | Remark::Uncounted(_) => remark.to_string(),
        }
    }
}
