//! Queues, and what passes through them beside kernels, as inject-lib sees it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{GpuIndex, Pid};
use crate::description::{
    Activity, Described, Description, EventRow, LastingState, Lasts, NumberColumn, Occurrence,
    Packed, PackedKind, Shown, StateRole, TraceArgument, Track,
};

/// Where the completion signals come from that time a queue's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimedBy {
    /// hsatop lends one to each kernel that has none.
    LentSignals,
    /// HIP has been asked to give each kernel one.
    Hip,
    /// Only the kernels that carry one anyway are timed.
    ApplicationSignals,
}

/// Why hsatop lends a queue nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NotLent {
    UnknownGpu,
    InterceptQueue,
    OtherTool,
    DeviceMemoryRing,
    MetadataRing,
    ReadBack,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueTiming {
    pub timed_by: Option<TimedBy>,
    pub not_lent_because: Option<NotLent>,
}

/// A queue was registered or destroyed, or is now timed in another way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueInfo {
    pub queue: u64,
    pub gpu: Option<GpuIndex>,
    pub engine: Engine,
    pub slots: u32,
    pub destroyed: bool,
    #[serde(flatten)]
    pub timing: QueueTiming,
}

impl Described for QueueInfo {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|it| {
            Some(LastingState::keyed(StateRole::Live, [it.queue, 0]).holding(!it.destroyed))
        }),
        Shown::Nowhere,
    );
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    #[default]
    Compute,
    Dma,
}

/// The packets of one doorbell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Submit {
    pub gpu: Option<GpuIndex>,
    pub queue: u64,
    pub first_index: u64,
    pub packets: u32,
    #[serde(with = "super::thread_id")]
    pub tid: Pid,
    pub submit_ns: u64,
    /// Both or neither; neither for a plain submit.
    pub start_ns: Option<u64>,
    pub end_ns: Option<u64>,
    /// The application's completion signal on the last packet that has one.
    pub signal: Option<u64>,
}

impl Submit {
    #[inline(always)]
    pub fn pack(&self) -> Packed<'_> {
        Packed {
            pattern: PackedKind::Submit,
            tid: self.tid,
            gpu: self.gpu,
            queue: self.queue,
            index: self.first_index,
            amount: self.packets.into(),
            link: self.signal,
            begin_ns: self.submit_ns,
            start_ns: self.start_ns,
            end_ns: self.end_ns,
            operands: &[],
            origin: None,
        }
    }

    fn fill(&self, row: &mut dyn EventRow) {
        row.packet(self.gpu, self.queue, self.first_index);
        row.times(self.tid, Some(self.submit_ns), self.start_ns, self.end_ns);
        row.number(NumberColumn::Packets, self.packets.into());
    }
}

impl Described for Submit {
    const DESCRIPTION: Description<Self> =
        Description::<Self>::new(Lasts::No, Shown::Activity(|it| it))
            .packed(Self::pack)
            .columns(Self::fill);
}

impl Activity for Submit {
    fn occurrence(&self) -> Occurrence {
        Occurrence {
            track: Track::Submits(self.gpu, self.queue),
            begin_ns: self.submit_ns,
            span: self.start_ns.zip(self.end_ns),
            submitter: Some(self.tid),
        }
    }

    fn category(&self) -> &'static str {
        "submit"
    }

    fn name(&self) -> Cow<'_, str> {
        "submit".into()
    }

    fn arguments(&self) -> Vec<(&'static str, TraceArgument)> {
        vec![
            ("packets", TraceArgument::Number(self.packets.into())),
            ("first_index", TraceArgument::Number(self.first_index)),
        ]
    }

    fn label(&self) -> Cow<'_, str> {
        format!("{} packets", self.packets).into()
    }

    fn repeats_a_dispatch(&self) -> bool {
        self.packets <= 1
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Barrier {
    pub queue: u64,
    pub index: u64,
    pub submit_ns: u64,
    /// Any one of the signals releases it, rather than all.
    pub any: bool,
    pub waits_for: Vec<u64>,
    pub signal: Option<u64>,
}

impl Barrier {
    fn pack(&self) -> Packed<'_> {
        Packed {
            pattern: PackedKind::Barrier {
                any: self.any,
                signals: self.waits_for.len() as u8,
            },
            queue: self.queue,
            index: self.index,
            link: self.signal,
            begin_ns: self.submit_ns,
            operands: &self.waits_for,
            ..Packed::default()
        }
    }
}

impl Described for Barrier {
    const DESCRIPTION: Description<Self> =
        Description::<Self>::new(Lasts::No, Shown::Nowhere).packed(Self::pack);
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scratch {
    pub queue: u64,
    /// `allocate`, `free` or `reclaim`.
    pub operation: String,
    /// The dispatch that needed it.
    pub index: Option<u64>,
    pub bytes: Option<u64>,
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Described for Scratch {
    const DESCRIPTION: Description<Self> =
        Description::<Self>::new(Lasts::No, Shown::Activity(|it| it));
}

impl Activity for Scratch {
    fn occurrence(&self) -> Occurrence {
        Occurrence {
            track: Track::Events,
            begin_ns: self.start_ns,
            span: Some((self.start_ns, self.end_ns)),
            submitter: None,
        }
    }

    fn category(&self) -> &'static str {
        "scratch"
    }

    fn name(&self) -> Cow<'_, str> {
        format!("scratch {}", self.operation).into()
    }

    fn arguments(&self) -> Vec<(&'static str, TraceArgument)> {
        Vec::new()
    }
}
