//! Kernels and their dispatches, as inject-lib sees them.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{GpuIndex, Origin, Pid, Submit, text};
use crate::description::{
    Activity, Described, Description, EventRow, Lasts, NumberColumn, Occurrence, Packed,
    PackedKind, Shown, TextColumn, TraceArgument, Track,
};

/// Shared by all dispatches of one kernel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "KernelFields")]
pub struct Kernel {
    /// Whole and demangled.
    #[serde(rename = "kernel")]
    pub name: String,
    /// As in the code object, without `.kd`.
    pub symbol: String,
    pub registers: Option<Registers>,
    /// A fingerprint of its machine code, as variants of a kernel may share one symbol.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<u32>,
    #[serde(skip)]
    key: u64,
    #[serde(skip)]
    communicates: bool,
}

#[derive(Deserialize)]
struct KernelFields {
    kernel: String,
    symbol: String,
    #[serde(default)]
    registers: Option<Registers>,
    #[serde(default)]
    code: Option<u32>,
}

impl From<KernelFields> for Kernel {
    fn from(fields: KernelFields) -> Self {
        Self::new(fields.kernel, fields.symbol, fields.registers).with_code(fields.code)
    }
}

/// Whether `--kernels` lets a kernel through.
pub fn is_chosen_kernel(pattern: Option<&regex::Regex>, name: &str, symbol: &str) -> bool {
    pattern.is_none_or(|it| it.is_match(name) || it.is_match(symbol))
}

impl Kernel {
    pub fn new(name: String, symbol: String, registers: Option<Registers>) -> Self {
        let kernel = Self {
            communicates: is_communication(&name),
            name,
            symbol,
            registers,
            ..Self::default()
        };
        kernel.with_code(None)
    }

    pub fn with_code(self, code: Option<u32>) -> Self {
        let key = rustc_hash::FxBuildHasher.hash_one((&self.symbol, self.registers, code));
        Self { code, key, ..self }
    }

    pub fn from_symbol(symbol: &str, registers: Option<Registers>) -> Self {
        let symbol = symbol.strip_suffix(".kd").unwrap_or(symbol);
        Self::new(text::demangle(symbol), symbol.to_owned(), registers)
    }

    /// A hash of all that tells kernels apart, so that tables need not hash long names for each
    /// dispatch.
    #[inline]
    pub fn key(&self) -> u64 {
        self.key
    }

    /// As by [`is_communication`].
    #[inline]
    pub fn communicates(&self) -> bool {
        self.communicates
    }
}

/// Whether a kernel's name says that it exchanges data with other ranks, and so waits for them.
/// RCCL's kernels say so, and those that vLLM and others have of their own.
pub fn is_communication(name: &str) -> bool {
    const STARTS: [&str; 8] = [
        "nccl",
        "rccl",
        "msccl",
        "allreduce",
        "allgather",
        "alltoall",
        "reducescatter",
        "crossdevicereduce",
    ];
    // Its arguments, and a template's, say nothing of the kernel.
    let path = name.split(['<', '(']).next().unwrap_or(name);
    let own = path.rsplit([':', ' ']).next().unwrap_or(path);
    let own = own.replace('_', "").to_ascii_lowercase();
    STARTS.iter().any(|start| own.starts_with(start))
}

