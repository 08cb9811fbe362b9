//! Asynchronous copies of memory.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{GpuIndex, Origin, Pid, text};
use crate::description::{
    Activity, Described, Description, EventRow, Lasts, NumberColumn, Occurrence, Packed,
    PackedKind, Shown, TextColumn, TraceArgument, Track,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryCopy {
    pub direction: Direction,
    pub bytes: u64,
    /// `None` for the host.
    pub source_gpu: Option<GpuIndex>,
    pub destination_gpu: Option<GpuIndex>,
    #[serde(with = "super::thread_id")]
    pub tid: Pid,
    pub correlation: Option<u64>,
    pub submit_ns: u64,
    /// Both or neither.
    pub start_ns: Option<u64>,
    pub end_ns: Option<u64>,
    #[serde(flatten)]
    pub origin: Origin,
}

impl MemoryCopy {
    fn pack(&self) -> Packed<'_> {
        Packed {
            pattern: PackedKind::Copy {
                direction: self.direction,
                destination_gpu: self.destination_gpu,
            },
            tid: self.tid,
            gpu: self.source_gpu,
            amount: self.bytes,
            link: self.correlation,
            begin_ns: self.submit_ns,
            start_ns: self.start_ns,
            end_ns: self.end_ns,
            origin: self.origin.known(),
            ..Packed::default()
        }
    }

    fn fill(&self, row: &mut dyn EventRow) {
        row.text(TextColumn::Direction, &text::json_name(self.direction));
        row.times(self.tid, Some(self.submit_ns), self.start_ns, self.end_ns);
        row.optional(NumberColumn::Correlation, self.correlation);
        self.origin.fill(row);
        row.number(NumberColumn::Bytes, self.bytes);
        row.optional(NumberColumn::SourceGpu, self.source_gpu);
        row.optional(NumberColumn::DestinationGpu, self.destination_gpu);
    }
}

impl Described for MemoryCopy {
    const DESCRIPTION: Description<Self> =
        Description::<Self>::new(Lasts::No, Shown::Activity(|it| it))
            .packed(Self::pack)
            .columns(Self::fill);
}

impl Activity for MemoryCopy {
    fn occurrence(&self) -> Occurrence {
        Occurrence {
            track: Track::Copies(self.destination_gpu.or(self.source_gpu)),
            begin_ns: self.submit_ns,
            span: self.start_ns.zip(self.end_ns),
            submitter: Some(self.tid),
        }
    }

    fn category(&self) -> &'static str {
        "copy"
    }

    fn name(&self) -> Cow<'_, str> {
        format!("copy {}", text::in_words(self.direction)).into()
    }

    fn arguments(&self) -> Vec<(&'static str, TraceArgument)> {
        vec![("bytes", TraceArgument::Number(self.bytes))]
    }

    fn origin(&self) -> Option<&Origin> {
        Some(&self.origin)
    }

    fn label(&self) -> Cow<'_, str> {
        let bytes = text::bytes(self.bytes);
        format!("{bytes} {}", text::in_words(self.direction)).into()
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
    #[default]
    Unknown,
}

impl Direction {
    /// By whether each end is a GPU, where that is known.
    pub fn between(source_is_gpu: Option<bool>, destination_is_gpu: Option<bool>) -> Self {
        match source_is_gpu.zip(destination_is_gpu) {
            Some((false, true)) => Self::HostToDevice,
            Some((true, false)) => Self::DeviceToHost,
            Some((true, true)) => Self::DeviceToDevice,
            Some((false, false)) => Self::HostToHost,
            None => Self::Unknown,
        }
    }
}

/// The copies that are taking long, the oldest first. It is repeated at each interval while there
/// are any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnfinishedCopies {
    pub copies: Vec<UnfinishedCopy>,
}

impl UnfinishedCopies {
    /// A younger copy is not listed.
    pub const LEAST_AGE_NS: u64 = 100_000_000;
    pub const MAX_LISTED: usize = 8;
}

impl Described for UnfinishedCopies {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(Lasts::No, Shown::Nowhere);
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UnfinishedCopy {
    pub direction: Direction,
    pub bytes: u64,
    pub source_gpu: Option<GpuIndex>,
    pub destination_gpu: Option<GpuIndex>,
    pub submit_ns: u64,
    /// Its completion signal.
    pub signal: u64,
}
