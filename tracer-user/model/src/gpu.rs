//! One GPU.

use std::collections::VecDeque;

use super::inside::streams::Bursts;
use super::tally::{DriverEvents, HISTORY_LENGTH, keep_latest};
use crate::snapshot::{DeviceCounterSummary, Gpu, GpuHistoryPoint, Occurrences, Process};
use hsatop_event::{DriverEventKind, GpuIndex, GpuInfo, GpuSample};

#[derive(Clone, Debug, Default)]
pub struct GpuModel {
    info: GpuInfo,
    latest: GpuSample,
    events: DriverEvents,
    unascribed_faults: Option<Occurrences>,
    pub bursts: Bursts,
    history: VecDeque<GpuHistoryPoint>,
}

impl GpuModel {
    pub fn new(index: GpuIndex) -> Self {
        let mut gpu = Self::default();
        gpu.info.index = index;
        gpu.latest.gpu = index;
        gpu
    }

    pub fn describe(&mut self, info: GpuInfo) {
        self.info = info;
    }

    pub fn sample(&mut self, sample: GpuSample) {
        self.latest = sample;
    }

    pub fn gfx(&self) -> &str {
        &self.info.gfx
    }

    pub fn latest(&self) -> &GpuSample {
        &self.latest
    }

    pub fn count(&mut self, time_ns: u64, kind: DriverEventKind) {
        self.events.count(time_ns, kind);
    }

    pub fn count_unascribed_fault(&mut self, time_ns: u64) {
        let none = Occurrences {
            first_ns: time_ns,
            ..Occurrences::default()
        };
        let faults = self.unascribed_faults.get_or_insert(none);
        (faults.count, faults.last_ns) = (faults.count + 1, time_ns);
    }

    pub fn drop_faults_of(&mut self, process: &Process) {
        (self.unascribed_faults).take_if(|it| process.explains_fault(self.info.index, it.last_ns));
    }

    pub fn end_interval(&mut self, time_ns: u64) {
        let moment = GpuHistoryPoint {
            time_ns,
            busy_percent: self.latest.busy_percent,
            vram_used_bytes: self.latest.vram_used_bytes,
            power_watts: self.latest.power_watts,
        };
        keep_latest(&mut self.history, HISTORY_LENGTH, moment);
    }

    pub fn snapshot(&self, counters: DeviceCounterSummary) -> Gpu {
        Gpu {
            info: self.info.clone(),
            sample: self.latest.clone(),
            events: self.events.totals(),
            unascribed_faults: self.unascribed_faults,
            counters,
            counter_streams: self.bursts.list(),
            history: self.history.clone().into(),
        }
    }
}
