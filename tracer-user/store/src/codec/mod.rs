//! The body of an events chunk.
//!
//! Rare events are lines of JSON. Frequent ones are split in two: a [`Form`], which holds what
//! repeats and is defined once a chunk, and numbers, each kept as its difference from a prediction.
//! [`predict`] is written once for both directions, so they cannot drift apart.

mod columns;
mod decode;
mod encode;
mod predict;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::{
    decode::{Decoder, KernelCache},
    encode::Encoder,
};
use hsatop_event::{Direction, GpuIndex, Pid, Timing, UntimedReason};

/// In the form column, an event that is a line of JSON. Forms count from 1.
const JSON_EVENT: u64 = 0;
/// In the shape column, the shape that the kernel had last. Shapes count from 1.
const SAME_SHAPE: u64 = 0;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Form {
    pid: Pid,
    tid: Pid,
    gpu: Option<GpuIndex>,
    queue: u64,
    /// It has an end, and a start unless it is a call.
    timed: bool,
    /// It has a correlation id or, if it is a submit or a barrier, a signal.
    linked: bool,
    /// Its `time_ns` is neither its end nor, lacking one, its beginning.
    own_time: bool,
    of: Subject,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    untimed_reason: Option<UntimedReason>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Subject {
    Dispatch(Timing),
    /// Two events: a dispatch, then the submit of it alone, with no signal.
    Launch(Timing),
    Submit,
    Barrier {
        any: bool,
        signals: u8,
    },
    Copy {
        direction: Direction,
        destination_gpu: Option<GpuIndex>,
    },
    Call {
        function: Arc<str>,
        arguments: u8,
        status: Option<u32>,
        has_result: bool,
    },
}

impl Form {
    /// All of a dispatch's or a submit's form, in words that are quick to compare and never all 0.
    #[inline(always)]
    fn digest(&self) -> Option<[u64; 3]> {
        let subject = match self.of {
            Subject::Submit => 1,
            Subject::Dispatch(timing) => 2 | (timing as u64) << 2,
            Subject::Launch(timing) => 3 | (timing as u64) << 2,
            _ => return None,
        };
        let reason = self.untimed_reason.map_or(0, |reason| reason as u64 + 1);
        let flags = [self.timed, self.linked, self.own_time, self.gpu.is_some()];
        let flags = flags.into_iter().fold(reason << 8 | subject, |all, flag| {
            all << 1 | u64::from(flag)
        });
        let ids = u64::from(self.pid) << 32 | u64::from(self.tid);
        Some([
            ids,
            self.queue,
            u64::from(self.gpu.unwrap_or(0)) << 32 | flags,
        ])
    }
}

/// Only what commonly tells forms apart, as this runs for every call.
impl Hash for Form {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        (
            self.pid,
            self.tid,
            self.queue,
            std::mem::discriminant(&self.of),
        )
            .hash(state);
        if let Subject::Call { function, .. } = &self.of {
            function.hash(state);
        }
    }
}

/// The most arguments of a call, or signals of a barrier, that a form allows.
const MAX_OPERANDS: usize = 16;
