//! Totals for each kernel: measured from inside, and estimated from outside.

use std::cmp::Reverse;
use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;

use super::counters::KernelSums;
use super::distribution::Distribution;
use super::tally::{add, scale};
use crate::snapshot::{KernelStats, SampledKernel};
use hsatop_event::{Dispatch, HeadSamples, Kernel, Shape};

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
    fn entry(&mut self, kernel: &Arc<Kernel>) -> &mut T {
        let known = self.places.get(&kernel.key()).copied();
        let place = known.unwrap_or_else(|| self.admit(kernel));
        &mut self.entries[place].1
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
    untimed: u64,
    durations: Distribution,
    queued_ns: u64,
    shape: Shape,
}

impl MeasuredKernels {
    #[inline]
    pub fn fold(&mut self, dispatch: &Dispatch) {
        let totals = self.0.entry(&dispatch.kernel);
        totals.shape = dispatch.shape;
        let Some((start_ns, end_ns)) = dispatch.span() else {
            totals.untimed += 1;
            return;
        };
        totals.durations.record(end_ns.saturating_sub(start_ns));
        let queued_ns = start_ns.saturating_sub(dispatch.submit_ns);
        add(&mut totals.queued_ns, queued_ns);
    }

    pub fn ranked(&self, counters: &KernelSums) -> Vec<KernelStats> {
        let stats = |(kernel, totals): &(Arc<Kernel>, Measured)| KernelStats {
            name: kernel.name.clone(),
            symbol: kernel.symbol.clone(),
            count: totals.durations.count() + totals.untimed,
            untimed: totals.untimed,
            total_ns: totals.durations.total_ns(),
            duration: totals.durations.spread(),
            histogram: totals.durations.by_power_of_two(),
            queued_mean_ns: totals.queued_ns.checked_div(totals.durations.count()),
            shape: totals.shape,
            registers: kernel.registers,
            counters: counters.summary(kernel.key()),
        };
        let mut kernels: Vec<_> = self.0.entries.iter().map(stats).collect();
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
        for (kernel, samples) in &heads.kernels {
            let totals = self.kernels.entry(kernel);
            add(&mut totals.samples, (*samples).into());
            add(&mut totals.estimated_ns, time_of(*samples).unwrap_or(0));
        }
    }

    pub fn ranked(&self) -> Vec<SampledKernel> {
        let stats = |(kernel, totals): &(Arc<Kernel>, Sampled)| SampledKernel {
            name: kernel.name.clone(),
            symbol: kernel.symbol.clone(),
            samples: totals.samples,
            estimated_ns: totals.estimated_ns,
        };
        let mut kernels: Vec<_> = self.kernels.entries.iter().map(stats).collect();
        kernels.sort_by(|a, b| (b.estimated_ns, &a.symbol).cmp(&(a.estimated_ns, &b.symbol)));
        kernels
    }
}
