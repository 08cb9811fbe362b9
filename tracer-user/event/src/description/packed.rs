//! A frequent event, taken apart into what repeats and what is a number.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Barrier, Call, Collective, Direction, GpuIndex, Kind, MemoryCopy, Operation, Origin, PcSample,
    Pid, RoctxMark, RoctxRange, SampledWave, SamplingMethod, Timing,
};

/// A kind leaves at their defaults the fields that it has no use for.
#[derive(Clone, Debug, Default)]
pub struct Packed<'a> {
    pub pattern: PackedKind,
    pub tid: Pid,
    pub gpu: Option<GpuIndex>,
    pub queue: u64,
    /// Expected to be one more than the last.
    pub index: u64,
    /// Expected to be as the last: the packets of a submit, the bytes of a copy, a call's result.
    pub amount: u64,
    /// A correlation id or a signal.
    pub link: Option<u64>,
    /// When it was submitted or called.
    pub begin_ns: u64,
    pub start_ns: Option<u64>,
    pub end_ns: Option<u64>,
    pub operands: &'a [u64],
    /// `None` if nothing of it is known.
    pub origin: Option<&'a Origin>,
}

/// An event's kind, with those of its own fields that take few values. The serde form is part of
/// the file format. A new variant must have a field `operands: u8`, by which a reader that does not
/// know the variant skips its events.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PackedKind {
    Dispatch(Timing),
    /// Two events: a dispatch, then the submit of it alone, with no signal.
    Launch(Timing),
    #[default]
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
    Range {
        name: Option<Arc<str>>,
        pushed: bool,
        has_start: bool,
        operands: u8,
    },
    Mark {
        name: Arc<str>,
        operands: u8,
    },
    Collective {
        communicator: Option<Arc<str>>,
        operation: Operation,
        datatype: Option<Arc<str>>,
        has_sequence: bool,
        has_count: bool,
        operands: u8,
    },
    PcSample {
        method: SamplingMethod,
        code_object: Option<Arc<str>>,
        has_queue: bool,
        has_index: bool,
        operands: u8,
    },
    /// Of a later hsatop.
    #[serde(skip)]
    Unknown {
        operands: u8,
    },
}

impl PackedKind {
    pub fn operands(&self) -> u8 {
        match *self {
            Self::Dispatch(_) | Self::Launch(_) | Self::Submit | Self::Copy { .. } => 0,
            Self::Barrier { signals, .. } => signals,
            Self::Call { arguments, .. } => arguments,
            Self::Range { operands, .. }
            | Self::Mark { operands, .. }
            | Self::Collective { operands, .. }
            | Self::PcSample { operands, .. }
            | Self::Unknown { operands } => operands,
        }
    }
}

impl Packed<'_> {
    /// `None` for an unknown kind. Also for dispatches and submits, which are so many that a
    /// reader builds them in place.
    pub fn unpack(self) -> Option<Kind> {
        let origin = self.origin.cloned().unwrap_or_default();
        Some(match self.pattern {
            PackedKind::Dispatch(_) | PackedKind::Launch(_) | PackedKind::Submit => return None,
            PackedKind::Unknown { .. } => return None,
            PackedKind::Barrier { any, .. } => Kind::Barrier(Barrier {
                queue: self.queue,
                index: self.index,
                submit_ns: self.begin_ns,
                any,
                waits_for: self.operands.to_vec(),
                signal: self.link,
            }),
            PackedKind::Copy {
                direction,
                destination_gpu,
            } => Kind::Copy(MemoryCopy {
                direction,
                bytes: self.amount,
                source_gpu: self.gpu,
                destination_gpu,
                tid: self.tid,
                correlation: self.link,
                submit_ns: self.begin_ns,
                start_ns: self.start_ns,
                end_ns: self.end_ns,
                origin,
            }),
            PackedKind::Call {
                function,
                status,
                has_result,
                ..
            } => Kind::Call(Arc::new(Call {
                tid: self.tid,
                function,
                start_ns: self.begin_ns,
                end_ns: self.end_ns,
                status,
                result: has_result.then_some(self.amount),
                arguments: self.operands.to_vec(),
                correlation: self.link,
                origin,
            })),
            PackedKind::Range {
                name,
                pushed,
                has_start,
                ..
            } => Kind::Range(RoctxRange {
                id: self.index,
                name,
                tid: self.tid,
                pushed,
                parent: self.link,
                start_ns: has_start.then_some(self.begin_ns),
                end_ns: self.end_ns,
            }),
            PackedKind::Collective {
                communicator,
                operation,
                datatype,
                has_sequence,
                has_count,
                ..
            } => {
                let collective = Collective {
                    communicator,
                    operation,
                    sequence: has_sequence.then_some(self.index),
                    count: has_count.then_some(self.amount),
                    datatype,
                    peer: self.link.map(|peer| peer as u32),
                    group_size: self.queue,
                    gpu: self.gpu,
                    tid: self.tid,
                    submit_ns: self.begin_ns,
                    start_ns: self.start_ns,
                    end_ns: self.end_ns,
                    origin,
                    ..Collective::default()
                };
                Kind::Collective(Arc::new(collective.with_sizes()))
            }
            PackedKind::PcSample {
                method,
                code_object,
                has_queue,
                has_index,
                ..
            } => {
                let wave = SampledWave {
                    at_ns: self.begin_ns,
                    gpu: self.gpu,
                    method,
                    queue: has_queue.then_some(self.queue),
                    index: has_index.then_some(self.amount),
                    code_object,
                    ..SampledWave::default()
                };
                Kind::PcSample(PcSample::unpack(wave, self.operands)?.into())
            }
            PackedKind::Mark { name, .. } => Kind::Mark(RoctxMark {
                name,
                tid: self.tid,
                at_ns: self.begin_ns,
            }),
        })
    }
}
