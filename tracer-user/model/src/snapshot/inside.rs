//! What was seen inside kernels.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use hsatop_event::{CodeLine, CodeListing, GpuIndex, SamplingMethod, StallReason, TracedDispatch};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct SamplingTotals {
    pub gpu: Option<GpuIndex>,
    pub method: SamplingMethod,
    pub interval: u64,
    pub unit: &'static str,
    /// The next two are part of these.
    pub samples: u64,
    pub invalid: u64,
    /// In code that hsatop has no binary of, such as the runtime's own copy kernels.
    pub unattributed: u64,
    pub lost: u64,
    /// The runtime reports only some of its losses.
    pub lost_is_lower_bound: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct KernelInside {
    pub pc_samples: Option<KernelSamples>,
    /// The latest, oldest first.
    pub thread_traces: Vec<KernelTrace>,
    /// All its instructions, in the order of their addresses.
    #[serde(skip)]
    pub listing: Vec<Arc<CodeListing>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct InstructionPlace {
    pub code_object: Arc<str>,
    pub address: u64,
    pub function: Option<Arc<str>>,
    pub offset: Option<u64>,
    pub text: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    /// The function's own line: for inlined code, that of the call.
    pub own_line: Option<CodeLine>,
    /// The compiler gave it no line, as it often does a wait, so it has the next instruction's.
    pub own_line_estimated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct SampleCounts {
    pub samples: u64,
    /// Host-trap sampling knows neither.
    pub issued: Option<u64>,
    pub stalls: Option<BTreeMap<StallReason, u64>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct KernelSamples {
    #[serde(flatten)]
    pub counts: SampleCounts,
    /// One sentence on what limits the kernel.
    pub limit: String,
    /// Those with samples, in the order of their addresses.
    pub instructions: Vec<SampledInstruction>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct SampledInstruction {
    #[serde(flatten)]
    pub place: InstructionPlace,
    #[serde(flatten)]
    pub counts: SampleCounts,
    /// The mean.
    pub active_lanes: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct KernelTrace {
    #[serde(flatten)]
    pub dispatch: TracedDispatch,
    pub limit: String,
    /// Those that ran, in the order of their addresses.
    pub instructions: Vec<TracedInstruction>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TracedInstruction {
    #[serde(flatten)]
    pub place: InstructionPlace,
    pub hits: u64,
    pub cycles: u64,
    pub stall_cycles: u64,
}

/// Where most samples of a queue's latest sampled dispatch are.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DispatchPosition {
    /// `None` for the samples of no known queue.
    pub queue: Option<u64>,
    pub place: InstructionPlace,
    pub samples: u64,
    pub of_all: u64,
    pub last_ns: u64,
}

/// One burst of streaming counters.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct StreamSummary {
    pub start_ns: u64,
    pub end_ns: u64,
    pub interval_cycles: u64,
    /// Of all XCCs together.
    pub samples: u64,
    pub gaps: u64,
    /// Each one's sum.
    pub counters: BTreeMap<Arc<str>, u64>,
    pub suspect: Option<String>,
    #[serde(skip)]
    pub curves: Arc<StreamCurves>,
}

/// A burst's samples, in bins of equal time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StreamCurves {
    pub start_ns: u64,
    pub bin_ns: u64,
    /// In each bin.
    pub samples: Vec<u64>,
    pub sums: BTreeMap<Arc<str>, Vec<u64>>,
}

impl StreamCurves {
    /// The mean of a sample, at so many even steps through a span. `None` where there is none.
    pub fn over(
        &self,
        counter: &str,
        (start_ns, end_ns): (u64, u64),
        steps: u64,
    ) -> Vec<Option<f64>> {
        let bin_at = |step: u64| {
            let into_ns =
                u128::from(end_ns.saturating_sub(start_ns)) * u128::from(step) / u128::from(steps);
            let since_ns = (start_ns + into_ns as u64).checked_sub(self.start_ns)?;
            Some(since_ns.checked_div(self.bin_ns)? as usize)
        };
        let mean = |step| {
            let first = bin_at(step)?;
            let bins = first..bin_at(step + 1)?.max(first + 1).min(self.samples.len());
            let sum = |values: &[u64]| {
                Some(
                    values
                        .get(bins.clone())?
                        .iter()
                        .map(|&it| it as f64)
                        .sum::<f64>(),
                )
            };
            Some(sum(self.sums.get(counter)?)? / sum(&self.samples).filter(|&it| it > 0.0)?)
        };
        (0..steps).map(mean).collect()
    }
}

impl InstructionPlace {
    /// Its text and its line, as far as they are known.
    pub fn in_words(&self) -> String {
        let instruction = match (&self.text, self.offset) {
            (Some(text), _) => format!("`{text}`"),
            (None, Some(offset)) => format!("offset {offset:#x}"),
            (None, None) => format!("address {:#x}", self.address),
        };
        let near = if self.own_line_estimated { "near " } else { "" };
        let line = (self.own_line.as_ref()).map(|line| format!(" ({near}{line})"));
        instruction + &line.unwrap_or_default()
    }
}
