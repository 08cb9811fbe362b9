//! Calls of HSA's API, of HIP's and of RCCL's.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FromSite, Origin, Pid, text};
use crate::description::{
    Activity, Described, Description, EventRow, LastingState, Lasts, NumberColumn, Occurrence,
    Packed, PackedKind, Shown, StateRole, TextColumn, TraceArgument, Track,
};

/// Whether a function is HIP's. A later hsatop may know more than the catalogue has.
pub fn is_hip(function: &str) -> bool {
    function.starts_with("hip")
}

pub fn is_rccl(function: &str) -> bool {
    function.starts_with("nccl")
}

/// The calls of one function since its last report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallCounts {
    pub function: Arc<str>,
    pub count: u64,
    /// `count` was scaled up from a sample, or is known to miss calls.
    pub estimated: bool,
    /// How many calls had their latency measured.
    pub timed: u64,
    /// The latency of those `timed` calls, unscaled.
    pub timed_ns: u64,
    /// Entry `i` counts timed calls that took from 2^i to 2^(i+1) ns.
    pub histogram: Vec<u64>,
    /// Failing statuses, each with its count.
    pub failures: Vec<(u32, u64)>,
    /// What the calls asked to copy, scaled as `count` is. Only probes tell it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
}

impl Described for CallCounts {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(Lasts::No, Shown::Nowhere);
}

/// One call. It is also in a [`CallCounts`], so it adds to no total.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    #[serde(with = "super::thread_id")]
    pub tid: Pid,
    pub function: Arc<str>,
    pub start_ns: u64,
    /// `None` where the return was not probed, or a HIP call failed that was not being timed.
    pub end_ns: Option<u64>,
    /// `None` for a function that returns no status.
    pub status: Option<u32>,
    /// What a function that returns no status returned.
    pub result: Option<u64>,
    /// Raw, in order; the catalogue has their names and kinds.
    pub arguments: Vec<u64>,
    /// Shared with the dispatches and copies that the call caused.
    pub correlation: Option<u64>,
    #[serde(flatten)]
    pub origin: Origin,
}

impl Call {
    fn pack(&self) -> Packed<'_> {
        Packed {
            pattern: PackedKind::Call {
                function: self.function.clone(),
                arguments: self.arguments.len() as u8,
                status: self.status,
                has_result: self.result.is_some(),
            },
            tid: self.tid,
            amount: self.result.unwrap_or(0),
            link: self.correlation,
            begin_ns: self.start_ns,
            start_ns: self.end_ns.and(Some(self.start_ns)),
            end_ns: self.end_ns,
            operands: &self.arguments,
            origin: self.origin.known(),
            ..Packed::default()
        }
    }

    fn fill(&self, row: &mut dyn EventRow) {
        row.text(TextColumn::Function, &self.function);
        row.times(self.tid, None, Some(self.start_ns), self.end_ns);
        row.optional(NumberColumn::Correlation, self.correlation);
        row.optional(NumberColumn::Status, self.status);
        self.origin.fill(row);
    }

    fn line(&self) -> String {
        let outcome = self.outcome().map(|outcome| format!(" = {outcome}"));
        format!(
            "tid={} {}{} <{}>{}",
            self.tid,
            self.invocation(),
            outcome.unwrap_or_default(),
            text::elapsed(Some(self.start_ns), self.end_ns),
            self.origin.line(),
        )
    }
}

impl Described for Call {
    const DESCRIPTION: Description<Self> =
        Description::<Self>::new(Lasts::No, Shown::Activity(|it| it))
            .packed(Self::pack)
            .columns(Self::fill)
            .line(Self::line);
}

impl Activity for Call {
    fn occurrence(&self) -> Occurrence {
        Occurrence {
            track: Track::Thread(self.tid),
            begin_ns: self.start_ns,
            span: self.end_ns.map(|end_ns| (self.start_ns, end_ns)),
            submitter: None,
        }
    }

    fn category(&self) -> &'static str {
        match &*self.function {
            function if is_hip(function) => "hip",
            function if is_rccl(function) => "rccl",
            _ => "hsa",
        }
    }

    fn name(&self) -> Cow<'_, str> {
        Cow::from(&*self.function)
    }

    fn arguments(&self) -> Vec<(&'static str, TraceArgument)> {
        vec![
            ("call", TraceArgument::Text(self.invocation())),
            (
                "result",
                TraceArgument::Text(self.outcome().unwrap_or_default()),
            ),
        ]
    }

    fn origin(&self) -> Option<&Origin> {
        Some(&self.origin)
    }

    fn label(&self) -> Cow<'_, str> {
        self.function.trim_start_matches("hsa_").into()
    }
}

/// All waits now in progress in a process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waits {
    pub waits: Vec<Wait>,
}

impl Described for Waits {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|it| Some(LastingState::single(StateRole::Live).holding(!it.waits.is_empty()))),
        Shown::Nowhere,
    );
}

/// All HIP calls that now keep a thread of a process waiting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HipWaits {
    pub waits: Vec<Wait>,
}

impl Described for HipWaits {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|it| Some(LastingState::single(StateRole::Live).holding(!it.waits.is_empty()))),
        Shown::Nowhere,
    );
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wait {
    #[serde(with = "super::thread_id")]
    pub tid: Pid,
    pub function: Arc<str>,
    pub since_ns: u64,
    pub signal: Option<u64>,
    #[serde(flatten)]
    pub from: FromSite,
}
