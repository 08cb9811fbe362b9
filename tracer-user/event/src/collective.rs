//! RCCL's operations, as inject-lib sees them.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{GpuIndex, Origin, Pid, SECOND_NS, text};
use crate::description::{
    Activity, Described, Description, EventRow, Lasts, NumberColumn, Occurrence, Packed,
    PackedKind, Shown, TextColumn, TraceArgument, Track,
};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Broadcast,
    Reduce,
    AllGather,
    ReduceScatter,
    AllReduce,
    AllToAll,
    Gather,
    Scatter,
    Send,
    Recv,
    /// Of a later release's recording.
    #[default]
    #[serde(other)]
    Unknown,
}

impl Operation {
    /// Those that RCCL counts, in the order of its counters.
    pub const COUNTED: [Self; tracer_common::rccl::COUNTERS] = [
        Self::Broadcast,
        Self::Reduce,
        Self::AllGather,
        Self::ReduceScatter,
        Self::AllReduce,
    ];
}

/// `all-reduce`.
impl fmt::Display for Operation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&text::json_name(self).replace('_', "-"))
    }
}

/// The name and the size of each `ncclDataType_t`.
pub const DATATYPES: [(&str, u64); 12] = [
    ("int8", 1),
    ("uint8", 1),
    ("int32", 4),
    ("uint32", 4),
    ("int64", 8),
    ("uint64", 8),
    ("float16", 2),
    ("float32", 4),
    ("float64", 8),
    ("bfloat16", 2),
    ("float8_e4m3", 1),
    ("float8_e5m2", 1),
];

/// One rank's part in one operation. Its event comes when its kernel has ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Collective {
    pub communicator: Option<Arc<str>>,
    pub operation: Operation,
    /// Its number among the communicator's operations of its kind, from 1. All ranks agree on it.
    pub sequence: Option<u64>,
    /// Of elements, as the call gave it.
    pub count: Option<u64>,
    pub datatype: Option<Arc<str>>,
    pub bytes: Option<u64>,
    /// Over the whole of its kernel, which includes any wait for its peers. A group has none.
    pub bytes_per_second: Option<u64>,
    /// The rank that is sent to or received from, or the root.
    pub peer: Option<u32>,
    /// How many operations were launched together, and so have the same times.
    pub group_size: u64,
    pub gpu: Option<GpuIndex>,
    #[serde(with = "super::thread_id")]
    pub tid: Pid,
    pub submit_ns: u64,
    /// Both or neither, as for a dispatch.
    pub start_ns: Option<u64>,
    pub end_ns: Option<u64>,
    #[serde(flatten)]
    pub origin: Origin,
}

impl Collective {
    pub fn duration_ns(&self) -> Option<u64> {
        Some(self.end_ns?.saturating_sub(self.start_ns?))
    }

    /// Works out `bytes` and `bytes_per_second` from the other fields.
    pub fn with_sizes(self) -> Self {
        let datatype = (DATATYPES.iter()).find(|it| Some(it.0) == self.datatype.as_deref());
        let bytes = datatype
            .zip(self.count)
            .map(|(it, count)| it.1.saturating_mul(count));
        let duration_ns = self
            .duration_ns()
            .filter(|&ns| ns > 0 && self.group_size == 1);
        let rate = |(bytes, ns)| (bytes as f64 * SECOND_NS as f64 / ns as f64) as u64;
        Self {
            bytes,
            bytes_per_second: bytes.zip(duration_ns).map(rate),
            ..self
        }
    }

    /// `all-reduce 1042`.
    pub fn title(&self) -> String {
        let number = self.sequence.map(|it| format!(" {it}"));
        format!("{}{}", self.operation, number.unwrap_or_default())
    }

    fn pack(&self) -> Packed<'_> {
        Packed {
            pattern: PackedKind::Collective {
                communicator: self.communicator.clone(),
                operation: self.operation,
                datatype: self.datatype.clone(),
                has_sequence: self.sequence.is_some(),
                has_count: self.count.is_some(),
                operands: 0,
            },
            tid: self.tid,
            gpu: self.gpu,
            queue: self.group_size,
            index: self.sequence.unwrap_or(0),
            amount: self.count.unwrap_or(0),
            link: self.peer.map(u64::from),
            begin_ns: self.submit_ns,
            start_ns: self.start_ns,
            end_ns: self.end_ns,
            origin: self.origin.known(),
            ..Packed::default()
        }
    }

    fn fill(&self, row: &mut dyn EventRow) {
        row.text(TextColumn::Operation, &text::json_name(self.operation));
        for (column, text) in [
            (TextColumn::Communicator, &self.communicator),
            (TextColumn::Datatype, &self.datatype),
        ] {
            text.iter().for_each(|text| row.text(column, text));
        }
        row.times(self.tid, Some(self.submit_ns), self.start_ns, self.end_ns);
        row.optional(NumberColumn::Gpu, self.gpu);
        row.optional(NumberColumn::Sequence, self.sequence);
        row.optional(NumberColumn::Count, self.count);
        row.optional(NumberColumn::Bytes, self.bytes);
        row.optional(NumberColumn::Peer, self.peer);
        row.number(NumberColumn::GroupSize, self.group_size);
        self.origin.fill(row);
    }

    fn line(&self) -> String {
        format!(
            "communicator={} size={} peer={} ran={}{} {}",
            text::or_unknown(self.communicator.as_ref()),
            text::or_unknown(self.bytes.map(text::bytes)),
            text::or_unknown(self.peer),
            text::elapsed(self.start_ns, self.end_ns),
            self.origin.line(),
            self.title(),
        )
    }
}

impl Described for Collective {
    const DESCRIPTION: Description<Self> =
        Description::<Self>::new(Lasts::No, Shown::Activity(|it| it))
            .packed(Self::pack)
            .columns(Self::fill)
            .line(Self::line);
}

impl Activity for Collective {
    fn occurrence(&self) -> Occurrence {
        Occurrence {
            track: Track::Collectives,
            begin_ns: self.submit_ns,
            span: self.start_ns.zip(self.end_ns),
            submitter: None,
        }
    }

    fn category(&self) -> &'static str {
        "collective"
    }

    fn name(&self) -> Cow<'_, str> {
        self.operation.to_string().into()
    }

    fn label(&self) -> Cow<'_, str> {
        self.title().into()
    }

    fn origin(&self) -> Option<&Origin> {
        Some(&self.origin)
    }

    fn arguments(&self) -> Vec<(&'static str, TraceArgument)> {
        let text = |text: &Option<Arc<str>>| Some(TraceArgument::Text(text.as_deref()?.into()));
        let number = |number: Option<u64>| number.map(TraceArgument::Number);
        let all = [
            ("communicator", text(&self.communicator)),
            ("sequence", number(self.sequence)),
            ("datatype", text(&self.datatype)),
            ("bytes", number(self.bytes)),
            ("bytes_per_second", number(self.bytes_per_second)),
            ("peer", number(self.peer.map(u64::from))),
        ];
        Vec::from_iter(all.into_iter().filter_map(|it| Some((it.0, it.1?))))
    }
}
