//! Totals for each kernel: measured from inside, and estimated from outside.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;

use super::counters::KernelSums;
use super::distribution::Distribution;
use super::tally::{MAX_GPUS_USED, add, scale};
use super::timeline::KernelId;
use crate::snapshot::{KernelStats, NamedKernel, Queueing, SampledKernel};
use hsatop_event::{Dispatch, GpuIndex, HeadSamples, Kernel, Shape};

const MAX_KERNELS: usize = 1 << 16;

/// Takes the kernels beyond the bound, so that totals stay whole.
static OTHERS: LazyLock<Arc<Kernel>> =
    LazyLock::new(|| Arc::new(Kernel::from_symbol("(other kernels)", None)));

#[derive(Clone, Debug, Default)]
struct ByKernel<T> {
    places: FxHashMap<u64, usize>,
    entries: Vec<(Arc<Kernel>, T)>,
}

impl<T: Default> ByKernel<T> {
    #[inline]
    fn place(&mut self, kernel: &Arc<Kernel>) -> usize {
        let known = self.places.get(&kernel.key()).copied();
        known.unwrap_or_else(|| self.admit(kernel))
    }

    #[cold]
    fn admit(&mut self, kernel: &Arc<Kernel>) -> usize {
        let kernel = if self.entries.len() < MAX_KERNELS {
            kernel
        } else {
            &OTHERS
        };
        *self.places.entry(kernel.key()).or_insert_with(|| {
            self.entries.push((Arc::clone(kernel), T::default()));
            self.entries.len() - 1
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct MeasuredKernels(ByKernel<Measured>);

#[derive(Clone, Debug, Default)]
struct Measured {
    seen: u64,
    untimed: u64,
    durations: Distribution,
    queued_ns: u64,
    shape: Shape,
}

impl MeasuredKernels {
    #[inline]
    pub fn id(&mut self, kernel: &Arc<Kernel>) -> KernelId {
        self.0.place(kernel) as KernelId
    }

    pub fn name(&self, id: KernelId) -> NamedKernel {
        NamedKernel(Arc::clone(&self.0.entries[id as usize].0))
    }

    /// The longest that a kernel of this name has run.
    pub fn longest_ns(&self, name: &str) -> u64 {
        let entries = self.0.entries.iter().filter(|it| it.0.name == name);
        entries.map(|it| it.1.durations.max_ns()).max().unwrap_or(0)
    }

    #[inline]
    pub fn fold(&mut self, id: KernelId, dispatch: &Dispatch) {
        let totals = &mut self.0.entries[id as usize].1;
        let weight = dispatch.origin.stands_for();
        totals.shape = dispatch.shape;
        totals.seen += 1;
        let Some((start_ns, end_ns)) = dispatch.span() else {
            totals.untimed += weight;
            return;
        };
        (totals.durations).record_many(end_ns.saturating_sub(start_ns), weight);
        let queued_ns = start_ns.saturating_sub(dispatch.submit_ns);
        add(&mut totals.queued_ns, queued_ns.saturating_mul(weight));
    }

    pub fn ranked(&self, counters: &KernelSums, is_sampled: bool) -> Vec<KernelStats> {
        let stats = |(kernel, totals): &(Arc<Kernel>, Measured)| KernelStats {
            name: kernel.name.clone(),
            symbol: kernel.symbol.clone(),
            code: kernel.code,
            key: kernel.key(),
            count: totals.durations.count() + totals.untimed,
            untimed: totals.untimed,
            estimated_from: is_sampled.then_some(totals.seen),
            total_ns: totals.durations.total_ns(),
            duration: totals.durations.spread(),
            histogram: totals.durations.by_power_of_two(),
            queued_mean_ns: totals.queued_ns.checked_div(totals.durations.count()),
            shape: totals.shape,
            registers: kernel.registers,
            counters: counters.summary(kernel.key()),
            inside: Default::default(),
        };
        let mut kernels: Vec<_> = self.0.entries.iter().map(stats).collect();
        kernels.retain(|kernel| kernel.count > 0);
        kernels.sort_by(|a, b| {
            (Reverse(a.total_ns), &a.symbol).cmp(&(Reverse(b.total_ns), &b.symbol))
        });
        kernels
    }
}

#[derive(Clone, Debug, Default)]
pub struct SampledKernels {
    kernels: ByKernel<Sampled>,
    pub period_ns: u64,
    pub busy_ns: u64,
    pub busy_ns_by_gpu: BTreeMap<GpuIndex, u64>,
    /// Since the interval began.
    pub queueing: Queueing,
}

#[derive(Clone, Debug, Default)]
struct Sampled {
    samples: u64,
    estimated_ns: u64,
}

impl SampledKernels {
    pub fn fold(&mut self, heads: &HeadSamples) {
        let time_of = |samples: u32| scale(heads.period_ns, samples.into(), heads.samples.into());
        let Some(busy_ns) = time_of(heads.busy_samples) else {
            return;
        };
        add(&mut self.period_ns, heads.period_ns);
        add(&mut self.busy_ns, busy_ns);
        for &(gpu, samples) in &heads.gpus {
            if self.busy_ns_by_gpu.len() < MAX_GPUS_USED {
                let total_ns = self.busy_ns_by_gpu.entry(gpu).or_default();
                add(total_ns, time_of(samples).unwrap_or(0));
            }
        }
        self.queueing.add(&Queueing {
            samples: heads.samples.into(),
            barrier_samples: heads.barrier_samples.into(),
            close_samples: heads.close_samples.into(),
            idle_samples: heads.idle_samples.into(),
            busy_samples_by_gpu: heads.gpus.iter().map(|it| (it.0, it.1.into())).collect(),
            pending_packets: heads.pending_packets.max(heads.busy_samples.into()),
            ..Queueing::default()
        });
        for (kernel, samples) in &heads.kernels {
            let place = self.kernels.place(kernel);
            let totals = &mut self.kernels.entries[place].1;
            add(&mut totals.samples, (*samples).into());
            add(&mut totals.estimated_ns, time_of(*samples).unwrap_or(0));
        }
    }

    pub fn ranked(&self) -> Vec<SampledKernel> {
        let stats = |(kernel, totals): &(Arc<Kernel>, Sampled)| SampledKernel {
            name: kernel.name.clone(),
            symbol: kernel.symbol.clone(),
            code: kernel.code,
            samples: totals.samples,
            estimated_ns: totals.estimated_ns,
        };
        let mut kernels: Vec<_> = self.kernels.entries.iter().map(stats).collect();
        kernels.sort_by(|a, b| (b.estimated_ns, &a.symbol).cmp(&(a.estimated_ns, &b.symbol)));
        kernels
    }
}
