//! The body of an events chunk.
//!
//! Rare events are lines of JSON. Frequent ones are split in two: a [`Form`], which holds what
//! repeats and is defined once a chunk, and numbers, each kept as its difference from a prediction.
//! [`predict`] is written once for both directions, so they cannot drift apart.

mod columns;
mod decode;
mod encode;
mod origins;
mod predict;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::{
    decode::{EventDecoder, KernelCache},
    encode::EventEncoder,
};
use hsatop_event::description::PackedKind;
use hsatop_event::{GpuIndex, Pid, Timing, UntimedReason};

/// In the form column, an event that is a line of JSON. Forms count from 1.
const JSON_EVENT: u64 = 0;
/// In the shape column, the shape that the kernel had last. Shapes count from 1.
const SAME_SHAPE: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Form<Of = PackedKind> {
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
    of: Of,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    untimed_reason: Option<UntimedReason>,
    /// It has an entry in the columns of origins.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    origin: bool,
}

/// The commonest of [`PackedKind`]. They own nothing, so their forms can stay in registers.
#[derive(Clone, Copy)]
enum WorkKind {
    Dispatch(Timing),
    Launch(Timing),
    Submit,
}

impl Form {
    /// A later hsatop may have further frequent kinds. Their forms say how many numbers each event
    /// has, which is enough to read past them.
    fn parse(line: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Operands {
            operands: u8,
        }
        serde_json::from_slice(line).ok().or_else(|| {
            let mut form: serde_json::Value = serde_json::from_slice(line).ok()?;
            let of = std::mem::replace(form.get_mut("of")?, "submit".into());
            let of: BTreeMap<String, Operands> = serde_json::from_value(of).ok()?;
            let operands = of.values().next()?.operands;
            Some(Self {
                of: PackedKind::Unknown { operands },
                ..serde_json::from_value(form).ok()?
            })
        })
    }
}

impl Form<WorkKind> {
    #[inline(always)]
    fn general(self) -> Form {
        Form {
            pid: self.pid,
            tid: self.tid,
            gpu: self.gpu,
            queue: self.queue,
            timed: self.timed,
            linked: self.linked,
            own_time: self.own_time,
            of: match self.of {
                WorkKind::Dispatch(timing) => PackedKind::Dispatch(timing),
                WorkKind::Launch(timing) => PackedKind::Launch(timing),
                WorkKind::Submit => PackedKind::Submit,
            },
            untimed_reason: self.untimed_reason,
            origin: self.origin,
        }
    }

    /// All of it, in words that are quick to compare and never all 0.
    #[inline(always)]
    fn digest(&self) -> [u64; 3] {
        let pattern = match self.of {
            WorkKind::Submit => 1,
            WorkKind::Dispatch(timing) => 2 | (timing as u64) << 2,
            WorkKind::Launch(timing) => 3 | (timing as u64) << 2,
        };
        let reason = self.untimed_reason.map_or(0, |reason| reason as u64 + 1);
        let flags = [
            self.timed,
            self.linked,
            self.own_time,
            self.gpu.is_some(),
            self.origin,
        ];
        let flags = flags.into_iter().fold(reason << 8 | pattern, |all, flag| {
            all << 1 | u64::from(flag)
        });
        let ids = u64::from(self.pid) << 32 | u64::from(self.tid);
        [
            ids,
            self.queue,
            u64::from(self.gpu.unwrap_or(0)) << 32 | flags,
        ]
    }
}

/// The most arguments of a call, or signals of a barrier, that a form allows.
const MAX_OPERANDS: usize = 16;
