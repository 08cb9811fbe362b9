//! Thread trace: every instruction of one dispatch, on one compute unit of each shader engine.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{GpuIndex, Kernel, WaveSlot};
use crate::description::{
    Activity, Bulk, BulkKind, Described, Description, Lasts, Occurrence, Shown, TraceArgument,
    Track,
};

/// What one shader engine wrote.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadTrace {
    pub gpu: Option<GpuIndex>,
    pub queue: u64,
    pub index: u64,
    pub engine: u32,
    pub cu: u32,
    pub bytes: u64,
    pub truncated: bool,
    /// What ties `data` to this event.
    pub name: String,
    /// A recording keeps these beside the event; `dump` leaves them out.
    #[serde(skip)]
    pub data: Vec<u8>,
}

impl ThreadTrace {
    pub const BULK: BulkKind = BulkKind {
        content: 4,
        loss: "thread_traces",
    };
}

impl Described for ThreadTrace {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(Lasts::No, Shown::Nowhere)
        .bulk(|it| Bulk {
            kind: Self::BULK,
            name: &it.name,
            bytes: &it.data,
        });
}

/// What the traces of one dispatch say. It follows them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TraceProfile {
    #[serde(flatten)]
    pub dispatch: TracedDispatch,
    #[serde(flatten)]
    pub kernel: Arc<Kernel>,
    pub gfx: String,
    /// The hash of the kernel's binary, and the id that the traces' markers give it.
    pub code_object: Option<Arc<str>>,
    pub code_object_id: u64,
    /// In the order of their addresses.
    pub instructions: Vec<InstructionCycles>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TracedDispatch {
    pub gpu: Option<GpuIndex>,
    pub queue: u64,
    pub index: u64,
    /// Those that began on the traced engines, and of them, those on the traced compute unit.
    pub waves: u64,
    pub traced_waves: u64,
    /// The end is missing, as when the buffer was full.
    pub truncated: bool,
    /// The GPU reported a memory error, or the bytes make no sense.
    pub corrupt: bool,
    /// Other work was on the GPU, or may have been, and its waves are counted in.
    pub overlapped: bool,
    /// What placed the instructions; `None` where nothing could.
    pub decoder: Option<String>,
    /// Instructions that ran, and whose address is not known.
    pub unplaced: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InstructionCycles {
    pub address: u64,
    pub hits: u64,
    /// From the issue of each wave's previous instruction to that of this one.
    pub cycles: u64,
    /// Of those, all beyond the least that an issue takes.
    pub stall_cycles: u64,
}

impl Described for TraceProfile {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(Lasts::No, Shown::Nowhere)
        .line(
            |TraceProfile {
                 dispatch, kernel, ..
             }| {
                let TracedDispatch {
                    queue,
                    index,
                    waves,
                    ..
                } = dispatch;
                format!("queue={queue} index={index} waves={waves} {}", kernel.name)
            },
        );
}

/// A wave of a traced dispatch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TracedWave {
    pub gpu: Option<GpuIndex>,
    pub queue: u64,
    pub index: u64,
    #[serde(flatten)]
    pub place: WaveSlot,
    /// From the start of the engine's first wave.
    pub start_cycle: u64,
    pub cycles: u64,
    /// Estimates: a trace has only cycles, which are spread over the dispatch's time.
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Described for TracedWave {
    const DESCRIPTION: Description<Self> =
        Description::<Self>::new(Lasts::No, Shown::Activity(|it| it));
}

impl Activity for TracedWave {
    fn occurrence(&self) -> Occurrence {
        let WaveSlot {
            engine, array, cu, ..
        } = self.place;
        Occurrence {
            track: Track::Waves(self.gpu, [engine, array, cu]),
            begin_ns: self.start_ns,
            span: Some((self.start_ns, self.end_ns)),
            submitter: None,
        }
    }

    fn category(&self) -> &'static str {
        "wave"
    }

    fn name(&self) -> Cow<'_, str> {
        "wave (estimated times)".into()
    }

    fn arguments(&self) -> Vec<(&'static str, TraceArgument)> {
        let numbers = [
            ("queue", self.queue),
            ("index", self.index),
            ("simd", self.place.simd.into()),
            ("slot", self.place.slot.into()),
            ("cycles", self.cycles),
        ];
        Vec::from(numbers.map(|(name, number)| (name, TraceArgument::Number(number))))
    }
}