/// Whether it is the kernel of RCCL's whose first argument names its communicator.
pub fn is_rccl_kernel(name: &str) -> bool {
    name.contains("ncclDevKernel")
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Registers {
    pub vgprs: u16,
    pub accum_vgprs: u16,
    pub sgprs: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    /// In work-items.
    pub grid: [u32; 3],
    pub workgroup: [u16; 3],
    pub lds_bytes: u32,
    /// For each work-item.
    pub scratch_bytes: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dispatch {
    pub gpu: Option<GpuIndex>,
    pub queue: u64,
    /// The packet's index in its queue.
    pub index: u64,
    #[serde(flatten)]
    pub kernel: Arc<Kernel>,
    #[serde(flatten)]
    pub shape: Shape,
    #[serde(with = "super::thread_id")]
    pub tid: Pid,
    pub correlation: Option<u64>,
    pub submit_ns: u64,
    /// Both or neither; when both, `submit_ns <= start_ns <= end_ns`.
    pub start_ns: Option<u64>,
    pub end_ns: Option<u64>,
    pub timing: Timing,
    /// Set if `timing` is `untimed`, except in recordings of the first release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub untimed_reason: Option<UntimedReason>,
    #[serde(flatten)]
    pub origin: Origin,
}

impl Dispatch {
    #[inline]
    pub fn span(&self) -> Option<(u64, u64)> {
        self.start_ns.zip(self.end_ns)
    }

    /// The GPU time of all that it [stands for](Origin::stands_for).
    #[inline]
    pub fn weighted_ns(&self) -> Option<u64> {
        let (start_ns, end_ns) = self.span()?;
        Some((end_ns.saturating_sub(start_ns)).saturating_mul(self.origin.stands_for()))
    }

    /// The submit of this dispatch alone, if it had no signal.
    #[inline(always)]
    pub fn own_submit(&self) -> Submit {
        Submit {
            gpu: self.gpu,
            queue: self.queue,
            first_index: self.index,
            packets: 1,
            tid: self.tid,
            submit_ns: self.submit_ns,
            start_ns: self.start_ns,
            end_ns: self.end_ns,
            signal: None,
        }
    }

    /// All but its kernel, its shape and why it is untimed, for which a recording has other places.
    #[inline(always)]
    pub fn pack(&self) -> Packed<'_> {
        Packed {
            pattern: PackedKind::Dispatch(self.timing),
            tid: self.tid,
            gpu: self.gpu,
            queue: self.queue,
            index: self.index,
            link: self.correlation,
            begin_ns: self.submit_ns,
            start_ns: self.start_ns,
            end_ns: self.end_ns,
            origin: self.origin.known(),
            ..Packed::default()
        }
    }

    fn fill(&self, row: &mut dyn EventRow) {
        use NumberColumn::*;
        row.text(TextColumn::Kernel, &self.kernel.name);
        row.text(TextColumn::Symbol, &self.kernel.symbol);
        row.text(TextColumn::Timing, self.timing.name());
        if let Some(reason) = self.untimed_reason {
            row.text(TextColumn::UntimedReason, &text::json_name(reason));
        }
        row.packet(self.gpu, self.queue, self.index);
        row.times(self.tid, Some(self.submit_ns), self.start_ns, self.end_ns);
        row.optional(Correlation, self.correlation);
        self.origin.fill(row);
        for (column, size) in [GridX, GridY, GridZ].into_iter().zip(self.shape.grid) {
            row.number(column, size.into());
        }
        let workgroup = [WorkgroupX, WorkgroupY, WorkgroupZ];
        for (column, size) in workgroup.into_iter().zip(self.shape.workgroup) {
            row.number(column, size.into());
        }
        row.number(Lds, self.shape.lds_bytes.into());
        row.number(Scratch, self.shape.scratch_bytes.into());
    }

    fn line(&self) -> String {
        let timing = match self.untimed_reason {
            Some(reason) => format!("untimed: {}", text::in_words(reason)),
            None => text::in_words(self.timing),
        };
        format!(
            "gpu={} queue={} index={} grid={:?} workgroup={:?} waited={} ran={} ({timing}){} {}",
            text::or_unknown(self.gpu),
            self.queue,
            self.index,
            self.shape.grid,
            self.shape.workgroup,
            text::elapsed(Some(self.submit_ns), self.start_ns),
            text::elapsed(self.start_ns, self.end_ns),
            self.origin.line(),
            self.kernel.name,
        )
    }
}

impl Described for Dispatch {
    const DESCRIPTION: Description<Self> =
        Description::<Self>::new(Lasts::No, Shown::Activity(|it| it))
            .packed(Self::pack)
            .columns(Self::fill)
            .line(Self::line);
}

impl Activity for Dispatch {
    fn occurrence(&self) -> Occurrence {
        Occurrence {
            track: Track::Queue(self.gpu, self.queue),
            begin_ns: self.submit_ns,
            span: self.span(),
            submitter: Some(self.tid),
        }
    }

    fn category(&self) -> &'static str {
        self.span().map_or("untimed_kernel", |_| "kernel")
    }

    fn name(&self) -> Cow<'_, str> {
        Cow::from(&self.kernel.name)
    }

    fn origin(&self) -> Option<&Origin> {
        Some(&self.origin)
    }

    fn arguments(&self) -> Vec<(&'static str, TraceArgument)> {
        let shape = self.shape;
        vec![
            ("index", TraceArgument::Number(self.index)),
            ("grid", TraceArgument::Sizes(shape.grid)),
            (
                "workgroup",
                TraceArgument::Sizes(shape.workgroup.map(u32::from)),
            ),
            ("lds_bytes", TraceArgument::Number(shape.lds_bytes.into())),
            (
                "scratch_bytes",
                TraceArgument::Number(shape.scratch_bytes.into()),
            ),
        ]
    }
}

/// How a dispatch came by its times, or why it has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timing {
    #[default]
    Timed,
    /// The stamps were out of order, with each other or with the submit, and were put in order.
    Repaired,
    /// It ran, and no stamps could be had.
    Untimed,
    /// It ran, and its stamps were impossible.
    BadStamps,
    /// It had not ended when its queue, its process or the attach did.
    Unfinished,
}

impl Timing {
    /// As in JSON. Asking serde is too slow for each row of an export.
    fn name(self) -> &'static str {
        match self {
            Self::Timed => "timed",
            Self::Repaired => "repaired",
            Self::Untimed => "untimed",
            Self::BadStamps => "bad_stamps",
            Self::Unfinished => "unfinished",
        }
    }
}

/// Why a dispatch that ran has no times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UntimedReason {
    NoSignal,
    NotStamped,
    TakenEarly,
    SharedSignal,
    ForeignSignal,
    SignalReused,
    MovedByTool,
    Overtaken,
    NoMemory,
    ProcessEnded,
    UnknownGpu,
    /// Of another release's recording.
    #[serde(other)]
    Unknown,
}

impl UntimedReason {
    /// Completes "Some are untimed because".
    pub fn explanation(self) -> &'static str {
        match self {
            Self::NoSignal => "they had no completion signal, and none could be added safely",
            Self::NotStamped => "the GPU wrote no timestamps for them",
            Self::TakenEarly => "the GPU took them before hsatop saw them",
            Self::SharedSignal => "they shared a completion signal with other work",
            Self::ForeignSignal => "their completion signals are not laid out as ROCr's",
            Self::SignalReused => "their completion signals were reused before they were read",
            Self::MovedByTool => "another profiler was tracing them",
            Self::Overtaken => "later kernels took their places before their times were read",
            Self::NoMemory => "there was no memory for their timestamps",
            Self::ProcessEnded => "the process ended before their times were read",
            Self::UnknownGpu => "their GPU's clock is not known",
            Self::Unknown => "of a cause that this recording does not give",
        }
    }
}
