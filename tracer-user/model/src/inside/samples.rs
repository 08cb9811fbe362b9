//! Sums of PC samples.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_common::inside::PcMethod;

use super::CodeAddress;
use crate::snapshot::{
    DispatchPosition, InstructionPlace, SampleCounts, SampledInstruction, SamplingTotals,
};
use crate::tally::{MAX_GPUS_USED, add};
use hsatop_event::{GpuIndex, PcSampling, SampledWave, SamplingMethod, StallReason};

/// Samples at further addresses count as unattributed.
const MAX_ADDRESSES: usize = 1 << 20;
const MAX_QUEUES: usize = 256;
const MAX_ADDRESSES_OF_A_DISPATCH: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct SampleSums {
    totals: Vec<SamplingTotals>,
    /// The place of each hash in `hashes`.
    binaries: FxHashMap<Arc<str>, usize>,
    hashes: Vec<Arc<str>>,
    addresses: FxHashMap<(usize, u64), AddressSums>,
    latest: FxHashMap<Option<u64>, LatestDispatch>,
}

#[derive(Clone, Debug, Default)]
pub struct AddressSums {
    /// The place among the totals of its first sample's GPU.
    totals: usize,
    samples: u64,
    issued: u64,
    stalls: [u64; StallReason::ALL.len()],
    lanes: u64,
}

#[derive(Clone, Debug, Default)]
struct LatestDispatch {
    index: Option<u64>,
    last_ns: u64,
    samples: FxHashMap<(usize, u64), u64>,
}

impl SampleSums {
    fn totals_of(&mut self, gpu: Option<GpuIndex>, method: SamplingMethod) -> Option<usize> {
        let known = (self.totals.iter()).position(|it| (it.gpu, it.method) == (gpu, method));
        known.or_else(|| {
            (self.totals.len() < MAX_GPUS_USED).then_some(())?;
            let unit = PcMethod::from(method).unit();
            self.totals.push(SamplingTotals {
                gpu,
                method,
                unit,
                ..SamplingTotals::default()
            });
            Some(self.totals.len() - 1)
        })
    }

    pub fn announce(&mut self, sampling: &PcSampling) {
        if let Some(place) = self.totals_of(sampling.gpu, sampling.method) {
            let totals = &mut self.totals[place];
            totals.interval = if sampling.interval > 0 {
                sampling.interval
            } else {
                totals.interval
            };
            add(&mut totals.lost, sampling.lost);
            totals.lost_is_lower_bound |= sampling.lost > 0 || sampling.may_have_overflowed;
        }
    }

    pub fn fold(&mut self, wave: &SampledWave) {
        let Some(place) = self.totals_of(wave.gpu, wave.method) else {
            return;
        };
        let is_counted = wave.valid && self.count(wave, place).is_some();
        let totals = &mut self.totals[place];
        totals.samples += 1;
        totals.invalid += u64::from(!wave.valid);
        totals.unattributed += u64::from(wave.valid && !is_counted);
    }

    fn count(&mut self, wave: &SampledWave, totals: usize) -> Option<()> {
        let (hash, has_room) = (
            wave.code_object.as_ref()?,
            self.addresses.len() < MAX_ADDRESSES,
        );
        let binary = self.binaries.get(hash).copied().or_else(|| {
            has_room.then(|| self.hashes.push(Arc::clone(hash)))?;
            Some(
                *self
                    .binaries
                    .entry(Arc::clone(hash))
                    .or_insert(self.hashes.len() - 1),
            )
        });
        let key = (binary?, wave.address?);
        (has_room || self.addresses.contains_key(&key)).then_some(())?;
        let sums = self.addresses.entry(key).or_insert(AddressSums {
            totals,
            ..AddressSums::default()
        });
        sums.samples += 1;
        sums.issued += u64::from(wave.issued == Some(true));
        sums.lanes += u64::from(wave.exec_mask.count_ones());
        if let Some(reason) = wave.stall_reason {
            sums.stalls[reason as usize] += 1;
        }

        if self.latest.len() >= MAX_QUEUES {
            self.latest.clear();
        }
        let latest = self.latest.entry(wave.queue).or_default();
        if wave.index > latest.index || latest.samples.len() >= MAX_ADDRESSES_OF_A_DISPATCH {
            latest.index = wave.index;
            latest.samples.clear();
        }
        if wave.index.is_none() || wave.index == latest.index {
            latest.last_ns = wave.at_ns;
            *latest.samples.entry(key).or_default() += 1;
        }
        Some(())
    }

    pub fn totals(&self) -> Vec<SamplingTotals> {
        self.totals.clone()
    }

    fn named(&self, (binary, address): (usize, u64)) -> CodeAddress {
        (Arc::clone(&self.hashes[binary]), address)
    }

    pub(super) fn by_address(&self) -> BTreeMap<CodeAddress, &AddressSums> {
        self.addresses
            .iter()
            .map(|(&key, sums)| (self.named(key), sums))
            .collect()
    }

    pub(super) fn positions(
        &self,
        place: impl Fn(&CodeAddress) -> InstructionPlace,
    ) -> Vec<DispatchPosition> {
        let position = |(&queue, latest): (&Option<u64>, &LatestDispatch)| {
            let (&key, &samples) = latest.samples.iter().max_by_key(|it| (it.1, it.0))?;
            Some(DispatchPosition {
                queue,
                place: place(&self.named(key)),
                samples,
                of_all: latest.samples.values().sum(),
                last_ns: latest.last_ns,
            })
        };
        self.latest.iter().filter_map(position).collect()
    }
}

impl AddressSums {
    pub fn count_as_unattributed(&self, totals: &mut [SamplingTotals]) {
        totals[self.totals].unattributed += self.samples;
    }

    pub fn of(&self, place: InstructionPlace) -> SampledInstruction {
        let stalls = StallReason::ALL.into_iter().zip(self.stalls);
        let stalls: BTreeMap<_, _> = stalls.filter(|it| it.1 > 0).collect();
        let has_states = self.issued > 0 || !stalls.is_empty();
        SampledInstruction {
            place,
            counts: SampleCounts {
                samples: self.samples,
                issued: has_states.then_some(self.issued),
                stalls: has_states.then_some(stalls),
            },
            active_lanes: self.lanes as f64 / self.samples as f64,
        }
    }
}

pub fn sum(instructions: &[SampledInstruction]) -> SampleCounts {
    let mut all = SampleCounts::default();
    for SampleCounts {
        samples,
        issued,
        stalls,
    } in instructions.iter().map(|it| &it.counts)
    {
        all.samples += samples;
        if let Some((issued, stalls)) = issued.zip(stalls.as_ref()) {
            *all.issued.get_or_insert(0) += issued;
            let all = all.stalls.get_or_insert_default();
            stalls
                .iter()
                .for_each(|(&reason, count)| *all.entry(reason).or_default() += count);
        }
    }
    all
}
