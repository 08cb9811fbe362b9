//! Sums hardware counters.

use crate::event::{DeviceCounters, GpuIndex, GpuSample, KernelCounters};
use crate::snapshot::{DeviceCounterSummary, KernelCounterSummary};

/// The counters of one process's kernels.
#[derive(Clone, Debug, Default)]
pub struct KernelSums {}

impl KernelSums {
    /// `sample_of` gives a GPU's latest state.
    pub fn fold<'a>(
        &mut self,
        _: KernelCounters,
        _sample_of: impl Fn(GpuIndex) -> Option<&'a GpuSample>,
    ) {
    }

    pub fn summary(&self, _kernel_key: u64) -> KernelCounterSummary {
        KernelCounterSummary::default()
    }
}

/// The counters of all GPUs.
#[derive(Clone, Debug, Default)]
pub struct DeviceSums {}

impl DeviceSums {
    pub fn fold(&mut self, _time_ns: u64, _: DeviceCounters) {}

    pub fn summary(&self, _gpu: GpuIndex) -> DeviceCounterSummary {
        DeviceCounterSummary::default()
    }
}
