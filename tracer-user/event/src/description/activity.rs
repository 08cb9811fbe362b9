//! What timelines draw, in the TUI and in exports.

use std::borrow::Cow;

use serde::{Serialize, Serializer};

use crate::{GpuIndex, Origin, Pid};

/// Something that a thread or a GPU did.
pub trait Activity {
    /// This is asked of every event, and so is cheap. The rest are asked of those that are drawn.
    fn occurrence(&self) -> Occurrence;
    /// What trace viewers filter by.
    fn category(&self) -> &'static str;
    /// In an export, where activities of one name are summed.
    fn name(&self) -> Cow<'_, str>;
    fn arguments(&self) -> Vec<(&'static str, TraceArgument)>;

    fn origin(&self) -> Option<&Origin> {
        None
    }

    /// On its bar in the TUI, which shows no arguments.
    fn label(&self) -> Cow<'_, str> {
        self.name()
    }

    /// Whether it has the same times as a dispatch, where dispatches are reported.
    fn repeats_a_dispatch(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Occurrence {
    pub track: Track,
    /// When it was called or submitted.
    pub begin_ns: u64,
    /// Its start and end, if it was timed.
    pub span: Option<(u64, u64)>,
    /// The thread that submitted it to a GPU.
    pub submitter: Option<Pid>,
}

/// Within a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Track {
    Thread(Pid),
    /// The kernels of a queue, and its batches.
    Queue(Option<GpuIndex>, u64),
    Submits(Option<GpuIndex>, u64),
    Copies(Option<GpuIndex>),
    Collectives,
    /// The waves on an engine, an array and a compute unit.
    Waves(Option<GpuIndex>, [u8; 3]),
    /// What is rare, and has no other place.
    Events,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum TraceArgument {
    Number(u64),
    Text(String),
    /// Written as `256x1x1`.
    #[serde(serialize_with = "serialize_sizes")]
    Sizes([u32; 3]),
}

fn serialize_sizes<S: Serializer>([x, y, z]: &[u32; 3], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{x}x{y}x{z}"))
}

#[derive(Clone, Debug, Default)]
pub struct Gauges {
    /// Each graph's name, and its value if that is known.
    pub values: Vec<(String, Option<f64>)>,
    /// Graphs with many points, each at a time of its own.
    pub series: Vec<(String, Vec<(u64, f64)>)>,
    /// They are about a GPU as a whole, whichever process reported them.
    pub of_machine: bool,
    /// The length of the interval that they cover, if it is not a moment.
    pub duration_ns: u64,
}

impl FromIterator<(String, Option<f64>)> for Gauges {
    fn from_iter<I: IntoIterator<Item = (String, Option<f64>)>>(values: I) -> Self {
        Self {
            values: values.into_iter().collect(),
            ..Self::default()
        }
    }
}
