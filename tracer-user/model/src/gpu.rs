//! One GPU.

use std::collections::VecDeque;

use super::inside::streams::Bursts;
use super::tally::{DriverEvents, HISTORY_LENGTH, keep_latest};
use crate::snapshot::{DeviceCounterSummary, Gpu, GpuHistoryPoint};
use hsatop_event::{DriverEventKind, GpuIndex, GpuInfo, GpuSample};

#[derive(Clone, Debug, Default)]
pub struct GpuModel {
    info: GpuInfo,
    latest: GpuSample,
    events: DriverEvents,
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
            counters,
            counter_streams: self.bursts.list(),
            history: self.history.clone().into(),
        }
    }
}
