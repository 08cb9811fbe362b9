//! One GPU of a collection.

use std::time::Instant;

use super::brackets::Brackets;
use super::gpu::GpuNode;
use super::gpu_sampler::GpuSampler;
use super::lock::Claim;
use super::stream::Burst;
use super::work::CounterWork;

pub struct ClaimedGpu {
    pub node: GpuNode,
    pub had_queues: bool,
    pub access: Access,
    pub brackets: Brackets,
    pub sampler: Option<GpuSampler>,
    /// A kernel has been submitted to it.
    pub has_had_work: bool,
    /// It stays when it has ended, as a GPU has only one.
    pub burst: Option<Burst>,
}

pub enum Access {
    /// The GPU has not been used yet.
    Unasked,
    Granted(Claim),
    /// Another profiler has its counters.
    Refused,
}

impl ClaimedGpu {
    pub fn new(node: GpuNode, work: &CounterWork) -> Self {
        Self {
            node,
            had_queues: !matches!(work, CounterWork::Kernels(_)) && node.has_doorbells(),
            access: Access::Unasked,
            brackets: Brackets::new(node.gpu, work.passes()),
            sampler: None,
            has_had_work: false,
            burst: None,
        }
    }

    pub fn has_drivers_lock(&self) -> bool {
        matches!(&self.access, Access::Granted(claim) if claim.has_drivers_lock())
    }

    /// Without the driver's lock, SQ is blind to a queue that has had no enable packet.
    pub fn note_uncounted_work(&mut self) {
        if !self.has_drivers_lock()
            && let Some(sampler) = &mut self.sampler
        {
            sampler.uncounted_at = Some(Instant::now());
        }
    }
}
